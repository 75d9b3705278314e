"""Ask the scheduler about the job, and hand it to the diagnosis for its kind."""

from netdiag.checks.job.verdict import JobVerdict
from netdiag.commands.fleet.bundle import bundle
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


def diagnose(system: System, choice: HostChoice, visit: Visit, deadline: Deadline) -> JobVerdict:
    """Diagnose the job, pods or hosts that the user has chosen."""
    # Packing the agent's code takes about as long as asking the scheduler, so they overlap.
    system.in_background(lambda: bundle(compiled=True))
    if is_for_pods(system, choice):
        pods = read_pods(system, choice, deadline)
        diagnosis = PodDiagnosis(system, pods, choice, visit, deadline).run()
        results = in_context(diagnosis.results, choice.context)
        return diagnosis._replace(verdict=diagnosis.verdict._replace(results=results))
    if choice.job:
        found = find_batch_job(system, choice.job, deadline)
        return diagnose_batch_job(system, found, choice, visit, deadline)
    return JobVerdict(visit.judge(choose_targets(system, choice, deadline)))


def logs_of_job(
    system: System, choice: HostChoice, deadline: Deadline
) -> tuple[ScheduledJob, JobLogs]:
    if is_for_pods(system, choice):
        pods = read_pods(system, choice, deadline)
        logs = read_pod_logs(system, pods, patience_for_scheduler(deadline), of_failure=True)
        return job_of(pods), logs
    job = find_batch_job(system, choice.job or "", deadline).job
    # A file with the job's name would be an earlier job's.
    return job, JobLogs() if job.state in HAS_NOT_BEGUN else read_output(job.output, deadline)
