"""What a scheduler says about one job, for `--job`."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from netdiag.core import causes
from netdiag.core.causes import CauseKind

# - blocked: the job has its node, but cannot start there until somebody mends something.
# - initializing: an init container runs before the job's own.
# - restarting: the job has failed or was requeued, and will run again.
# - restarted: it runs again, after an attempt that has failed.
# - terminating: a pod is being deleted.
# - forgotten: the scheduler has no record of it any more.
JobState = Literal[
    "queued",
    "held",
    "suspended",
    "starting",
    "blocked",
    "initializing",
    "running",
    "restarting",
    "restarted",
    "terminating",
    "failed",
    "finished",
    "forgotten",
]
HAS_NOT_BEGUN: tuple[JobState, ...] = ("queued", "held", "starting", "blocked")
HAS_ENDED: tuple[JobState, ...] = ("restarting", "failed", "finished", "forgotten")


class JobProcesses(NamedTuple):
    """How a host tells the job's processes from those of other jobs."""

    ids: tuple[str, ...]
    # A process that shows no job's id, and is older than this, was there before the job.
    seconds_run: float


class OutputFiles(NamedTuple):
    """Where the job has written its logs."""

    # These are patterns of `glob`.
    patterns: tuple[str, ...] = ()
    # Further logs may lie in these folders, or one level below. Their names have one of the ids.
    folders: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    # Their names may begin with this, whatever numbers it has.
    job_name: str = ""
    # A file that was last changed before this time, in seconds since the epoch, is another job's.
    since: float = 0.0
    # This is when the job has ended, or 0. After that, another job may have reused a file's name.
    until: float = 0.0
    # If the job has been requeued, a line that matches this ends each attempt in a file.
    end_of_attempt: str = ""
    # The last attempt has such a line too.
    has_last_end: bool = False


class ScheduledJob(NamedTuple):
    # This names the job in a sentence, such as "Slurm job 12" or "job/bert".
    title: str
    state: JobState
    # This clause says how the job stands, and gives the scheduler's reason.
    claim: str
    # These are the scheduler's own words.
    evidence: tuple[str, ...] = ()
    fix: str = ""
    # The scheduler's reason shows this cause, whatever the logs say.
    cause: CauseKind = causes.NONE
    # The claim is about these of the job's hosts or pods.
    troubled: tuple[str, ...] = ()
    # This maps each host that the job has, or last had, to the id of its allocation there.
    hosts: Mapping[str, str] = MappingProxyType({})
    processes: JobProcesses | None = None
    output: OutputFiles = OutputFiles()
    # The job may have asked for its restart itself, for example after a checkpoint.
    may_be_planned: bool = False


class PodPlace(NamedTuple):
    """Where a pod runs, and which of its containers netdiag takes for the job's."""

    name: str
    node: str
    container: str
    state: str
