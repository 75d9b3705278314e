"""Run one program, and write each line of its output in one piece."""

import os
import select
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

from netdiag.commands.launch.agent import PR_SET_PDEATHSIG, prctl
from netdiag.commands.launch.lines import LineBuffer

PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_wrapped(command: Sequence[str], write: Callable[[bytes], None]) -> int:
    """Run the command, and return its status as a shell would give it.

    Only its stdout goes through `write`. It inherits stdin and stderr.
    """
    child = subprocess.Popen(
        command, stdout=subprocess.PIPE, preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    )
    for number in PASSED_ON:
        signal.signal(number, lambda caught, _: child.send_signal(caught))
    assert child.stdout
    with suppress(BrokenPipeError), child.stdout as output:
        _copy_lines(child, output, write)
    status = child.wait()
    return status if status >= 0 else 128 - status


def _copy_lines(
    child: subprocess.Popen[bytes], output: IO[bytes], write: Callable[[bytes], None]
) -> None:
    buffer = LineBuffer()
    while True:
        readable, _, _ = select.select([output], [], [], 0.2)
        if readable:
            data = os.read(output.fileno(), 65536)
            if not data:
                break
            for line in buffer.whole_lines(data).split(b"\n")[:-1]:
                write(line + b"\n")
        elif child.poll() is not None:
            # The child has ended, but a process that it left behind may keep the pipe open.
            break
    write(buffer.rest())
