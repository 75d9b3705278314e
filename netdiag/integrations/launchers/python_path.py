"""Find what a script does with PYTHONPATH, through which preflight's hook reaches a launcher."""

import re
from collections.abc import Sequence

from netdiag.integrations.launchers.shell_text import (
    ONLY_ASSIGNMENTS,
    VALUE,
    ScriptLine,
    commands_in,
)

ASSIGNMENT = re.compile(rf"(?<![\w-])PYTHONPATH(\+?)=({VALUE})")
OLD_VALUE = re.compile(r"\$(?:PYTHONPATH\b|\{PYTHONPATH\b[^}]*\})")
UNSETS = re.compile(r"\bunset\b[^;&|]*\bPYTHONPATH\b")
EXPORTS = re.compile(r"\b(export|declare -x)\b[^;&|\n]*\bPYTHONPATH\b|\bset +(-\w*a|-o allexport)")
# A guard such as `${PYTHONPATH:+:$PYTHONPATH}` adds a colon only if PYTHONPATH has a value.
GUARD = re.compile(r"\$\{PYTHONPATH:?\+(:?\$\{PYTHONPATH\}:?|[^}]*)\}")
# Environment modules add a colon to PYTHONPATH only if it has a value.
LOADS_MODULES = re.compile(r"\b(module|spack) +(load|add)\b")
ASKS_IF_SET = re.compile(
    r"""\$\{PYTHONPATH:?[-=][^}]|-[zn] +"?\$\{?PYTHONPATH\b|-v +PYTHONPATH\b"""
    r"""|\[ +"?\$\{?PYTHONPATH\}?"? """
)


def _assigned_values(text: str) -> list[str]:
    """The values that the text gives PYTHONPATH, without double quotes and with `+=` spelt out."""
    values = []
    for plus_sign, value in ASSIGNMENT.findall(text):
        if plus_sign:
            value = "${PYTHONPATH}" + value
        values.append(value.replace('"', ""))
    return values


def drops_old_value(text: str) -> bool:
    return any(not OLD_VALUE.search(value) for value in _assigned_values(text))


def is_replaced_by(command: str) -> bool:
    """Whether the command unsets or overwrites PYTHONPATH for the rest of the script."""
    if UNSETS.search(command):
        return True
    # An assignment in front of a program counts for that program only.
    is_lasting = bool(ONLY_ASSIGNMENTS.fullmatch(command))
    return is_lasting and drops_old_value(command)


def _unguarded_values(text: str) -> list[str]:
    return _assigned_values(GUARD.sub("", text))


def _extends_unguarded(text: str) -> bool:
    return any(OLD_VALUE.search(value) for value in _unguarded_values(text))


def _extends_without_colon(text: str) -> bool:
    entries = (entry for value in _unguarded_values(text) for entry in value.split(":"))
    return any(OLD_VALUE.search(entry) and not OLD_VALUE.fullmatch(entry) for entry in entries)


def is_guarded(lines: Sequence[ScriptLine]) -> bool:
    """Whether the script, run alone, would leave no empty entry in a PYTHONPATH that was unset."""
    text = "\n".join(line.text for line in lines)
    has_guard = bool(GUARD.search(text) or LOADS_MODULES.search(text))
    return has_guard and not _extends_unguarded(text)


def why_it_must_stay_unset(lines: Sequence[ScriptLine]) -> str | None:
    """The reason why the script may act differently once the hook has set PYTHONPATH, or None.

    Such a script would take the hook's folder for a PYTHONPATH that the user has set.
    """
    text = "\n".join(line.text for line in lines)
    is_exported = bool(EXPORTS.search(text))
    is_partly_guarded = bool(GUARD.search(text)) and _extends_unguarded(text)
    for line in lines:
        if line.sources_unknown_file:
            return f"{line.place} sources a file that netdiag cannot find, and may set PYTHONPATH"
        if _needs_it_unset(line.text, is_exported=is_exported, is_partly_guarded=is_partly_guarded):
            return f"{line.place} depends on PYTHONPATH being unset"
    return None


def _needs_it_unset(line: str, *, is_exported: bool, is_partly_guarded: bool) -> bool:
    """Whether the line depends on an unset PYTHONPATH. The keywords describe its whole script."""
    if ASKS_IF_SET.search(line):
        return True
    if is_partly_guarded and GUARD.search(line):
        return True
    for command in commands_in(line):
        # Without the hook, this would set only a variable of the shell, which the job does not get.
        if not is_exported and ONLY_ASSIGNMENTS.fullmatch(command) and _extends_unguarded(command):
            return True
        if _extends_without_colon(command):
            return True
    return False
