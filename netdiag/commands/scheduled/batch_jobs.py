"""Diagnose the job of a batch scheduler, by what its state calls for."""

from netdiag.checks.job.verdict import JobVerdict
from netdiag.commands.fleet.targets import job_as_targets
from netdiag.commands.remote.choice import HostChoice
from netdiag.commands.remote.job_lookup import BatchJob
from netdiag.commands.scheduled import verdicts
from netdiag.commands.scheduled.output_files import read_output
from netdiag.commands.scheduled.visit import Visit
from netdiag.core.deadline import Deadline
from netdiag.engine.host.system import System
from netdiag.facts.scheduled_job import HAS_ENDED


def diagnose_batch_job(
    system: System, found: BatchJob, choice: HostChoice, visit: Visit, deadline: Deadline
) -> JobVerdict:
    job = found.job
    if job.state in HAS_ENDED:
        logs = read_output(job.output, deadline)
        return JobVerdict(verdicts.of_ended(job, logs), job, log_paths=logs.paths)
    if job.state != "running":
        return JobVerdict(verdicts.of_waiting(job), job)
    live = visit.judge(job_as_targets(system, found, choice), job.processes)
    if live.answers and not any(answer.owner.id for answer in live.answers):
        doubt = f"These processes show no job's id, so they may not be those of {job.title}."
        live = live._replace(answer=f"{live.answer} {doubt}")
    if not verdicts.may_logs_say_more(live):
        return JobVerdict(live, job)
    logs = read_output(job.output, deadline)
    return JobVerdict(verdicts.with_logs_so_far(job, live, logs), job, log_paths=logs.paths)
