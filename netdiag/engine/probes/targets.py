"""Endpoints with ports, as `probe` takes them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_PROBES
from netdiag.engine.resolution.endpoints import Endpoint, endpoint_words, parse_port, parse_word

PORTS = r"[0-9]+(?:-[0-9]+)?"


class _HostPorts(NamedTuple):
    endpoint: Endpoint
    ports: list[str]  # Each is a number or a range, such as "80" or "80-90".


def parse_targets(arguments: Iterable[str], default_ports: Iterable[str]) -> list[Endpoint]:
    """One endpoint for each port. Numbers after a host are its ports: `n1:80,443` or `n1 80-90`."""
    defaults: list[str] = []
    for text in default_ports:
        # An empty value is kept, so that `_ports` rejects it.
        defaults += text.replace(",", " ").split() or [""]

    targets: list[Endpoint] = []
    for host in _hosts_with_ports(arguments):
        ports = host.ports or defaults
        if not ports:
            raise BadInput(f"{host.endpoint.input} has no port: write HOST:PORT, or give --port.")
        for text in ports:
            targets += (host.endpoint._replace(port=port) for port in _ports(text))
            check_count(len(targets))
    return list(dict.fromkeys(targets))


def _hosts_with_ports(arguments: Iterable[str]) -> list[_HostPorts]:
    hosts: list[_HostPorts] = []
    for word in endpoint_words(arguments):
        if re.fullmatch(PORTS, word):
            if not hosts:
                raise BadInput(f"The port {word} has no host before it; is a variable unset?")
            hosts[-1].ports.append(word)
        elif match := re.fullmatch(r"(?P<endpoint>.*:[0-9]+)-(?P<last_port>[0-9]+)", word):
            endpoint = parse_word(match["endpoint"])
            port_range = f"{endpoint.port}-{match['last_port']}"
            hosts.append(_HostPorts(endpoint._replace(input=word), [port_range]))
        else:
            endpoint = parse_word(word)
            ports = [] if endpoint.port is None else [str(endpoint.port)]
            hosts.append(_HostPorts(endpoint, ports))
    return hosts


def check_count(probes: int) -> None:
    if probes > MAX_PROBES:
        raise BadInput(f"That is too many addresses and ports: the limit is {MAX_PROBES:,} probes.")


def _ports(text: str) -> range:
    if re.fullmatch("[0-9]+-[0-9]+", text):
        first, last = text.split("-")
    else:
        first = last = text
    try:
        ports = range(parse_port(first), parse_port(last) + 1)
    except BadInput as problem:
        raise BadInput(f"Cannot read the ports: {problem}") from None
    if not ports or 0 in ports:
        raise BadInput(f"Cannot read the ports '{text}': they must run upwards from 1.")
    return ports
