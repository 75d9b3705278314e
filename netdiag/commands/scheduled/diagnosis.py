"""Ask the scheduler about the job, and hand it to the diagnosis for its kind."""

from netdiag.checks.job.verdict import JobVerdict
from netdiag.commands.fleet.targets import choose_targets
from netdiag.commands.remote.choice import HostChoice
from netdiag.commands.remote.job_lookup import find_batch_job, is_for_pods, patience_for_scheduler
from netdiag.commands.remote.kubectl import in_context
from netdiag.commands.remote.pods import read_pods
from netdiag.commands.scheduled.batch_jobs import diagnose_batch_job
from netdiag.commands.scheduled.job_logs import JobLogs
from netdiag.commands.scheduled.output_files import read_output
from netdiag.commands.scheduled.pod_jobs import PodDiagnosis, job_of
from netdiag.commands.scheduled.pod_logs import read_pod_logs
from netdiag.commands.scheduled.visit import Visit
from netdiag.core.deadline import Deadline
from netdiag.engine.host.system import System
from netdiag.facts.scheduled_job import HAS_NOT_BEGUN, ScheduledJob

# `explain` has no --timeout, but must not wait for ever for a scheduler.
SECONDS_FOR_THE_SCHEDULER = 20.0
SECONDS_FOR_THE_PODS_LOGS = 120.0


def diagnose(system: System, choice: HostChoice, visit: Visit, deadline: Deadline) -> JobVerdict:
    """Diagnose the job, pods or hosts that the user has chosen."""
    patience = patience_for_scheduler(deadline)
    if is_for_pods(system, choice):
        pods = read_pods(system, choice, patience)
        diagnosis = PodDiagnosis(system, pods, choice, visit, deadline).run()
        results = in_context(diagnosis.results, choice.context)
        return diagnosis._replace(verdict=diagnosis.verdict._replace(results=results))
    if choice.job:
        found = find_batch_job(system, choice.job, patience)
        return diagnose_batch_job(system, found, choice, visit, deadline)
    return JobVerdict(visit.judge(choose_targets(system, choice, deadline)))


def logs_of_job(
    system: System, choice: HostChoice, deadline: Deadline
) -> tuple[ScheduledJob, JobLogs]:
    patience = deadline.capped(SECONDS_FOR_THE_SCHEDULER)
    if is_for_pods(system, choice):
        pods = read_pods(system, choice, patience)
        patience = deadline.capped(SECONDS_FOR_THE_PODS_LOGS)
        return job_of(pods), read_pod_logs(system, pods, patience, of_failure=True)
    job = find_batch_job(system, choice.job or "", patience).job
    # A file with the job's name would be an earlier job's.
    return job, JobLogs() if job.state in HAS_NOT_BEGUN else read_output(job.output, deadline)
