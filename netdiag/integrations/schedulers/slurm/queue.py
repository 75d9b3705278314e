"""Find one job by its id or name: in the controller's memory, or else in the accounting."""

import os
import re
from collections.abc import Sequence

from netdiag.core.errors import BadInput
from netdiag.core.text import listed, shortened
from netdiag.engine.cluster.programs import RunProgram
from netdiag.engine.resolution.ranges import named
from netdiag.facts.scheduled_job import OutputFiles, ScheduledJob
from netdiag.integrations.schedulers.slurm.records import (
    ACCOUNTING_FIELDS,
    Record,
    id_of,
    parse_accounting_records,
    parse_controller_records,
)
from netdiag.integrations.schedulers.slurm.states import ENDINGS, job_of

# An id may go on with an array's task or a heterogeneous job's component, and then with a step.
JOB_ID = re.compile(r"(?P<job>(?P<number>[0-9]{1,10})(?:[_+][0-9]{1,10})?)(?:\.\w+)?")
TIMES_IN_SECONDS = ("env", "SLURM_TIME_FORMAT=%s")


def find_job(name: str, run: RunProgram) -> ScheduledJob:
    match = JOB_ID.fullmatch(name) or JOB_ID.fullmatch(_id_by_name(name, run))
    if match is None:
        raise BadInput(f"Cannot read the id of the Slurm job '{shortened(name, 80)}'.")
    job_id = match["job"]
    shown = run([*TIMES_IN_SECONDS, "scontrol", "show", "job", job_id])
    records = list(parse_controller_records(shown.text))
    if shown.error and not re.search("Invalid job id|not found", shown.error + shown.text):
        raise BadInput(f"Cannot ask Slurm about job {job_id}: {shown.error}.")
    if not records:
        fields = f"--format={','.join(ACCOUNTING_FIELDS)}"
        options = ("--allocations", "--noheader", "--parsable2", fields)
        accounted = run([*TIMES_IN_SECONDS, "sacct", f"--jobs={job_id}", *options])
        records = list(parse_accounting_records(accounted.text))
        if not records:
            return _forgotten(job_id, int(match["number"]), accounted.error, run)
    if len(records) > 1 and "ArrayJobId" in records[0]:
        raise BadInput(_array_words(job_id, records))
    return job_of(records)


def _id_by_name(name: str, run: RunProgram) -> str:
    """The id of the only job with this name, or of the only one that has not ended."""
    listing = run(["squeue", "--noheader", "--states=all", f"--name={name}", "--format=%F %T %U"])
    if listing.error:
        raise BadInput(f"Cannot ask Slurm for its jobs: {listing.error}.")
    rows = re.findall(r"^([0-9]+) (\w+) ([0-9]{1,10})$", listing.text, re.M)
    # Many users call a job "train", and they mean their own.
    rows = [row for row in rows if int(row[2]) == os.getuid()] or rows
    unfinished = [job_id for job_id, state, _ in rows if state not in (*ENDINGS, "COMPLETED")]
    ids: list[str] = list(dict.fromkeys(unfinished or (job_id for job_id, _, _ in rows)))
    if not ids:
        raise BadInput(
            f"Slurm's queue has no job called '{shortened(name, 80)}'. Give the job's id, or for "
            "Kubernetes add --namespace."
        )
    if len(ids) > 1:
        raise BadInput(
            f"The Slurm jobs {listed(ids, 8)} are all called '{shortened(name, 80)}'. Give one id."
        )
    return ids[0]


def _forgotten(job_id: str, number: int, sacct_error: str, run: RunProgram) -> ScheduledJob:
    settings = run(["scontrol", "show", "config"]).text
    next_id = re.search(r"^NEXT_JOB_ID\s*= ([0-9]+)", settings, re.M)
    # After a restart of the controller, that number can be the last job's own.
    if number == 0 or (next_id and number > int(next_id[1])):
        raise BadInput(f"Slurm has no job {job_id}, and has not given out that id yet.")
    claim = f"Slurm no longer knows job {job_id}, or hides it from you"
    if sacct_error and not re.search("is disabled|No such file", sacct_error):
        claim = f"Slurm's queue no longer has job {job_id}, and sacct has failed ({sacct_error})"
    return ScheduledJob(
        title=f"Slurm job {job_id}",
        state="forgotten",
        claim=claim,
        evidence=("without accounting, Slurm forgets a job some minutes after its end",),
        output=OutputFiles(folders=(".",), ids=(job_id,)),
    )


def _array_words(job_id: str, tasks: Sequence[Record]) -> str:
    ids_by_state: dict[str, list[str]] = {}
    for task in tasks:
        ids_by_state.setdefault(task.get("JobState", "").lower(), []).append(id_of(task))
    states = "; ".join(f"{state}: {named(ids)}" for state, ids in sorted(ids_by_state.items()))
    begun = [task for task in tasks if task.get("ArrayTaskId", "").isdigit()]
    failed = [task for task in begun if task.get("JobState") in ENDINGS]
    example = id_of((failed or begun)[0]) if begun else f"{job_id}_TASK"
    return (
        f"Slurm job {job_id} is an array, whose tasks are jobs of their own ({states}). Name one, "
        f"as in `--job {example}`."
    )
