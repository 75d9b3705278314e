"""The variables, beyond interface names, that decide where a job's traffic goes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from netdiag.engine.host.addresses import is_in_network, literal_address
from netdiag.engine.host.system import System, once_per_system

USUAL_MASTER_PORT = 29500
HTTP = "HTTP"
GRPC = "gRPC"
# `netdiag launch` sets this to the MASTER_PORT that it chose, which the user cannot change.
LAUNCH_PORT_VARIABLE = "NETDIAG_LAUNCH_PORT"


class Proxy(NamedTuple):
    # This is HTTP, which stands for Python's urllib, or GRPC.
    client: str
    variable: str
    # The URL holds no credentials.
    url: str
    exemptions_variable: str
    exemptions: str

    def captures(self, host: str) -> bool:
        host = host.lower()
        entries = self.exemptions.lower().replace(",", " ").split()
        if any(f".{host}".endswith(f".{entry.lstrip('.')}") for entry in entries):
            return False
        if self.client == HTTP:
            return self.exemptions != "*"
        # Only gRPC accepts networks among its exemptions.
        address = literal_address(host)
        return not (address and any(is_in_network(address, entry) for entry in entries))


class JobSettings(NamedTuple):
    master_addr: str | None
    master_port: str | None
    # The range is empty if it is unknown.
    ephemeral_ports: range
    reserved_ports: tuple[range, ...]
    proxies: tuple[Proxy, ...]
    port_of_launch: int | None

    def is_ephemeral(self, port: int) -> bool:
        if port not in self.ephemeral_ports:
            return False
        return not any(port in reserved for reserved in self.reserved_ports)


def _port_ranges(system: System, sysctl: str) -> list[range]:
    text = system.text_if_known(f"/proc/sys/net/ipv4/{sysctl}")
    bounds = re.findall(r"(\d{1,5})(?:[-\s](\d{1,5}))?", text)
    return [range(int(first), int(last or first) + 1) for first, last in bounds]


def _ephemeral_ports(system: System) -> range:
    ranges = _port_ranges(system, "ip_local_port_range")
    return ranges[0] if ranges else range(0)


@once_per_system
def read_settings(system: System) -> JobSettings:
    return JobSettings(
        master_addr=system.variable_if_known("MASTER_ADDR"),
        master_port=system.variable_if_known("MASTER_PORT"),
        ephemeral_ports=_ephemeral_ports(system),
        reserved_ports=tuple(_port_ranges(system, "ip_local_reserved_ports")),
        proxies=tuple(_proxies(system)),
        port_of_launch=port_of_launch(system),
    )


def port_of_launch(system: System) -> int | None:
    text = system.variable(LAUNCH_PORT_VARIABLE)
    return int(text) if isinstance(text, str) and re.fullmatch("[0-9]{1,5}", text) else None


def _first_set(system: System, *names: str) -> tuple[str, str]:
    """The name and value of the first variable that is set, or else an empty `no_proxy`.

    For both urllib and gRPC, a variable that is set to nothing still hides the later ones.
    """
    for name in names:
        value = system.variable_if_known(name)
        if value is not None:
            return name, value
    return "no_proxy", ""


def _proxies(system: System) -> Iterator[Proxy]:
    """The proxies that urllib's `getproxies_environment` and gRPC's `http_proxy_mapper.cc` find."""
    variable, url = _first_set(system, "http_proxy", "HTTP_PROXY")
    if url:
        exemptions_variable, exemptions = _first_set(system, "no_proxy", "NO_PROXY")
        yield Proxy(HTTP, variable, url, exemptions_variable, exemptions)
    variable, url = _first_set(system, "grpc_proxy", "https_proxy", "http_proxy")
    # gRPC ignores a proxy with another scheme, or with none.
    if url.startswith("http://"):
        exemptions_variable, exemptions = _first_set(system, "no_grpc_proxy", "no_proxy")
        yield Proxy(GRPC, variable, url, exemptions_variable, exemptions)
