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
SECONDS_TO_WAIT_FOR_READER = 2.0
PIECE_BYTES = 4096


class _Stderr(io.RawIOBase):
    """A stderr that drops failed writes. If Python saw one, it would end with status 120."""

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
    filler = os.open(os.devnull, os.O_RDONLY)
    while filler <= STDERR:
        filler = os.open(os.devnull, os.O_RDONLY)
    os.close(filler)
    if not sys.stdout:
        sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _replace_stderr(partial(write_all, STDERR))


def never_wait_for_stderr() -> None:
    """Write stderr from a thread, so that a server goes on serving when nobody reads its log."""
    _replace_stderr(BackgroundWriter(partial(write_all, STDERR)).put)


class BackgroundWriter:
    """A writer that never blocks its caller. It drops data while its backlog is too large."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._queue: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._bytes_accepted = 0
        self._bytes_written = 0
        threading.Thread(target=self._run, daemon=True).start()
        atexit.register(self._drain)

    def put(self, data: bytes) -> None:
        if self._bytes_accepted - self._bytes_written < MAX_UNREAD_LOG_BYTES:
            self._bytes_accepted += len(data)
            self._queue.put(data)

    def _run(self) -> None:
        while True:
            data = self._queue.get()
            # Small pieces let `_drain` see that a slow reader still makes progress.
            for start in range(0, len(data), PIECE_BYTES):
                piece = data[start : start + PIECE_BYTES]
                with suppress(OSError):
                    self._write(piece)
                self._bytes_written += len(piece)

    def _drain(self) -> None:
        """Wait until everything has been written, or the reader has stopped reading."""
        last_count = self._bytes_written
        last_progress = time.monotonic()
        while self._bytes_written < self._bytes_accepted:
            if time.monotonic() - last_progress >= SECONDS_TO_WAIT_FOR_READER:
                return
            time.sleep(0.001)
            if self._bytes_written != last_count:
                last_count = self._bytes_written
                last_progress = time.monotonic()
