"""Read the logs among some files and folders."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from netdiag.commands.logs.reader import Log, LogReader
from netdiag.core.errors import BadInput
from netdiag.core.files import read_pieces
from netdiag.core.findings import NotRun
from netdiag.core.limits import MAX_DUMP_BYTES, MAX_LOG_FILES
from netdiag.facts.collectives import RankRecord
from netdiag.integrations.frameworks.catalog import all_frameworks, recorders_of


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


def _read(path: str, on_bytes: Callable[[int], None]) -> Log | RankRecord | None:
    """Read one log or one dump of collectives, or return None for any other binary file."""
    reader = LogReader(path)
    pieces = read_pieces(path)
    for position, piece in enumerate(pieces):
        if position == 0:
            for recorder in recorders_of(all_frameworks()):
                if recorder.may_be_dump(path, piece):
                    return recorder.read(path, _whole_dump(path, piece, pieces, on_bytes))
            if _is_binary(piece):
                return None
        reader.feed(piece)
        on_bytes(len(piece))
    return reader.finish()


def _whole_dump(
    path: str, first_piece: bytes, pieces: Iterator[bytes], on_bytes: Callable[[int], None]
) -> bytes:
    content = bytearray(first_piece)
    for piece in pieces:
        content += piece
        if len(content) > MAX_DUMP_BYTES:
            raise BadInput(f"{path} is larger than the limit of {MAX_DUMP_BYTES >> 20} MiB.")
    on_bytes(len(content))
    return bytes(content)


class JobFiles(NamedTuple):
    logs: list[Log]
    records: list[RankRecord]
    # Each of these is about a file inside a folder.
    unreadable: list[NotRun]


def read_logs(paths: Sequence[str], on_bytes: Callable[[int], None]) -> JobFiles:
    files = JobFiles([], [], [])
    for path in _distinct_files(paths):
        try:
            content = _read(path, on_bytes)
        except BadInput as problem:
            if path in paths:
                raise
            files.unreadable.append(NotRun("reading a log", str(problem)))
            continue
        if isinstance(content, Log):
            files.logs.append(content)
        elif content is not None:
            files.records.append(content)
    if not (files.logs or files.records):
        reason = f" {files.unreadable[0].reason}" if files.unreadable else ""
        raise BadInput(f"There is no text file to read in {', '.join(paths[:3])}.{reason}")
    return files
