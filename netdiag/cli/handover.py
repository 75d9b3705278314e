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

FILE_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)  # before a leader raises it
WAITING_LAUNCHER = leave_the_hook() if sys.argv[1:2] == ["preflight"] else 0
GIVEN_ENVIRONMENT = dict(os.environb)
NOT_FOUND, NOT_EXECUTABLE = 127, 126  # as in a shell


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def hide_service_port() -> None:
    """For a Service named netdiag, Kubernetes sets NETDIAG_PORT=tcp://ADDRESS:PORT."""
    if os.environ.get("NETDIAG_PORT", "").startswith(("tcp://", "udp://", "sctp://")):
        del os.environ["NETDIAG_PORT"]


def given_environment() -> dict[bytes, bytes]:
    """As it was at exec: in the C locale, Python adds LC_CTYPE (PEP 538)."""
    environment = dict(GIVEN_ENVIRONMENT)
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        entries = file.read().split(b"\0")
        environment.pop(b"LC_CTYPE", None)
        environment.update(e.partition(b"=")[::2] for e in entries if e.startswith(b"LC_CTYPE="))
    return environment


def start_unchecked(command: Sequence[str], reason: str) -> NoReturn:
    reason = reason.removesuffix(".")
    line = f"{sys.argv[1]} has not checked this job: {reason}. The job starts anyway."
    sys.stderr.write(f"{shown(line)}\n")
    become(command)


def become(command: Sequence[str], settings: Mapping[str, str] | None = None) -> NoReturn:
    if WAITING_LAUNCHER:
        answer_launcher({"command": list(command), "variables": dict(settings or {})})
    environment = given_environment()
    environment |= {
        os.fsencode(name): os.fsencode(value) for name, value in (settings or {}).items()
    }
    # Python ignores these two at start-up, and an ignored signal stays so across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_NOFILE, FILE_LIMIT)
    try:
        os.execvpe(command[0] or "''", list(command), environment)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # as in `env`, a script without `#!` goes to the shell
            import shutil

            with suppress(OSError):
                script = shutil.which(command[0]) or command[0]
                os.execve("/bin/sh", ["/bin/sh", script, *command[1:]], environment)
        print_note(f"Cannot run {command[0]}: {error.strerror}.")
        sys.exit(NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE)
