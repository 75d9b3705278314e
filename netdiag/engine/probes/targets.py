"""Endpoints with ports, as `probe` takes them."""

import re
from collections.abc import Iterable

from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_PROBES
from netdiag.engine.resolution.endpoints import Endpoint, endpoint_words, parse_port, parse_word

PORTS = r"[0-9]+(?:-[0-9]+)?"


def parse_targets(arguments: Iterable[str], default_ports: Iterable[str]) -> list[Endpoint]:
    """One endpoint for each port. Numbers after a host are its ports: `n1:80,443` or `n1 80-90`."""
    defaults = [word for text in default_ports for word in text.replace(",", " ").split() or [""]]
    hosts: list[tuple[Endpoint, list[str]]] = []
    for word in endpoint_words(arguments):
        if re.fullmatch(PORTS, word):
            if not hosts:
                raise BadInput(f"The port {word} has no host before it; is a variable unset?")
            hosts[-1][1].append(word)
        elif span := re.fullmatch(r"(.*:[0-9]+)(-[0-9]+)", word):
            endpoint = parse_word(span[1])
            hosts.append((endpoint._replace(input=word), [f"{endpoint.port}{span[2]}"]))
        else:
            endpoint = parse_word(word)
            hosts.append((endpoint, [] if endpoint.port is None else [str(endpoint.port)]))

    targets: list[Endpoint] = []
    for endpoint, ports in hosts:
        if not (ports or defaults):
            raise BadInput(f"{endpoint.input} has no port: write HOST:PORT, or give --port.")
        for text in ports or defaults:
            targets += (endpoint._replace(port=port) for port in _ports(text))
            check_count(len(targets))
    return list(dict.fromkeys(targets))


def check_count(probes: int) -> None:
    if probes > MAX_PROBES:
        raise BadInput(f"That is too many addresses and ports: the limit is {MAX_PROBES:,} probes.")


def _ports(text: str) -> range:
    first, last = text.split("-") if re.fullmatch("[0-9]+-[0-9]+", text) else (text, text)
    try:
        ports = range(parse_port(first), parse_port(last) + 1)
    except BadInput as problem:
        raise BadInput(f"Cannot read the ports: {problem}") from None
    if not ports or 0 in ports:
        raise BadInput(f"Cannot read the ports '{text}': they must run upwards from 1.")
    return ports
