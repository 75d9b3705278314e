"""What a script does with PYTHONPATH, on which preflight's hook travels."""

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
# `${PYTHONPATH:+:$PYTHONPATH}` adds a colon only where there is a value, and so do modules.
GUARD = re.compile(r"\$\{PYTHONPATH:?\+(:?\$\{PYTHONPATH\}:?|[^}]*)\}")
LOADS_MODULES = re.compile(r"\b(module|spack) +(load|add)\b")
ASKS_IF_SET = re.compile(
    r"""\$\{PYTHONPATH:?[-=][^}]|-[zn] +"?\$\{?PYTHONPATH\b|-v +PYTHONPATH\b"""
    r"""|\[ +"?\$\{?PYTHONPATH\}?"? """
)


def _values_in(text: str) -> list[str]:
    values = (
        "${PYTHONPATH}" + value if adds else value for adds, value in ASSIGNMENT.findall(text)
    )
    return [value.replace('"', "") for value in values]


def drops_old_value(text: str) -> bool:
    return any(not OLD_VALUE.search(value) for value in _values_in(text))


def is_replaced_by(command: str) -> bool:
    """An assignment in front of a program counts for that program only."""
    is_lasting = ONLY_ASSIGNMENTS.fullmatch(command)
    return bool(UNSETS.search(command) or (is_lasting and drops_old_value(command)))


def _extends_unguarded(text: str) -> bool:
    return any(OLD_VALUE.search(value) for value in _values_in(GUARD.sub("", text)))


def _extends_without_colon(text: str) -> bool:
    entries = (entry for value in _values_in(GUARD.sub("", text)) for entry in value.split(":"))
    return any(OLD_VALUE.search(entry) and not OLD_VALUE.fullmatch(entry) for entry in entries)


def is_guarded(lines: Sequence[ScriptLine]) -> bool:
    """Whether the script, run alone, would leave no empty entry in a PYTHONPATH that was unset."""
    text = "\n".join(line.text for line in lines)
    return bool(GUARD.search(text) or LOADS_MODULES.search(text)) and not _extends_unguarded(text)


def why_it_must_stay_unset(lines: Sequence[ScriptLine]) -> str | None:
    """Such a script would take the hook's folder for a PYTHONPATH that the user has set."""
    text = "\n".join(line.text for line in lines)
    is_exported, is_mixed = EXPORTS.search(text), GUARD.search(text) and _extends_unguarded(text)
    for line in lines:
        if line.sources_unknown_file:
            return f"{line.place} sources a file that netdiag cannot find, and may set PYTHONPATH"
        commands = commands_in(line.text)
        # Alone, this would be a variable of the shell, which the job does not get.
        is_private = not is_exported and any(
            ONLY_ASSIGNMENTS.fullmatch(one) and _extends_unguarded(one) for one in commands
        )
        asks = ASKS_IF_SET.search(line.text) or (is_mixed and GUARD.search(line.text))
        if asks or is_private or any(map(_extends_without_colon, commands)):
            return f"{line.place} depends on PYTHONPATH being unset"
    return None
