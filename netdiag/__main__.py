"""The start of `python -m netdiag`, and of the zipapp.

The zipapp meets whatever Python a host has, so even Python 2.7 must be able to run this file.
"""

import errno
import os
import signal
import sys

OLDEST_PYTHON = (3, 10)
EXIT_USAGE, NOT_EXECUTABLE, NOT_FOUND = 2, 126, 127


def job_in(words):
    # type: (list[str]) -> list[str]
    """As `cli.main` finds it, which an old Python cannot import."""
    if words[:1] not in (["preflight"], ["watch"]):
        return []
    if words[1:] and not words[1].startswith("-"):
        return words[1:]
    return words[words.index("--") + 1 :] if "--" in words else []


def say(line):
    # type: (str) -> None
    try:
        os.write(2, "netdiag: {}\n".format(line).encode("ascii", "replace"))
    except (OSError, ValueError):  # A closed stderr must not stop the job.
        return


def drop_pythons_locale():
    # type: () -> None
    """In the C locale, Python adds LC_CTYPE to its variables (PEP 538)."""
    if not os.access("/proc/self/environ", os.R_OK):
        return
    with open("/proc/self/environ", "rb") as file:
        entries = file.read().split(b"\0")
    os.environ.pop("LC_CTYPE", None)
    for entry in entries:
        if entry.startswith(b"LC_CTYPE="):
            os.environ["LC_CTYPE"] = entry.partition(b"=")[2].decode()


def start_unchecked(job):
    # type: (list[str]) -> None
    drop_pythons_locale()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(job[0] or "''", job)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # The shell runs a script that has no `#!` line.
            os.execv("/bin/sh", ["/bin/sh", "-c", 'exec "$0" "$@"'] + job)
        say("Cannot run {!r}: {}.".format(job[0], error.strerror))
        sys.exit(NOT_FOUND if error.errno == errno.ENOENT else NOT_EXECUTABLE)


def refuse_old_python():
    # type: () -> None
    reason = "It needs Python {}.{} or later, and this is Python {}.{}.".format(
        *(OLDEST_PYTHON + sys.version_info[:2])
    )
    job = job_in(sys.argv[1:])
    if not job:
        say(reason)
        sys.exit(EXIT_USAGE)
    say(reason + " The job starts unchecked.")
    start_unchecked(job)


if __name__ == "__main__":
    if sys.version_info < OLDEST_PYTHON:
        refuse_old_python()
    from netdiag.cli.main import main

    main()
