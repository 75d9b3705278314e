"""Files that the user asked for."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from netdiag.core.codec import to_json
from netdiag.core.errors import BadInput
from netdiag.core.events import Event
from netdiag.report.output import print_note, write_all
from netdiag.report.streams import BackgroundWriter


def make_folder(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise BadInput(f"Cannot make the folder {path}: {error.strerror}.") from None


def save_with_verdict(folder: str, files: dict[str, str], report: dict[str, object]) -> None:
    """Write the files of --save, and the JSON report beside them."""
    make_folder(folder)
    for name, text in {**files, "verdict.json": to_json(report, indent=1) + "\n"}.items():
        write_atomically(os.path.join(folder, name), text)


def write_atomically(path: str, text: str) -> None:
    """A reader sees the old file or the whole new one."""
    # A device or a pipe, such as /dev/stdout, must be written to, not replaced.
    is_special = os.path.exists(path) and not os.path.isfile(path)
    target = os.path.realpath(path)
    draft = path if is_special else f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        opener = None if is_special else partial(_open_like, target)
        with open(draft, "w" if is_special else "x", encoding="utf-8", opener=opener) as file:
            file.write(text)
            if not is_special:
                file.flush()
                os.fsync(file.fileno())
        if not is_special:
            os.replace(draft, target)
    except OSError as error:
        if not is_special:
            with suppress(OSError):
                os.unlink(draft)
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None


def _open_like(model: str, path: str, flags: int) -> int:
    """A file that replaces another is at no moment open to more people than that one."""
    try:
        old = os.stat(model)
    except FileNotFoundError:
        return os.open(path, flags, 0o666)
    descriptor, mode = os.open(path, flags, 0o600), old.st_mode & 0o777
    with suppress(OSError):  # Only root may give a file away.
        os.fchown(descriptor, old.st_uid, -1)
    try:
        os.fchown(descriptor, -1, old.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG
    with suppress(OSError):  # Some file systems have no modes.
        os.fchmod(descriptor, mode)
    return descriptor


class EventLog:
    """One JSON line for each event, appended. A full disk must not end the job that it records."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._has_failed = False
        try:
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
        self._pipe = None if os.path.isfile(path) else BackgroundWriter(self._write)

    def write(self, events: Iterable[Event]) -> None:
        data = "".join(to_json(event_json(event)) + "\n" for event in events).encode()
        self._pipe.put(data) if self._pipe else self._write(data)

    def _write(self, data: bytes) -> None:
        try:
            write_all(self._descriptor, data)
        except OSError as error:
            if not self._has_failed:
                print_note(f"Cannot write {self._path}: {error.strerror}. The job goes on.")
            self._has_failed = True


def event_json(event: Event) -> dict[str, object]:
    return {"time": round(event.time, 3), "event": event.kind, **event.fields}
