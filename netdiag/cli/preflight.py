"""The `netdiag preflight` command."""

import os
import signal
import sys
import time
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Annotated, Any

import typer

from netdiag.cli import STARTED
from netdiag.cli.common import (
    BANDWIDTH_HELP,
    EXIT_CODES,
    MIN_BANDWIDTH_HELP,
    Json,
    Verbose,
    WaitingNotes,
    ignored_ids,
    only_one_of,
    peer_tests,
    versions_given,
)
from netdiag.cli.handover import WAITING_LAUNCHER, exec_job, is_on, start_unchecked
from netdiag.cli.hooked import answer_launcher
from netdiag.cli.settings import load_settings
from netdiag.commands.hangs.init import stay_as_init
from netdiag.commands.one_host.job import JobFlags
from netdiag.commands.one_host.node import Repairs
from netdiag.commands.preflight.place import DEFAULT_PORT
from netdiag.commands.preflight.request import Request, Tolerance
from netdiag.commands.preflight.run import Preflight, run_preflight
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline, checked_seconds
from netdiag.core.errors import BadInput
from netdiag.core.evidence import Assumption
from netdiag.engine.cluster.sources import read_given
from netdiag.engine.host.live import LiveSystem
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import parse_endpoint, parse_port
from netdiag.facts.node_facts import MeetingRecord
from netdiag.facts.spec import RemoteHosts
from netdiag.integrations.frameworks.catalog import frameworks_named
from netdiag.integrations.schedulers.catalog import is_gathered
from netdiag.report.preflight_outputs import Outputs, announce_later_check, publish

# Before it prints, a leader whose port is taken waits up to 5 s to tell the other nodes.
SECONDS_FOR_THE_LEADER_TO_PRINT = 6.0
KUBERNETES_CLIENTS = ("kubectl", "oc")
# These parameters ask for checks of running hosts, which a manifest does not have.
ABOUT_HOSTS = """
    hosts hostfile endpoint port nodes local mesh bandwidth min_bandwidth fix watch terminate save
    source
"""


def _setting(flag: str, description: str, metavar: str | None = None, **more: Any) -> Any:
    """An option that a NETDIAG_ variable can also set, such as NETDIAG_WARN_ONLY."""
    variable = "NETDIAG_" + flag.removeprefix("--").upper().replace("-", "_")
    return typer.Option(
        flag, help=description, metavar=metavar, envvar=variable, show_envvar=False, **more
    )


def _is_on_command_line(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _flag_about_hosts(context: typer.Context) -> str:
    for option in context.command.params:
        if option.name in ABOUT_HOSTS.split() and _is_on_command_line(context, str(option.name)):
            return option.opts[0]
    return ""


def _again_with_more_manifests(context: typer.Context, rest: list[str]) -> None:
    """A shell's `*.yaml` gives several files behind one flag, which read like a command."""
    paths = list(takewhile(lambda word: word == "-" or not word.startswith("-"), rest))
    flags = [f"--manifest={path}" for path in paths]
    arguments = [*sys.argv[2 : -len(rest)], *flags, *rest[len(paths) :]]
    sys.argv[2:] = arguments
    context.command.main(arguments, prog_name=context.command_path)


def _as_flags(context: typer.Context, overrides: dict[str, Any]) -> list[str]:
    """The settings in force, as flags for a preflight that may start in another folder."""
    # The flags include what the settings file said, so the other preflight must read none.
    flags = [f"--config={os.devnull}"]
    settings = context.params | overrides
    for option in context.command.params:
        flag = option.opts[0]
        if not flag.startswith("--") or flag == "--config":
            continue
        is_path = getattr(option, "metavar", None) in ("FILE", "DIR")
        setting = settings.get(str(option.name))
        values = setting if isinstance(setting, list | tuple) else [setting]
        for value in values:
            if value is None or value is False:
                continue
            if value is True:
                flags.append(flag)
            elif is_path:
                flags.append(f"{flag}={os.path.abspath(value)}")
            else:
                flags.append(f"{flag}={value}")
    return flags


# Every job waits for this command, and few need the next two functions. So their imports are
# inside them.
def _check_remote_hosts(
    machine: System, remote: RemoteHosts, assumptions: Sequence[Assumption], request: Request
) -> tuple[MeetingRecord, Repairs]:
    from netdiag.commands.fleet.launchers_job import check_launchers_hosts
    from netdiag.report.fleet import progress

    with progress() as on_progress:
        return check_launchers_hosts(machine, remote, assumptions, request, on_progress)


def _files_to_save(system: System, preflight: Preflight) -> dict[str, str]:
    from netdiag.commands.snapshots.meetings import files_to_save

    if preflight.job is None:
        return {}
    return files_to_save(system, preflight.job, preflight.records)


def _goes_to_a_shared_log(*, has_command: bool) -> bool:
    # If a job follows, stdout belongs to it, and the report goes to stderr.
    return is_gathered(LiveSystem(Deadline(DEFAULT_TIMEOUT)), 2 if has_command else 1)


def _let_the_leader_print(exit_code: int) -> None:
    """`srun --kill-on-bad-exit` ends all tasks once one has failed, even the one that says why."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(exit_code))
    time.sleep(SECONDS_FOR_THE_LEADER_TO_PRINT)


def preflight(
    context: typer.Context,
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- COMMAND...]", help="The job, which starts unless an error is found."
        ),
    ] = None,
    hosts: Annotated[
        list[str] | None,
        _setting(
            "--hosts",
            "The job's hosts. They meet at the first one, unless the job names its master.",
            "HOSTS",
        ),
    ] = None,
    hostfile: Annotated[
        str | None, _setting("--hostfile", "Read the job's hosts from this file.", "FILE")
    ] = None,
    endpoint: Annotated[
        str | None,
        _setting(
            "--endpoint", "Where the nodes meet, if the job's command does not say.", "HOST:PORT"
        ),
    ] = None,
    port: Annotated[
        str | None, _setting("--port", f"The job's port; {DEFAULT_PORT} if none is known.", "PORT")
    ] = None,
    nodes: Annotated[
        int | None,
        _setting("--nodes", "The number of nodes, if the job's command does not say.", "N"),
    ] = None,
    frameworks: Annotated[
        list[str] | None, _setting("--for", "The job's framework.", "NAME")
    ] = None,
    torch_version: Annotated[
        str | None,
        _setting(
            "--torch-version", "Assume this version of torch, and not the installed one.", "X.Y"
        ),
    ] = None,
    local: Annotated[
        bool, _setting("--local", "Check only this node, and do not wait for others.")
    ] = False,
    mesh: Annotated[bool, _setting("--mesh", "Test every pair, and draw the matrix.")] = False,
    bandwidth: Annotated[bool, _setting("--bandwidth", BANDWIDTH_HELP)] = False,
    min_bandwidth: Annotated[
        str | None, _setting("--min-bandwidth", MIN_BANDWIDTH_HELP, "RATE")
    ] = None,
    fix: Annotated[
        bool, _setting("--fix", "Try settings that would help, and keep them if they do.")
    ] = False,
    watch: Annotated[
        bool, _setting("--watch", "Keep watching the job, and say why if it hangs.")
    ] = False,
    terminate: Annotated[
        float | None,
        _setting(
            "--terminate", "With --watch, end a job that has been stuck this long.", "SECONDS"
        ),
    ] = None,
    warn_only: Annotated[bool, _setting("--warn-only", "Start the job whatever is found.")] = False,
    junit: Annotated[
        str | None, _setting("--junit", "Also write the result to this file, as JUnit XML.", "FILE")
    ] = None,
    github: Annotated[
        bool,
        _setting("--github", "Print GitHub annotations. In GitHub Actions this is the default."),
    ] = False,
    save: Annotated[
        str | None,
        _setting("--save", "Save this node's snapshot and the verdict in this folder.", "DIR"),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="DIR", help="Report on what --save has kept in this folder."
        ),
    ] = None,
    manifests: Annotated[
        list[str] | None,
        typer.Option(
            "--manifest",
            metavar="FILE",
            help="Check the jobs in this Kubernetes manifest or folder, and no host. - is stdin.",
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        _setting(
            "--timeout",
            "How long the nodes may take to gather. By default 600, or as long as the job waits.",
            "SECONDS",
        ),
    ] = None,
    strict: Annotated[bool, _setting("--strict", "Fail on warnings too.")] = False,
    ignore: Annotated[
        list[str] | None, _setting("--ignore", "Ignore the finding with this id.", "ID")
    ] = None,
    config: Annotated[
        str | None,
        _setting(
            "--config",
            "Read the [tool.netdiag] settings from this file, and not from ./pyproject.toml.",
            "FILE",
            is_eager=True,
            callback=load_settings,
        ),
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Check that the job's nodes can reach each other, and then start the job.

    Run the same line on every node. Each option but --from, --manifest, --json and -v can also be a
    variable, such as NETDIAG_TIMEOUT.

    NETDIAG_SKIP=1 starts the job at once, and NETDIAG_TOKEN authenticates the nodes' messages.

    Example: netdiag preflight -- torchrun --nnodes=4 --rdzv-endpoint=n1:29400 train.py
    """
    job = command or []
    if manifests and job and sys.argv[-len(job) - 1] != "--":
        _again_with_more_manifests(context, job)
    flag_about_hosts = _flag_about_hosts(context)
    only_one_of({"--manifest": manifests, flag_about_hosts: flag_about_hosts})
    may_submit = bool(job) and os.path.basename(job[0]) in KUBERNETES_CLIENTS
    only_one_of({"--from": source, "a command": job})
    only_one_of({"--from": source, "--save": save})
    if job and is_on("NETDIAG_SKIP"):
        exec_job(job)
    # A launcher that waits in the hook needs no watcher, because its script's watcher sees it.
    is_watched = bool(job) and bool(watch or terminate) and not (WAITING_LAUNCHER or manifests)
    has_init = is_watched and stay_as_init()

    # --hosts and --hostfile are alternatives, and a flag overrides a variable or the settings file.
    has_hosts_flag = _is_on_command_line(context, "hosts")
    has_hostfile_flag = _is_on_command_line(context, "hostfile")
    if has_hosts_flag and not has_hostfile_flag:
        hostfile = None
    elif has_hostfile_flag and not has_hosts_flag:
        hosts = None
    system = LiveSystem(Deadline(DEFAULT_TIMEOUT))
    try:
        if terminate is not None:
            checked_seconds("--terminate", terminate)
        outputs = Outputs(as_json, verbose, github, junit, save)
        tolerance = Tolerance(ignored_ids(ignore), strict, warn_only)
        flags = JobFlags(
            hosts=read_given(system, hosts, hostfile),
            endpoint=None if endpoint is None else parse_endpoint(endpoint),
            port=None if port is None else parse_port(port),
            nodes=nodes,
            frameworks=frameworks_named(frameworks or []),
            versions=versions_given(torch_version),
        )
        request = Request(
            command=job,
            flags=flags,
            timeout=None if timeout is None else checked_seconds("--timeout", timeout),
            seconds_spent=time.monotonic() - STARTED,
            is_local_only=local,
            token=os.environb.get(b"NETDIAG_TOKEN", b""),
            tests=peer_tests(mesh, bandwidth, min_bandwidth),
            fix=fix,
            own_flags=_as_flags(context, {"hosts": hosts, "hostfile": hostfile}),
            waiting_launcher=WAITING_LAUNCHER,
            has_own_report=as_json or not _goes_to_a_shared_log(has_command=bool(job)),
        )
    except BadInput as problem:
        if not (job and warn_only):
            raise
        start_unchecked(job, str(problem))
    if manifests or (may_submit and not flag_about_hosts):
        from netdiag.cli.manifests import preflight_of_manifest
        from netdiag.commands.manifests.kubectl_apply import submission_in

        submission = submission_in(job) if may_submit else None
        if manifests or submission:
            preflight_of_manifest(manifests or [], submission, request, tolerance, outputs)
    try:
        if source is None:
            preflight = run_preflight(
                system, request, lambda deadline: WaitingNotes(deadline).say, _check_remote_hosts
            )
        else:
            from netdiag.commands.snapshots.meetings import read_meeting

            preflight = Preflight.of_record(read_meeting(source), request)
        decision = preflight.decided(tolerance)
        if preflight.is_silent:
            announce_later_check(preflight, outputs)
        else:
            publish(preflight, decision, outputs, partial(_files_to_save, system, preflight))
    except Exception as error:
        if not job:
            raise
        reason = str(error) if isinstance(error, BadInput) else f"netdiag failed with {error!r}"
        start_unchecked(job, reason)
    if decision.starts_job:
        if is_watched:
            from netdiag.cli.watch import watch_this_process

            watch_this_process(terminate, has_init=has_init)
        job_command, variables = preflight.command_with(decision.settings)
        exec_job(job_command, variables)
    exit_code = 0 if warn_only else EXIT_CODES[decision.status]
    if preflight.is_printed_elsewhere and exit_code:
        _let_the_leader_print(exit_code)
    if WAITING_LAUNCHER:
        answer_launcher({"exit": EXIT_CODES[decision.status]})
    raise typer.Exit(exit_code)
