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

    name = "shell"
    order = 2000
    tested_with = "bash 5.2 and dash"

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        lines = script_of(system, command)
        if lines is None:
            return None
        text = "\n".join(line.text for line in lines)
        job = job.with_command(scripts=tuple(python_files_in(text)))
        interception = search_script(system, lines)
        job = job.with_command(interception=interception)
        if interception.launcher:
            return job
        for shell_command in re.split(r"[;&|\n()]|\b(?:exec|\w+=\S*) ", text):
            # The words are not expanded yet, so only a program and its subcommand can be trusted.
            first_words = shell_command.split()[:2]
            if not first_words or is_script(first_words[0]):
                continue
            inner_job = read_command(system, first_words, job)
            if inner_job.command.starts_others:
                return inner_job
        return job
