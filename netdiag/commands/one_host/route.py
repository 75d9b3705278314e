"""Which source address does the UDP-route trick give, and is it any good?"""

from typing import NamedTuple

from netdiag.checks.names.all_names import check_names
from netdiag.checks.network.routes import check_default_routes, check_public_route, check_routes_to
from netdiag.commands.one_host.endpoints import name_facts
from netdiag.core.findings import CheckResults, NotRun, Severity
from netdiag.engine.host.addresses import is_ipv6, unmapped
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import choose_address
from netdiag.engine.resolution.routes import (
    PRIVATE_TARGET,
    PUBLIC_TARGET,
    PUBLIC_TARGET_V6,
    SourceRoute,
    route_towards,
)


class RouteDiagnosis(NamedTuple):
    destination: str
    routes: list[SourceRoute]
    results: CheckResults

    @property
    def chosen(self) -> SourceRoute | None:
        return next((route for route in self.routes if route.source), None)


def diagnose_route(system: System, destination: str | None) -> RouteDiagnosis:
    if destination is None:
        routes, results = _diagnose_default_routes(system)
    else:
        routes, results = _diagnose_routes_to(system, destination)
    if routes:
        results = _with_checks_of_first_route(system, routes[0], results)
    return RouteDiagnosis(destination or PRIVATE_TARGET, routes, results)


def _diagnose_default_routes(system: System) -> tuple[list[SourceRoute], CheckResults]:
    private_route = route_towards(system, PRIVATE_TARGET)
    ipv6_route = route_towards(system, PUBLIC_TARGET_V6)
    routes = [private_route, ipv6_route]
    if not (private_route.error or private_route.drawback):
        return routes, CheckResults()
    announcement = choose_address(system)
    has_other_route = ipv6_route.source or route_towards(system, PUBLIC_TARGET).source
    severity: Severity = "warning" if has_other_route else "error"
    return routes, CheckResults(tuple(check_default_routes(private_route, announcement, severity)))


def _diagnose_routes_to(system: System, destination: str) -> tuple[list[SourceRoute], CheckResults]:
    facts = name_facts(system, [destination])
    name_verdict = facts.explained_names[0].name_verdict
    routes = [route_towards(system, address) for address in name_verdict.addresses]
    if not routes:
        return routes, check_names(facts)
    is_local = name_verdict.verdict == "local"
    return routes, CheckResults(tuple(check_routes_to(destination, routes, is_local)))


def _with_checks_of_first_route(
    system: System, route: SourceRoute, results: CheckResults
) -> CheckResults:
    """Compare the route with the one to a public address, and note what could not be read."""
    address = unmapped(route.destination)
    if not route.drawback:
        public_route = route_towards(
            system, PUBLIC_TARGET_V6 if is_ipv6(address) else PUBLIC_TARGET
        )
        results = results.plus(*check_public_route(route, public_route))
    if route.unknown:
        gap = NotRun(f"the route to {address}", route.unknown.reason, needed=True)
        return results.plus_not_run(gap)
    table_entry = system.route(address)
    if isinstance(table_entry, Unknown):
        gap = NotRun("reading the gateway from the routing table", table_entry.reason)
        return results.plus_not_run(gap)
    return results
