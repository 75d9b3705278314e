import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import typer

from netdiag.cli.handover import become, is_on
from netdiag.cli.init import ask_init_to_wait, stay_as_init
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline, checked_seconds
from netdiag.core.errors import BadInput
from netdiag.engine.host.live import LiveSystem
from netdiag.report.output import print_note
from netdiag.report.streams import keep_only_stderr

TERMINATE_HELP = "End the job once it has been stuck this long, so that it can be requeued."


def watch(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND...", help="The job's launch line.")
    ] = None,
    terminate: Annotated[float | None, typer.Option(metavar="SECONDS", help=TERMINATE_HELP)] = None,
) -> None:
    """Run a job unchanged, and say why if it hangs.

    The job keeps its process id, streams, signals and exit code. A watcher beside it prints
    nothing while all is well.

    Example: netdiag watch -- torchrun --nnodes=4 --rdzv-endpoint=n1:29400 train.py
    """
    if not command:
        raise BadInput("No command was given: put it after --.")
    if terminate is not None:
        checked_seconds("--terminate", terminate)
    if not is_on("NETDIAG_SKIP"):
        start_watcher(terminate, has_init=stay_as_init())
    become(command)


def start_watcher(terminate_after: float | None, *, has_init: bool) -> None:
    """Forks twice, so that the job has no child that it did not start."""
    pid = os.getpid()
    try:
        if middle := os.fork():
            with suppress(ChildProcessError):  # SIGCHLD is ignored
                os.waitpid(middle, 0)
            return
    except OSError as error:
        print_note(f"The job starts without a watcher: {error.strerror}.")
        return
    try:
        os.setsid()  # out of reach of the terminal's signals
        keep_only_stderr()
        has_ended = _waiter_for(pid)
        if not os.fork():
            _watch(pid, has_ended, terminate_after, has_init)
    except Exception as error:
        print_note(f"The watcher has stopped, and the job goes on: {error!r}")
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
    pid: int, has_ended: Callable[[float], bool], terminate_after: float | None, has_init: bool
) -> None:
    # A scheduler sends these to every process of a job that is meant to go on.
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if has_ended(1):  # the job's own start-up gets the CPU first
        return
    import gc

    from netdiag.commands.hangs.watcher import Notice, Watcher
    from netdiag.report.why import print_notice

    def say(notice: Notice) -> None:
        print_notice(notice)
        if has_init and notice.kind == "terminating":
            ask_init_to_wait()

    gc.freeze()
    gc.set_threshold(700)  # Python's default, since this process lives long
    Watcher(LiveSystem(Deadline(DEFAULT_TIMEOUT)), pid, has_ended).run(terminate_after, say)
