"""Does the kernel deliver an address to this host?"""

from typing import NamedTuple

from netdiag.core.limits import MAX_REPORTED_ADDRESSES
from netdiag.engine.host.addresses import (
    is_ipv6,
    is_link_local,
    is_loopback,
    is_unspecified,
    unmapped,
    without_zone,
    zone_of,
)
from netdiag.engine.host.answers import Interface, Unknown
from netdiag.engine.host.system import System, known, once_per_system


class Placement(NamedTuple):
    address: str
    local: bool | None  # None where nothing could tell
    obstacle: str | None = None  # why no connection to it can even begin
    without_routes: Unknown | None = None  # why the routing table was not the judge


def place(system: System, address: str) -> Placement:
    plain = unmapped(address)
    if is_unspecified(plain):  # connect() reads it as loopback
        return Placement(address, True)
    if is_ipv6(plain) and is_link_local(plain) and not zone_of(plain):
        return Placement(address, False, "a link-local address needs a zone, such as %eth0")
    route = system.route(plain)
    if isinstance(route, Unknown):
        return _without_routes(system, address)._replace(without_routes=route)
    if route.kind in ("broadcast", "multicast"):
        return Placement(address, False, f"it is a {route.kind} address, which TCP cannot use")
    if is_loopback(plain):
        # With lo down it is still nobody else's address, but nothing arrives.
        down = route.kind != "local"
        return Placement(
            address, True, "the loopback interface is down or lacks it" if down else None
        )
    return Placement(address, route.kind == "local", route.error)


def _without_routes(system: System, address: str) -> Placement:
    plain = unmapped(address)
    if is_loopback(plain) or interface_holding(system, plain):
        return Placement(address, True)
    # psutil needs netlink too on Linux, and no interface lists the addresses of a `local` route.
    usable = system.can_send_from(plain)
    if isinstance(usable, Unknown):
        return Placement(address, None)
    source = system.udp_source(plain)
    unroutable = not (usable or isinstance(source, Unknown) or source.address)
    return Placement(address, usable, "no route covers it" if unroutable else None)


@once_per_system
def holders(system: System) -> dict[str, Interface]:
    """This host's addresses, each with the first interface that has it."""
    return {a.address: i for i in reversed(known(system.interfaces())) for a in i.addresses}


def addresses_for_peers(system: System) -> tuple[str, ...]:
    """The addresses by which other nodes can recognise this one."""
    held = (without_zone(a.address) for i in known(system.interfaces()) for a in i.addresses)
    return tuple(held)[:MAX_REPORTED_ADDRESSES]


def interface_holding(system: System, address: str) -> str | None:
    holder = holders(system).get(unmapped(address))
    return holder.name if holder else None
