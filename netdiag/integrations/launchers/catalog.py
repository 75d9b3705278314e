"""Find the launcher in a command, behind any wrappers, and have it read the command."""

import re
from collections.abc import Sequence
from functools import cache

from netdiag.core import fixes
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline
from netdiag.core.declarations import integrations_in
from netdiag.engine.cluster.variables import number_in
from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec, LocalTask
from netdiag.integrations.launcher import Launcher, Unwrapped


@cache
def all_launchers() -> dict[str, Launcher]:
    return integrations_in(__package__, Launcher)


@cache
def launcher_programs() -> list[tuple[str, ...]]:
    """Each launcher's script or module, with its subcommand if it has one."""
    phrases = (phrase for launcher in all_launchers().values() for phrase in launcher.called_as)
    return [tuple(phrase.removeprefix("python -m ").split()) for phrase in phrases]


def launchers_fixes(finding_id: str) -> str:
    """What the launchers have to say about the finding, in their own flags and variables."""
    launchers = all_launchers().values()
    return fixes.fix(*(launcher.fixes_by_finding.get(finding_id) for launcher in launchers))


def with_variables_of(job: JobSpec, system: System) -> System:
    """The system with the variables that the command's wrappers set or unset."""
    if not job.command.variables:
        return system
    return system.afresh(Deadline(DEFAULT_TIMEOUT), job.command.variables)


def read_command(system: System, command: Sequence[str], job: JobSpec) -> JobSpec:
    """Add what the command's launcher says to `job`.

    Unknown words are skipped, since they may be a wrapper such as `uv run` or `nsys`.
    """
    if not command:
        return _read_variables(system, job)
    for position, word in enumerate(command):
        if word.endswith(".py"):
            # The words that follow are the script's own arguments.
            return job.with_command(scripts=(word,))
        previous_word = command[position - 1] if position > 0 else ""
        may_be_flag_value = re.fullmatch(r"--[\w-]+", previous_word)
        for launcher in all_launchers().values():
            result = launcher.read(system, command[position:], job)
            if result is None:
                continue
            if isinstance(result, Unwrapped):
                return _read_inside(system, result, job)
            if may_be_flag_value and result.command.starts_others:
                # In `--strategy deepspeed`, the launcher's name is only a value.
                continue
            if not result.frameworks:
                return result
            return result.with_command(launcher=launcher.name, keeps_process_id=position == 0)
        if previous_word == "-m" and re.fullmatch(r"[\w.]+", word):
            job = job.with_command(scripts=files_of_module(word))
    return job


def _read_variables(system: System, job: JobSpec) -> JobSpec:
    for launcher in all_launchers().values():
        if job_from_variables := launcher.read_variables(system, job):
            return job_from_variables
    return job


def files_of_module(module: str) -> tuple[str, str]:
    """The files that `python -m` may run for this module."""
    path = module.replace(".", "/")
    return f"{path}.py", f"{path}/__main__.py"


def _read_inside(system: System, wrapper: Unwrapped, job: JobSpec) -> JobSpec:
    job = job.with_command(
        variables={**job.command.variables, **wrapper.variables},
        hidden_by=job.command.hidden_by or wrapper.hidden_by,
    )
    system = with_variables_of(job, system)
    inner_jobs = [read_command(system, command, job) for command in wrapper.commands if command]
    launched_jobs = [inner_job for inner_job in inner_jobs if _starts_a_job(inner_job)]
    if launched_jobs:
        job = launched_jobs[0]
    elif len(inner_jobs) == 1:
        job = inner_jobs[0]
    return job.with_command(keeps_process_id=False)


def _starts_a_job(job: JobSpec) -> bool:
    return bool(job.command.launcher or job.command.starts_others or job.command.interception)


def read_local_task(system: System) -> LocalTask | None:
    for launcher in all_launchers().values():
        for position_variable, local_size_variable, job_size_variable in launcher.task_variables:
            if system.setting(position_variable) and system.setting(local_size_variable):
                return LocalTask(
                    position=number_in(system, position_variable) or 0,
                    on_this_host=number_in(system, local_size_variable) or 1,
                    in_the_job=number_in(system, job_size_variable),
                    launch_id=system.setting(*launcher.launch_id_variables) or "",
                )
    return None
