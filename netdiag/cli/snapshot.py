"""The `netdiag snapshot` command."""

from contextlib import suppress
from typing import Annotated

import typer

from netdiag.cli.common import Run, Timeout, only_one_of
from netdiag.commands.snapshots.redaction import redacted
from netdiag.commands.snapshots.script import script_for
from netdiag.commands.snapshots.snapshot import snapshot_text, take_snapshot
from netdiag.core.deadline import DEFAULT_TIMEOUT
from netdiag.core.errors import BadInput
from netdiag.core.text import counted
from netdiag.engine.host.addresses import with_port
from netdiag.engine.host.live import LiveSystem
from netdiag.engine.resolution.endpoints import Endpoint, parse_endpoints
from netdiag.integrations.schedulers.catalog import read_scheduler
from netdiag.report.files import write_atomically
from netdiag.report.output import print_value


def snapshot(
    endpoints: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ENDPOINT...]",
            help="The endpoints to look up. The default is the job's master.",
        ),
    ] = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="Where to write; - is stdout.")
    ] = "-",
    redact: Annotated[
        bool,
        typer.Option(
            "--redact",
            help="Replace names and addresses with made-up ones that give the same findings.",
        ),
    ] = False,
    script: Annotated[
        bool,
        typer.Option("--script", help="Print a shell script that shows the facts without Python."),
    ] = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Save this host's network facts, so that `--from` can diagnose it elsewhere.

    Example: netdiag snapshot "$MASTER_ADDR" --redact -o pod.json
    """
    only_one_of({"--script": script, "--redact": redact})
    run = Run("snapshot", as_json=False, timeout=timeout, strict=False, ignore=None, verbose=False)
    parsed = parse_endpoints(endpoints) if endpoints else []
    if script:
        text = script_for(parsed)
    else:
        if not parsed:
            parsed = _master_endpoints(run)
        with run.progress():
            taken = take_snapshot(LiveSystem(run.deadline()), parsed)
        text = snapshot_text(redacted(taken) if redact else taken)
    if output == "-":
        print_value(*text.splitlines())
    else:
        write_atomically(output, text)
        print_value(f"Wrote {output}, with {counted(len(parsed), 'endpoint')}.")


def _master_endpoints(run: Run) -> list[Endpoint]:
    """The job's master as a list of endpoints, which is empty if no master is known."""
    with suppress(BadInput):
        # This System is not the snapshot's, so the scheduler's variables stay out of the file.
        cluster = read_scheduler(LiveSystem(run.deadline()))
        if cluster and cluster.master:
            return parse_endpoints([with_port(cluster.master, cluster.port)])
    return []
