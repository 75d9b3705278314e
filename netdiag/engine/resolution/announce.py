"""Choose the address that this host should give its peers."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from netdiag.engine.host.addresses import is_ipv6, unmapped
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System, known
from netdiag.engine.resolution.locality import interface_holding, place
from netdiag.engine.resolution.routes import (
    PRIVATE_TARGET,
    PUBLIC_TARGET,
    PUBLIC_TARGET_V6,
    drawback_of,
    drawback_of_held,
    route_towards,
)
from netdiag.engine.resolution.verdicts import NameVerdict


class Announcement(NamedTuple):
    address: str
    interface: str | None
    rule: str  # completes "chosen as ..."


def with_interfaces(announcement: Announcement, others: Iterable[str]) -> Announcement:
    """The announcement with a list of interfaces, for a framework that uses several at once."""
    interfaces = dict.fromkeys(filter(None, (announcement.interface, *others)))
    return announcement._replace(interface=",".join(interfaces) or None)


def choose_address(system: System, peer: str | None = None) -> Announcement | None:
    """None where this host has no address that another host, or that one `peer`, could use."""
    if peer is not None:
        addresses = addresses_of(system, peer)
        remote = [address for address in addresses if not place(system, address).local]
        if remote or not addresses:
            return next(_by_route(system, *remote), None)
    usable = (c for c in _candidates(system) if not drawback_of(c.address, c.interface))
    return next(usable, None)


def own_address_for(system: System, name_verdict: NameVerdict) -> str | None:
    """The address to listen on for a name, also where DNS lacks it. None if it is not this host."""
    held = [unmapped(placement.address) for placement in name_verdict.placements if placement.local]
    if not held and name_verdict.own:
        if name_verdict.own.entry:
            held = [name_verdict.own.entry.address]
        elif chosen := choose_address(system):
            held = [chosen.address]
    # Peers may lack IPv6, and a name may list loopback or a link-local address beside a real one.
    return min(held, key=lambda a: (bool(drawback_of(a, None)), is_ipv6(a)), default=None)


def addresses_of(system: System, name: str | Unknown) -> tuple[str, ...]:
    lookup = name if isinstance(name, Unknown) else system.lookup(name)
    return () if isinstance(lookup, Unknown) else lookup.addresses


def _candidates(system: System) -> Iterator[Announcement]:
    # Routes come first: they need no name server, and XGBoost's own tracker chooses so too.
    yield from _by_route(system, PRIVATE_TARGET, PUBLIC_TARGET)
    for address in addresses_of(system, system.hostname()):
        if place(system, address).local and not drawback_of_held(system, address):
            yield Announcement(
                address, interface_holding(system, address), "the hostname's address"
            )
    yield from _by_route(system, PUBLIC_TARGET_V6)
    held = [
        Announcement(held.address, interface.name, "the first address of a working interface")
        for interface in known(system.interfaces())
        if interface.state in ("up", "unknown")
        for held in interface.addresses
    ]
    # An address on lo is usually a virtual one that several hosts share.
    yield from sorted(held, key=lambda c: (c.interface in ("lo", "lo0"), is_ipv6(c.address)))


def _by_route(system: System, *targets: str) -> Iterator[Announcement]:
    for target in targets:
        route = route_towards(system, target)
        if route.source:
            yield Announcement(route.source, route.interface, f"the source towards {target}")
