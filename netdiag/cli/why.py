"""The `netdiag why` command."""

import re
from typing import Annotated

import typer

from netdiag.checks.hangs.judge import judge
from netdiag.checks.job.verdict import JobVerdict
from netdiag.cli import STARTED
from netdiag.cli.common import Hostfile, Hosts, Ignore, Json, Run, Strict, Verbose, only_one_of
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
from netdiag.commands.fleet.patience import USUAL_TIMEOUT
from netdiag.commands.hangs.view import look
from netdiag.commands.remote.choice import HostChoice
from netdiag.core.deadline import DEFAULT_TIMEOUT
from netdiag.core.errors import BadInput
from netdiag.core.text import shortened
from netdiag.facts.collectives import Asking
from netdiag.report.files import write_atomically
from netdiag.report.why import answers_text, why_json, why_text


def why(
    subjects: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PID...]", help="Look at these processes. By default, at every job."
        ),
    ] = None,
    job: JobOption = None,
    save: Annotated[
        str | None, typer.Option(metavar="FILE", help="Keep what was seen there, for --from.")
    ] = None,
    sources: Annotated[
        list[str] | None,
        typer.Option(
            "--from", metavar="FILE...", help="Judge the saved views of several nodes together."
        ),
    ] = None,
    ras: Annotated[
        bool,
        typer.Option(
            "--ras",
            help="Ask NCCL's status service (RAS) even where that could crash the job. Without "
            "this flag, it is asked only where that is safe.",
        ),
    ] = False,
    hosts: Hosts = None,
    hostfile: Hostfile = None,
    via: ViaOption = RemoteTransport.AUTO,
    ssh: Ssh = "ssh",
    namespace: Namespace = None,
    selector: SelectorOption = None,
    container: Container = None,
    context: Context = None,
    as_json: Json = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Stop after this long. The default is 10, or 60 with other hosts.",
        ),
    ] = None,
    strict: Strict = False,
    ignore: Ignore = None,
    verbose: Verbose = False,
) -> None:
    """Say why a job is hung, has not started or has failed.

    With --job, it asks Slurm or Kubernetes about that job, and looks at all its nodes or its logs.
    Without it, run it beside a hung job, as the job's user. It never pauses or signals a job.

    Example: netdiag why --job 48213
    """
    choice = HostChoice(
        hosts, hostfile, via.value, ssh, namespace, selector, container, context, job
    )
    only_one_of({"--from": sources, "a choice of hosts": choice.is_given})
    only_one_of({"--from": sources, "--ras": ras})
    # After `--from FILE`, the arguments are more files and not process ids.
    has_pids = bool(subjects) and not sources
    only_one_of({"a process id": has_pids, "--job": job is not None})
    only_one_of({"a process id": has_pids, "a choice of hosts": choice.is_given})
    usual_timeout = USUAL_TIMEOUT if choice.is_given else DEFAULT_TIMEOUT
    seconds = usual_timeout if timeout is None else timeout
    run = Run("why", as_json, seconds, strict, ignore, verbose)
    asking = Asking.ALWAYS if ras else Asking.IF_SAFE
    if sources:
        from netdiag.commands.snapshots.views import read_views

        diagnosis = JobVerdict(judge(read_views([*sources, *(subjects or ())])))
    elif choice.is_given:
        from netdiag.commands.scheduled.diagnosis import diagnose
        from netdiag.commands.scheduled.visit import Visit
        from netdiag.report.fleet import progress

        with progress() as on_progress:
            visit = Visit(timeout, STARTED, asking, on_progress)
            diagnosis = diagnose(run.system(), choice, visit, run.deadline())
    else:
        pids = [_parse_pid(text) for text in subjects or ()]
        diagnosis = JobVerdict(judge([look(run.system(), run.deadline(), pids, asking)]))
    if save is not None:
        from netdiag.commands.snapshots.views import views_text

        write_atomically(save, views_text(list(diagnosis.verdict.views)))
    run.finish(diagnosis, why_text, why_json, said=answers_text(diagnosis.verdict))


def _parse_pid(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise BadInput(
            f"'{shortened(text, 40)}' is not a process id. A job's name needs --job, and a "
            "saved view needs --from."
        )
    return int(text)
