import os
import sys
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
    Strict,
    Verbose,
    ignored_ids,
    only_one_of,
)
from netdiag.cli.remote_options import (
    Container,
    Namespace,
    Reach,
    RemoteFlags,
    SelectorOption,
    Ssh,
    ViaOption,
)
from netdiag.commands.fleet.patience import USUAL_TIMEOUT, patience_for_fleet
from netdiag.commands.fleet.run import FleetOptions, survey
from netdiag.commands.fleet.verdicts import decide
from netdiag.commands.preflight.verdict import verdict_of
from netdiag.core.deadline import Deadline, checked_seconds
from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_MESH_NODES
from netdiag.core.rates import parse_rate
from netdiag.engine.host.live import LiveSystem
from netdiag.integrations.frameworks.catalog import frameworks_named
from netdiag.report.files import make_folder, write_atomically
from netdiag.report.fleet import (
    fleet_answer,
    fleet_json,
    fleet_text,
    host_list,
    progress,
    unchecked_note,
)
from netdiag.report.output import Row, print_json, print_rows, print_value
from netdiag.report.results import envelope


def fleet(
    hosts: Hosts = None,
    hostfile: Hostfile = None,
    via: ViaOption = Reach.AUTO,
    ssh: Ssh = "ssh",
    namespace: Namespace = None,
    selector: SelectorOption = None,
    container: Container = None,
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
    as_json: Json = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Stop after this long. The default is 60, and more for over 128 hosts.",
        ),
    ] = None,
    strict: Strict = False,
    ignore: Ignore = None,
    verbose: Verbose = False,
) -> None:
    """Check many hosts from here, and name the bad ones.

    It runs through your own ssh, srun or kubectl. A host needs Python 3.10 but not netdiag, and
    keeps nothing afterwards.

    Example: netdiag fleet --hosts 'gpu[01-64]'
    """
    flags = RemoteFlags(hosts, hostfile, via, ssh, namespace, selector, container)
    only_one_of({"--bad": bad, "--good": good, "--json": as_json})
    only_one_of({"--from": source, "a choice of hosts": flags.are_given})
    ignored, floor = (
        ignored_ids(ignore),
        None if min_bandwidth is None else parse_rate(min_bandwidth),
    )
    seconds = USUAL_TIMEOUT if timeout is None else checked_seconds("--timeout", timeout)
    deadline = Deadline(seconds - (time.monotonic() - STARTED))
    options = FleetOptions(
        frameworks_named(frameworks or []),
        mesh=mesh,
        bandwidth=bandwidth or bool(floor),
        min_bandwidth=floor,
    )
    if save is not None:
        make_folder(save)
    if source is None:
        targets = flags.targets(LiveSystem(deadline), deadline, with_objects=True)
        if mesh and len(targets.commands) > MAX_MESH_NODES:
            raise BadInput(f"--mesh takes up to {MAX_MESH_NODES} hosts.")
        patience = patience_for_fleet(timeout, len(targets.commands), time.monotonic() - STARTED)
        with progress() as on_progress:
            found = survey(targets, options, patience, on_progress)
    else:
        from netdiag.commands.fleet.saved import read_survey

        found = read_survey(source)
        found = found._replace(
            record=found.record._replace(min_bandwidth=floor or found.record.min_bandwidth)
        )
    verdict = decide(found, ignored, strict=strict)
    pairs, status = (
        verdict_of(found.record, verdict.results, mesh, all_links=True),
        verdict.results.status(strict),
    )
    document = envelope("fleet", status, verdict.results, fleet_json(verdict, pairs))
    if bad or good:
        names = verdict.named("good") if good else verdict.named("bad", "unreached")
        print_value(*[host_list(names)] * bool(names))
        if verdict.why_unchecked:
            print_rows([Row(unchecked_note(verdict), "netdiag: ", verbatim=True)], sys.stderr)
    elif as_json:
        print_json(document)
    else:
        print_rows(fleet_text(verdict, pairs, verbose))
    if save is not None:
        from netdiag.commands.fleet.saved import files_to_save

        for name, text in files_to_save(found, document).items():
            write_atomically(os.path.join(save, name), text)
    if junit is not None:
        from netdiag.report.ci import junit_xml

        write_atomically(
            junit, junit_xml(verdict.results, strict, fleet_answer(verdict, pairs), "fleet")
        )
    if (bad or good) and not verdict.named("good", "bad", "unreached"):
        raise typer.Exit(EXIT_CODES["inconclusive"])
    # A list of bad hosts is an answer, and must not stop a script that runs under `set -e`.
    raise typer.Exit(0 if bad or (good and verdict.named("good")) else EXIT_CODES[status])
