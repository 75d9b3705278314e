"""Shell scripts and `bash -c '...'`. They are not interpreted, only searched for a launcher."""

import re
from collections.abc import Sequence

from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec
from netdiag.integrations.launcher import Launcher
from netdiag.integrations.launchers.catalog import read_command
from netdiag.integrations.launchers.scripts import search_script
from netdiag.integrations.launchers.shell_text import is_script, python_files_in, script_of


class Shell(Launcher):
    """Checks the launcher that a script or the string of `bash -c` runs, when it runs it."""

    name, order, tested_with = "shell", 2000, "bash 5.2 and dash"

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        if (lines := script_of(system, command)) is None:
            return None
        text = "\n".join(line.text for line in lines)
        job = job.with_command(scripts=tuple(python_files_in(text)))
        job = job.with_command(interception=(interception := search_script(system, lines)))
        if interception.launcher:
            return job
        # The words are not expanded yet, so only the names of programs can be trusted.
        commands = (part.split()[:2] for part in re.split(r"[;&|\n()]|\b(?:exec|\w+=\S*) ", text))
        jobs = (read_command(system, w, job) for w in commands if w and not is_script(w[0]))
        return next((inner for inner in jobs if inner.command.starts_others), job)
