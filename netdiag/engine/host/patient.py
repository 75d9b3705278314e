"""Look a name up without taking a lost DNS packet for an answer."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress

from netdiag.core.deadline import Deadline
from netdiag.engine.host.answers import Lookup, Unknown

# The resolver's shortest timeout is 1 s. A failure that took so long may rest on a lost packet,
# whatever its error says: glibc can go on to "no such name" after a timeout.
SLOW_FAILURE_SECONDS = 0.9
SECONDS_BETWEEN_ATTEMPTS = 1.0
TIMED_OUT = Unknown("the name server did not answer")


def answer_patiently(ask: Callable[[], object], deadline: Deadline, retrying: Deadline) -> object:
    """Start again each second while there is no answer. At the deadline, the answer is unknown.

    A quick, temporary failure, as while a name server restarts, counts once `retrying` has passed.
    """
    answers: queue.SimpleQueue[object] = queue.SimpleQueue()

    def attempt() -> None:
        slow, answer = Deadline(SLOW_FAILURE_SECONDS), ask()
        is_temporary = isinstance(answer, Lookup) and answer.is_temporary and not retrying.passed()
        if not (getattr(answer, "error", None) and (slow.passed() or is_temporary)):
            answers.put(answer)

    while not deadline.passed():
        with suppress(RuntimeError):  # at the container's limit of processes
            threading.Thread(target=attempt, daemon=True).start()
        with suppress(queue.Empty):
            return answers.get(timeout=min(SECONDS_BETWEEN_ATTEMPTS, deadline.left()))
    return TIMED_OUT
