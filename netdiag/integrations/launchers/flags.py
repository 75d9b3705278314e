"""Read a launcher's flags as Python's argparse does."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence

from netdiag.core.credentials import masked_address, names_an_address
from netdiag.core.errors import BadInput
from netdiag.core.text import shortened
from netdiag.engine.host.system import System, known
from netdiag.facts.spec import NOTHING


def is_program(command: Sequence[str], *names: str) -> bool:
    """Whether the command starts with one of these programs or modules, by name or by path."""
    return os.path.basename(command[0]) in names


def flags_before_script(
    words: Sequence[str],
    switches: Collection[str] = (),
    short: Mapping[str, str] = NOTHING,
    value_flags: Collection[str] | None = None,
) -> dict[str, str]:
    """The launcher's own flags, which stand before the script, by their names with `_` for `-`.

    Each flag takes a value, apart from the `switches`, whose value is then "1". `short` gives
    the full name for the letter of a short flag. If `value_flags` lists all the other flags, a
    flag may be cut short as in argparse, and an unknown one raises BadInput.
    """

    def look_up(written: str) -> tuple[str, bool]:
        name = written
        if value_flags is not None:
            name = full_name_of(written, [*value_flags, *switches], "the launcher")
        return name, name not in switches

    flags, _ = read_flags(words, look_up, short)
    return flags


def full_name_of(written: str, names: Collection[str], launcher: str) -> str:
    """argparse takes any beginning of a flag that fits only one of the names."""
    if written in names:
        return written
    completions = [name for name in names if name.startswith(written)]
    if len(completions) != 1:
        problem = "ambiguous" if completions else "unknown to netdiag"
        raise BadInput(f"{launcher}'s flag --{written} is {problem}")
    return completions[0]


def is_subcommand(command: Sequence[str], program: str, subcommand: str) -> bool:
    return is_program(command, program) and len(command) > 1 and command[1] == subcommand


def read_flags(
    words: Sequence[str], look_up: Callable[[str], tuple[str, bool]], short: Mapping[str, str]
) -> tuple[dict[str, str], int]:
    """The flags before the script, and how many words are left from the script on.

    `look_up` gives a flag's full name, and whether it takes a value. The last of a repeated flag
    wins.
    """
    flags = {}
    rest = list(words)
    while rest and rest[0].startswith("-") and rest[0] not in ("-", "--"):
        word = rest.pop(0)
        if word.startswith("--"):
            written_name, equals, value = word[2:].partition("=")
            includes_value = bool(equals)
        else:
            # A short flag may have its value attached, as in `-r3` or `-r=3`.
            written_name = short.get(word[1], word)
            value = word[2:].removeprefix("=")
            includes_value = len(word) > 2
        name, takes_value = look_up(written_name.replace("-", "_"))
        if takes_value and not includes_value:
            if not rest:
                raise BadInput(f"the launcher's flag {word} has no value")
            value = rest.pop(0)
        flags[name] = harmless_flag(name, value) if takes_value else "1"
    return flags, len(rest)


def find_flags(words: Sequence[str], *names: str, takes_prefixes: bool = False) -> dict[str, str]:
    """The values of the named flags, wherever they stand among unknown ones.

    This suits only a program that runs no script, since it would read the script's flags too.
    With `takes_prefixes`, a flag may be cut short while it fits only one name, as in argparse.
    """
    flags = {}
    for position, word in enumerate(words):
        written, equals, value = word.partition("=")
        name = written[2:].replace("-", "_")
        if takes_prefixes and name not in names:
            completions = [full_name for full_name in names if full_name.startswith(name)]
            if len(completions) == 1:
                name = completions[0]
        if written.startswith("--") and name in names:
            if not equals:
                if position + 1 == len(words):
                    raise BadInput(f"the launcher's flag {word} has no value")
                value = words[position + 1]
            flags[name] = harmless_flag(name, value)
    return flags


def harmless_flag(name: str, value: str) -> str:
    """The flag's value, with any password masked if the flag holds an address.

    No framework takes a password in an address, and netdiag must not look one up in DNS.
    """
    return masked_address(value) if names_an_address(name) else value


def whole_number(flags: Mapping[str, str], name: str, default: int) -> int:
    text = flags.get(name, str(default)).strip()
    if not re.fullmatch("[0-9]{1,9}", text):
        raise BadInput(f"the launcher's flag --{name} is '{shortened(text, 40)}', and not a number")
    return int(text)


def passed_variables(system: System, pattern: str) -> tuple[str, ...]:
    """The variables whose names match the pattern, each as NAME=VALUE."""
    names = known(system.variable_names(pattern))
    return tuple(f"{name}={system.variable_if_known(name) or ''}" for name in names)
