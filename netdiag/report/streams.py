"""Standard streams that may be closed, full or unread, and must not harm the job for it."""

import atexit
import io
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from netdiag.core.limits import MAX_UNREAD_LOG_BYTES
from netdiag.report.output import write_all

STDERR = 2
# At exit, a reader that takes nothing for this long has stopped reading.
SECONDS_FOR_A_READER = 2.0
PIECE_BYTES = 4096


class _Stderr(io.RawIOBase):
    """A failed write is dropped. If Python saw one, it would end with status 120."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write

    def write(self, data: Any) -> int:
        with suppress(OSError):
            self._write(bytes(data))
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return STDERR

    def isatty(self) -> bool:
        return os.isatty(STDERR)


def _replace_stderr(write: Callable[[bytes], None]) -> None:
    raw: Any = _Stderr(write)
    encoding = sys.stderr.encoding if sys.stderr else "utf-8"
    sys.stderr = io.TextIOWrapper(raw, encoding, "backslashreplace", write_through=True)


def prepare_streams() -> None:
    # A closed stream's number would go to the next socket. These fillers refuse writes, and they
    # close at exec, so a job gets its streams as netdiag got them.
    while (filler := os.open(os.devnull, os.O_RDONLY)) <= STDERR:
        pass
    os.close(filler)
    sys.stdout = sys.stdout or open(1, "w", closefd=False)  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _replace_stderr(partial(write_all, STDERR))


def never_wait_for_stderr() -> None:
    """For a server, which must go on serving when nobody reads its log."""
    _replace_stderr(BackgroundWriter(partial(write_all, STDERR)).put)


class BackgroundWriter:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._queue: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._accepted = self._written = 0
        threading.Thread(target=self._run, daemon=True).start()
        atexit.register(self._drain)

    def put(self, data: bytes) -> None:
        if self._accepted - self._written < MAX_UNREAD_LOG_BYTES:
            self._accepted += len(data)
            self._queue.put(data)

    def _run(self) -> None:
        while True:
            data = self._queue.get()
            for start in range(0, len(data), PIECE_BYTES):  # so that a slow reader shows progress
                piece = data[start : start + PIECE_BYTES]
                with suppress(OSError):
                    self._write(piece)
                self._written += len(piece)

    def _drain(self) -> None:
        seen, since = self._written, time.monotonic()
        while self._written < self._accepted and time.monotonic() - since < SECONDS_FOR_A_READER:
            time.sleep(0.001)
            if self._written != seen:
                seen, since = self._written, time.monotonic()
