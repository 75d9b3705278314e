"""The UDP-route trick: connect a UDP socket, and read which source address the kernel chose."""

import re
from typing import NamedTuple

from netdiag.engine.host.addresses import is_link_local, is_loopback, is_unspecified, unmapped
from netdiag.engine.host.answers import Route, Unknown
from netdiag.engine.host.system import System
from netdiag.engine.resolution.locality import holders, interface_holding

# What frameworks aim at: XGBoost at the first, Dask and Ray at the others. Nothing is sent.
PRIVATE_TARGET = "10.255.255.255"
PUBLIC_TARGET = "8.8.8.8"
PUBLIC_TARGET_V6 = "2001:4860:4860::8888"

# Their addresses repeat on every node, or belong to containers. `br0` and `br-ex` are real links.
HOST_ONLY_INTERFACES = (
    r"(docker|virbr|lxcbr|lxdbr|incusbr|podman|cni-podman|vboxnet|vmnet|kube-ipvs)\d+"
    r"|br-[0-9a-f]{12}|docker_gwbridge|nodelocaldns"
)


class SourceRoute(NamedTuple):
    destination: str
    source: str | None = None
    interface: str | None = None
    gateway: str | None = None
    error: str | None = None  # why there is no source
    drawback: str | None = None  # why other hosts could not use the source
    unknown: Unknown | None = None


def route_towards(system: System, destination: str) -> SourceRoute:
    plain = unmapped(destination)
    source, route = system.udp_source(plain), system.route(plain)
    if isinstance(source, Unknown):
        return SourceRoute(destination, unknown=source)
    if isinstance(route, Unknown):
        route = Route("unicast")
    if source.address is None:
        if route.kind == "broadcast":
            error = "it is the broadcast address of this host's network"
        elif source.error == "EAFNOSUPPORT":
            error = "this kernel has no IPv6"
        else:
            error = route.error or f"connect() fails with {source.error}"
        return SourceRoute(destination, error=error)
    # A route to this host itself leaves by lo, but the address lives elsewhere.
    interface = route.interface if route.kind != "local" else None
    interface = interface or interface_holding(system, source.address) or route.interface
    drawback = drawback_of(source.address, interface)
    return SourceRoute(destination, source.address, interface, route.gateway, drawback=drawback)


def drawback_of(address: str, interface: str | None) -> str | None:
    """Why other hosts could not reach this host at one of its addresses."""
    if is_loopback(address):
        return "a loopback address"
    if is_unspecified(address):
        return "an address that means whichever host uses it"
    if is_link_local(address):
        return "a link-local address"
    if interface and re.fullmatch(HOST_ONLY_INTERFACES, interface):
        return f"on {interface}, which only this host can reach"
    return None


def drawback_of_held(system: System, address: str) -> str | None:
    """The same for an address that no route vouches for, whose link may be down."""
    if drawback := drawback_of(address, None):
        return drawback
    if (holder := holders(system).get(unmapped(address))) is None:
        return None
    state = {"down": "is down", "no-carrier": "has no carrier"}.get(holder.state)
    return drawback_of(address, holder.name) or (state and f"on {holder.name}, which {state}")
