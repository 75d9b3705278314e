"""A whole preflight, from the plan to the verdict and the job's settings."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from netdiag.checks.job.allocation import check_scheduled
from netdiag.commands.one_host.node import Repairs, host_warnings
from netdiag.commands.one_host.versions import with_job_versions
from netdiag.commands.peer_tests.requests import LOOKUP_SECONDS
from netdiag.commands.preflight.alone import check_alone
from netdiag.commands.preflight.interception import interception_for, variables_for
from netdiag.commands.preflight.patience import SHORTEST_DEFAULT, timeout_for
from netdiag.commands.preflight.place import place_of
from netdiag.commands.preflight.plan import Plan, make_plan
from netdiag.commands.preflight.request import Request, Tolerance
from netdiag.commands.preflight.timing import SECONDS_TO_EXPLAIN
from netdiag.commands.preflight.verdict import (
    PreflightVerdict,
    failed,
    unchecked,
    verdict_of,
    without_idle_warnings,
)
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.evidence import Assumption, weigh
from netdiag.core.findings import CheckResults, NotRun, Status
from netdiag.core.limits import MAX_MESH_NODES
from netdiag.engine.host.system import System
from netdiag.engine.resolution.unpublished import sparing_unpublished_names
from netdiag.facts.node_facts import BETWEEN_NODES, MeetingRecord
from netdiag.facts.spec import Interception, JobCommand, JobSpec, RemoteHosts
from netdiag.integrations.frameworks.catalog import elastic_rendezvous_of
from netdiag.integrations.launchers.catalog import all_launchers


class Decision(NamedTuple):
    results: CheckResults
    status: Status
    settings: dict[str, str]  # --fix keeps these variables for the job.
    starts_job: bool
    is_strict: bool


class Checked(NamedTuple):
    verdict: PreflightVerdict
    repairs: Repairs = Repairs()
    records: Sequence[MeetingRecord] = ()  # This node has led these meetings.
    is_printed_elsewhere: bool = False


def decide(results: CheckResults, request: Request, tolerance: Tolerance) -> Decision:
    results = results.ranked(tolerance.ignored)
    status = results.status(tolerance.strict)
    starts_job = bool(request.command) and (tolerance.warn_only or status != "failed")
    return Decision(results, status, {}, starts_job, tolerance.strict)


class Preflight(NamedTuple):
    request: Request
    verdict: PreflightVerdict
    endpoint: str | None
    job: JobSpec | None = None  # This is None for a saved meeting.
    repairs: Repairs = Repairs()
    records: Sequence[MeetingRecord] = ()  # This node has led these meetings.
    is_silent: bool = False  # Nothing was checked yet, and a later preflight will report.
    is_printed_elsewhere: bool = False  # Another task prints the same into the log that both share.

    @staticmethod
    def of_record(record: MeetingRecord, request: Request) -> "Preflight":
        from netdiag.checks.nodes.compare import compare

        verdict = verdict_of(record.peer_results, compare(record), request.tests.mesh)
        return Preflight(request, without_idle_warnings(verdict), record.endpoint or None)

    def decided(self, tolerance: Tolerance) -> Decision:
        decision = decide(self.verdict.results, self.request, tolerance)
        if decision.status == "failed":
            return decision
        return decision._replace(settings=self.repairs.variables)

    def command_with(self, settings: dict[str, str]) -> tuple[list[str], dict[str, str]]:
        """The job's command and its further variables, with these settings and the hook."""
        words = list(self.request.command)
        variables = dict(settings)
        job = self.job or JobSpec()
        if job.command.interception and job.command.interception.is_possible:
            variables |= variables_for(job.command.interception, job, self.request.own_flags)
        for launcher in all_launchers().values():
            launcher.apply(words, job, variables)
        return words, variables


# This checks the hosts that a launcher will start. It lives with `fleet`, whose logins it uses.
CheckRemoteHosts = Callable[
    [System, RemoteHosts, Sequence[Assumption], Request], tuple[MeetingRecord, Repairs]
]
OnWaiting = Callable[[str], None]


def run_preflight(
    system: System,
    request: Request,
    notes_until: Callable[[Deadline], OnWaiting],
    check_remote_hosts: CheckRemoteHosts,
) -> Preflight:
    usual_timeout = request.timeout or SHORTEST_DEFAULT
    system = sparing_unpublished_names(system, usual_timeout / 2)
    lookups = None if request.is_local_only else Deadline(usual_timeout / 10)
    plan = make_plan(system, request.command, request.flags, lookups)
    plan = _with_interception(plan, request)
    plan = plan._replace(job=with_job_versions(plan.machine, request.command, plan.job))
    job = plan.job
    remote = job.command.remote
    if _is_checked_later(job.command):
        return Preflight(
            request,
            PreflightVerdict(CheckResults()),
            None,
            job,
            is_silent=True,
            is_printed_elsewhere=_is_later_in_the_log(job, request),
        )
    if remote and len(remote.hosts) > 1 and not request.is_local_only:
        record, repairs = check_remote_hosts(plan.machine, remote, plan.assumptions, request)
        preflight = Preflight.of_record(record, request)
        return preflight._replace(job=job, repairs=repairs, records=[record])
    return _check_from_this_node(plan, request, notes_until)


def _check_from_this_node(
    plan: Plan, request: Request, notes_until: Callable[[Deadline], OnWaiting]
) -> Preflight:
    """Check the job as one of its nodes, and add what was left unchecked."""
    job = plan.job
    timeout = timeout_for(job, plan.assumptions, request.timeout, has_command=plan.has_command)
    # Time is kept back to explain a failure, which takes probes of its own.
    deadline = Deadline(max(timeout - request.seconds_spent - SECONDS_TO_EXPLAIN, timeout * 0.7))
    why_missed = _why_the_launcher_is_missed(job.command.interception)
    if why_missed and plan.no_meeting:
        plan = plan._replace(no_meeting=why_missed)
    checked = _check(plan, request, deadline, notes_until(deadline))
    verdict, repairs, records, is_printed_elsewhere = checked

    gaps = _left_out_of_a_meeting(job) if verdict.pairs_tested else []
    gaps += plan.overruled
    if why_missed and not plan.no_meeting:
        gaps.append(NotRun("the checks of the script's launcher", why_missed, needed=True))
    if request.tests.bandwidth and not verdict.speeds:
        gaps.append(NotRun("the throughput test", "no two hosts could connect", needed=True))
    scheduled = CheckResults() if request.is_local_only else check_scheduled(job)
    gaps += scheduled.not_run
    results = weigh(verdict.results, plan.assumptions).plus(*scheduled.findings)
    verdict = without_idle_warnings(verdict._replace(results=results.plus_not_run(*gaps)))
    # A saved meeting must not look more complete than the live one did.
    records = [
        record._replace(not_run=(*record.not_run, *gaps), findings=scheduled.findings)
        for record in records
    ]
    endpoint = str(plan.place) if job.host else None
    preflight = Preflight(request, verdict, endpoint, job, repairs, records)
    return preflight._replace(is_printed_elsewhere=is_printed_elsewhere)


def _is_later_in_the_log(job: JobSpec, request: Request) -> bool:
    return not (job.allocation.is_first_in_log or request.has_own_report)


def _with_interception(plan: Plan, request: Request) -> Plan:
    if request.waiting_launcher:
        job = plan.job.with_command(waiting_launcher=request.waiting_launcher, interception=None)
        return plan._replace(job=job)
    interception = interception_for(plan.machine, request.command, plan.job)
    plan = plan._replace(job=plan.job.with_command(interception=interception))
    if not interception:
        return plan
    may_start_launcher = interception.is_possible and not interception.launcher
    may_have_peers_to_check = plan.job.max_nodes != 1 and not request.is_local_only
    if may_start_launcher and plan.no_meeting and may_have_peers_to_check:
        later = "If the command starts a launcher, they are checked then"
        return plan._replace(no_meeting=f"{plan.no_meeting}. {later}")
    return plan


def _why_the_launcher_is_missed(interception: Interception | None) -> str | None:
    if interception and interception.launcher and interception.doubt:
        return f"{interception.doubt}, so put `netdiag preflight --` in front of the launcher"
    return None


def _is_checked_later(command: JobCommand) -> bool:
    """True if the checks will run when the launcher starts, or the launcher starts no job."""
    if command.interception:
        return command.interception.is_certain
    return bool(command.waiting_launcher) and not (command.launcher or command.starts_others)


def _check(plan: Plan, request: Request, deadline: Deadline, on_waiting: OnWaiting) -> Checked:
    job = plan.job
    for rendezvous in elastic_rendezvous_of(job.frameworks):
        if refusal := rendezvous.refusal(plan.machine.afresh(Deadline(LOOKUP_SECONDS)), job):
            return Checked(failed(refusal))
    if plan.no_meeting:
        results = _without_meeting(plan, deadline, on_waiting)
        # Each node has checked only itself, so one that has found something must say so.
        has_news = results.status(strict=True) != "ok"
        if job.max_nodes != 1:
            # With no command, or with --local, the user has asked about this node alone.
            is_needed = plan.has_command and not request.is_local_only
            gap = NotRun(BETWEEN_NODES, plan.no_meeting, is_needed)
            results = results._replace(not_run=(gap, *results.not_run))
        is_repeat = _is_later_in_the_log(job, request) and not has_news
        return Checked(PreflightVerdict(results), is_printed_elsewhere=is_repeat)
    if request.tests.mesh and job.max_nodes > MAX_MESH_NODES:
        raise BadInput(
            f"--mesh takes up to {MAX_MESH_NODES} nodes, and this job has {job.max_nodes}."
        )
    return _with_meeting(plan, request, deadline, on_waiting)


def _without_meeting(plan: Plan, deadline: Deadline, on_waiting: OnWaiting) -> CheckResults:
    job = plan.job
    probed = CheckResults()
    if plan.should_probe:
        from netdiag.commands.preflight.named_endpoint import probe_endpoint

        probed = probe_endpoint(
            plan.machine, plan.place, job.server, deadline, on_waiting, has_command=plan.has_command
        )
    alone = check_alone(plan.machine, job, deadline, has_command=plan.has_command)
    reported_ids = {finding.id for finding in probed.findings}
    further = (finding for finding in alone.findings if finding.id not in reported_ids)
    return probed.plus(*further).plus_not_run(*alone.not_run)


def _with_meeting(
    plan: Plan, request: Request, deadline: Deadline, on_waiting: OnWaiting
) -> Checked:
    import asyncio

    from netdiag.commands.peer_tests.wire import in_thread
    from netdiag.commands.preflight.meeting import Meeting
    from netdiag.commands.preflight.siblings import await_sibling, check_for_siblings
    from netdiag.commands.preflight.wait_note import wait_noted

    job = plan.job
    task = job.allocation.task
    records: list[MeetingRecord] = []
    is_printed_elsewhere = False

    async def meet() -> tuple[PreflightVerdict, Repairs]:
        nonlocal is_printed_elsewhere
        host_checks = asyncio.ensure_future(in_thread(lambda: host_warnings(plan.machine, job)))
        meeting = Meeting(plan, request, deadline, host_checks, on_waiting)
        with wait_noted(job, deadline):
            ending = await meeting.hold()
        records.extend(meeting.records)
        is_printed_elsewhere = meeting.is_printed_elsewhere
        if isinstance(ending, PreflightVerdict):
            return ending, meeting.repairs
        # Other nodes may be running by now, so nothing found here may stop this one.
        host_findings = await host_checks
        findings = (*ending.findings, *host_findings)
        gap = NotRun(BETWEEN_NODES, ending.reason, ending.is_needed)
        return PreflightVerdict(CheckResults(findings, (gap,))), meeting.repairs

    if task.position:
        shared = asyncio.run(await_sibling(job, deadline))
        if isinstance(shared, str):
            return Checked(unchecked(shared))
        return Checked(*shared, is_printed_elsewhere=_is_later_in_the_log(job, request))
    if task.on_this_host > 1:
        verdict, repairs = asyncio.run(check_for_siblings(job, deadline, meet))
    else:
        verdict, repairs = asyncio.run(meet())
    return Checked(verdict, repairs, records, is_printed_elsewhere)


def _left_out_of_a_meeting(job: JobSpec) -> list[NotRun]:
    gaps = []
    if not job.port:
        reason = f"it is not known, so the nodes met on {place_of(job).port}; name it with --port"
        gaps.append(NotRun("the test of the job's own port", reason))
    if not job.frameworks:
        reason = "the framework is not known; name it with --for"
        gaps.append(NotRun("the test of the addresses that the framework announces", reason))
    return gaps
