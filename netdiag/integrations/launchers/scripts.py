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

# A command behind one of these runs on another machine, in a container, or without the script's
# variables.
ESCAPES = re.compile(
    r"""(?:^|[\s"']|bin/)((?:ssh|sudo|docker|podman|singularity|apptainer|enroot|shifter|pdsh"""
    r"|mpirun|mpiexec|env +(?:-i|--ignore-environment|-u *PYTHONPATH|--unset[= ]PYTHONPATH))(?= |$)"
    r"|--container-image|--export[= ](?!['\"]?ALL)\S+)"
)
IGNORES_VARIABLES = re.compile(r"python[\d.]*( +-\w+)* +(-[a-zA-Z]*[EIS][a-zA-Z]*) ")
# These programs run the rest of their line as a command.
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


class LauncherCall(NamedTuple):
    launcher: str
    # This says why the hook may not reach the launcher.
    doubt: str | None


@cache
def _call_pattern() -> re.Pattern[str]:
    launchers = all_launchers().values()
    front_ends = (phrase.split() for launcher in launchers for phrase in launcher.front_ends)
    programs = (*launcher_programs(), *front_ends)
    spellings = (r"\s+".join(map(re.escape, words)) for words in programs)
    return re.compile(rf"(?<![\w.-])({'|'.join(spellings)})(?![\w.=/:-])")


def search_script(system: System, lines: Sequence[ScriptLine]) -> Interception:
    """Find the script's launcher, and work out whether preflight's hook can reach it.

    The result has `is_possible` if the hook can reach one launcher, and `doubt` if it may miss one.
    """
    replaced_anywhere = _first_replacement(lines)
    calls = list(_launcher_calls(lines, replaced_anywhere))
    launcher = calls[0].launcher if calls else ""
    if not system.setting("PYTHONPATH"):
        reason = python_path.why_it_must_stay_unset(lines)
        if reason:
            return Interception(launcher, doubt=reason)
    if calls:
        doubts = [call.doubt for call in calls if call.doubt]
        doubt = doubts[0] if doubts else None
        is_possible = len(doubts) < len(calls)
    else:
        doubt = replaced_anywhere
        is_possible = not doubt and any(_may_start_launcher(system, line) for line in lines)
    return Interception(launcher, doubt, is_possible, python_path.is_guarded(lines))


def _may_start_launcher(system: System, line: ScriptLine) -> bool:
    for command in commands_in(line.text):
        if not ONLY_MENTIONS.match(command) and _call_pattern().search(command):
            return True
    return not line.is_data and _has_unknown_program(system, line.text)


def _first_replacement(lines: Sequence[ScriptLine]) -> str | None:
    """A message that names the first line that replaces PYTHONPATH, or None."""
    for line in lines:
        if any(map(python_path.is_replaced_by, commands_in(line.text))):
            return f"{line.place} replaces PYTHONPATH"
    return None


def _launcher_calls(
    lines: Sequence[ScriptLine], replaced_anywhere: str | None
) -> Iterator[LauncherCall]:
    """The script's clear calls of a launcher.

    Unclear ones are left out, since a launcher that never starts would leave the job unchecked.
    """
    # For each variable that holds a launcher's command, this has that command up to the launcher.
    launcher_variables: dict[str, str] = {}
    replaced_so_far = None
    for line in lines:
        if line.is_data:
            continue
        if re.match(r"\s*(function +\w+|\w+ *\(\))", line.text):
            # The script may call a function at any point, so a later replacement counts too.
            replaced_so_far = replaced_anywhere
        for written in commands_in(line.text):
            if python_path.is_replaced_by(written) and not replaced_so_far:
                replaced_so_far = f"{line.place} replaces PYTHONPATH"
            command = _expand_variables(written, launcher_variables)
            match = _launcher_run_by(command)
            if not match:
                continue
            before = command[: match.start()]
            launcher = " ".join(match[1].split())
            if ONLY_ASSIGNMENTS.fullmatch(written):
                if assignment := re.search(r"""(\w+)\+?=["']?([^"']*)$""", before):
                    name, start_of_value = assignment.groups()
                    launcher_variables[name] = f"{start_of_value}{launcher} "
            elif obstacle := _obstacle(before):
                yield LauncherCall(launcher, f"{line.place} runs {launcher} {obstacle}")
            else:
                yield LauncherCall(launcher, replaced_so_far)


def _expand_variables(command: str, values: dict[str, str]) -> str:
    """Replace `$NAME` and `${NAME}` for the names in `values`, and leave other variables alone."""
    return re.sub(r"\$\{?(\w+)\}?", lambda match: values.get(match[1], match[0]), command)


def _launcher_run_by(command: str) -> re.Match[str] | None:
    """Find a launcher's name that stands as a program, and not as a folder or a flag's value."""
    if ONLY_MENTIONS.match(BEFORE_THE_PROGRAM.sub("", command, count=1)):
        return None
    for match in _call_pattern().finditer(command):
        before = command[: match.start()]
        # A string may hold a command of its own. A quoted path is no such string.
        innermost = re.split(r"""[;&|]|(?:^|\s-\w*c\s+|(?<!\S)\w+\+?=)["']""", before)[-1]
        prefix = BEFORE_THE_PROGRAM.sub("", innermost, count=1)
        is_first_word = re.fullmatch(r"([^\s=]*/)?|[\"']", prefix)
        if is_first_word or AFTER_PYTHON.fullmatch(prefix):
            return match
        is_wrapped = WRAPPER.match(prefix) or ESCAPES.match(prefix)
        is_argument = AS_A_VALUE.search(prefix) or re.search(r"\.py\b|\bpython[\d.]* ", prefix)
        if is_wrapped and not is_argument:
            return match
    return None


def _obstacle(before: str) -> str | None:
    """Describe what keeps the hook from a launcher, given the text before the launcher's name."""
    if escape := ESCAPES.search(before):
        return f"through {shortened(escape[1], 40)}"
    if option := IGNORES_VARIABLES.search(before):
        return f"with Python's option {option[2]}"
    return "with its own PYTHONPATH" if python_path.drops_old_value(before) else None


def obstacle_in_command(command: Sequence[str]) -> str | None:
    """Describe a wrapper before the script or front end that the hook cannot pass, if any."""
    single_words = " ".join(word for word in command if " " not in word)
    before_script = re.split(r"\.(?:sh|py)\b", single_words)[0]
    escape = ESCAPES.search(before_script)
    return f"the command goes through {shortened(escape[1], 40)}" if escape else None


def may_hide_a_launcher(system: System, command: Sequence[str]) -> bool:
    if "-c" in command and launcher_started_in_python(" ".join(command)):
        return True
    return _has_unknown_program(system, shlex.join(command))


def _has_unknown_program(system: System, line: str) -> bool:
    """Whether the line runs a Python program that netdiag cannot read, or one it cannot find."""
    unquoted = re.sub(r"""'[^']*'|"(?!\$)[^"]*"|\d*[<>]&?\S*""", "''", line)
    for part in re.split(r"[;&|()]", unquoted):
        words = BEFORE_THE_PROGRAM.sub("", part, count=1).split()
        if not words or words[0] in SHELLS_OWN_WORDS.split():
            continue
        program, *arguments = words
        is_variable = program.startswith(("$", '"$'))
        # A command such as `uv run` may start any program.
        is_runner = arguments[:1] == ["run"]
        if is_variable or is_runner:
            return True
        if os.path.basename(program).startswith("python"):
            if "-m" in arguments[:2]:
                return True
        elif re.fullmatch(r"[\w./-]+", program) and _may_be_python(system, program):
            return True
    return False


def _may_be_python(system: System, program: str) -> bool:
    if program.endswith((".py", ".sh")):
        # netdiag reads such files, so they hide nothing.
        return False
    path = system.program(program)
    if not isinstance(path, str):
        # The script may add the program's folder to PATH.
        return True
    interpreter = system.interpreter_of(path)
    return isinstance(interpreter, str) and "python" in interpreter


def launcher_started_in_python(text: str) -> str:
    """The launcher that a string in this Python code names, if the code starts programs at all."""
    if not STARTS_PROGRAMS.search(text):
        return ""
    # Docstrings are dropped, since they often show how to launch the script.
    code = re.sub(r'""".*?"""', "", text, flags=re.S)
    for words in launcher_programs():
        phrase = r"""["', ]+""".join(map(re.escape, words))
        if re.search(rf"""(["']|-m ){phrase}["' ]""", code):
            return " ".join(words)
    return ""


class Programs(NamedTuple):
    shell_lines: list[ScriptLine]
    python_files: list[str]


def programs_in(system: System, command: Sequence[str]) -> Programs:
    """The shell lines and Python files that the command may run, also behind its launcher."""
    lines: list[ScriptLine] = []
    for position, word in enumerate(command[:MAX_WORDS_SEARCHED]):
        if position == 0 or is_shell(word) or word.endswith(".sh"):
            lines += script_of(system, command[position:]) or []
    text = "\n".join([" ".join(command), *(line.text for line in lines)])
    files = [word for word in command if word.endswith(".py")] + python_files_in(text)
    for module in re.findall(r"\s(?:-m|--module)\s+(?:-\S+\s+)*([\w.]+)", text):
        files += files_of_module(module)
    return Programs(lines, files)
