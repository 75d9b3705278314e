"""`kubectl netdiag`, which has its own help, and takes a job's name without --job."""

import os
import re
from typing import Any

import typer.main

from netdiag.checks.catalog import all_kinds
from netdiag.cli.app import (
    CommandWithPlainHelp,
    add_command,
    build_app,
    command_in_use,
    empty_app,
)

HELP = """Find out why the pods of a distributed job cannot find each other.

It goes through kubectl with your rights, and changes nothing in the cluster. To check a manifest
before you submit it, run `kubectl netdiag preflight --manifest FILE`.

Example: kubectl netdiag why bert -n ml

The exit code is 0 if no error was found, 1 if one was, 2 for wrong usage, and 3 if a needed check
could not run.
"""
HELP_BY_COMMAND = {
    "why": """Say why a job is hung, has not started or has failed.

It reads the job's objects and logs, and looks at the processes in its pods. It never pauses or
signals a job.

Example: kubectl netdiag why bert -n ml
""",
    "fleet": """Check a job's pods and their objects, and name the wrong field.

The pods need Python 3.10, but not netdiag.

Example: kubectl netdiag fleet bert -n ml
""",
    "explain": """Find why a job failed in its pods' logs, or say what a finding means.

In place of a job's name, it also takes log files or a finding's id.

Example: kubectl netdiag explain bert -n ml
""",
}


class CommandAboutAJob(CommandWithPlainHelp):
    def argument_rows(self) -> list[tuple[str, str]]:
        return [("[NAME]", "The job's name, such as bert or jobset/bert.")]


def run_plugin(arguments: list[str]) -> None:
    # The shell completes kubectl, and not its plugins.
    app = empty_app(HELP, has_completion=False)
    for name in command_in_use(arguments) or HELP_BY_COMMAND:
        if name in HELP_BY_COMMAND:
            add_command(app, name, CommandAboutAJob, HELP_BY_COMMAND[name])
        else:
            # netdiag's other commands work too, although the help does not list them.
            add_command(app, name)
    app(as_netdiag_arguments(arguments), prog_name="kubectl netdiag")


def as_netdiag_arguments(arguments: list[str]) -> list[str]:
    if not arguments or arguments[0] not in HELP_BY_COMMAND:
        return arguments
    command, *words = arguments
    if any(word.startswith("--from") for word in words):
        return arguments
    position = _position_of_bare_word(command, words)
    if command != "explain":
        if position is not None:
            words.insert(position, "--job")
        return [command, "--via=kubectl", *words]
    has_cluster_flag = any(re.match("-n|--namespace|--context", word) for word in words)
    if position is not None and (has_cluster_flag or not _is_log_or_finding(words[position])):
        words.insert(position, "--job")
    if any(word.startswith("--job") for word in words):
        # An empty context is the current one, and keeps the name from being asked of Slurm.
        words.insert(0, "--context=")
    return [command, *words]


def _position_of_bare_word(command: str, words: list[str]) -> int | None:
    group: Any = typer.main.get_command(build_app((command,)))
    options = (p for p in group.commands[command].params if p.param_type_name == "option")
    flags_with_a_value = {flag for option in options if not option.is_flag for flag in option.opts}
    for position, word in enumerate(words):
        is_value = position > 0 and words[position - 1] in flags_with_a_value
        if not (is_value or word.startswith("-")):
            return position
    return None


def _is_log_or_finding(word: str) -> bool:
    return os.path.exists(word) or word.endswith(("/", ".log", ".out")) or word in all_kinds()
