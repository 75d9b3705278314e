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
            word = rest[0]
            if word in ("-u", "--unset") and len(rest) > 1:
                name = rest.pop(1)
                variables[name] = None
            elif unset := re.fullmatch(r"(?:-u|--unset=)(\w+)", word):
                variables[unset[1]] = None
            elif assignment := re.fullmatch(r"(\w+)=(.*)", word, re.S):
                name, value = assignment.groups()
                variables[name] = value
            elif word != "--":
                break
            rest.pop(0)
        return Unwrapped([rest], variables)

    def apply(self, command: list[str], job: JobSpec, variables: dict[str, str]) -> None:
        for name, value in job.command.variables.items():
            assignment = f"{name}={value}"
            if name in variables and assignment in command:
                command[command.index(assignment)] = f"{name}={variables[name]}"
