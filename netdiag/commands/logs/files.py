"""Read the logs among some files and folders."""

import os
from collections.abc import Callable, Iterator, Sequence

from netdiag.commands.logs.reader import Log, LogReader
from netdiag.core.errors import BadInput
from netdiag.core.files import read_pieces
from netdiag.core.findings import NotRun
from netdiag.core.limits import MAX_LOG_FILES


def _files_in(folder: str) -> Iterator[str]:
    """Only regular files: Ray's folder has sockets, and a pipe would never end."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from filter(os.path.isfile, (os.path.join(parent, name) for name in names))


def _is_binary(opening: bytes) -> bool:
    """NFS can leave zeros at the start of a log, and a C program can print a stray one."""
    return opening.lstrip(b"\0")[:2048].count(0) > 1


def read_logs(
    paths: Sequence[str], on_bytes: Callable[[int], None]
) -> tuple[list[Log], list[NotRun]]:
    found: dict[str, str] = {}
    for given in sorted(paths):
        for path in _files_in(given) if os.path.isdir(given) else [given]:
            real = os.path.realpath(path)
            found[real] = min(found.get(real, path), path)
            if len(found) > MAX_LOG_FILES:
                raise BadInput(
                    f"There are more than {MAX_LOG_FILES:,} files; name the job's own folder."
                )
    logs, gaps = [], []
    for path in sorted(found.values()):
        reader = LogReader(path)
        try:
            for position, piece in enumerate(read_pieces(path)):
                if not position and _is_binary(piece):
                    break
                reader.feed(piece)
                on_bytes(len(piece))
            else:
                logs.append(reader.finish())
        except BadInput as problem:
            if path in paths:
                raise
            gaps.append(NotRun("reading a log", str(problem)))
    if not logs:
        raise BadInput(f"There is no text file to read in {', '.join(paths[:3])}.")
    return logs, gaps
