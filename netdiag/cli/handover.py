"""Replace this process with the job, and leave no trace of Python in it."""

import errno
import os
import resource
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from netdiag.cli.hooked import answer_launcher, leave_the_hook
from netdiag.core.text import shown
from netdiag.report.output import print_note

# The job must get the limit as it is now, before the leader of a meeting raises it.
FILE_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)
# This is the process id of the launcher that waits in the hook for this preflight, or else 0.
WAITING_LAUNCHER = leave_the_hook() if sys.argv[1:2] == ["preflight"] else 0
GIVEN_ENVIRONMENT = dict(os.environb)
# A shell uses the same exit codes.
NOT_FOUND = 127
NOT_EXECUTABLE = 126


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def hide_service_port() -> None:
    """Drop the NETDIAG_PORT=tcp://ADDRESS:PORT that Kubernetes sets for a Service named netdiag."""
    if os.environ.get("NETDIAG_PORT", "").startswith(("tcp://", "udp://", "sctp://")):
        del os.environ["NETDIAG_PORT"]


def given_environment() -> dict[bytes, bytes]:
    """The variables that netdiag got, without the LC_CTYPE that Python may have set (PEP 538)."""
    environment = dict(GIVEN_ENVIRONMENT)
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        entries = file.read().split(b"\0")
        environment.pop(b"LC_CTYPE", None)
        # Python sets it in the C locale, but /proc still shows the variables as they were at exec.
        for entry in entries:
            if entry.startswith(b"LC_CTYPE="):
                environment[b"LC_CTYPE"] = entry.removeprefix(b"LC_CTYPE=")
    return environment


def start_unchecked(command: Sequence[str], reason: str) -> NoReturn:
    reason = reason.removesuffix(".")
    line = f"{sys.argv[1]} has not checked this job: {reason}. The job starts anyway."
    sys.stderr.write(f"{shown(line)}\n")
    exec_job(command)


def exec_job(command: Sequence[str], settings: Mapping[str, str] | None = None) -> NoReturn:
    """Replace this process with `command`, and add `settings` to its variables.

    If a launcher waits in the hook, tell it to run the command instead.
    """
    settings = settings or {}
    if WAITING_LAUNCHER:
        answer_launcher({"command": list(command), "variables": dict(settings)})
    environment = given_environment()
    for name, value in settings.items():
        environment[os.fsencode(name)] = os.fsencode(value)
    # Python ignores these two at start-up, and an ignored signal stays so across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_NOFILE, FILE_LIMIT)
    try:
        # Python raises ValueError for an empty name, so `''` stands in for it and is not found.
        os.execvpe(command[0] or "''", list(command), environment)
    except OSError as error:
        # A script without `#!` goes to the shell, as it does under `env`.
        if error.errno == errno.ENOEXEC:
            import shutil

            with suppress(OSError):
                script = shutil.which(command[0]) or command[0]
                os.execve("/bin/sh", ["/bin/sh", script, *command[1:]], environment)
        print_note(f"Cannot run {command[0]}: {error.strerror}.")
        sys.exit(NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE)
