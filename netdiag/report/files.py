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
    all_files = {**files, "verdict.json": to_json(report, indent=1) + "\n"}
    for name, text in all_files.items():
        write_atomically(os.path.join(folder, name), text)


def write_atomically(path: str, text: str) -> None:
    """Write a file so that a reader sees either the old one or the whole new one."""
    # A device or a pipe, such as /dev/stdout, must be written to, not replaced.
    is_special = os.path.exists(path) and not os.path.isfile(path)
    target = os.path.realpath(path)
    try:
        if is_special:
            with open(path, "w", encoding="utf-8") as file:
                file.write(text)
        else:
            _replace_file(target, text)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None


def _replace_file(target: str, text: str) -> None:
    temporary = f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        opener = partial(_open_with_permissions_of, target)
        with open(temporary, "x", encoding="utf-8", opener=opener) as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def _open_with_permissions_of(old_path: str, path: str, flags: int) -> int:
    """Create `path` so that it is at no moment open to more people than the file at `old_path`."""
    try:
        old = os.stat(old_path)
    except FileNotFoundError:
        return os.open(path, flags, 0o666)
    descriptor = os.open(path, flags, 0o600)
    mode = old.st_mode & 0o777
    with suppress(OSError):  # Only root may give a file away.
        os.fchown(descriptor, old.st_uid, -1)
    try:
        os.fchown(descriptor, -1, old.st_gid)
    except OSError:
        # The new file belongs to another group, which must not get the old group's rights.
        mode &= ~stat.S_IRWXG
    with suppress(OSError):  # Some file systems have no modes.
        os.fchmod(descriptor, mode)
    return descriptor


class EventLog:
    """A file that gets one more JSON line for each event. A full disk must not end the job."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._has_failed = False
        try:
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
        # A write to a pipe blocks if its reader stalls, so a thread does those writes.
        self._background_writer = None if os.path.isfile(path) else BackgroundWriter(self._write)

    def write(self, events: Iterable[Event]) -> None:
        data = "".join(to_json(event_json(event)) + "\n" for event in events).encode()
        if self._background_writer:
            self._background_writer.put(data)
        else:
            self._write(data)

    def _write(self, data: bytes) -> None:
        try:
            write_all(self._descriptor, data)
        except OSError as error:
            if not self._has_failed:
                print_note(f"Cannot write {self._path}: {error.strerror}. The job goes on.")
            self._has_failed = True


def event_json(event: Event) -> dict[str, object]:
    return {"time": round(event.time, 3), "event": event.kind, **event.fields}
