"""What may change the job's settings behind netdiag's back: a wrapper, or the job's own program."""

import re
from collections.abc import Sequence

from netdiag.commands.one_host.job import FLAGS, JobFlags, confirmed_by
from netdiag.core import values
from netdiag.core.evidence import ONLY_STRICT_STOPS_IT, Assumption
from netdiag.core.text import shortened
from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import framework, rendezvous_of, with_backends
from netdiag.integrations.frameworks.scripts import code_of
from netdiag.integrations.launchers.scripts import programs_in

OF_THE_MEETING = ("host", "port", "min_nodes", "max_nodes")
READS = r"""(\$\{?|printenv\s|(environ\.get|getenv)\(["'])"""
LOADS_VARIABLES = r"\bload_dotenv\("


def with_hidden_settings(
    system: System, command: Sequence[str], flags: JobFlags, job: JobSpec
) -> JobSpec:
    if job.command.hidden_by:
        job = _behind_a_wrapper(command, job)
    if job.command.remote and job.command.remote.may_leave_some_idle and not flags.nodes:
        assumption = Assumption(
            "each host of the host file gets a rank, though its slots are not given",
            "slots= in that file states that, and so does --nodes",
            (values.SIZE,),
        )
        job = job.assuming(assumption)
    names = job.frameworks
    if job.command.remote:
        names = with_backends(system, flags.frameworks or job.command.remote.frameworks)
    if not (chosen := list(map(framework, names))):
        return confirmed_by(flags, job)

    programs = programs_in(system, command)
    code = code_of(system, programs.python_files)
    # What `env` or a launcher passes on has been read.
    passed = set(job.command.variables)
    if job.command.remote:
        passed.update(entry.partition("=")[0] for entry in job.command.remote.variables)
    words = [word for word in command if word.partition("=")[0] not in passed]
    text = "\n".join([*words, *(line.text for line in programs.shell_lines), code])

    variables = [name for one in chosen for name in one.variables.address]
    if named := next((name for name in variables if _may_set(text, name)), None):
        job = _assuming_unchanged(
            job, f"the job does not set {named} itself, though its program names it"
        )
    elif variables and re.search(LOADS_VARIABLES, code):
        job = _assuming_unchanged(job, f"the .env file of the job does not set {variables[0]}")

    patterns = (one.meeting_pattern for one in rendezvous_of(names) if one.meeting_pattern)
    if not job.command.launcher and any(re.search(pattern, text, re.M) for pattern in patterns):
        job = _doubting_the_meeting(job, "the job's program")
    if not flags.frameworks and any(one.detection.may_be_replaced(code, command) for one in chosen):
        job = job.inferred("this host's hardware", frameworks=job.frameworks)
    return confirmed_by(flags, job)


def _may_set(text: str, variable: str) -> bool:
    """Any mention counts that is not plainly a reading."""
    return variable in re.sub(READS + variable, "", text)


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
    # It cannot change the launcher's own flags.
    names_the_host = job.host and any(job.host in word for word in command)
    if job.command.launcher and (job.max_nodes == 1 or names_the_host):
        return job
    return _doubting_the_meeting(job, wrapper)


def _doubting_the_meeting(job: JobSpec, who: str) -> JobSpec:
    for field in OF_THE_MEETING:
        origin = job.origins.get(field, FLAGS)
        if origin != FLAGS and field not in job.guesses:
            job = job.inferred(f"{origin}, which {who} may change", **{field: getattr(job, field)})
    return job
