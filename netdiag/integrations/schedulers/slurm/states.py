"""What the state and the reason in Slurm's record mean (squeue(1))."""

import re
import time
from collections.abc import Sequence

from netdiag.core import causes, fixes
from netdiag.engine.cluster.hosts import parse_host_list
from netdiag.facts.scheduled_job import JobProcesses, JobState, OutputFiles, ScheduledJob
from netdiag.integrations.schedulers.slurm.output import output_of
from netdiag.integrations.schedulers.slurm.records import Record, id_of, number_of

# The clocks of the controller and of a node may differ by this much.
SECONDS_OF_CLOCK_SKEW = 5
NOT_WORTH_SHOWING = (None, "", "None", "0", "0:0")
HELD = "JobHeld|.*[ _]held"
# The first pattern that matches the start of a pending job's reason counts.
WHY_PENDING = {
    "JobHeldUser": "its user holds it",
    "JobHeldAdmin": "an administrator holds it",
    HELD: "Slurm holds it",
    "Resources": "it waits for free nodes",
    "Priority": "jobs with a higher priority are ahead of it",
    "DependencyNeverSatisfied": "it depends on a job that can no longer end as it must",
    "Dependency": "it waits for another job",
    "BeginTime": "its time to begin has not come",
    "ReqNodeNotAvail|Nodes.required|NodeDown": "nodes that it needs are down, drained or reserved",
    "Reservation": "it waits for its reservation",
    "JobArrayTaskLimit": "its array already runs as many tasks as it may",
    "QOS|Assoc": "it is over a limit of its account or QOS",
    "Partition(Down|Inactive)": "its partition is closed",
    "Partition|BadConstraints": "it asks for more than its partition offers",
    "None": "Slurm has not considered it yet",
    "": "Slurm keeps it in the queue",
}
ENDINGS = {
    "FAILED": "has failed",
    "TIMEOUT": "has reached its time limit",
    "DEADLINE": "has reached its deadline",
    "CANCELLED": "was cancelled",
    "OUT_OF_MEMORY": "has run out of memory",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "has lost a node",
    "BOOT_FAIL": "had a node that could not boot",
    "COMPLETING": "is ending, and Slurm does not say yet how it has gone",
}
# A job that was cancelled or ran out of time may well have been waiting for the network.
CAUSES = {
    "OUT_OF_MEMORY": causes.NOT_NETWORK,
    "PREEMPTED": causes.NOT_NETWORK,
    "BOOT_FAIL": causes.NOT_NETWORK,
    "NODE_FAIL": causes.PEER_DIED,
}
ADVICE = {
    "OUT_OF_MEMORY": "Ask for more memory with --mem, or use less.",
    "PREEMPTED": "Submit it again.",
    "BOOT_FAIL": "Submit it again, and tell the cluster's administrators.",
    "NODE_FAIL": "Submit it again. `sinfo -R` lists the nodes that are down.",
}
REQUEUED_AND_HELD = ("REQUEUE_HOLD", "SPECIAL_EXIT")
REQUEUED = ("REQUEUED", "REQUEUE_FED", *REQUEUED_AND_HELD)


def job_of(records: Sequence[Record]) -> ScheduledJob:
    """There are several records only for the components of a heterogeneous job."""
    record = records[0]
    job_id = id_of(record)
    title = f"Slurm job {job_id}"
    state, words = _state_of(record)
    slurm_state = record.get("JobState", "")
    shown = ("JobState", "Reason", "Dependency", "ExitCode", "Restarts", "NodeList", "UserId")
    fields = [f"{f}={record[f]}" for f in shown if record.get(f) not in NOT_WORTH_SHOWING]
    hosts = {}
    for component in records:
        if component.get("NodeList"):
            names = (host.name for host in parse_host_list(component["NodeList"]))
            hosts.update(dict.fromkeys(names, _allocation_of(component)))
    seconds_run = time.time() - number_of(record, "StartTime") + SECONDS_OF_CLOCK_SKEW
    is_waiting = state in ("queued", "held", "suspended", "starting")
    has_ended = state in ("failed", "finished") and slurm_state != "COMPLETING"
    output = output_of(records, waits_to_run_again=state == "restarting", has_ended=has_ended)
    if has_ended and not hosts:
        output = OutputFiles()
    return ScheduledJob(
        title=title,
        state=state,
        claim=f"{title} {words}",
        evidence=(f"Slurm shows {' '.join(fields)}",),
        fix=_fix_for(state, record),
        cause=causes.NOT_NETWORK if is_waiting else CAUSES.get(slurm_state, causes.NONE),
        hosts=hosts,
        processes=JobProcesses(tuple(component["JobId"] for component in records), seconds_run),
        output=output,
        may_be_planned=state == "restarting",
    )


def _allocation_of(record: Record) -> str:
    """srun finds the component of a heterogeneous job only as the job's id and an offset."""
    if "HetJobOffset" in record:
        return f"{id_of(record)}+{record['HetJobOffset']}"
    return record["JobId"]


def _state_of(record: Record) -> tuple[JobState, str]:
    """The job's state, and the words that follow its title."""
    state = record.get("JobState", "")
    reason = record.get("Reason", "None")
    why = next(words for pattern, words in WHY_PENDING.items() if re.match(pattern, reason))
    why += f" ({reason})" if reason != "None" else ""
    is_pending = state in ("PENDING", "RESV_DEL_HOLD")
    if state in REQUEUED or (is_pending and number_of(record, "Restarts")):
        return "restarting", f"was requeued, and has not started again: {why}"
    if is_pending:
        return "held" if re.match(HELD, reason) else "queued", f"has not started: {why}"
    if state == "CONFIGURING" or (state == "RUNNING" and reason == "Prolog"):
        return "starting", "has not started: its nodes are booting or running their prolog"
    if state == "SUSPENDED":
        return "suspended", "is suspended, by an administrator or for a job of higher priority"
    if state == "STOPPED":
        return "suspended", "was stopped by `scancel --signal=STOP`"
    if state == "COMPLETED":
        return "finished", "has ended with exit code 0"
    if state not in ENDINGS:
        return "running", "is running"
    if state == "CANCELLED" and not record.get("NodeList"):
        return "finished", "was cancelled while it was in the queue"
    code, _, signal = record.get("ExitCode", "0:0").partition(":")
    if state in ("FAILED", "COMPLETING") and code != "0":
        return "failed", f"has failed with exit code {code}"
    if state == "COMPLETING" and reason != "None":
        return "failed", f"is being ended ({reason})"
    if state in ("FAILED", "COMPLETING") and signal != "0":
        return "failed", f"was ended by signal {signal}"
    return "finished" if state == "COMPLETING" else "failed", ENDINGS[state]


def _fix_for(state: JobState, record: Record) -> str:
    job_id = id_of(record)
    slurm_state = record.get("JobState", "")
    is_held = re.match(HELD, record.get("Reason", "")) or slurm_state in REQUEUED_AND_HELD
    if is_held and state in ("held", "restarting"):
        release = fixes.command("scontrol", "release", job_id)
        return fixes.alternative("Whoever holds it can let it go with:", release)
    if state in ("queued", "restarting"):
        start = fixes.command("squeue", "--start", f"--jobs={job_id}")
        return fixes.step("To see when Slurm expects to start it:", start)
    if slurm_state == "STOPPED":
        resume = fixes.command("scancel", "--signal=CONT", job_id)
        return fixes.alternative("To let it continue:", resume)
    if state == "suspended":
        resume = fixes.command("scontrol", "resume", job_id)
        advice = "A preempted job resumes by itself. Otherwise, an administrator can run:"
        return fixes.alternative(advice, resume)
    if state == "starting":
        return fixes.step("Wait. If this lasts, tell the cluster's administrators.")
    return fixes.step(ADVICE[slurm_state]) if slurm_state in ADVICE else ""
