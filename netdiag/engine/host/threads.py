"""A bounded set of daemon threads.

`concurrent.futures` joins its threads at exit, so one `getaddrinfo` that blocks would hold the
process past its deadline.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class Pending(Generic[Result]):
    def __init__(self, work: Callable[[], Result]) -> None:
        self._work = work
        self._done = threading.Event()
        self._error: Exception | None = None

    def run(self) -> None:
        try:
            self._result = self._work()
        except Exception as error:
            self._error = error
        self._done.set()

    def wait(self, seconds: float | None = None) -> bool:
        return self._done.wait(seconds)

    def result(self) -> Result:
        self.wait()
        if self._error:
            raise self._error
        return self._result


class DaemonPool:
    """Threads start on demand and end when the queue is empty, so there is nothing to close."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._running = 0
        self._queue: deque[Pending[Any]] = deque()
        self._lock = threading.Lock()

    def submit(self, work: Callable[[], Result]) -> Pending[Result]:
        return self.submit_all([work])[0]

    def submit_all(self, works: Iterable[Callable[[], Result]]) -> list[Pending[Result]]:
        """Queue first and start threads after, or they would find the queue empty and end."""
        jobs = [Pending(work) for work in works]
        with self._lock:
            self._queue.extend(jobs)
        for _ in jobs:
            if not self._add_thread():
                break
        return jobs

    def _add_thread(self) -> bool:
        with self._lock:
            if self._running >= self._size or not self._queue:
                return False
            self._running += 1
        try:
            threading.Thread(target=self._drain, daemon=True).start()
        except RuntimeError:  # a container at its limit of processes
            with self._lock:
                if self._running > 1:
                    self._running -= 1
                    return False
            self._drain()
        return True

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._running -= 1
                    return
                pending = self._queue.popleft()
            pending.run()
