"""Run one of the user's own clients of a scheduler, to ask it a question."""

import subprocess
from collections.abc import Callable, Sequence
from typing import NamedTuple

from netdiag.core.deadline import Deadline
from netdiag.core.text import shortened


class Output(NamedTuple):
    # A client that fails may still have printed a part of the answer.
    text: str
    # This is its last complaint. It is empty if the client has succeeded.
    error: str = ""


RunProgram = Callable[[Sequence[str]], Output]


def run_program(words: Sequence[str], deadline: Deadline) -> Output:
    try:
        process = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=deadline.left(),
        )
    except OSError as error:
        return Output("", f"{words[0]} cannot be run ({error.strerror})")
    except subprocess.TimeoutExpired:
        return Output("", "the scheduler did not answer in time")
    # Text mode would turn a progress bar's carriage returns into lines.
    text = process.stdout.decode(errors="replace")
    if process.returncode == 0:
        return Output(text)
    _, _, last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")
    return Output(text, shortened(last_line.rstrip(".") or f"{words[0]} failed", 300))
