"""The `netdiag tracker` command."""

import signal
import sys
import time
from enum import Enum
from typing import Annotated

import typer

from netdiag.cli.common import EXIT_CODES, Ignore, ignored_ids
from netdiag.commands.tracker.opening import CannotOpen, allow_list, listen_where, open_tracker
from netdiag.commands.tracker.roll_call import who_is_missing
from netdiag.commands.tracker.server import Settings, TrackerServer
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline, checked_seconds
from netdiag.core.events import Event
from netdiag.core.findings import Finding
from netdiag.engine.cluster.hosts import parse_host_list
from netdiag.engine.host.live import LiveSystem
from netdiag.report.files import EventLog, write_atomically
from netdiag.report.output import print_json, print_value
from netdiag.report.results import envelope, print_results
from netdiag.report.streams import never_wait_for_stderr
from netdiag.report.tracker import TrackerDisplay


class Order(str, Enum):
    HOST = "host"
    TASK = "task"


def tracker(
    workers: Annotated[int, typer.Option(metavar="N", help="How many workers the job has.")],
    host: Annotated[
        str | None,
        typer.Option(
            metavar="H", help="The name or address to listen on. By default netdiag chooses."
        ),
    ] = None,
    port: Annotated[int, typer.Option(metavar="P", help="The port. By default, a free one.")] = 0,
    sortby: Annotated[
        Order, typer.Option(metavar="host|task", help="Give ranks by address or by task id.")
    ] = Order.HOST,
    timeout: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            help="Give up if the workers have not all joined after this long. 0 waits for ever.",
        ),
    ] = 0,
    expect: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOSTS",
            help="The workers' hosts, such as n[1-4]:8, so that a timeout names the missing.",
        ),
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="CIDR", help="Accept only these networks. Repeatable."),
    ] = None,
    env_file: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write the worker arguments there, as variables."),
    ] = None,
    events: Annotated[
        str | None, typer.Option(metavar="FILE", help="Append one JSON line for each event.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the worker arguments as JSON.")
    ] = False,
    ignore: Ignore = None,
) -> None:
    """Run the rendezvous server that XGBoost workers connect to.

    It prints the worker arguments once it listens, and exits 0 once every worker has shut down.

    Example: netdiag tracker --workers 4
    """
    checked_seconds("--timeout", timeout, zero_allowed=True)
    settings = Settings(workers, sortby.value, timeout, allow_list(allow) if allow else None)
    expected = parse_host_list(*expect) if expect else ()
    never_wait_for_stderr()
    ignored = ignored_ids(ignore)
    display = TrackerDisplay()
    log = EventLog(events) if events else None

    def on_events(batch: list[Event]) -> None:
        batch = [event for event in batch if event.fields.get("id") not in ignored]
        if log:
            log.write(batch)
        display.show(batch)

    system = LiveSystem(Deadline(DEFAULT_TIMEOUT))
    try:
        opening = open_tracker(system, *listen_where(host, port), workers)
    except CannotOpen as failure:
        results = failure.results.ranked()
        if as_json:
            no_arguments: dict[str, object] = {"dmlc_tracker_uri": None, "dmlc_tracker_port": None}
            print_json(envelope("tracker", results.status(), results, no_arguments))
        else:
            print_results(results, sys.stderr)
        raise typer.Exit(EXIT_CODES[results.status()] or 1) from None

    server = TrackerServer(opening.listener, settings, opening.spare_connections, on_events)
    first_signal: int | None = None

    def on_signal(number: int, _: object) -> None:
        nonlocal first_signal
        if first_signal is None:
            first_signal = number
        server.stop(abort=True)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)

    arguments = opening.worker_args()
    results = opening.results.ranked(ignored)
    if env_file:
        lines = [f"{key.upper()}={value}\n" for key, value in arguments.items()]
        write_atomically(env_file, "".join(lines))
    if as_json:
        print_json(envelope("tracker", "ok", results, {**arguments}), one_line=True)
    else:
        print_value(*(f"{key}={value}" for key, value in arguments.items()))
    finding_events = [_finding_event(finding) for finding in results.findings]
    listening = Event("listening", {**arguments, "workers": workers}, time.time())
    on_events([*finding_events, listening])

    server.run()
    if server.job.phase == "timed-out":
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        missing = who_is_missing(system, server.job, opening, timeout, expected)
        on_events([_finding_event(missing)])
    raise typer.Exit(_exit_code(server.job.phase, first_signal))


def _finding_event(finding: Finding) -> Event:
    return Event("finding", finding._asdict(), time.time())


def _exit_code(phase: str, first_signal: int | None) -> int:
    if phase == "finished":
        return 0
    if first_signal is not None:
        # A shell reports the same code for a process that a signal has ended.
        return 128 + first_signal
    return 1
