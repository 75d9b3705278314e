"""netdiag as process 1 of a container.

The kernel gives process 1 no signal that it does not handle, and makes it the parent of every
orphan. A job in that place could not be ended by --terminate, and would have the watcher as a
child. So a watched job runs as the child of a small init.
"""

import os
import signal
from contextlib import suppress
from typing import NoReturn

from netdiag.core.open_files import keep_only_stderr

INIT = 1
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM)
KILLED_BY_SIGNAL = 128  # A shell and a container runtime add the signal's number to this.


def _end(number: int, frame: object) -> None:
    os._exit(KILLED_BY_SIGNAL + number)


def let_signals_end_process_one() -> None:
    """Else a pod that is deleted while preflight waits would stay until its grace period ends."""
    for number in ENDING_SIGNALS:
        if os.getpid() == INIT and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, _end)


def stay_as_init() -> bool:
    """In process 1, fork and return True in the child. The parent ends when that child does."""
    if os.getpid() != INIT:
        return False
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Ignoring it would lose the status.
    job = None
    with suppress(OSError):
        job = os.fork()
    if job:
        _serve(job)
    if job == 0:
        _take_the_terminal()
        for number in ENDING_SIGNALS:
            if signal.getsignal(number) is _end:
                signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, on_child)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return job == 0


def _take_the_terminal() -> None:
    """In a group of its own, the job gets Ctrl-C and `kill 0` once, and not again from init."""
    with suppress(OSError):
        os.setpgid(0, 0)
        terminal = os.open("/dev/tty", os.O_RDWR)
        try:
            os.tcsetpgrp(terminal, os.getpid())
        finally:
            os.close(terminal)


def ask_init_to_wait() -> None:
    """When init ends, the kernel kills the rest, and the workers need their time to save."""
    os.kill(INIT, signal.SIGRTMAX)


def _serve(job: int) -> NoReturn:
    with suppress(OSError):
        keep_only_stderr()
    awaited, status = {job}, 0
    while awaited:
        received = signal.sigwaitinfo(signal.valid_signals())
        if received.si_signo == signal.SIGRTMAX and received.si_pid:
            awaited.add(received.si_pid)
        elif received.si_signo != signal.SIGCHLD and job in awaited:
            with suppress(OSError):
                os.kill(job, received.si_signo)
        ended = _ended_children()
        # The kernel hands over SIGCHLD first, even if the request to wait was sent before it.
        request = signal.sigtimedwait([signal.SIGRTMAX], 0)
        if request and request.si_pid:
            awaited.add(request.si_pid)
        for pid, ending in ended:
            awaited.discard(pid)
            if pid == job:
                status = os.waitstatus_to_exitcode(ending)
    os._exit(status if status >= 0 else KILLED_BY_SIGNAL - status)


def _ended_children() -> list[tuple[int, int]]:
    ended = []
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended.append(child)
    return ended
