"""The `netdiag hosts` command."""

import sys
from functools import partial
from typing import Annotated, NoReturn, TextIO

import typer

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
from netdiag.commands.one_host.hosts import HostsFound, find_hosts, recover_workers
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline, checked_seconds
from netdiag.core.errors import BadInput
from netdiag.core.findings import CheckResults
from netdiag.engine.cluster.host_files import FORMATS
from netdiag.engine.cluster.host_source import HostSource
from netdiag.engine.cluster.hosts import parse_slots
from netdiag.engine.host.live import LiveSystem
from netdiag.engine.host.system import System
from netdiag.integrations.schedulers.catalog import cluster_of
from netdiag.report.discovery import (
    announcements_json,
    announcements_text,
    print_changes,
)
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
    only_one_of(
        {
            "--hosts": host_list,
            "--hostfile": hostfile,
            "--pid": pid is not None,
            "--discover": discover is not None,
            "--announcements": announcements is not None,
        }
    )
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
    ignored = ignored_ids(ignore)
    source = HostSource(host_list, hostfile, discover, parse_slots(str(slots)), interval)
    if announcements is not None:
        _show_announcements(announcements, as_json, strict, ignored)
    system: System = LiveSystem(Deadline(checked_seconds("--timeout", timeout)))
    if watch:
        source.watch(system, timeout, partial(print_changes, as_json=as_json)).run()
        return
    if pid is None:
        listing = find_hosts(system, source, timeout, with_rank=not (master or output_format))
    else:
        job, system = job_of_process(system, pid)
        listing = HostsFound(cluster_of(system, job, source.slots))
    cluster = listing.cluster
    if listing.results.findings:  # There are no hosts to show, so --ignore does not apply.
        _finish(listing.results, strict, cluster_json(cluster) if as_json else None, sys.stderr)
    if (master and not cluster.master) or (output_format and not cluster.hosts):
        print_note(f"No {'master' if master else 'list of hosts'} comes from {cluster.source}.")
        raise typer.Exit(EXIT_CODES["inconclusive"])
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
    """Print the results and exit. The report is JSON if there are `facts`, and else text."""
    status = results.status(strict)
    if facts is None:
        print_results(results, stream)
    else:
        print_json(envelope("hosts", status, results, facts))
    raise typer.Exit(EXIT_CODES[status])


def _show_announcements(path: str, as_json: bool, strict: bool, ignored: set[str]) -> NoReturn:
    announcements, results = recover_workers(path)
    results = results.ranked(ignored)
    if as_json:
        _finish(results, strict, announcements_json(announcements), sys.stdout)
    print_rows(announcements_text(announcements))
    if results.findings or results.not_run:
        print_rows([Row()])
    _finish(results, strict, None, sys.stdout)
