"""Read the job that one planned pod would start, with the launchers that read any other job."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from netdiag.commands.one_host.hidden_settings import with_hidden_settings
from netdiag.commands.one_host.job import JobFlags
from netdiag.commands.remote.containers import JOBS_OWN, SIDECAR
from netdiag.core import values
from netdiag.core.errors import BadInput
from netdiag.core.evidence import Assumption
from netdiag.core.text import shortened
from netdiag.engine.host.system import Undecided
from netdiag.engine.manifests.containers import ENTRY_POINT, PlannedContainer
from netdiag.engine.manifests.fields import RENDER_IT
from netdiag.engine.manifests.gaps import Gap
from netdiag.engine.manifests.namespace import PlannedNamespace
from netdiag.engine.manifests.pod_system import PodSystem, gpus_of
from netdiag.engine.manifests.pods import PlannedPod
from netdiag.engine.manifests.shell_script import Command
from netdiag.engine.manifests.unfolding import commands_of
from netdiag.engine.resolution.endpoints import meant_endpoint
from netdiag.facts.planned_jobs import FIELDS, Launch
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import (
    detected,
    elastic_rendezvous_of,
    rendezvous_of,
    with_backends,
)
from netdiag.integrations.launchers.catalog import read_command
from netdiag.integrations.schedulers.catalog import read_master, read_scheduler, read_stated_job

# These start no job, even where a launcher's name is among their words.
STARTS_NO_JOB = re.compile(
    r"(\S*/)?(echo|printf|pip3?|uv pip|python[\d.]* -m pip|apt(-get)?|conda install|git|curl|wget"
    r"|cd|ls|cat|cp|mv|rm|mkdir|chmod|touch|tee|sed|awk|grep|which|type|command -v|pkill|pgrep"
    r"|sleep|wait|exit|return|true|false|:|trap|ulimit|nvidia-smi|hostname|date|pwd|tail|head"
    r"|nslookup|getent|ping|nc|dig|break|continue|netdiag (check-endpoint|probe|whoami))( |$)"
)
RUNS_PYTHON = re.compile(r"(^| )(\S*/)?python[\d.]* |\.py( |$)")
RUNS_A_SCRIPT = re.compile(r"(exec )?((\S*/)?(ba)?sh|\S+\.sh)( |$)")
IN_THE_POD = "put `netdiag preflight --` in front of the job, to check it in its pod"

Reader = Callable[[PodSystem, Sequence[str], JobSpec], JobSpec]


class Unrendered(BadInput):
    """A launch line still has a placeholder of a template."""


def read_launch(namespace: PlannedNamespace, pod: PlannedPod, flags: JobFlags, turn: int) -> Launch:
    """Of the jobs that the pod starts one after the other, `turn` chooses one."""
    specs = pod.role.spec["containers"].items()
    launches = [_launch_in(PlannedContainer(namespace, pod, spec), flags, turn) for spec in specs]

    def likelihood(launch: Launch) -> tuple[bool, ...]:
        name = launch.container.name
        return (
            _has_a_launcher(launch.job) and not launch.doubt,
            name == pod.role.role.container,
            gpus_of(launch.container) > 0,
            not SIDECAR.search(name),
            launch.job.host is not None,
            bool(JOBS_OWN.search(name)),
        )

    # Of containers that are equally likely, `max` takes the first.
    return max(launches, key=likelihood)


def _has_a_launcher(job: JobSpec) -> bool:
    return bool(job.command.launcher or job.command.starts_others)


def _line_of(command: Command) -> str:
    return " ".join(word.text for word in command.words)


def _system_of(container: PlannedContainer, command: Command) -> PodSystem:
    return PodSystem(container, {name: value.text for name, value in command.variables.items()})


def _launch_in(container: PlannedContainer, flags: JobFlags, turn: int) -> Launch:
    # A field of the wrong type is the user's to mend, so that error is not caught below.
    written = container.command
    unread = Launch(container, written, _system_of(container, written), JobSpec(), _read_nothing)
    try:
        commands = commands_of(container)
        launch = _chosen(container, commands, flags, turn)
    except Unrendered:
        raise
    except (BadInput, Undecided) as problem:
        return unread._replace(doubt=_in_plain_words(container, str(problem)))
    return _without_unknown_values(launch._replace(commands=commands))


def _in_plain_words(container: PlannedContainer, problem: str) -> str:
    gaps = container.gaps.all_in(problem)
    return gaps[0].reason if gaps else problem.rstrip(".")


def _read_nothing(command: Command) -> JobSpec:
    return JobSpec()


def _chosen(
    container: PlannedContainer, commands: Sequence[Command], flags: JobFlags, turn: int
) -> Launch:
    candidates = [one for one in commands if not STARTS_NO_JOB.match(_line_of(one))]
    launches = []
    for command in candidates:
        launch = _launch_of(container, command, flags, _job_of_command)
        if _has_a_launcher(launch.job):
            launches.append(launch)
    if not launches:
        return _without_launcher(container, candidates or commands, flags)
    # A script may try a launcher on one node before it starts the job.
    launches = [launch for launch in launches if launch.job.max_nodes != 1] or launches
    launch = launches[min(turn, len(launches) - 1)]._replace(turns=len(launches))
    if not launch.command.is_certain:
        if len({(one.job.host, one.job.rank, one.job.max_nodes) for one in launches}) > 1:
            reason = "its script chooses among several launch lines"
            return launch._replace(job=JobSpec(), doubt=reason)
        reason = "its script starts the launcher in a loop, a function or a condition"
        return _doubted(launch, reason)
    if launch.command.sourced_file:
        return _doubted(launch, f"{launch.command.sourced_file} may change its variables")
    return launch


def _doubted(launch: Launch, reason: str) -> Launch:
    assumption = Assumption(f"the job starts as the manifest reads, though {reason}", IN_THE_POD)
    return launch._replace(job=launch.job.assuming(assumption), doubt=reason)


def _without_launcher(
    container: PlannedContainer, commands: Sequence[Command], flags: JobFlags
) -> Launch:
    programs = [one for one in commands if RUNS_PYTHON.search(_line_of(one))]
    scripts = [one for one in commands if RUNS_A_SCRIPT.match(_line_of(one))]
    # A script in the image may start the job, and a Python program beside it only prepare that.
    command = (scripts or programs or commands or [container.command])[-1]
    has_command = bool(container.field("command").items())
    if programs and has_command and not (scripts or command.sourced_file):
        return _launch_of(container, command, flags, _job_of_python_program)
    launch = _launch_of(container, command, flags, _job_of_unseen_program)
    line = _line_of(command)
    if not has_command:
        return _doubted(launch, f"netdiag cannot see into {ENTRY_POINT}")
    if STARTS_NO_JOB.match(line):
        return _doubted(launch, "the container's own command starts no job")
    if command.sourced_file:
        return _doubted(launch, f"netdiag cannot see into {command.sourced_file}")
    names = (word.text for word in command.words[:2] if not word.text.startswith("-"))
    program = shortened(" ".join(names), 80)
    if gaps := container.gaps.all_in(program):
        return _doubted(launch, gaps[0].reason)
    return _doubted(launch, f"netdiag cannot see into `{program}`")


def _launch_of(
    container: PlannedContainer, command: Command, flags: JobFlags, reader: Reader
) -> Launch:
    system = _system_of(container, command)
    words = [word.text for word in command.words]
    try:
        job = reader(system, words, JobSpec().with_command(versions=flags.versions))
    except BadInput as problem:
        _refuse_a_template(command, str(problem))
        raise
    unseen_file = "".join(system.unseen_files[-1:])
    system = system.with_variables(job.command.variables)
    frameworks = (*job.frameworks, *flags.frameworks)
    job = job._replace(frameworks=with_backends(system, frameworks))
    job = with_hidden_settings(system, words, flags, job)
    if job.host is None or not meant_endpoint(job.host):
        refusals = (one.refusal(system, job) for one in elastic_rendezvous_of(job.frameworks))
        texts = (" ".join(refusal.evidence) for refusal in refusals if refusal)
        _refuse_a_template(command, " ".join([job.host or "", *texts]))
    read = partial(_read_again, container, reader)
    return Launch(container, command, system, job, read, unseen_file=unseen_file)


def _refuse_a_template(command: Command, problem: str) -> None:
    if "{{" not in problem:
        return
    for text in (*command.words, *command.variables.values()):
        if (match := re.search(r"\{\{[^}]*(\}\})?", text.text)) and text.trails[match.start()]:
            field = text.trails[match.start()][-1].field
            raise Unrendered(
                f"{field.place} is an unrendered template: {field.name} of {field.owner} has "
                f"'{shortened(match[0], 60)}'. {RENDER_IT}"
            )


def _read_again(container: PlannedContainer, reader: Reader, command: Command) -> JobSpec:
    try:
        return reader(_system_of(container, command), [w.text for w in command.words], JobSpec())
    except (BadInput, Undecided):
        return JobSpec()


def _job_of_command(system: PodSystem, words: Sequence[str], job: JobSpec) -> JobSpec:
    return read_command(system, words, job) if words else job


def _job_of_unseen_program(system: PodSystem, words: Sequence[str], job: JobSpec) -> JobSpec:
    """An operator's variables are meant for the launcher that such a program usually starts."""
    launched = read_command(system, (), job)
    return launched if launched.command.launcher else _job_of_python_program(system, (), job)


def _job_of_python_program(system: PodSystem, words: Sequence[str], job: JobSpec) -> JobSpec:
    """Only the variables that a framework itself reads count, as many jobs are mere shards."""
    job = _job_of_command(system, words, job)
    system = system.with_variables(job.command.variables)
    job = job._replace(frameworks=detected(system))
    if master := read_master(system):
        job = job.given(master.variable, host=master.host, port=master.port)
    for rendezvous in rendezvous_of(job.frameworks):
        job = rendezvous.complete(system, job)
    stated = read_stated_job(system)
    if job.host and not master:
        with suppress(BadInput):
            stated = read_scheduler(system)
    if stated and stated.is_size_stated:
        size = stated.nodes
        job = job.given(stated.source, min_nodes=size, max_nodes=size, rank=stated.rank)
    return job


def _without_unknown_values(launch: Launch) -> Launch:
    job = launch.job
    gaps = launch.container.gaps
    unknown: dict[str, Gap] = {}
    hidden_source = _hidden_source_of_flags(launch)
    for value, field in FIELDS.items():
        given = [getattr(job, field)]
        if value == values.SIZE:
            given.append(job.min_nodes)
        if found := gaps.all_in(given):
            unknown[value] = found[0]
        elif hidden_source and field in job.origins and not launch.locate(value):
            unknown[value] = Gap(f"the job's {value} may come from {hidden_source}")
    if job.host and not job.command.launcher:
        for value, is_given in ((values.SIZE, job.max_nodes), (values.RANK, job.rank is not None)):
            if not is_given:
                unknown[value] = Gap(f"no variable gives the job's {value}, so its program must")
    for rendezvous in elastic_rendezvous_of(job.frameworks):
        refusal = rendezvous.refusal(launch.system, job)
        if refusal and (found := gaps.all_in(refusal.evidence)):
            unknown[values.ENDPOINT] = found[0]
    if values.SIZE in unknown:
        job = job._replace(min_nodes=0, max_nodes=0)
    if values.RANK in unknown:
        job = job._replace(rank=None).with_server(starts_here=None)
    if values.ENDPOINT in unknown:
        job = job._replace(host=None)
    if values.PORT in unknown:
        job = job._replace(port=None)
    return launch._replace(job=job, unknown=unknown)


def _hidden_source_of_flags(launch: Launch) -> str:
    """What may give the launcher a value for which the manifest leaves it its default."""
    job = launch.job
    is_one_node_meant = job.server.is_standalone and "max_nodes" not in job.guesses
    if not job.command.launcher or is_one_node_meant:
        return ""
    gaps = launch.container.gaps
    previous = ""
    for word in (word.text for word in launch.command.words):
        if word.endswith(".py"):
            break
        is_value_of_a_flag = previous.startswith("-") and "=" not in previous
        if gaps.is_mark(word) and not is_value_of_a_flag:
            return f"a word of its command, since {gaps.all_in(word)[0].reason}"
        previous = word
    return launch.unseen_file or launch.command.more_variables_from
