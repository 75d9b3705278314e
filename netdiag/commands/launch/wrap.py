"""Run one program, and write each line of its output in one piece."""

import os
import select
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress

from netdiag.commands.launch.agent import PR_SET_PDEATHSIG, prctl
from netdiag.commands.launch.lines import LineBuffer

PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_wrapped(command: Sequence[str], write: Callable[[bytes], None]) -> int:
    """Stdin and stderr are the program's own. Returns its status, as a shell would give it."""
    child = subprocess.Popen(
        command, stdout=subprocess.PIPE, preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    )
    for number in PASSED_ON:
        signal.signal(number, lambda caught, _: child.send_signal(caught))
    assert child.stdout
    buffer = LineBuffer()
    with suppress(BrokenPipeError), child.stdout as output:
        # A process that it left behind may keep the pipe open.
        while (is_ready := select.select([output], [], [], 0.2)[0]) or child.poll() is None:
            if is_ready and not (data := os.read(output.fileno(), 65536)):
                break
            for line in buffer.whole_lines(data).split(b"\n")[:-1] if is_ready else ():
                write(line + b"\n")
        write(buffer.rest())
    status = child.wait()
    return status if status >= 0 else 128 - status
