"""Where a job's logs are, by sbatch's patterns for file names."""

import glob
import os
import re
from collections.abc import Sequence

from netdiag.facts.scheduled_job import OutputFiles
from netdiag.integrations.schedulers.slurm.records import Record, id_of, number_of

END_OF_AN_ATTEMPT = r"\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+ DUE TO (JOB REQUEUE|PREEMPTION|NODE)"


def output_of(
    records: Sequence[Record], *, waits_to_run_again: bool, has_ended: bool
) -> OutputFiles:
    patterns = []
    folders = []
    ids = []
    for record in records:
        work_folder = record.get("WorkDir", "")
        folders.append(work_folder)
        ids.append(id_of(record))
        # One task of an array has the array's own id, which the names of all tasks' files have.
        if record["JobId"] != record.get("ArrayJobId"):
            ids.append(record["JobId"])
        for field in ("StdOut", "StdErr"):
            if record.get(field):
                path = os.path.join(work_folder, record[field])
                patterns.append(_as_glob(path, record))
                folders.append(os.path.dirname(path))
    first = records[0]
    is_requeued = number_of(first, "Restarts") > 0
    return OutputFiles(
        patterns=tuple(dict.fromkeys(patterns)),
        # `srun --output` gives a step files of its own, of which Slurm keeps no record.
        folders=tuple(dict.fromkeys(filter(None, folders))),
        ids=tuple(dict.fromkeys(ids)),
        job_name=first.get("JobName", ""),
        until=number_of(first, "EndTime") if has_ended else 0,
        # A requeue resets the time of submission.
        since=0 if waits_to_run_again else number_of(first, "SubmitTime"),
        end_of_attempt=END_OF_AN_ATTEMPT if is_requeued else "",
        has_last_end=waits_to_run_again,
    )


def _as_glob(path: str, record: Record) -> str:
    """scontrol fills in only some of the patterns, and which ones depends on its version."""
    user, _, _ = record.get("UserId", "*").partition("(")
    values = {
        "%": "%",
        "A": record.get("ArrayJobId", record["JobId"]),
        "a": record.get("ArrayTaskId", ""),
        "j": record["JobId"],
        "J": record["JobId"],
        "N": record.get("BatchHost", ""),
        "u": user,
        "x": record.get("JobName", ""),
    }

    def fill(match: re.Match[str]) -> str:
        width, letter = match.groups()
        value = values.get(letter)
        if not value:
            return "*"
        return glob.escape(value.zfill(int(width or 0)) if value.isdigit() else value)

    return re.sub(r"%([0-9]{0,2})([%AaJjNnstux])", fill, glob.escape(path))
