"""Get the records of a running job's collectives, from its dumps and through its pipes."""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from netdiag.commands.hangs.job_sample import JobSample
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.findings import NotRun
from netdiag.core.limits import MAX_DUMP_BYTES
from netdiag.engine.host.system import known
from netdiag.facts.collectives import RankRecord
from netdiag.facts.views import JobProcess
from netdiag.integrations.frameworks.catalog import recorders_of
from netdiag.integrations.observer import Recorder

# A rank looks at its pipe once a second, and then writes its dump in the background.
SECONDS_FOR_A_DUMP = 1.5
SECONDS_BETWEEN_LOOKS = 0.05
# A view holds the records of this many ranks, with this node's own first.
MAX_RECORDS = 64


def records_of(sample: JobSample, deadline: Deadline) -> Iterator[RankRecord | NotRun]:
    names = (framework.name for framework in sample.frameworks)
    if sample.workers and sample.observed_workers:
        for recorder in recorders_of(names):
            yield from _Dumps(sample, recorder).collect(deadline)


class _Dumps:
    def __init__(self, sample: JobSample, recorder: Recorder) -> None:
        self._sample = sample
        self._recorder = recorder
        self._worker = sample.observed_workers[0]
        self._prefix = recorder.dump_prefix(self._worker.system)
        # A dump from before the job fell silent shows another moment, or another job.
        self._oldest_useful = time.time() - sample.seconds_silent - 1
        self._job_began = time.time() - sample.workers[0].age
        self._check = f"reading {recorder.title}"

    def collect(self, deadline: Deadline) -> Iterator[RankRecord | NotRun]:
        asked = set()
        for member in self._sample.workers:
            answer = self._ask(member)
            if isinstance(answer, NotRun):
                yield answer
            elif answer:
                asked.add(member.rank)
        own = [member.rank for member in self._sample.workers if member.rank is not None]
        patience = deadline.capped(SECONDS_FOR_A_DUMP)
        for rank in list(dict.fromkeys((*own, *self._ranks_with_files())))[:MAX_RECORDS]:
            # Under RDMA, it is not known when the job fell silent.
            is_untimed = bool(self._sample.rdma) and rank not in asked
            oldest = self._job_began if is_untimed else self._oldest_useful
            result = self._read(rank, oldest)
            while rank in asked and not isinstance(result, RankRecord) and not patience.passed():
                time.sleep(SECONDS_BETWEEN_LOOKS)
                result = self._read(rank, oldest)
            if result:
                yield result
            elif rank in asked:
                yield NotRun(self._check, f"rank {rank} has not written its dump in time")
            if deadline.passed():
                return

    def _as_seen_from_here(self, path: str) -> str:
        """The worker may have another root and another working folder."""
        return f"/proc/{self._worker.pid}/{'root' if path.startswith('/') else 'cwd/'}{path}"

    def _path(self, rank: int) -> str:
        return self._as_seen_from_here(f"{self._prefix}{rank}")

    def _ranks_with_files(self) -> list[int]:
        folder, start = os.path.split(self._as_seen_from_here(self._prefix))
        pattern = re.compile(re.escape(start) + "([0-9]{1,9})")
        matches = map(pattern.fullmatch, known(self._worker.system.directory(folder)))
        return sorted(int(match[1]) for match in matches if match)

    def _written_at(self, rank: int) -> float | None:
        with suppress(OSError):
            status = os.stat(self._path(rank))
            return status.st_mtime if stat.S_ISREG(status.st_mode) else None
        return None

    def _ask(self, member: JobProcess) -> bool | NotRun:
        """Ask the rank for a dump if it needs a new one, and return whether it was asked."""
        if member.rank is None or not (
            pipe := self._recorder.pipe_of(self._worker.system, member.rank)
        ):
            return False
        written_at = self._written_at(member.rank)
        if written_at and written_at >= self._oldest_useful:
            return False
        if written_at and written_at < self._job_began:
            path = f"{self._prefix}{member.rank}"
            return NotRun(self._check, f"a new dump would overwrite {path} of an earlier job")
        with suppress(OSError):
            # This fails at once unless the rank has the pipe open.
            descriptor = os.open(self._as_seen_from_here(pipe), os.O_WRONLY | os.O_NONBLOCK)
            try:
                return (
                    stat.S_ISFIFO(os.fstat(descriptor).st_mode) and os.write(descriptor, b"1") > 0
                )
            finally:
                os.close(descriptor)
        return False

    def _read(self, rank: int, oldest: float) -> RankRecord | NotRun | None:
        if (self._written_at(rank) or 0) < oldest:
            return None
        try:
            with open(self._path(rank), "rb") as file:
                return self._recorder.read(f"{self._prefix}{rank}", file.read(MAX_DUMP_BYTES))
        except OSError as error:
            return NotRun(self._check, f"{self._prefix}{rank} cannot be read: {error.strerror}")
        except BadInput as error:
            return NotRun(self._check, str(error).rstrip("."))
