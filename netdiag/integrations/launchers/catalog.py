"""Put a command to each launcher, looking through the wrappers in front of it."""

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
    phrases = (phrase for one in all_launchers().values() for phrase in one.called_as)
    return [tuple(phrase.removeprefix("python -m ").split()) for phrase in phrases]


def launchers_fixes(finding_id: str) -> str:
    """What the launchers have to say about the finding, in their own flags and variables."""
    return fixes.fix(*(one.fixes_by_finding.get(finding_id) for one in all_launchers().values()))


def with_variables_of(job: JobSpec, system: System) -> System:
    return (
        system.afresh(Deadline(DEFAULT_TIMEOUT), job.command.variables)
        if job.command.variables
        else system
    )


def read_command(system: System, command: Sequence[str], job: JobSpec) -> JobSpec:
    """Unknown words are passed over, since they may be a wrapper such as `uv run` or `nsys`."""
    if not command:
        found = (launcher.read_variables(system, job) for launcher in all_launchers().values())
        return next(filter(None, found), job)
    for position, word in enumerate(command):
        if word.endswith(".py"):  # what follows is the script's own
            return job.with_command(scripts=(word,))
        is_value = position and re.fullmatch(r"--[\w-]+", command[position - 1])
        for launcher in all_launchers().values():
            read = launcher.read(system, command[position:], job)
            if isinstance(read, Unwrapped):
                return _read_inside(system, read, job)
            if read and not (
                is_value and read.command.starts_others
            ):  # as in `--strategy deepspeed`
                named = read.with_command(launcher=launcher.name, keeps_process_id=position == 0)
                return named if read.frameworks else read
        if position and command[position - 1] == "-m" and re.fullmatch(r"[\w.]+", word):
            job = job.with_command(scripts=files_of_module(word))
    return job


def files_of_module(module: str) -> tuple[str, str]:
    """Those that `python -m` may run."""
    path = module.replace(".", "/")
    return f"{path}.py", f"{path}/__main__.py"


def _read_inside(system: System, wrapper: Unwrapped, job: JobSpec) -> JobSpec:
    job = job.with_command(
        variables={**job.command.variables, **wrapper.variables},
        hidden_by=job.command.hidden_by or wrapper.hidden_by,
    )
    system = with_variables_of(job, system)
    inside = [read_command(system, command, job) for command in wrapper.commands if command]
    jobs = (
        one
        for one in inside
        if one.command.launcher or one.command.starts_others or one.command.interception
    )
    return next(jobs, inside[0] if len(inside) == 1 else job).with_command(keeps_process_id=False)


def read_local_task(system: System) -> LocalTask | None:
    for launcher in all_launchers().values():
        for names in launcher.task_variables:
            if system.setting(names[0]) and system.setting(names[1]):
                position, on_this_host, in_the_job = (number_in(system, name) for name in names)
                launch_id = system.setting(*launcher.launch_id_variables) or ""
                return LocalTask(position or 0, on_this_host or 1, in_the_job, launch_id)
    return None
