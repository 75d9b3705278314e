"""The limit on open files, which caps how many peers one process can hold."""

import os
import resource
from contextlib import suppress

# This many files are taken to be open if the descriptors cannot be listed.
ASSUMED_OPEN = 64


def _open_files() -> int:
    try:
        return len(os.listdir("/dev/fd"))
    except OSError:
        return ASSUMED_OPEN


def free_files(at_most: int) -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return at_most if soft == resource.RLIM_INFINITY else min(at_most, soft - _open_files())


def raise_file_limit(wanted: int) -> int:
    """Make room for `wanted` more files as far as the hard limit allows, and return the room."""
    used = _open_files()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    target = used + wanted if hard == resource.RLIM_INFINITY else min(used + wanted, hard)
    if target > soft:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard))
            soft = target
    return soft - used


def keep_only_stderr() -> None:
    """Point stdin and stdout at /dev/null, and close every other descriptor but stderr.

    A process that runs beside the job must do this, or a reader of the job's pipes would not see
    them close.
    """
    null_device = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_device, 0)
    os.dup2(null_device, 1)
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if descriptor > 2:
                os.close(descriptor)
