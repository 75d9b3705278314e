"""A shell script's text as lines and commands, with the files that it runs or sources."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netdiag.engine.host.answers import FileText
from netdiag.engine.host.system import System

MAX_SCRIPTS, MAX_LINE, MAX_LINES_OF_A_STRING = 16, 10_000, 100
SHELL = r"(ba|da|z|k|a)?sh"
VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s"';])*"""
SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
COMMAND = re.compile(r"""(?:"[^"]*"|'[^']*'|[^;&|()])+""")
BALANCED = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|[^"'\\])*""")
HERE_DOCUMENT = re.compile(r"""(?<!<)<<-? *['"\\]?([A-Za-z_]\w*)""")
ONLY_ASSIGNMENTS = re.compile(
    rf"\s*((then|else|do|\{{)\s+)?((export|local|readonly|declare -x)\s+)?(\w+\+?={VALUE}(\s+|$))+"
)
SOURCED = re.compile(r"""(?:^|[;&|{]|\b(?:then|else|do))\s*(?:source|\.) +([^\s;&|]+)""")
# These start nothing, and only add to the variables.
ACTIVATES = re.compile(r"(activate|profile\.d/[\w.-]+|init/(ba)?sh|setup-env\.sh)$")


class ScriptLine(NamedTuple):
    place: str  # in words
    text: str
    is_data: bool = False  # It stands in a here-document, which may or may not be run.
    sources_unknown_file: bool = False


def is_shell(word: str) -> bool:
    return bool(re.fullmatch(SHELL, os.path.basename(word)))


def is_script(word: str) -> bool:
    return "/" in word or word.endswith(".sh") or is_shell(word)


def script_of(system: System, command: Sequence[str]) -> list[ScriptLine] | None:
    """The lines that a shell will run."""
    rest = list(command[1:])
    if not is_shell(command[0]):
        text = text_of(system, command[0]) if is_script(command[0]) else ""
        if re.match(rf"#!.*?\b{SHELL}\b", text) or (text and command[0].endswith(".sh")):
            return list(lines_of(system, text, command[0], {command[0]}))
        return None
    options = []
    while rest and rest[0].startswith(("-", "+")):
        options.append(rest.pop(0))
        rest = rest[bool(re.fullmatch(r"[-+][a-z]*[oO]", options[-1])) :]  # as in -eo pipefail
    if not rest:
        return None
    if any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in options):
        return list(lines_of(system, rest[0], "the command", set()))
    return list(lines_of(system, text_of(system, rest[0]), rest[0], {rest[0]}))


def python_files_in(text: str) -> list[str]:
    folders = [".", *re.findall(r"\bcd +([\w./-]+)", text)]
    names = re.findall(r"(?<![\w$}./-])[\w./-]+\.py\b", text)
    return [os.path.normpath(os.path.join(folder, name)) for name in names for folder in folders]


def commands_in(line: str) -> list[str]:
    """A string stays with the command that gets it, and a substitution is a command of its own."""
    rest, substitutions = _split_substitutions(line)
    return substitutions + COMMAND.findall(rest)


def text_of(system: System, path: str) -> str:
    if path.startswith("/dev/"):  # standard input, which the shell must still be able to read
        return ""
    return file.text if isinstance(file := system.file(path), FileText) else ""


def lines_of(system: System, text: str, name: str, seen: set[str]) -> Iterator[ScriptLine]:
    for line in _own_lines(text, name):
        rest, _ = _split_substitutions(line.text)
        plain = rest.replace('"', "").replace("'", "")
        sourced = [path for path in SOURCED.findall(plain) if not ACTIVATES.search(path)]
        run = [path for path in re.split(r"[\s;&|()=<>]", plain) if path.endswith(".sh")]
        found = {word: _find(system, word, name) for word in (*sourced, *run)}
        yield line._replace(sources_unknown_file=any("$" in w and not found[w] for w in sourced))
        for path in found.values():
            if path and path not in seen and not ACTIVATES.search(path) and len(seen) < MAX_SCRIPTS:
                seen.add(path)
                yield from lines_of(system, text_of(system, path), path, seen)


def _split_substitutions(text: str) -> tuple[str, list[str]]:
    """The text with `$_` in place of each `$(...)`, and the commands that those held."""
    commands = []
    while innermost := SUBSTITUTION.findall(text):
        commands += innermost
        text = SUBSTITUTION.sub("$_", text)
    return text, commands


def _find(system: System, word: str, script: str) -> str | None:
    """A variable that only the script knows usually stands for its own folder, or one near it."""

    def value_of(variable: re.Match[str]) -> str:
        return (variable[1] != "_" and system.setting(variable[1])) or variable[0]

    path = re.sub(r"\$\{?(\w+)\}?", value_of, re.sub("^~/", "$HOME/", word))
    rest, folder = re.sub(r".*\$[^/]*/?", "", path), os.path.dirname(script)
    candidates = [rest, os.path.join(folder, rest), os.path.join(folder, os.path.basename(rest))]
    return next((os.path.normpath(one) for one in candidates if text_of(system, one)), None)


def _own_lines(text: str, name: str) -> Iterator[ScriptLine]:
    """Without comments. Continued lines are joined, and so are those of one string."""
    numbered, number = [], 1
    for whole in re.split(r"(?<!\\)\n", text.replace("\r\n", "\n").replace("\t", " ")):
        numbered.append((number, re.sub(r"(^|\s)#.*", "", whole.replace("\\\n", " ")[:MAX_LINE])))
        number += 1 + whole.count("\n")
    position, end_of_data = 0, None
    while position < len(numbered):
        number, line = numbered[position]
        position += 1
        if end_of_data:
            end_of_data = None if line.strip() == end_of_data else end_of_data
            yield ScriptLine(f"line {number} of {name}", line, is_data=True)
            continue
        more = _rest_of_string(line, numbered[position : position + MAX_LINES_OF_A_STRING])
        position += len(more)
        yield ScriptLine(f"line {number} of {name}", " ; ".join([line, *more])[:MAX_LINE])
        if here_document := HERE_DOCUMENT.search(line):
            end_of_data = here_document[1]


def _rest_of_string(line: str, following: list[tuple[int, str]]) -> list[str]:
    more = list[str]()
    while not BALANCED.fullmatch(" ".join([line, *more])[:MAX_LINE]):
        if len(more) == len(following):
            return []
        more.append(following[len(more)][1])
    return more
