"""`env`, which sets and unsets variables for the command behind it."""

import re
from collections.abc import Sequence

from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec
from netdiag.integrations.launcher import Launcher, Unwrapped
from netdiag.integrations.launchers.flags import is_program


class Env(Launcher):
    """Reads the command behind it, with the variables that it sets."""

    name = "env"
    tested_with = "GNU coreutils 9.1"

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> Unwrapped | None:
        if not is_program(command, self.name):
            return None
        variables: dict[str, str | None] = {}
        rest = list(command[1:])
        while rest:
            if rest[0] in ("-u", "--unset") and rest[1:]:
                variables[rest.pop(1)] = None
            elif found := re.fullmatch(r"(?:-u|--unset=)(\w+)", rest[0]):
                variables[found[1]] = None
            elif found := re.fullmatch(r"(\w+)=(.*)", rest[0], re.S):
                variables[found[1]] = found[2]
            elif rest[0] != "--":
                break
            rest.pop(0)
        return Unwrapped([rest], variables)

    def apply(self, command: list[str], job: JobSpec, variables: dict[str, str]) -> None:
        for name, value in job.command.variables.items():
            if name in variables and f"{name}={value}" in command:
                command[command.index(f"{name}={value}")] = f"{name}={variables[name]}"
