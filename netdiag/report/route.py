"""The report of `route`."""

from collections.abc import Iterator

from netdiag.checks.evidence import route_words
from netdiag.commands.one_host.route import RouteDiagnosis
from netdiag.core.findings import CheckResults
from netdiag.engine.resolution.routes import SourceRoute
from netdiag.report.output import Row, table
from netdiag.report.results import headline


def route_json(route: SourceRoute) -> dict[str, object]:
    return {
        "destination": route.destination,
        "source_address": route.source,
        "interface": route.interface,
        "gateway": route.gateway,
        "error": route.unknown.reason if route.unknown else route.error,
    }


def routes_json(diagnosis: RouteDiagnosis) -> dict[str, object]:
    return {
        "destination": diagnosis.destination,
        "address": diagnosis.chosen.source if diagnosis.chosen else None,
        "routes": [route_json(route) for route in diagnosis.routes],
    }


def routes_text(diagnosis: RouteDiagnosis, _: CheckResults, verbose: bool) -> Iterator[Row]:
    if chosen := diagnosis.chosen:
        yield headline(f"Towards {chosen.destination}, this host is {route_words(chosen)}.")
    elif any(route.unknown for route in diagnosis.routes):
        yield headline(f"The route to {diagnosis.destination} is unknown.")
    elif diagnosis.routes:
        yield headline(f"This host has no usable route to {diagnosis.destination}.")
    else:
        yield headline(f"{diagnosis.destination} gave no address, so there is no route to ask for.")
    yield from table((f"to {route.destination}", route_words(route)) for route in diagnosis.routes)
    if verbose:
        yield Row("Each is the address of a UDP socket after connect(). No packet was sent.", "  ")
