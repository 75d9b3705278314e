"""What a launcher declares. A wrapper such as `env` is a launcher too."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from netdiag.engine.host.system import System
from netdiag.facts.spec import NOTHING, JobSpec
from netdiag.integrations.base import Integration


class Unwrapped(NamedTuple):
    """The commands inside a wrapper such as `env`. The first one that is a job counts."""

    commands: Sequence[Sequence[str]]
    # The wrapper sets these variables, and unsets those whose value is None.
    variables: Mapping[str, str | None] = NOTHING
    # This is the wrapper's name, if it may change more than those variables.
    hidden_by: str = ""


class Launcher(Integration):
    # A script calls the launcher in these ways, such as "ray start" or "python -m a.b". Give them
    # only for a Python program. Preflight's hook then reaches it in scripts, and `why` finds it.
    called_as: tuple[str, ...] = ()
    # A script calls these programs as `called_as` describes, and they start another launcher.
    front_ends: tuple[str, ...] = ()
    # Each triple of variables gives a task's place on its host, the number of tasks on that host,
    # and the number in the whole job.
    task_variables: tuple[tuple[str, str, str], ...] = ()
    # One of these has the same value in all the tasks of one launch.
    launch_id_variables: tuple[str, ...] = ()
    # The launcher waits for the other nodes before it starts its workers.
    gathers_before_workers = False
    # This maps a finding's id to a fix in the launcher's own flags and variables.
    fixes_by_finding: Mapping[str, str] = NOTHING
    # These flags give the size, the rank and the endpoint. The keys are those of `core.values`.
    flags: Mapping[str, str] = NOTHING

    def read(
        self, system: System, command: Sequence[str], job: JobSpec
    ) -> JobSpec | Unwrapped | None:
        """Add what the command says to `job`. Return None unless `command[0]` is this launcher."""
        return None

    def read_variables(self, system: System, job: JobSpec) -> JobSpec | None:
        """The job that the launcher would start, if only its variables are given and no command."""
        return None

    def apply(self, command: list[str], job: JobSpec, variables: dict[str, str]) -> None:
        """Put the variables of --fix into the command, in place, where exporting would not work."""


class StartsOtherNodes(Launcher):
    """A launcher that runs on one node only, so that no other node will come to a meeting."""

    # Each is a program's name, or that name and a subcommand.
    programs: Collection[str] = ()

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        name = os.path.basename(command[0])
        candidates = [name]
        if len(command) > 1:
            candidates.append(f"{name} {command[1]}")
        for program in candidates:
            if program in self.programs:
                return started_by(program, job)
        return None


def started_by(program: str, job: JobSpec) -> JobSpec:
    reason = f"{program} starts the other nodes itself, so put netdiag behind it to check them"
    return job.with_command(starts_others=True)._replace(no_meeting=reason)
