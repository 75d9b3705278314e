"""The variables, beyond interface names, that decide where a job's traffic goes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from netdiag.engine.host.addresses import is_in_network, literal_address
from netdiag.engine.host.system import System, once_per_system

USUAL_MASTER_PORT = 29500
HTTP, GRPC = "HTTP", "gRPC"
# `netdiag launch` sets this to the MASTER_PORT that it chose, which the user cannot change.
LAUNCH_PORT_VARIABLE = "NETDIAG_LAUNCH_PORT"


class Proxy(NamedTuple):
    client: str  # HTTP as Python's urllib speaks it, or GRPC
    variable: str
    url: str  # without credentials
    exemptions_variable: str
    exemptions: str

    def captures(self, host: str) -> bool:
        host, entries = host.lower(), self.exemptions.lower().replace(",", " ").split()
        if any(f".{host}".endswith(f".{entry.lstrip('.')}") for entry in entries):
            return False
        if self.client == HTTP:
            return self.exemptions != "*"
        address = literal_address(host)  # only gRPC knows networks
        return not (address and any(is_in_network(address, entry) for entry in entries))


class JobSettings(NamedTuple):
    master_addr: str | None
    master_port: str | None
    ephemeral_ports: range  # empty where unknown
    reserved_ports: tuple[range, ...]
    proxies: tuple[Proxy, ...]
    port_of_launch: int | None

    def is_ephemeral(self, port: int) -> bool:
        return port in self.ephemeral_ports and not any(
            port in span for span in self.reserved_ports
        )


@once_per_system
def read_settings(system: System) -> JobSettings:
    def spans(name: str) -> list[range]:
        text = system.text_if_known(f"/proc/sys/net/ipv4/{name}")
        found = re.findall(r"(\d{1,5})(?:[-\s](\d{1,5}))?", text)
        return [range(int(first), int(last or first) + 1) for first, last in found]

    return JobSettings(
        master_addr=system.variable_if_known("MASTER_ADDR"),
        master_port=system.variable_if_known("MASTER_PORT"),
        ephemeral_ports=next(iter(spans("ip_local_port_range")), range(0)),
        reserved_ports=tuple(spans("ip_local_reserved_ports")),
        proxies=tuple(_proxies(system)),
        port_of_launch=port_of_launch(system),
    )


def port_of_launch(system: System) -> int | None:
    text = system.variable(LAUNCH_PORT_VARIABLE)
    return int(text) if isinstance(text, str) and re.fullmatch("[0-9]{1,5}", text) else None


def _proxies(system: System) -> Iterator[Proxy]:
    """Sources: urllib's `getproxies_environment`, and gRPC's `http_proxy_mapper.cc`."""

    def first_set(*names: str) -> tuple[str, str]:
        """For both clients, a variable that is set to nothing still hides the later ones."""
        values = ((name, system.variable_if_known(name)) for name in names)
        return next(((n, v) for n, v in values if v is not None), ("no_proxy", ""))

    variable, url = first_set("http_proxy", "HTTP_PROXY")
    if url:
        yield Proxy(HTTP, variable, url, *first_set("no_proxy", "NO_PROXY"))
    variable, url = first_set("grpc_proxy", "https_proxy", "http_proxy")
    if url.startswith("http://"):  # it ignores a proxy with another scheme, or with none
        yield Proxy(GRPC, variable, url, *first_set("no_grpc_proxy", "no_proxy"))
