import sys
from functools import partial
from typing import Annotated, NoReturn, TextIO

import typer

from netdiag.checks.job.cluster import check_announcements, discovery_failed
from netdiag.cli.common import (
    EXIT_CODES,
    Discover,
    Hostfile,
    Hosts,
    Ignore,
    IntervalOption,
    Json,
    Pid,
    Slots,
    Strict,
    Verbose,
    ignored_ids,
    job_of_process,
    only_one_of,
)
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline, checked_seconds
from netdiag.core.errors import BadInput
from netdiag.core.events import Event
from netdiag.core.files import read_pieces
from netdiag.core.findings import CheckResults, NotRun
from netdiag.engine.cluster.announcements import AnnouncementParser
from netdiag.engine.cluster.host_files import FORMATS
from netdiag.engine.cluster.hosts import Cluster, parse_slots
from netdiag.engine.cluster.sources import completed, with_rank_by_lookup
from netdiag.engine.cluster.watch import Watch
from netdiag.engine.host.live import LiveSystem
from netdiag.engine.host.system import System
from netdiag.integrations.schedulers.catalog import cluster_of, read_cluster
from netdiag.report.discovery import (
    announcements_json,
    announcements_text,
    change_lines,
    trouble_lines,
)
from netdiag.report.files import event_json
from netdiag.report.hosts import cluster_json, cluster_text
from netdiag.report.output import Row, print_json, print_note, print_rows, print_value
from netdiag.report.results import envelope, print_results


def hosts(
    host_list: Hosts = None,
    hostfile: Hostfile = None,
    pid: Pid = None,
    discover: Discover = None,
    watch: Annotated[
        bool,
        typer.Option("--watch", help="Keep asking the --discover source, and print each change."),
    ] = False,
    interval: IntervalOption = 1,
    slots: Slots = 1,
    announcements: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Recover Julia workers from their output; - is stdin."),
    ] = None,
    master: Annotated[bool, typer.Option("--master", help="Print only the master.")] = False,
    output_format: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="FORMAT", help=f"Print a host file: {', '.join(FORMATS)}."
        ),
    ] = None,
    as_json: Json = False,
    timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="How long the --discover source may take to answer."),
    ] = DEFAULT_TIMEOUT,
    strict: Strict = False,
    ignore: Ignore = None,
    verbose: Verbose = False,
) -> None:
    """List the job's hosts, and say where the list comes from.

    Example: netdiag hosts --master
    """
    only_one_of({"--master": master, "--format": output_format, "--json": as_json})
    if output_format is not None and output_format.lower() not in FORMATS:
        raise BadInput(f"Unknown format '{output_format}'; choose from {', '.join(FORMATS)}.")
    sources = {"--discover": discover is not None, "--announcements": announcements is not None}
    only_one_of({"--hosts": host_list, "--hostfile": hostfile, "--pid": pid is not None, **sources})
    only_one_of(
        {
            "--watch": watch,
            "--announcements": announcements,
            "--master": master,
            "--format": output_format,
        }
    )
    if watch and discover is None:
        raise BadInput("--watch needs --discover.")
    ignored, default_slots = ignored_ids(ignore), parse_slots(str(slots))
    if announcements is not None:
        _show_announcements(announcements, as_json, strict, ignored)
    deadline = Deadline(checked_seconds("--timeout", timeout))
    system: System = LiveSystem(deadline)
    if pid is not None:
        job, system = job_of_process(system, pid)
        cluster = cluster_of(system, job, default_slots)
    elif discover is None:
        cluster = read_cluster(system, host_list, hostfile, default_slots)
        if not (master or output_format):
            cluster = with_rank_by_lookup(system, cluster, deadline)
    else:
        on_events = partial(_show_changes, as_json) if watch else lambda _: None
        watcher = Watch(
            system,
            discover,
            checked_seconds("--interval", interval),
            timeout,
            default_slots,
            on_events,
        )
        watcher.run() if watch else watcher.poll()
        watcher.stop()
        cluster = Cluster(discover, watcher.hosts, kind="discovery")
        if watcher.failure:  # with no hosts to show, it cannot be ignored
            failure = CheckResults((discovery_failed(discover, watcher.failure),))
            _finish(failure, strict, cluster_json(cluster) if as_json else None, sys.stderr)
        here = (
            rank for rank, host in enumerate(watcher.hosts) if watcher.machines.is_here(host.name)
        )
        cluster = completed(system, cluster._replace(rank=next(here, None)))
    if (master and not cluster.master) or (output_format and not cluster.hosts):
        print_note(f"No {'master' if master else 'list of hosts'} comes from {cluster.source}.")
        raise typer.Exit(3)
    if master:
        print_value(cluster.master or "")
    elif output_format:
        print_value(*FORMATS[output_format.lower()](cluster.hosts))
    elif as_json:
        print_json(envelope("hosts", "ok", CheckResults(), cluster_json(cluster)))
    else:
        print_rows(cluster_text(cluster, verbose))


def _finish(
    results: CheckResults, strict: bool, facts: dict[str, object] | None, stream: TextIO
) -> NoReturn:
    status = results.status(strict)
    if facts is None:
        print_results(results, stream)
    else:
        print_json(envelope("hosts", status, results, facts))
    raise typer.Exit(EXIT_CODES[status])


def _show_changes(as_json: bool, events: list[Event]) -> None:
    for event in events:
        if event.kind != "hosts":
            print_rows((Row(line, verbatim=True) for line in trouble_lines(event)), sys.stderr)
        elif as_json:
            print_json(event_json(event), one_line=True)
        else:
            print_value(*change_lines(event))


def _show_announcements(path: str, as_json: bool, strict: bool, ignored: set[str]) -> NoReturn:
    parser = AnnouncementParser()
    for text in read_pieces(path):
        parser.feed(text)
    found = parser.finish()
    is_empty = not (found.workers or found.ambiguous or found.unfinished)
    gaps = (
        NotRun("recovering workers", "the stream holds no announcement", needed=True),
    ) * is_empty
    results = CheckResults(tuple(check_announcements(found)), gaps).ranked(ignored)
    if not as_json:
        print_rows([*announcements_text(found), *[Row()] * bool(results.findings or gaps)])
    _finish(results, strict, announcements_json(found) if as_json else None, sys.stdout)
