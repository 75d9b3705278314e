"""Read the logs among some files and folders."""

import os
from collections.abc import Callable, Iterator, Sequence

from netdiag.commands.logs.reader import Log, LogReader
from netdiag.core.errors import BadInput
from netdiag.core.files import read_pieces
from netdiag.core.findings import NotRun
from netdiag.core.limits import MAX_LOG_FILES


def _files_in(folder: str) -> Iterator[str]:
    """The regular files below a folder. Ray's folder has sockets, and a pipe would never end."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from filter(os.path.isfile, (os.path.join(parent, name) for name in names))


def _distinct_files(paths: Sequence[str]) -> list[str]:
    """The sorted files that `paths` name or contain. A file with several names counts once."""
    path_by_real_path: dict[str, str] = {}
    for given in sorted(paths):
        files = _files_in(given) if os.path.isdir(given) else [given]
        for path in files:
            real_path = os.path.realpath(path)
            path_by_real_path[real_path] = min(path_by_real_path.get(real_path, path), path)
            if len(path_by_real_path) > MAX_LOG_FILES:
                raise BadInput(
                    f"There are more than {MAX_LOG_FILES:,} files; name the job's own folder."
                )
    return sorted(path_by_real_path.values())


def _is_binary(first_piece: bytes) -> bool:
    # NFS can leave zeros at the start of a log, and a C program can print one stray zero.
    return first_piece.lstrip(b"\0")[:2048].count(0) > 1


def _read_log(path: str, on_bytes: Callable[[int], None]) -> Log | None:
    """Read one log, or return None if the file is binary."""
    reader = LogReader(path)
    for position, piece in enumerate(read_pieces(path)):
        if position == 0 and _is_binary(piece):
            return None
        reader.feed(piece)
        on_bytes(len(piece))
    return reader.finish()


def read_logs(
    paths: Sequence[str], on_bytes: Callable[[int], None]
) -> tuple[list[Log], list[NotRun]]:
    """The logs, and a note on each file inside a folder that could not be read."""
    logs = []
    unreadable = []
    for path in _distinct_files(paths):
        try:
            log = _read_log(path, on_bytes)
        except BadInput as problem:
            if path in paths:
                raise
            unreadable.append(NotRun("reading a log", str(problem)))
            continue
        if log is not None:
            logs.append(log)
    if not logs:
        raise BadInput(f"There is no text file to read in {', '.join(paths[:3])}.")
    return logs, unreadable
