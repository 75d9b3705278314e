"""Turn the arguments of `kubectl netdiag` into those of `netdiag`."""

import os
import re
from typing import Any

import typer.main

from netdiag.checks.catalog import all_kinds
from netdiag.cli.app import build_app


def as_netdiag_arguments(arguments: list[str]) -> list[str]:
    if arguments[:1] not in (["fleet"], ["why"], ["explain"]):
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
