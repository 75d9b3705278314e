"""Inside a Python that is starting: if it is a launcher, have preflight check its job first.

Preflight runs as a child process, on netdiag's own Python. So the launcher keeps its process id,
and starts even if netdiag cannot. Other Python programs pay for the imports at the top, and those
are loaded already. `../interception.py` writes the variable that this file reads.
"""

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would cost every Python program milliseconds.
if TYPE_CHECKING:
    from typing import Any  # noqa: F401 (Only the type comments use it.)

# This variable holds `RULE:LAUNCHERS:CHECK`, with no character that a shell treats specially.
VARIABLE = "NETDIAG_HOOK"
# The rule says what PYTHONPATH would hold in place of this folder, had the job run alone.
# PYTHONPATH had other entries, so nothing takes the folder's place.
WAS_SET = "set"
# PYTHONPATH was unset, so `PYTHONPATH=lib:$PYTHONPATH` would have left an empty entry.
WAS_UNSET = "unset"
# PYTHONPATH was empty. That leaves an empty entry too, but the variable was there.
WAS_EMPTY = "empty"
# The script adds a colon only before a value, so nothing takes the folder's place.
IS_GUARDED = "guarded"
# This tells the child that a launcher waits for its answer, and holds the launcher's own variables.
ASKER = "NETDIAG_HOOK_ASKER"


def program_in(command_line):
    # type: (list[str]) -> list[str]
    """The script or module that Python's command line names, with its arguments."""
    words = command_line[1:]
    while words and words[0].startswith("-") and words[0] != "-":
        word = words.pop(0)
        if word == "--":
            break
        if word.startswith("--"):
            if word == "--check-hash-based-pycs":
                del words[:1]
            continue
        for position, letter in enumerate(word):
            value = word[position + 1 :]
            if letter == "c":
                return []
            if letter == "m":
                return [value] + words if value else words
            if letter in "WXQ":
                if not value:
                    del words[:1]
                break
    return words


def is_launcher(program, launchers):
    # type: (list[str], str) -> bool
    """True if the program is among `launchers`, a list such as `torchrun,ray+start`."""
    if not program:
        return False
    name = os.path.basename(program[0])
    phrases = launchers.split(",")
    return name in phrases or "+".join([name] + program[1:2]) in phrases


def python_path_alone(path, folder, rule):
    # type: (str, str, str) -> str | None
    """What PYTHONPATH would be without the hook. None stands for unset."""
    entries = path.split(os.pathsep)
    if entries == [folder]:
        return "" if rule == WAS_EMPTY else None
    if rule in (WAS_UNSET, WAS_EMPTY):
        return os.pathsep.join("" if entry == folder else entry for entry in entries)
    return os.pathsep.join(entry for entry in entries if entry != folder)


def leave_variables(folder):
    # type: (str) -> None
    """Take the hook out of this process's variables."""
    rule = os.environ.pop(VARIABLE).partition(":")[0]
    if "PYTHONPATH" not in os.environ:
        return
    path = python_path_alone(os.environ["PYTHONPATH"], folder, rule)
    if path is None:
        del os.environ["PYTHONPATH"]
    else:
        os.environ["PYTHONPATH"] = path


def step_in(folder):
    # type: (str) -> None
    rule, launchers, check = os.environ[VARIABLE].split(":")
    _restore_search_path(folder, rule)
    if sys.version_info[0] < 3:
        return
    # Python has `orig_argv` from version 3.10 on.
    command_line = getattr(sys, "orig_argv", None) or _read_proc("cmdline").split("\0")[:-1]
    program = program_in(command_line)
    if not is_launcher(program, launchers):
        return
    leave_variables(folder)
    try:
        answer = _ask_preflight(check, program)
    except Exception:
        line = "preflight has not checked this job: netdiag gave no answer. The job starts anyway."
        os.write(2, line.encode() + b"\n")
        return
    if "exit" in answer:
        os._exit(int(answer["exit"]))
    if answer["variables"] or answer["command"] != program:
        _restart(command_line, program, answer["command"], answer["variables"])


def _read_proc(name):
    # type: (str) -> str
    with open("/proc/self/" + name, "rb") as file:
        return os.fsdecode(file.read())


def _restore_search_path(folder, rule):
    # type: (str, str) -> None
    """Make `sys.path` what it would be without the hook."""
    path = os.environ["PYTHONPATH"]
    position = sys.path.index(folder)
    del sys.path[position]
    if rule in (WAS_UNSET, WAS_EMPTY) and path != folder:
        # Python reads an empty entry of PYTHONPATH as the current folder.
        here = os.getcwd()
        if here not in sys.path[:position]:
            sys.path[position:] = [here] + [entry for entry in sys.path[position:] if entry != here]


def _ask_preflight(check, program):
    # type: (str, list[str]) -> dict[str, Any]
    import base64
    import json
    import signal
    import subprocess

    netdiag = json.loads(base64.b64decode(check).decode())
    # The script may have changed the variables by which netdiag's Python finds its libraries.
    variables = dict(os.environ)
    launchers_own = {}
    for name in list(variables) + list(netdiag["variables"]):
        if name.startswith(tuple(netdiag["prefixes"])):
            launchers_own[name] = os.environ.get(name)
            variables.pop(name, None)
    variables.update(netdiag["variables"])
    variables[ASKER] = json.dumps({"pid": os.getpid(), "variables": launchers_own})

    # Ctrl-C ends the launcher without a traceback from here. With SIGCHLD ignored, the kernel
    # removes the child by itself, and does not count its CPU time as that of an ended worker.
    handlers = {signal.SIGCHLD: signal.signal(signal.SIGCHLD, signal.SIG_IGN)}
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        handlers[signal.SIGINT] = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        # The child ends when its input closes, so it never outlives the launcher.
        with subprocess.Popen(
            netdiag["command"] + program,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=variables,
        ) as child:
            assert child.stdout
            last_line = child.stdout.read().decode().splitlines()[-1]
            return dict(json.loads(last_line))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _restart(command_line, program, new_program, variables):
    # type: (list[str], list[str], list[str], dict[str, str]) -> None
    """Start again with what --fix has set, so that `ps` and `netdiag why` see it too."""
    os.environ.update(variables)
    script = program[0]
    # A script that the kernel ran through its `#!` line gives the process its name.
    if os.sep in script and _read_proc("comm").strip() == os.path.basename(script)[:15]:
        os.execv(script, new_program)
    before_arguments = command_line[: len(command_line) - len(program) + 1]
    os.execv(sys.executable, before_arguments + new_program[1:])
