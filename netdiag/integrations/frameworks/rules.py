"""Building blocks for the rules by which frameworks choose their address."""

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
    """Predict that the framework with this name gets no address."""
    return Prediction(name, None, rule, trouble, setting=setting)


def using(
    system: System, name: str, rule: str, links: Iterable[LocalAddress], setting: str | None = None
) -> Prediction:
    """Predict that the framework uses all these links, and announces the first."""
    links = tuple(links)
    trouble = None
    # One unusable link among them is enough to hang a job.
    for link in links:
        if drawback := drawback_of_held(system, link.address):
            trouble = f"uses {link.address}, {drawback}"
            break
    return Prediction(name, links[0].address, rule, trouble, links=links, setting=setting)


def at(
    system: System, name: str, rule: str, address: str, setting: str | None = None
) -> Prediction:
    """Predict that the framework uses this one address."""
    link = LocalAddress(interface_holding(system, address), address)
    return using(system, name, rule, [link], setting)


def links_of(
    system: System, is_eligible: Callable[[Interface], bool] = lambda interface: True
) -> list[LocalAddress]:
    """The addresses of the eligible interfaces, in the order of `getifaddrs`.

    All IPv4 addresses come first, by interface, and then all IPv6 addresses.
    """
    interfaces = system.interfaces()
    if isinstance(interfaces, Unknown):
        raise Undecided(interfaces.reason)
    links = [
        LocalAddress(interface.name, assigned.address, interface.number)
        for interface in interfaces
        if is_eligible(interface)
        for assigned in interface.addresses
    ]
    return sorted(links, key=lambda link: is_ipv6(link.address))


def first_of_each(links: Iterable[LocalAddress]) -> list[LocalAddress]:
    """The first link of each interface."""
    first: dict[str | None, LocalAddress] = {}
    for link in links:
        first.setdefault(link.interface, link)
    return list(first.values())


def is_up(interface: Interface) -> bool:
    return interface.state != "down"


def is_running(interface: Interface) -> bool:
    return interface.state in ("up", "unknown")


def outward_links(system: System, is_eligible: Callable[[Interface], bool]) -> list[LocalAddress]:
    """The eligible links, without those of the loopback interface and its aliases."""
    links = links_of(system, is_eligible)
    return [link for link in links if (link.interface or "").partition(":")[0] not in ("lo", "lo0")]


def from_variable(system: System, name: str, variable: str) -> Prediction | None:
    """The address that the user has put in a variable, if it is set."""
    if text := system.setting(variable):
        return given_address(system, name, variable, text)
    return None


def given_address(system: System, name: str, setting: str, text: str) -> Prediction:
    """Predict from the name or address `text`, which the user gave in a variable or a flag."""
    addresses = resolved(system, text)
    if not addresses:
        trouble = f"is given '{shortened(text, 60)}', which has no address"
        return failing(name, setting, trouble, setting)
    prediction = at(system, name, setting, addresses[0], setting)
    if prediction.trouble or is_local(system, addresses[0]):
        return prediction
    return prediction._replace(trouble=f"uses {addresses[0]}, which is not this host's")


def by_route(system: System, name: str, targets: list[str]) -> Prediction | None:
    """Predict the source address towards the first target that has a route, if any has."""
    for target in targets:
        if source := source_towards(system, target):
            return at(system, name, f"route to {target}", source)
    return None


def by_route_or_hostname(system: System, name: str, targets: list[str]) -> Prediction:
    """Predict by the route to a target, or else by the hostname, or else loopback."""
    if routed := by_route(system, name, targets):
        return routed
    # The hostname may give an IPv6 address only where one of the targets is IPv6.
    allows_ipv6 = any(is_ipv6(target) for target in targets)
    for address in sorted(resolved(system, hostname_of(system)), key=is_ipv6):
        if allows_ipv6 or not is_ipv6(address):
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
