"""Start the watcher as a process beside the job, which the job cannot notice."""

import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from netdiag.commands.hangs.init import ask_init_to_wait
from netdiag.core.deadline import Deadline
from netdiag.core.open_files import keep_only_stderr
from netdiag.engine.host.system import System

if TYPE_CHECKING:
    from netdiag.commands.hangs.watcher import Notice

OnNotice = Callable[["Notice"], None]


class WatchSettings(NamedTuple):
    # The watcher ends a job that has been stuck for this many seconds.
    terminate_after: float | None
    # The job runs below netdiag's own init, as it does where netdiag is process 1.
    has_init: bool


def start_watcher(
    settings: WatchSettings, system: System, on_notice: OnNotice, on_trouble: Callable[[str], None]
) -> None:
    """Watch this process, which will become the job.

    It forks twice, so that the job has no child that it did not start.
    """
    pid = os.getpid()
    try:
        if middle := os.fork():
            with suppress(ChildProcessError):  # SIGCHLD is ignored
                os.waitpid(middle, 0)
            return
    except OSError as error:
        on_trouble(f"The job starts without a watcher: {error.strerror}.")
        return
    try:
        os.setsid()  # out of reach of the terminal's signals
        keep_only_stderr()
        has_ended = _waiter_for(pid)
        if not os.fork():
            _watch(settings, system, pid, has_ended, on_notice)
    except Exception as error:
        on_trouble(f"The watcher has stopped, and the job goes on: {error!r}")
    finally:
        os._exit(0)


def _waiter_for(pid: int) -> Callable[[float], bool]:
    with suppress(AttributeError, OSError):
        descriptor = os.pidfd_open(pid)
        return lambda seconds: bool(select.select([descriptor], [], [], seconds)[0])

    def poll(seconds: float) -> bool:  # before Linux 5.3, and in some sandboxes
        from netdiag.engine.host.processes import read_process

        pause = Deadline(seconds)
        while (process := read_process(str(pid))) and process.state != "Z":
            if pause.passed():
                return False
            time.sleep(0.25)
        return True

    return poll


def _watch(
    settings: WatchSettings,
    system: System,
    pid: int,
    has_ended: Callable[[float], bool],
    on_notice: OnNotice,
) -> None:
    # A scheduler sends these to every process of a job that is meant to go on.
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if has_ended(1):  # the job's own start-up gets the CPU first
        return
    import gc

    from netdiag.commands.hangs.watcher import Watcher

    def say(notice: "Notice") -> None:
        on_notice(notice)
        if settings.has_init and notice.kind == "terminating":
            ask_init_to_wait()

    gc.freeze()
    gc.set_threshold(700)  # Python's default, since this process lives long
    Watcher(system, pid, has_ended).run(settings.terminate_after, say)
