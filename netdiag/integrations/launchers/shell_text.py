"""A shell script's text as lines and commands, with the files that it runs or sources."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netdiag.engine.host.answers import FileText
from netdiag.engine.host.system import System

MAX_SCRIPTS = 16
MAX_LINE = 10_000
MAX_LINES_OF_A_STRING = 100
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
# A file that activates an environment starts nothing, and only adds to the variables.
ACTIVATES = re.compile(r"(activate|profile\.d/[\w.-]+|init/(ba)?sh|setup-env\.sh)$")


class ScriptLine(NamedTuple):
    # This says where the line is, as in "line 3 of run.sh".
    place: str
    text: str
    # The line stands in a here-document, which may or may not be run.
    is_data: bool = False
    sources_unknown_file: bool = False


def is_shell(word: str) -> bool:
    return bool(re.fullmatch(SHELL, os.path.basename(word)))


def is_script(word: str) -> bool:
    return "/" in word or word.endswith(".sh") or is_shell(word)


def script_of(system: System, command: Sequence[str]) -> list[ScriptLine] | None:
    """The lines that a shell will run for this command, or None if it runs no shell script."""
    program, *arguments = command
    if is_shell(program):
        return _lines_given_to_shell(system, arguments)
    if not is_script(program):
        return None
    text = text_of(system, program)
    has_shell_shebang = re.match(rf"#!.*?\b{SHELL}\b", text)
    if has_shell_shebang or (text and program.endswith(".sh")):
        return list(lines_of(system, text, program, seen={program}))
    return None


def _lines_given_to_shell(system: System, arguments: list[str]) -> list[ScriptLine] | None:
    options = []
    rest = arguments
    while rest and rest[0].startswith(("-", "+")):
        option = rest[0]
        options.append(option)
        # An option that ends in `o` takes the next word, as in `-eo pipefail`.
        takes_value = re.fullmatch(r"[-+][a-z]*[oO]", option)
        rest = rest[2:] if takes_value else rest[1:]
    if not rest:
        return None
    if any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in options):
        return list(lines_of(system, rest[0], "the command", seen=set()))
    path = rest[0]
    return list(lines_of(system, text_of(system, path), path, seen={path}))


def python_files_in(text: str) -> list[str]:
    folders = [".", *re.findall(r"\bcd +([\w./-]+)", text)]
    names = re.findall(r"(?<![\w$}./-])[\w./-]+\.py\b", text)
    return [os.path.normpath(os.path.join(folder, name)) for name in names for folder in folders]


def commands_in(line: str) -> list[str]:
    """Split a line into its commands.

    A string stays with the command that gets it, and a substitution is a command of its own.
    """
    rest, substitutions = _split_substitutions(line)
    return substitutions + COMMAND.findall(rest)


def text_of(system: System, path: str) -> str:
    if path.startswith("/dev/"):
        # The path may be standard input, which the shell must still be able to read.
        return ""
    file = system.file(path)
    return file.text if isinstance(file, FileText) else ""


def lines_of(system: System, text: str, name: str, seen: set[str]) -> Iterator[ScriptLine]:
    """The script's lines, each followed by the lines of the scripts that it sources or runs.

    `seen` collects the paths of the scripts, so that each is read only once.
    """
    for line in _own_lines(text, name):
        without_substitutions, _ = _split_substitutions(line.text)
        unquoted = without_substitutions.replace('"', "").replace("'", "")
        sourced = [word for word in SOURCED.findall(unquoted) if not ACTIVATES.search(word)]
        executed = [word for word in re.split(r"[\s;&|()=<>]", unquoted) if word.endswith(".sh")]
        paths = {word: _find_script(system, word, name) for word in (*sourced, *executed)}
        sources_unknown_file = any("$" in word and not paths[word] for word in sourced)
        yield line._replace(sources_unknown_file=sources_unknown_file)
        for path in paths.values():
            if not path or path in seen or ACTIVATES.search(path):
                continue
            if len(seen) < MAX_SCRIPTS:
                seen.add(path)
                yield from lines_of(system, text_of(system, path), path, seen)


def _split_substitutions(text: str) -> tuple[str, list[str]]:
    """The text with `$_` in place of each `$(...)`, and the commands that those held."""
    commands = []
    while innermost := SUBSTITUTION.findall(text):
        commands += innermost
        text = SUBSTITUTION.sub("$_", text)
    return text, commands


def _find_script(system: System, word: str, calling_script: str) -> str | None:
    """The path of the file that a word in `calling_script` names, if that file can be read."""

    def expand(match: re.Match[str]) -> str:
        written, name = match[0], match[1]
        if name == "_":
            # `_split_substitutions` has put `$_` in place of a command's output.
            return written
        return system.setting(name) or written

    path = re.sub(r"\$\{?(\w+)\}?", expand, re.sub("^~/", "$HOME/", word))
    # A variable that only the script knows usually stands for its own folder, or one near it.
    known_part = re.sub(r".*\$[^/]*/?", "", path)
    folder = os.path.dirname(calling_script)
    candidates = [
        known_part,
        os.path.join(folder, known_part),
        os.path.join(folder, os.path.basename(known_part)),
    ]
    for candidate in candidates:
        if text_of(system, candidate):
            return os.path.normpath(candidate)
    return None


def _numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines without comments, each with its number. A backslash joins a line to the next."""
    lines = []
    number = 1
    for continued in re.split(r"(?<!\\)\n", text.replace("\r\n", "\n").replace("\t", " ")):
        joined = continued.replace("\\\n", " ")[:MAX_LINE]
        lines.append((number, re.sub(r"(^|\s)#.*", "", joined)))
        number += 1 + continued.count("\n")
    return lines


def _own_lines(text: str, name: str) -> Iterator[ScriptLine]:
    """The lines of this one script. A string that spans several lines stays in one ScriptLine."""
    numbered = _numbered_lines(text)
    position = 0
    here_document_end = None
    while position < len(numbered):
        number, line = numbered[position]
        position += 1
        place = f"line {number} of {name}"
        if here_document_end:
            if line.strip() == here_document_end:
                here_document_end = None
            yield ScriptLine(place, line, is_data=True)
            continue
        string_lines = _rest_of_string(line, numbered[position : position + MAX_LINES_OF_A_STRING])
        position += len(string_lines)
        yield ScriptLine(place, " ; ".join([line, *string_lines])[:MAX_LINE])
        if here_document := HERE_DOCUMENT.search(line):
            here_document_end = here_document[1]


def _rest_of_string(line: str, following: list[tuple[int, str]]) -> list[str]:
    """The following lines up to the one that closes the line's open quote, if any closes it."""
    string_lines: list[str] = []
    while not BALANCED.fullmatch(" ".join([line, *string_lines])[:MAX_LINE]):
        if len(string_lines) == len(following):
            return []
        _, next_line = following[len(string_lines)]
        string_lines.append(next_line)
    return string_lines
