"""The `netdiag resolve` command."""

from typing import Annotated

import typer

from netdiag.cli.common import From, Ignore, Json, Run, Strict, Timeout, Verbose
from netdiag.commands.one_host.endpoints import diagnose_endpoints
from netdiag.core.deadline import DEFAULT_TIMEOUT
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.report.resolve import resolve_json, resolve_text


def resolve(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="A name or an endpoint.", show_default=False)
    ] = "",
    source: From = None,
    as_json: Json = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    strict: Strict = False,
    ignore: Ignore = None,
    verbose: Verbose = False,
) -> None:
    """Trace how a name resolves, step by step.

    Example: netdiag resolve worker-0.bert
    """
    run = Run("resolve", as_json, timeout, strict, ignore, verbose, source)
    if not name:
        saved_endpoints = run.endpoints(None)
        if saved_endpoints:
            name = saved_endpoints[0]
    with run.progress():
        diagnosis = diagnose_endpoints(run.system(), [parse_endpoint(name)])
    run.finish(diagnosis, resolve_text, resolve_json)
