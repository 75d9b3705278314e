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
    """Make SIGINT and SIGTERM end netdiag if it is process 1.

    Otherwise, a pod that is deleted while preflight waits would stay until its grace period ends.
    """
    for number in ENDING_SIGNALS:
        if os.getpid() == INIT and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, _end)


def stay_as_init() -> bool:
    """In process 1, fork and return True in the child. The parent ends when that child does."""
    if os.getpid() != INIT:
        return False
    old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    # If SIGCHLD were ignored, the job's exit status would be lost.
    old_sigchld_handler = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    job_pid = None
    with suppress(OSError):
        job_pid = os.fork()
    if job_pid:
        _serve(job_pid)
    is_child = job_pid == 0
    if is_child:
        _take_the_terminal()
        for number in ENDING_SIGNALS:
            if signal.getsignal(number) is _end:
                signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, old_sigchld_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)
    return is_child


def _take_the_terminal() -> None:
    """Put the job in a process group of its own, and give that group the terminal.

    The job then gets Ctrl-C and `kill 0` once, and not a second time from init.
    """
    with suppress(OSError):
        os.setpgid(0, 0)
        terminal = os.open("/dev/tty", os.O_RDWR)
        try:
            os.tcsetpgrp(terminal, os.getpid())
        finally:
            os.close(terminal)


def ask_init_to_wait() -> None:
    """Make init stay until this process has ended too.

    When init ends, the kernel kills all other processes, and the workers need time to save.
    """
    os.kill(INIT, signal.SIGRTMAX)


def _serve(job_pid: int) -> NoReturn:
    """Act as init: pass signals on to the job, reap orphans, and exit with the job's status."""
    with suppress(OSError):
        keep_only_stderr()
    awaited_pids = {job_pid}
    exit_code = 0
    while awaited_pids:
        received = signal.sigwaitinfo(signal.valid_signals())
        if received.si_signo == signal.SIGRTMAX and received.si_pid:
            awaited_pids.add(received.si_pid)
        elif received.si_signo != signal.SIGCHLD and job_pid in awaited_pids:
            with suppress(OSError):
                os.kill(job_pid, received.si_signo)
        ended = _reap_children()
        # The kernel hands over SIGCHLD first, even if the request to wait was sent before it.
        request = signal.sigtimedwait([signal.SIGRTMAX], 0)
        if request and request.si_pid:
            awaited_pids.add(request.si_pid)
        for pid, wait_status in ended:
            awaited_pids.discard(pid)
            if pid == job_pid:
                exit_code = os.waitstatus_to_exitcode(wait_status)
    # A negative code is the number of the signal that killed the job.
    os._exit(exit_code if exit_code >= 0 else KILLED_BY_SIGNAL - exit_code)


def _reap_children() -> list[tuple[int, int]]:
    """Collect the id and the wait status of each child that has ended."""
    ended = []
    with suppress(ChildProcessError):
        while True:
            pid, wait_status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                break
            ended.append((pid, wait_status))
    return ended
