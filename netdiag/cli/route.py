"""The `netdiag route` command."""

from typing import Annotated

import typer

from netdiag.cli.common import From, Ignore, Json, Run, Strict, Timeout, Verbose, only_one_of
from netdiag.commands.one_host.route import diagnose_route
from netdiag.core.deadline import DEFAULT_TIMEOUT
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.report.route import routes_json, routes_text


def route(
    destination: Annotated[
        str | None,
        typer.Argument(metavar="[DEST]", help="A name or an address; 10.255.255.255 by default."),
    ] = None,
    address: Annotated[
        bool, typer.Option("--address", help="Print only the source address.")
    ] = False,
    source: From = None,
    as_json: Json = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    strict: Strict = False,
    ignore: Ignore = None,
    verbose: Verbose = False,
) -> None:
    """Show which of this host's addresses the route to a destination uses.

    Frameworks find their own address by connecting a UDP socket. No packet is sent to DEST.

    Example: netdiag route n2
    """
    run = Run("route", as_json, timeout, strict, ignore, verbose, source)
    only_one_of({"--address": address, "--json": as_json})
    host = None if destination is None else parse_endpoint(destination).host
    with run.progress():
        diagnosis = diagnose_route(run.system(), host)
    if address:
        source_address = diagnosis.chosen.source if diagnosis.chosen else None
        run.finish_with_value(source_address, diagnosis.results)
    run.finish(diagnosis, routes_text, routes_json)
