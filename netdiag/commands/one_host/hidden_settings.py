"""What may change the job's settings behind netdiag's back: a wrapper, or the job's own program."""

import re
from collections.abc import Sequence

from netdiag.commands.one_host.job import FLAGS, JobFlags, confirmed_by
from netdiag.core import values
from netdiag.core.evidence import ONLY_STRICT_STOPS_IT, Assumption
from netdiag.core.text import shortened
from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec
from netdiag.integrations.framework import Framework
from netdiag.integrations.frameworks.catalog import framework, rendezvous_of, with_backends
from netdiag.integrations.frameworks.scripts import code_of
from netdiag.integrations.launchers.scripts import programs_in

MEETING_FIELDS = ("host", "port", "min_nodes", "max_nodes")
READS_VARIABLE = r"""(\$\{?|printenv\s|(environ\.get|getenv)\(["'])"""
FINDS_MORE_LIBRARIES = r"\bLD_LIBRARY_PATH\+?=|\b(module|spack) +load\b|\bconda +activate\b"
LOADS_VARIABLES = r"\bload_dotenv\("


def with_hidden_settings(
    system: System, command: Sequence[str], flags: JobFlags, job: JobSpec
) -> JobSpec:
    """Mark what the command may still change as a guess or an assumption."""
    if job.command.hidden_by:
        job = _behind_a_wrapper(command, job)
    remote = job.command.remote
    if remote and remote.may_leave_some_idle and not flags.nodes:
        assumption = Assumption(
            "each host of the host file gets a rank, though its slots are not given",
            "slots= in that file states that, and so does --nodes",
            (values.SIZE,),
        )
        job = job.assuming(assumption)
    names = job.frameworks
    if remote:
        names = with_backends(system, flags.frameworks or remote.frameworks)
    frameworks = [framework(name) for name in names]
    if not frameworks:
        return confirmed_by(flags, job)

    programs = programs_in(system, command)
    python_code = code_of(system, programs.python_files)
    words = _without_known_variables(command, job)
    all_text = "\n".join([*words, *(line.text for line in programs.shell_lines), python_code])
    job = _with_address_assumption(job, frameworks, all_text, python_code)
    job = _with_transport_assumption(job, frameworks, all_text, python_code)
    if not job.command.launcher and _may_choose_the_meeting(names, all_text):
        job = _doubting_the_meeting(job, "the job's program")
    if not flags.frameworks and any(
        chosen.detection.may_be_replaced(python_code, command) for chosen in frameworks
    ):
        job = job.inferred("this host's hardware", frameworks=job.frameworks)
    return confirmed_by(flags, job)


def _without_known_variables(command: Sequence[str], job: JobSpec) -> list[str]:
    """Drop the variables that `env` or a launcher passes on, since netdiag has read those."""
    known_names = set(job.command.variables)
    if job.command.remote:
        known_names.update(entry.partition("=")[0] for entry in job.command.remote.variables)
    return [word for word in command if word.partition("=")[0] not in known_names]


def _with_address_assumption(
    job: JobSpec, frameworks: list[Framework], all_text: str, python_code: str
) -> JobSpec:
    """Note an assumption if the job may set a variable that chooses a framework's address."""
    variables = [name for chosen in frameworks for name in chosen.variables.address]
    for name in variables:
        if _may_set(all_text, name):
            claim = f"the job does not set {name} itself, though its program names it"
            return _assuming_unchanged(job, claim)
    if variables and re.search(LOADS_VARIABLES, python_code):
        return _assuming_unchanged(job, f"the .env file of the job does not set {variables[0]}")
    return job


def _with_transport_assumption(
    job: JobSpec, frameworks: list[Framework], all_text: str, python_code: str
) -> JobSpec:
    """Note an assumption if the job may set a variable that chooses between sockets and RDMA."""
    variables = [name for chosen in frameworks for name in chosen.variables.transport]
    changed = [name for name in variables if _may_set(all_text, name)]
    if re.search(LOADS_VARIABLES, python_code):
        changed += variables
    if variables and re.search(FINDS_MORE_LIBRARIES, all_text):
        changed.append("where libraries are found")
    if not changed:
        return job
    claim = f"the job's program does not change {changed[0]}"
    return job.assuming(Assumption(claim, ONLY_STRICT_STOPS_IT, (values.TRANSPORT,)))


def _may_choose_the_meeting(framework_names: Sequence[str], text: str) -> bool:
    patterns = (rendezvous.meeting_pattern for rendezvous in rendezvous_of(framework_names))
    return any(re.search(pattern, text, re.M) for pattern in patterns if pattern)


def _may_set(text: str, variable: str) -> bool:
    """Whether the text mentions the variable in any way that does not plainly just read it."""
    return bool(re.search(rf"{variable}(?![A-Z_])", re.sub(READS_VARIABLE + variable, "", text)))


def _assuming_unchanged(job: JobSpec, claim: str) -> JobSpec:
    return job.assuming(Assumption(claim, ONLY_STRICT_STOPS_IT, (values.ADDRESS,)))


def _behind_a_wrapper(command: Sequence[str], job: JobSpec) -> JobSpec:
    wrapper = shortened(job.command.hidden_by, 40)
    assumption = Assumption(
        f"{wrapper} changes none of the job's variables and names",
        f"to be sure, put `netdiag preflight --` behind {wrapper}",
        (values.ADDRESS, values.HOST),
    )
    job = job.assuming(assumption)
    # A wrapper cannot change the launcher's own flags.
    if job.command.launcher:
        if job.max_nodes == 1:
            return job
        if job.host and any(job.host in word for word in command):
            return job
    return _doubting_the_meeting(job, wrapper)


def _doubting_the_meeting(job: JobSpec, changed_by: str) -> JobSpec:
    """Turn the job's endpoint and size into guesses, unless netdiag's own flags state them."""
    for field in MEETING_FIELDS:
        origin = job.origins.get(field, FLAGS)
        if origin != FLAGS and field not in job.guesses:
            value = getattr(job, field)
            job = job.inferred(f"{origin}, which {changed_by} may change", **{field: value})
    return job
