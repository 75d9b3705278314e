"""Set aside what another job, or an earlier attempt of this one, has left among the logs."""

import os
import re
from collections.abc import Sequence

from netdiag.commands.logs.attempts import seconds_of
from netdiag.commands.logs.cause import process_of
from netdiag.commands.logs.sightings import Log, Sighting
from netdiag.core import causes
from netdiag.integrations.clues import Note
from netdiag.integrations.schedulers.catalog import all_schedulers

# Logs of one job may differ by a time zone, and its ranks may wait for hours.
DAY = 24 * 3600
TEN_MONTHS = seconds_of((10, 0, 0, 0, 0))
YEAR = seconds_of((12, 0, 0, 0, 0))


def of_earlier_jobs(logs: Sequence[Log]) -> set[str]:
    """The logs of other jobs than the last one that failed, by their names or their times."""
    ids = {log.path: job_id for log in logs if (job_id := _job_id_in(log.path))}
    failed = [log for log in logs if any(error.is_fatal for error in log.sightings)]
    last_id = max((ids.get(log.path, 0) for log in failed), default=0)
    with_other_ids = {path for path, job_id in ids.items() if last_id and job_id != last_id}
    rest = [log for log in logs if log.path not in with_other_ids]
    return with_other_ids | _over_a_day_older(rest)


def _job_id_in(path: str) -> int | None:
    for scheduler in all_schedulers().values():
        pattern = scheduler.default_log_name
        if pattern and (match := re.fullmatch(pattern, os.path.basename(path))):
            return int(match[1])
    return None


def _over_a_day_older(logs: Sequence[Log]) -> set[str]:
    times = {
        log.path: [seconds_of(error.time) for error in log.sightings if error.time]
        for log in logs
        if any(error.is_fatal and error.signature.cause != causes.NONE for error in log.sightings)
    }
    latest = {path: max(seconds) for path, seconds in times.items() if seconds}
    newest = max(latest.values(), default=0)
    # The lines name no year, so a time that seems over ten months older is in the next year.
    latest = {path: at + YEAR if newest - at > TEN_MONTHS else at for path, at in latest.items()}
    newest = max(latest.values(), default=0)
    return {path for path, at in latest.items() if newest - at > DAY}


def of_last_attempt(logs: Sequence[Log]) -> list[Log]:
    """Drop the lines of an attempt that another log shows to have ended."""
    # A process's errors and its output are often two files, and only the first shows the requeue.
    succeeded = {process_of(log.path) for log in logs if log.has_succeeded}
    logs = [
        log._replace(sightings=(), last_warnings=(), notes=(), has_succeeded=True)
        if log.ends_with_requeue and process_of(log.path) in succeeded
        else log
        for log in logs
    ]
    ended_at = max((log.earlier_ended_at for log in logs if log.earlier_ended_at), default=None)
    if ended_at is None:
        return list(logs)

    def is_current(line: Sighting | Note) -> bool:
        return line.time is None or line.time > ended_at

    return [
        log
        if log.earlier_ended_at
        else log._replace(
            sightings=tuple(filter(is_current, log.sightings)),
            notes=tuple(filter(is_current, log.notes)),
        )
        for log in logs
    ]
