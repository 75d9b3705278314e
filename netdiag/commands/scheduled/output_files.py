"""Find and read the files to which a batch job has written."""

import glob
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from netdiag.commands.logs.reader import Log, LogReader
from netdiag.commands.scheduled.job_logs import READING_LOGS, JobLogs
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.files import opened, read_pieces
from netdiag.core.findings import NotRun
from netdiag.core.limits import MAX_ENTRIES_SEARCHED
from netdiag.facts.scheduled_job import OutputFiles

# A file system's clock may lag behind the scheduler's.
SECONDS_OF_CLOCK_SKEW = 2


def read_output(output: OutputFiles, deadline: Deadline) -> JobLogs:
    logs = []
    not_run = []
    paths = _paths_of(output, deadline)
    for path in paths:
        try:
            logs.append(_read_last_attempt(path, output, deadline))
        except BadInput as problem:
            not_run.append(NotRun(READING_LOGS, str(problem).rstrip("."), needed=True))
        if deadline.passed():
            reason = f"the time ran out in {path}. Raise --timeout"
            not_run.append(NotRun(READING_LOGS, reason, needed=True))
            break
    if not paths:
        not_run.append(NotRun(READING_LOGS, _why_none(output), needed=True))
    return JobLogs(tuple(logs), tuple(not_run))


def _why_none(output: OutputFiles) -> str:
    advice = "Give its logs to `netdiag explain LOG`"
    if output.patterns:
        return f"{output.patterns[0]} is no file that can be seen from here. {advice}"
    return f"no log in {os.path.abspath(output.folders[0])} has its id in its name. {advice}"


def _paths_of(output: OutputFiles, deadline: Deadline) -> list[str]:
    named = (path for pattern in output.patterns for path in glob.iglob(pattern))
    by_real_path: dict[str, str] = {}
    for path in itertools.chain(named, _named_after_the_job(output, deadline)):
        with suppress(OSError):
            # The output may go to /dev/null, and a pipe would never end.
            if os.path.isfile(path) and _is_recent(path, output):
                by_real_path.setdefault(os.path.realpath(path), os.path.normpath(path))
    return sorted(by_real_path.values())


def _is_recent(path: str, output: OutputFiles) -> bool:
    return os.stat(path).st_mtime >= output.since - SECONDS_OF_CLOCK_SKEW


def _named_after_the_job(output: OutputFiles, deadline: Deadline) -> Iterator[str]:
    # The id is the first number that stands alone, since a later one may be a task's or a rank's.
    ids = "|".join(map(re.escape, output.ids))
    before = r"(?:[^-_.]*[^-_.0-9][^-_.]*[-_.]+)*"
    is_log = re.compile(rf"{before}0*(?:{ids})(?:[-_.].*)?\.(?:out|err|log)").fullmatch
    for folder in output.folders:
        for entry in itertools.islice(_entries_in(folder), MAX_ENTRIES_SEARCHED):
            if deadline.passed():
                return
            if any(job_id in entry.name for job_id in output.ids) and is_log(entry.name):
                yield entry.path


def _entries_in(folder: str) -> Iterator[os.DirEntry[str]]:
    """The folder's entries, and then those of the folders in it whose names suggest logs."""
    subfolders = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            yield entry
            if re.search("log|out|slurm", entry.name, re.I) and entry.is_dir():
                subfolders.append(entry.path)
    for subfolder in subfolders:
        with suppress(OSError), os.scandir(subfolder) as entries:
            yield from entries


def _read_last_attempt(path: str, output: OutputFiles, deadline: Deadline) -> Log:
    reader = LogReader(path)
    earlier_lines, earlier_bytes = _earlier_attempts(path, output, deadline)
    reader.skip_lines(earlier_lines)
    for piece in read_pieces(path):
        if earlier_bytes < len(piece):
            reader.feed(piece[earlier_bytes:])
        earlier_bytes = max(earlier_bytes - len(piece), 0)
        if deadline.passed():
            break
    return reader.finish()


def _earlier_attempts(path: str, output: OutputFiles, deadline: Deadline) -> tuple[int, int]:
    """The numbers of lines and of bytes before the last attempt, in a file that holds several."""
    if not output.end_of_attempt:
        return 0, 0
    is_end = re.compile(output.end_of_attempt.encode()).search
    starts = [(0, 0)]
    with opened(path) as file:
        for number, line in enumerate(file, 1):
            if is_end(line):
                starts.append((number, file.tell()))
            if deadline.passed():
                break
    return starts[-2] if output.has_last_end and len(starts) > 1 else starts[-1]
