"""The `netdiag fleet` command."""

import time
from typing import Annotated

import typer

from netdiag.cli import STARTED
from netdiag.cli.common import (
    BANDWIDTH_HELP,
    EXIT_CODES,
    MIN_BANDWIDTH_HELP,
    For,
    Hostfile,
    Hosts,
    Ignore,
    Json,
    Verbose,
    ignored_ids,
    only_one_of,
    peer_tests,
)
from netdiag.cli.remote_options import (
    Container,
    Context,
    JobOption,
    Namespace,
    RemoteTransport,
    SelectorOption,
    Ssh,
    ViaOption,
)
from netdiag.commands.fleet.patience import USUAL_TIMEOUT, patience_for_fleet
from netdiag.commands.fleet.run import FleetOptions, survey
from netdiag.commands.fleet.saved import read_survey
from netdiag.commands.fleet.since import compared_with, read_earlier, refuse_wrong_order
from netdiag.commands.fleet.targets import choose_targets
from netdiag.commands.fleet.verdicts import FleetVerdict, HostStatus, decide
from netdiag.commands.remote.choice import HostChoice
from netdiag.commands.remote.kubectl import in_context
from netdiag.core.deadline import Deadline, checked_seconds
from netdiag.engine.host.live import LiveSystem
from netdiag.integrations.frameworks.catalog import frameworks_named
from netdiag.report.files import make_folder
from netdiag.report.fleet import progress
from netdiag.report.fleet_outputs import FleetOutputs, publish_fleet


def fleet(
    job: JobOption = None,
    hosts: Hosts = None,
    hostfile: Hostfile = None,
    via: ViaOption = RemoteTransport.AUTO,
    ssh: Ssh = "ssh",
    namespace: Namespace = None,
    selector: SelectorOption = None,
    container: Container = None,
    context: Context = None,
    frameworks: For = None,
    mesh: Annotated[
        bool, typer.Option("--mesh", help="Test every pair, and draw the matrix.")
    ] = False,
    bandwidth: Annotated[bool, typer.Option("--bandwidth", help=BANDWIDTH_HELP)] = False,
    min_bandwidth: Annotated[
        str | None, typer.Option(metavar="RATE", help=MIN_BANDWIDTH_HELP)
    ] = None,
    bad: Annotated[
        bool, typer.Option("--bad", help="Print only the list of bad and unreached hosts.")
    ] = False,
    good: Annotated[
        bool, typer.Option("--good", help="Print only the list of good hosts.")
    ] = False,
    junit: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also write the result to this file, as JUnit XML."),
    ] = None,
    save: Annotated[
        str | None, typer.Option(metavar="DIR", help="Keep the hosts' facts and the verdict there.")
    ] = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="DIR", help="Report on what --save has kept.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="Warn of links that have got worse since --save kept this run."
        ),
    ] = None,
    prometheus: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also write the verdicts there, for node_exporter."),
    ] = None,
    as_json: Json = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Stop after this long. The default is 60, and more for over 128 hosts.",
        ),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict",
            help="Count a host with a warning as bad, and exit 1. With --bad or --good, a list "
            "still gives exit 0.",
        ),
    ] = False,
    ignore: Ignore = None,
    verbose: Verbose = False,
) -> None:
    """Check many hosts from here, and name the bad ones.

    It runs through your own ssh, srun or kubectl. A host needs Python 3.10 but not netdiag, and
    keeps nothing afterwards.

    Example: netdiag fleet --hosts 'gpu[01-64]'
    """
    choice = HostChoice(
        hosts, hostfile, via.value, ssh, namespace, selector, container, context, job
    )
    only_one_of({"--bad": bad, "--good": good, "--json": as_json})
    only_one_of({"--from": source, "a choice of hosts": choice.is_given})
    ignored = ignored_ids(ignore)
    tests = peer_tests(mesh, bandwidth, min_bandwidth)
    seconds = USUAL_TIMEOUT if timeout is None else checked_seconds("--timeout", timeout)
    deadline = Deadline(seconds - (time.monotonic() - STARTED))
    options = FleetOptions(frameworks_named(frameworks or []), tests=tests)
    if save is not None:
        make_folder(save)
    earlier = None if since is None else read_earlier(since, save)
    if source is None:
        targets = choose_targets(LiveSystem(deadline), choice, deadline)
        patience = patience_for_fleet(timeout, len(targets.commands), time.monotonic() - STARTED)
        with progress() as on_progress:
            surveyed = survey(targets, options, patience, on_progress)
    else:
        surveyed = read_survey(source, tests.min_bandwidth)
        refuse_wrong_order(earlier, surveyed)
    if since is not None:
        surveyed = compared_with(earlier, surveyed)
    verdict = decide(surveyed, ignored, strict=strict)
    verdict = verdict._replace(results=in_context(verdict.results, context))
    listed: tuple[HostStatus, ...] = ()
    if good:
        listed = ("good",)
    elif bad:
        listed = ("bad", "unreached")
    outputs = FleetOutputs(listed, as_json, verbose, mesh, strict, junit, save, prometheus)
    publish_fleet(verdict, outputs)
    raise typer.Exit(_exit_code(verdict, bad=bad, good=good, strict=strict))


def _exit_code(verdict: FleetVerdict, *, bad: bool, good: bool, strict: bool) -> int:
    if (bad or good) and not verdict.named("good", "bad", "unreached"):
        return EXIT_CODES["inconclusive"]
    # A list of hosts is an answer, and must not stop a script that runs under `set -e`.
    if bad or (good and verdict.named("good")):
        return 0
    return EXIT_CODES[verdict.results.status(strict)]
