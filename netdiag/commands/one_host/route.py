"""Which source address does the UDP-route trick give, and is it any good?"""

from typing import NamedTuple

from netdiag.checks.names.all_names import check_names
from netdiag.checks.network.routes import check_default_routes, check_public_route, check_routes_to
from netdiag.commands.one_host.endpoints import name_facts
from netdiag.core.findings import CheckResults, NotRun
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
        routes = [route_towards(system, target) for target in (PRIVATE_TARGET, PUBLIC_TARGET_V6)]
        findings, not_run = CheckResults()
        if routes[0].error or routes[0].drawback:
            announcement = choose_address(system)
            findings += tuple(
                check_default_routes(
                    routes[0],
                    announcement,
                    "warning"
                    if routes[1].source or route_towards(system, PUBLIC_TARGET).source
                    else "error",
                )
            )
    else:
        facts = name_facts(system, [destination])
        name_verdict = facts.explained_names[0].name_verdict
        routes = [route_towards(system, address) for address in name_verdict.addresses]
        if routes:
            is_local = name_verdict.verdict == "local"
            findings, not_run = tuple(check_routes_to(destination, routes, is_local)), ()
        else:
            findings, not_run = check_names(facts)

    for route in routes[:1]:
        address = unmapped(route.destination)
        if not route.drawback:
            public = route_towards(system, PUBLIC_TARGET_V6 if is_ipv6(address) else PUBLIC_TARGET)
            findings += tuple(check_public_route(route, public))
        if route.unknown:
            not_run += (NotRun(f"the route to {address}", route.unknown.reason, needed=True),)
        elif isinstance(table := system.route(address), Unknown):
            not_run += (NotRun("reading the gateway from the routing table", table.reason),)
    return RouteDiagnosis(destination or PRIVATE_TARGET, routes, CheckResults(findings, not_run))
