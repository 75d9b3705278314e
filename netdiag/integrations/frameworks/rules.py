"""The pieces of which frameworks' rules for choosing an address are made."""

from collections.abc import Callable, Iterable

from netdiag.core import fixes
from netdiag.core.text import shortened
from netdiag.engine.host.addresses import is_ipv6
from netdiag.engine.host.answers import Interface, Unknown
from netdiag.engine.host.system import System, Undecided
from netdiag.engine.resolution.locality import interface_holding, place
from netdiag.engine.resolution.routes import drawback_of_held, route_towards
from netdiag.facts.prediction import LocalAddress, Prediction


def fix_by_flag(title: str, *words: object) -> str:
    """The fix for a framework that takes its address from its command, and not from a variable."""
    return fixes.alternative(f"Give {title} this:", fixes.command(*words))


def failing(name: str, rule: str, trouble: str, setting: str | None = None) -> Prediction:
    return Prediction(name, None, rule, trouble, setting=setting)


def using(
    system: System, name: str, rule: str, links: Iterable[LocalAddress], setting: str | None = None
) -> Prediction:
    """The first link is announced, and one unusable link among them is enough to hang a job."""
    links = tuple(links)
    drawbacks = ((link, drawback_of_held(system, link.address)) for link in links)
    troubles = (f"uses {link.address}, {drawback}" for link, drawback in drawbacks if drawback)
    return Prediction(
        name, links[0].address, rule, next(troubles, None), links=links, setting=setting
    )


def at(
    system: System, name: str, rule: str, address: str, setting: str | None = None
) -> Prediction:
    return using(
        system, name, rule, [LocalAddress(interface_holding(system, address), address)], setting
    )


def links_of(system: System, is_eligible: Callable[[Interface], bool] = bool) -> list[LocalAddress]:
    """In the order of `getifaddrs`: all IPv4 addresses by interface, then all IPv6."""
    interfaces = system.interfaces()
    if isinstance(interfaces, Unknown):
        raise Undecided(interfaces.reason)
    links = [
        LocalAddress(i.name, a.address) for i in interfaces if is_eligible(i) for a in i.addresses
    ]
    return sorted(links, key=lambda link: is_ipv6(link.address))


def first_of_each(links: Iterable[LocalAddress]) -> list[LocalAddress]:
    first: dict[str | None, LocalAddress] = {}
    for link in links:
        first.setdefault(link.interface, link)
    return list(first.values())


def is_up(interface: Interface) -> bool:
    return interface.state != "down"


def is_running(interface: Interface) -> bool:
    return interface.state in ("up", "unknown")


def outward_links(system: System, is_eligible: Callable[[Interface], bool]) -> list[LocalAddress]:
    links = links_of(system, is_eligible)
    return [link for link in links if (link.interface or "").partition(":")[0] not in ("lo", "lo0")]


def from_variable(system: System, name: str, variable: str) -> Prediction | None:
    """The address that the user has put in a variable, if it is set."""
    return (
        given_address(system, name, variable, text) if (text := system.setting(variable)) else None
    )


def given_address(system: System, name: str, setting: str, text: str) -> Prediction:
    if not (addresses := resolved(system, text)):
        return failing(
            name, setting, f"is given '{shortened(text, 60)}', which has no address", setting
        )
    prediction = at(system, name, setting, addresses[0], setting)
    if prediction.trouble or is_local(system, addresses[0]):
        return prediction
    return prediction._replace(trouble=f"uses {addresses[0]}, which is not this host's")


def by_route(system: System, name: str, targets: list[str]) -> Prediction | None:
    sources = ((target, source_towards(system, target)) for target in targets)
    return next(
        (at(system, name, f"route to {to}", source) for to, source in sources if source), None
    )


def by_route_or_hostname(system: System, name: str, targets: list[str]) -> Prediction:
    """The hostname may give IPv6 only where one of the targets is IPv6."""
    if routed := by_route(system, name, targets):
        return routed
    for address in sorted(resolved(system, hostname_of(system)), key=is_ipv6):
        if any(map(is_ipv6, targets)) or not is_ipv6(address):
            return at(system, name, "no route, so the hostname", address)
    return at(system, name, "no route or name, so loopback", "127.0.0.1")


def hostname_of(system: System) -> str:
    if isinstance(hostname := system.hostname(), Unknown):
        raise Undecided(hostname.reason)
    return hostname


def resolved(system: System, name: str) -> tuple[str, ...]:
    if isinstance(lookup := system.lookup(name), Unknown):
        raise Undecided(lookup.reason)
    return lookup.addresses


def is_local(system: System, address: str) -> bool:
    placement = place(system, address)
    if placement.local is None:
        raise Undecided(f"it is not known whether {address} is this host's")
    return placement.local


def source_towards(system: System, destination: str) -> str | None:
    route = route_towards(system, destination)
    if route.unknown:
        raise Undecided(route.unknown.reason)
    return route.source
