"""Check that routes exist, and that peers can use the source addresses that they give."""

from collections.abc import Iterator

from netdiag.checks.evidence import route_line
from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind, Severity
from netdiag.engine.host.addresses import is_link_local
from netdiag.engine.host.answers import Interface
from netdiag.engine.resolution.announce import Announcement
from netdiag.engine.resolution.routes import PRIVATE_TARGET, SourceRoute
from netdiag.integrations.frameworks.catalog import all_frameworks

NO_ROUTE = FindingKind(
    "no-route",
    "there is no route",
    "The kernel has no route to the address, or a rejecting one, so `connect` fails at once. "
    "Frameworks that find their own address by connecting a UDP socket fail in the same way "
    "where there is no default route: XGBoost's tracker stops, and Dask and Ray fall back on the "
    "hostname.",
    "Add the route, or tell the framework its address.",
    cause=causes.UNREACHABLE,
)
SOURCE_UNUSABLE = FindingKind(
    "route-source-unusable",
    "the route gives an address that peers cannot use",
    "The route leaves by loopback, a link-local address or a container bridge. A framework that "
    "takes its own address from this route announces one that no other node can reach.",
    "Tell the framework its address, or move the bridge's subnet off the cluster's range.",
    cause=causes.NO_INTERFACE,
)
SOURCES_DIFFER = FindingKind(
    "route-sources-differ",
    "frameworks would choose different addresses",
    "XGBoost takes its address from the route to 10.255.255.255, and Dask and Ray from the route "
    "to 8.8.8.8. On this host those leave by different addresses. That is normal with several "
    "networks, and matters only if peers can reach just one of them.",
    "Tell each framework the address on the network that the nodes share.",
    cause=causes.NONE,
)
NO_ADDRESS = FindingKind(
    "no-usable-address",
    "this host has no address that others could reach",
    "Every address here is loopback, link-local, on a container bridge, or on an interface that "
    "is down. A job on this one machine works; one on several cannot.",
    "Give the host or the container a network.",
    cause=causes.NO_INTERFACE,
)

ROUTE_ADVICE = fixes.alternative(
    "Use an address on a network that this host has. Or, as root, add a route:",
    "ip route add NETWORK via GATEWAY",
)
ONE_HOST_ADVICE = fixes.step(
    "Use the address of one host, as `netdiag whoami --address` gives there."
)


def _commands_for(address: str, *, only_public: bool = False) -> list[str]:
    """The commands that give the address to each framework that would take it from a route."""
    commands = []
    for framework in all_frameworks().values():
        for target, template in framework.sockets.route_advice.items():
            if only_public and target == PRIVATE_TARGET:
                continue
            commands.append(template.format(address=fixes.command(address)))
    return commands


def _tell_the_framework(announcement: Announcement | None) -> str:
    if announcement is None:
        return ROUTE_ADVICE
    address = announcement.address
    return fixes.alternative(
        "Tell the framework its address (XGBoost, Dask, Ray):",
        *_commands_for(address),
    )


def check_default_routes(
    route: SourceRoute, announcement: Announcement | None, severity_without_route: Severity
) -> Iterator[Finding]:
    """Check the route from which frameworks take their own address."""
    if route.error:
        yield NO_ROUTE.found(
            severity_without_route,
            f"there is no usable route to {route.destination}, so XGBoost's own tracker cannot "
            "find this host's address",
            [route_line(route)],
            _tell_the_framework(announcement),
        )
    elif route.drawback:
        yield _unusable_source(route, _tell_the_framework(announcement))


def check_routes_to(name: str, routes: list[SourceRoute], is_local: bool) -> Iterator[Finding]:
    if all(route.error for route in routes):
        summary = f"this host cannot send to {name}, so every connection there fails at once"
        repair = ONE_HOST_ADVICE if "broadcast" in (routes[0].error or "") else ROUTE_ADVICE
        yield NO_ROUTE.found("error", summary, map(route_line, routes), repair)
    elif not is_local:
        # Between two link-local addresses, a link-local source is just right.
        unusable = [r for r in routes if r.drawback and not is_link_local(r.source or "")]
        if unusable:
            advice = (
                "Unless the peer is a container here, move that subnet off the cluster's range."
            )
            yield _unusable_source(unusable[0], fixes.step(advice))


def _unusable_source(route: SourceRoute, repair: str) -> Finding:
    return SOURCE_UNUSABLE.found(
        "warning",
        f"the route to {route.destination} gives {route.source}, {route.drawback}, so a framework "
        "that goes by it announces an address that other nodes cannot use",
        [route_line(route)],
        repair,
    )


def check_public_route(route: SourceRoute, public: SourceRoute) -> Iterator[Finding]:
    if public.source and route.source != public.source:
        address = route.source or public.source
        yield SOURCES_DIFFER.found(
            "info",
            f"{public.destination} would give {public.source} in place of "
            f"{route.source or 'nothing'}, so Dask and Ray would announce that",
            [route_line(route), route_line(public)],
            fixes.alternative("To choose for them:", *_commands_for(address, only_public=True)),
        )


def no_usable_address(routes: list[SourceRoute], interfaces: tuple[Interface, ...]) -> Finding:
    down = [i.name for i in interfaces if i.state in ("down", "no-carrier") and i.addresses]
    if down:
        bring_up = fixes.command("ip", "link", "set", down[0], "up")
        repair = fixes.step("As root, and with the cable in:", bring_up)
    else:
        repair = fixes.step("Give the host an address, or start the container with a network.")
    return NO_ADDRESS.found(
        "warning",
        "this host has no address that others could reach, so only a one-machine job can run",
        [*(f"{name} is down or has no carrier" for name in down), *map(route_line, routes)],
        repair,
    )
