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
    ignored, display = ignored_ids(ignore), TrackerDisplay()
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
            nowhere = dict.fromkeys(("dmlc_tracker_uri", "dmlc_tracker_port"))
            print_json(envelope("tracker", results.status(), results, nowhere))
        else:
            print_results(results, sys.stderr)
        raise typer.Exit(EXIT_CODES[results.status()] or 1) from None

    server = TrackerServer(opening.listener, settings, opening.spare_connections, on_events)
    caught: list[int] = []

    def on_signal(number: int, _: object) -> None:
        caught.append(number)
        server.stop(abort=True)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)

    arguments, results = opening.worker_args(), opening.results.ranked(ignored)
    if env_file:
        write_atomically(env_file, "".join(f"{k.upper()}={v}\n" for k, v in arguments.items()))
    if as_json:
        print_json(envelope("tracker", "ok", results, {**arguments}), one_line=True)
    else:
        print_value(*(f"{key}={value}" for key, value in arguments.items()))
    notes = [Event("finding", finding._asdict(), time.time()) for finding in results.findings]
    on_events([*notes, Event("listening", {**arguments, "workers": workers}, time.time())])

    server.run()
    if server.job.phase == "timed-out":
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        missing = who_is_missing(system, server.job, opening, timeout, expected)
        on_events([Event("finding", missing._asdict(), time.time())])
    raise typer.Exit(0 if server.job.phase == "finished" else 128 + caught[0] if caught else 1)
