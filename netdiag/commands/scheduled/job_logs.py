"""The logs of a job's last attempt, and the cause that they show."""

from typing import NamedTuple

from netdiag.commands.logs.cause import Cause
from netdiag.commands.logs.diagnosis import find_cause
from netdiag.commands.logs.sightings import Log
from netdiag.core.findings import NotRun

READING_LOGS = "reading the job's logs"


class JobLogs(NamedTuple):
    logs: tuple[Log, ...] = ()
    not_run: tuple[NotRun, ...] = ()

    @property
    def paths(self) -> list[str]:
        return [log.path for log in self.logs]

    def cause(self) -> Cause:
        return find_cause(self.logs, is_one_job=True)._replace(is_from_all_logs=not self.not_run)
