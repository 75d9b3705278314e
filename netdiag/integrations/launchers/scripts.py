"""Search a script's text for the launcher that it starts, and for what keeps the hook from it.

The answer only decides whether preflight checks now or later. The launcher's real arguments are
read when it starts.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from netdiag.core.text import shortened
from netdiag.engine.host.system import System
from netdiag.facts.spec import Interception
from netdiag.integrations.launchers import python_path
from netdiag.integrations.launchers.catalog import all_launchers, files_of_module, launcher_programs
from netdiag.integrations.launchers.shell_text import (
    ONLY_ASSIGNMENTS,
    VALUE,
    ScriptLine,
    commands_in,
    is_shell,
    python_files_in,
    script_of,
)

# What follows these runs on another machine, in a container, or without the script's variables.
ESCAPES = re.compile(
    r"""(?:^|[\s"']|bin/)((?:ssh|sudo|docker|podman|singularity|apptainer|enroot|shifter|pdsh"""
    r"|mpirun|mpiexec|env +(?:-i|--ignore-environment|-u *PYTHONPATH|--unset[= ]PYTHONPATH))(?= |$)"
    r"|--container-image|--export[= ](?!['\"]?ALL)\S+)"
)
IGNORES_VARIABLES = re.compile(r"python[\d.]*( +-\w+)* +(-[a-zA-Z]*[EIS][a-zA-Z]*) ")
# These run the rest of their line as a command.
WRAPPER = re.compile(
    r"(\S*/)?(srun|timeout|nice|numactl|taskset|stdbuf|setsid|nsys|env|(ba|da|z)?sh|\S+ run)\s"
)
AS_A_VALUE = re.compile(r"(=\S*|\s(-[AJeop]|-n|--(name|job-name|output|launcher|with))\s+\S*)$")
AFTER_PYTHON = re.compile(r"(.*\s-\w*m\s+|\S*python[\d.]*(\s+-\w+)*\s+\S*)")
ONLY_MENTIONS = re.compile(r"\s*(echo|printf|pkill|pgrep|killall|grep|which|type|command -v)\b")

SHELLS_OWN_WORDS = """
    . : [ [[ ]] { } ! alias break case cd continue declare do done echo elif else esac eval exec
    exit export false fi for function if kill local printf pwd read readonly return set shift source
    test then time trap true type ulimit umask unset until wait while
"""
BEFORE_THE_PROGRAM = re.compile(
    r"\s*((if|then|else|elif|do|while|until|time|exec|eval|env(?! +-)|nohup|!|\{"
    rf"|\w+={VALUE})(\s+|$))*"
)
STARTS_PROGRAMS = re.compile(r"\bsubprocess\b|\bos\.(system|popen|exec\w+|spawn\w+|posix_spawn)")
MAX_WORDS_SEARCHED = 256


class Call(NamedTuple):
    launcher: str
    doubt: str | None  # why the hook may not arrive there


@cache
def _call_pattern() -> re.Pattern[str]:
    front_ends = (phrase.split() for one in all_launchers().values() for phrase in one.front_ends)
    programs = (*launcher_programs(), *front_ends)
    spellings = (r"\s+".join(map(re.escape, words)) for words in programs)
    return re.compile(rf"(?<![\w.-])({'|'.join(spellings)})(?![\w.=/:-])")


def search_script(system: System, lines: Sequence[ScriptLine]) -> Interception:
    """`is_possible` holds if the hook can reach one launcher, and `doubt` if it may miss one."""
    replaced_anywhere = _replacement_in(lines)
    calls = list(_calls(lines, replaced_anywhere))
    launcher = calls[0].launcher if calls else ""
    if not system.setting("PYTHONPATH") and (reason := python_path.why_it_must_stay_unset(lines)):
        return Interception(launcher, reason)
    if calls:
        doubts = [call.doubt for call in calls if call.doubt]
        doubt, is_possible = next(iter(doubts), None), len(doubts) < len(calls)
    else:
        doubt = replaced_anywhere
        is_possible = not doubt and any(_may_start_one(system, line) for line in lines)
    return Interception(launcher, doubt, is_possible, python_path.is_guarded(lines))


def _may_start_one(system: System, line: ScriptLine) -> bool:
    commands = (one for one in commands_in(line.text) if not ONLY_MENTIONS.match(one))
    is_named = any(map(_call_pattern().search, commands))
    return is_named or (not line.is_data and _has_unknown_program(system, line.text))


def _replacement_in(lines: Sequence[ScriptLine]) -> str | None:
    for line in lines:
        if any(map(python_path.is_replaced_by, commands_in(line.text))):
            return f"{line.place} replaces PYTHONPATH"
    return None


def _calls(lines: Sequence[ScriptLine], replaced_anywhere: str | None) -> Iterator[Call]:
    """Only clear ones, since a launcher that never starts would leave the job unchecked."""
    held: dict[str, str] = {}  # by variable, the start of a command that ends in a launcher
    replaced = None
    for line in (one for one in lines if not one.is_data):
        if re.match(r"\s*(function +\w+|\w+ *\(\))", line.text):  # It may be called at any point.
            replaced = replaced_anywhere
        for written in commands_in(line.text):
            if python_path.is_replaced_by(written):
                replaced = replaced or f"{line.place} replaces PYTHONPATH"
            command = re.sub(r"\$\{?(\w+)\}?", lambda v: held.get(v[1], v[0]), written)
            if not (found := _launcher_run_by(command)):
                continue
            before, launcher = command[: found.start()], " ".join(found[1].split())
            if ONLY_ASSIGNMENTS.fullmatch(written):
                for name, start in re.findall(r"""(\w+)\+?=["']?([^"']*)$""", before)[:1]:
                    held[name] = f"{start}{launcher} "
                continue
            how = _obstacle(before)
            yield Call(launcher, f"{line.place} runs {launcher} {how}" if how else replaced)


def _launcher_run_by(command: str) -> re.Match[str] | None:
    """Its name must stand where a program does, and not be a folder or a flag's value."""
    if ONLY_MENTIONS.match(BEFORE_THE_PROGRAM.sub("", command, count=1)):
        return None
    for found in _call_pattern().finditer(command):
        before = command[: found.start()]
        # A string may hold a command of its own. A quoted path is no such string.
        innermost = re.split(r"""[;&|]|(?:^|\s-\w*c\s+|(?<!\S)\w+\+?=)["']""", before)[-1]
        words = BEFORE_THE_PROGRAM.sub("", innermost, count=1)
        if re.fullmatch(r"([^\s=]*/)?|[\"']", words) or AFTER_PYTHON.fullmatch(words):
            return found
        is_wrapped = WRAPPER.match(words) or ESCAPES.match(words)
        is_argument = AS_A_VALUE.search(words) or re.search(r"\.py\b|\bpython[\d.]* ", words)
        if is_wrapped and not is_argument:
            return found
    return None


def _obstacle(before: str) -> str | None:
    if escape := ESCAPES.search(before):
        return f"through {shortened(escape[1], 40)}"
    if option := IGNORES_VARIABLES.search(before):
        return f"with Python's option {option[2]}"
    return "with its own PYTHONPATH" if python_path.drops_old_value(before) else None


def obstacle_in_command(command: Sequence[str]) -> str | None:
    """In the wrappers that stand before a script or a front end."""
    wrappers = " ".join(word for word in command if " " not in word)
    escape = ESCAPES.search(re.split(r"\.(?:sh|py)\b", wrappers)[0])
    return f"the command goes through {shortened(escape[1], 40)}" if escape else None


def may_hide_a_launcher(system: System, command: Sequence[str]) -> bool:
    if "-c" in command and launcher_started_in_python(" ".join(command)):
        return True
    return _has_unknown_program(system, shlex.join(command))


def _has_unknown_program(system: System, line: str) -> bool:
    """Whether it runs a Python program that netdiag cannot read, or one that it cannot find."""
    unquoted = re.sub(r"""'[^']*'|"(?!\$)[^"]*"|\d*[<>]&?\S*""", "''", line)
    for part in re.split(r"[;&|()]", unquoted):
        words = BEFORE_THE_PROGRAM.sub("", part, count=1).split()
        if not words or words[0] in SHELLS_OWN_WORDS.split():
            continue
        name = os.path.basename(words[0])
        if words[0].startswith(("$", '"$')) or words[1:2] == ["run"]:  # as in `uv run`
            return True
        if name.startswith("python"):
            if "-m" in words[1:3]:
                return True
        elif re.fullmatch(r"[\w./-]+", words[0]) and _may_be_python(system, words[0]):
            return True
    return False


def _may_be_python(system: System, program: str) -> bool:
    if program.endswith((".py", ".sh")):  # These are read.
        return False
    path = system.program(program)
    if not isinstance(path, str):  # The script may add its folder to PATH.
        return True
    interpreter = system.interpreter_of(path)
    return isinstance(interpreter, str) and "python" in interpreter


def launcher_started_in_python(text: str) -> str:
    """The launcher at the start of one of its strings, if the code starts programs at all."""
    if not STARTS_PROGRAMS.search(text):
        return ""
    code = re.sub(r'""".*?"""', "", text, flags=re.S)  # A docstring often shows how to launch it.
    for words in launcher_programs():
        phrase = r"""["', ]+""".join(map(re.escape, words))
        if re.search(rf"""(["']|-m ){phrase}["' ]""", code):
            return " ".join(words)
    return ""


class Programs(NamedTuple):
    shell_lines: list[ScriptLine]
    python_files: list[str]


def programs_in(system: System, command: Sequence[str]) -> Programs:
    """All that the command may run, behind its launcher too."""
    lines = [
        line
        for position in range(min(len(command), MAX_WORDS_SEARCHED))
        if not position or is_shell(command[position]) or command[position].endswith(".sh")
        for line in script_of(system, command[position:]) or ()
    ]
    text = "\n".join([" ".join(command), *(line.text for line in lines)])
    files = [word for word in command if word.endswith(".py")] + python_files_in(text)
    for module in re.findall(r"\s(?:-m|--module)\s+(?:-\S+\s+)*([\w.]+)", text):
        files += files_of_module(module)
    return Programs(lines, files)
