"""The `netdiag probe` command."""

from typing import Annotated

import typer

from netdiag.cli.common import Ignore, Json, Run, Strict, Timeout, Verbose, WaitingNotes
from netdiag.commands.one_host.probe import diagnose_ports, not_probed, wait_until_open
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline, checked_seconds
from netdiag.engine.probes.connect import can_connect_unseen
from netdiag.engine.probes.extras import WantedTests
from netdiag.engine.probes.identify import SERVICES, service_named
from netdiag.engine.probes.targets import parse_targets
from netdiag.report.probe import probes_json, probes_text

NO_HALF_OPEN = (
    "this system cannot probe half-open, and a whole connection can break an XGBoost worker; "
    "--full-connect allows it"
)


def probe(
    endpoints: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="HOST:PORT...", help="Endpoints or lists. Ports may be 80,443 or 80-90."
        ),
    ] = None,
    port: Annotated[
        list[str] | None,
        typer.Option(
            "--port", "-p", metavar="PORTS", help="The ports of hosts that are given without one."
        ),
    ] = None,
    wait: Annotated[float, typer.Option(metavar="SECONDS", help="Wait for the ports to open.")] = 0,
    identify: Annotated[
        bool,
        typer.Option(
            "--identify", help="Connect, and recognise what listens. This can disturb some servers."
        ),
    ] = False,
    expect: Annotated[
        str | None,
        typer.Option(
            metavar="SERVICE", help=f"Identify, and fail unless it is this: {', '.join(SERVICES)}."
        ),
    ] = None,
    path: Annotated[bool, typer.Option("--path", help="Show the hops and the path MTU.")] = False,
    syn: Annotated[
        bool,
        typer.Option(
            "--syn",
            help="Send a raw SYN and show its answer. It includes --arp, and needs CAP_NET_RAW.",
        ),
    ] = False,
    arp: Annotated[
        bool,
        typer.Option("--arp", help="Look for two machines with one address. Needs CAP_NET_RAW."),
    ] = False,
    full_connect: Annotated[
        bool,
        typer.Option(
            "--full-connect", help="Make whole connections on a system that cannot probe half-open."
        ),
    ] = False,
    as_json: Json = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    strict: Strict = False,
    ignore: Ignore = None,
    verbose: Verbose = False,
) -> None:
    """Say whether a port is open, closed, rejected, dropped or unreachable.

    The probe is half-open, so the listener sees no connection.

    --identify and --expect do connect. Never aim them at an XGBoost worker's own ports: one
    connection breaks its job. Julia workers log an error, and sshd locks out an address after
    about 16 connections. Trackers, TCPStores, etcd and HTTP servers are safe.

    Example: netdiag probe n1:29400
    """
    run = Run("probe", as_json, timeout, strict, ignore, verbose)
    targets = parse_targets(endpoints or [], port or [])
    service = None if expect is None else service_named(expect)
    wanted = WantedTests(identify or service is not None, path, syn, arp)
    checked_seconds("--wait", wait, zero_allowed=True)
    may_connect_fully = full_connect or wanted.identify
    if not may_connect_fully and not can_connect_unseen():
        run.finish(not_probed(targets, NO_HALF_OPEN), probes_text, probes_json)
    if wait:
        deadline = Deadline(wait)
        notes = WaitingNotes(deadline)
        wait_until_open(run.system(), targets, deadline, notes.say)
    with run.progress("answers"):
        diagnosis = diagnose_ports(run.system(), targets, run.deadline(wait), wanted, service)
    run.finish(diagnosis, probes_text, probes_json)
