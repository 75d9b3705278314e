"""Which of a pod's containers runs the job, and where that job meets."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress

from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.engine.cluster.kubernetes import Pod
from netdiag.engine.cluster.pod_details import Container
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import Question, System, Undecided
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.facts.spec import JobSpec
from netdiag.integrations.launchers.catalog import read_command
from netdiag.integrations.schedulers.catalog import read_master

SIDECAR = re.compile(
    "sidecar|proxy|daemon|agent|exporter|logg|fluent|autoscaler|tensorboard|metric"
)
JOBS_OWN = re.compile("main|train|worker|torch")
VARIABLE = re.compile(r"\$\((\w+)\)|\$\{(\w+)\}|\$(\w+)")
# This number stands for a value that only the running pod knows, such as its rank.
UNKNOWN_VALUE = "7919"
LONGEST_COMMAND = 64 * 1024


class _SpecSystem(System):
    """A container as its spec shows it: some variables, and nothing else."""

    def __init__(self, variables: Mapping[str, str | None]) -> None:
        super().__init__()
        self._variables = variables

    def afresh(
        self,
        deadline: Deadline,
        variables: Mapping[str, str | None] | None = None,
        retry_seconds: float | None = None,
    ) -> System:
        return _SpecSystem({**self._variables, **(variables or {})})

    def _find_out(self, question: Question, patience: float) -> object:
        if question[0] == "variable":
            return self._variables.get(question[1])
        return Unknown("a pod's spec does not show that")


def with_job_container(pod: Pod, given: str | None, usual_name: str) -> Pod:
    """`given` is the value of --container, and `usual_name` is the one that the operator uses."""
    containers = pod.details.containers
    jobs = {container.name: _job_in(container) for container in containers}

    def likelihood(container: Container) -> tuple[bool, ...]:
        job = jobs[container.name]
        return (
            container.name == given,
            container.asks_for_gpus,
            container.name == usual_name,
            job.command.launcher != "",
            container.name == pod.details.default_container,
            not SIDECAR.search(container.name),
            bool(JOBS_OWN.search(container.name)),
            job.host is not None,
            any("python" in word or word.endswith(".py") for word in container.command),
            bool(container.ending or container.earlier_ending),
        )

    # Of containers that are equally likely, `max` takes the first.
    name = max(containers, key=likelihood).name
    job = jobs[name]
    if not job.host or UNKNOWN_VALUE in job.host:
        return pod._replace(container=name)
    return pod._replace(container=name, endpoint=job.host, endpoint_origin=job.origins["host"])


def expanded_command(container: Container) -> str:
    """The command as one text, with the values of the variables that the spec gives."""
    return _expanded(_text_of(container), _variables_of(container))


def _text_of(container: Container) -> str:
    text = " ".join(container.command)[:LONGEST_COMMAND]
    return re.sub(r"(?m)(^|\s)#.*", "", text).replace("\\\n", " ")


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    def value_of(match: re.Match[str]) -> str:
        return variables.get(match[1] or match[2] or match[3], match[0])

    return VARIABLE.sub(value_of, text)[:LONGEST_COMMAND]


def _variables_of(container: Container) -> dict[str, str]:
    """A value may refer to the variables before it. One that is set twice counts as unknown."""
    variables: dict[str, str] = {}
    for name, value in container.variables.items():
        variables[name] = _expanded(value, variables)
    for name, text in re.findall(r"(?<![\w-])([A-Z_][A-Z0-9_]*)=([^\s;&|]*)", _text_of(container)):
        value = _expanded(text.strip("\"'"), variables)
        variables[name] = value if variables.get(name, value) == value else f"${name}"
    return variables


def _job_in(container: Container) -> JobSpec:
    variables = {name: _as_far_as_known(v) for name, v in _variables_of(container).items()}
    system = _SpecSystem(variables)
    for words in _commands_in(_as_far_as_known(expanded_command(container))):
        with suppress(BadInput, Undecided):
            job = read_command(system, words, JobSpec())
            if job.command.launcher:
                return job
    with suppress(BadInput):
        if master := read_master(system):
            return JobSpec().given(master.variable, host=parse_endpoint(master.host).host)
    return JobSpec()


def _as_far_as_known(text: str) -> str:
    return re.sub(r"\$\([^)]*\)?|\$\{[^}]*\}|\$\w*|`[^`]*`?", UNKNOWN_VALUE, text)


def _commands_in(text: str) -> Iterator[list[str]]:
    """The words of each command in a shell's text. A container without a command gives no words."""
    for command in re.split(r"[;&|\n]", re.sub(r"^(\S*/)?\w*sh( +-\w+)*? +-\w*c\w* ", "", text)):
        with suppress(ValueError):
            words = shlex.split(command, comments=True)
            if words or not text:
                yield words
