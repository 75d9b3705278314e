"""A whole preflight, from the plan to the verdict and the job's settings."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from netdiag.checks.job.allocation import check_scheduled
from netdiag.commands.one_host.node import Repairs, host_warnings
from netdiag.commands.peer_tests.requests import LOOKUP_SECONDS
from netdiag.commands.preflight.alone import check_alone
from netdiag.commands.preflight.interception import interception_for, variables_for
from netdiag.commands.preflight.options import Options, Request, Tolerance
from netdiag.commands.preflight.patience import SHORTEST_DEFAULT, timeout_for
from netdiag.commands.preflight.plan import Plan, make_plan
from netdiag.commands.preflight.timing import SECONDS_TO_EXPLAIN
from netdiag.commands.preflight.verdict import (
    PreflightVerdict,
    failed,
    verdict_of,
    without_idle_warnings,
)
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.evidence import weigh
from netdiag.core.findings import CheckResults, NotRun, Status
from netdiag.core.limits import MAX_MESH_NODES
from netdiag.engine.host.system import System
from netdiag.engine.resolution.unpublished import sparing_unpublished_names
from netdiag.facts.node_facts import BETWEEN_NODES, MeetingRecord
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import framework
from netdiag.integrations.launchers.catalog import all_launchers, with_variables_of


class Decision(NamedTuple):
    results: CheckResults
    status: Status
    settings: dict[str, str]  # that --fix keeps
    starts_job: bool
    is_strict: bool


class Preflight(NamedTuple):
    request: Request
    verdict: PreflightVerdict
    endpoint: str | None
    plan: Plan | None = None  # None for a saved meeting
    repairs: Repairs = Repairs()
    records: Sequence[MeetingRecord] = ()  # of the meetings that this node led
    is_silent: bool = False  # nothing was checked yet, and a later preflight will report

    @staticmethod
    def of_record(record: MeetingRecord, request: Request) -> "Preflight":
        from netdiag.checks.nodes.compare import compare

        verdict = without_idle_warnings(verdict_of(record, compare(record), request.mesh))
        return Preflight(request, verdict, record.endpoint or None)

    def decided(self, tolerance: Tolerance) -> Decision:
        results = self.verdict.results.ranked(tolerance.ignored)
        has_failed = (status := results.status(tolerance.strict)) == "failed"
        starts_job = bool(self.request.command) and (tolerance.warn_only or not has_failed)
        settings = {} if has_failed else self.repairs.variables
        return Decision(results, status, settings, starts_job, tolerance.strict)

    def command_with(self, settings: dict[str, str]) -> tuple[list[str], dict[str, str]]:
        words, variables = list(self.request.command), dict(settings)
        job = self.plan.job if self.plan else JobSpec()
        if job.interception and job.interception.is_possible:
            variables |= variables_for(job.interception, job, self.request.own_flags)
        for launcher in all_launchers().values():
            launcher.apply(words, job, variables)
        return words, variables


def run_preflight(
    system: System,
    request: Request,
    notes_until: Callable[[Deadline], Callable[[str], None]],
    check_remote_hosts: Callable[[Plan, Request], tuple[MeetingRecord, Repairs]],
) -> Preflight:
    usual_timeout = request.timeout or SHORTEST_DEFAULT
    system = sparing_unpublished_names(system, usual_timeout / 2)
    lookups = None if request.is_local_only else Deadline(usual_timeout / 10)
    plan = make_plan(system, request.command, request.flags, lookups)
    plan = _with_interception(plan, request)
    if _is_checked_later(plan.job, request):
        return Preflight(request, PreflightVerdict(CheckResults()), None, plan, is_silent=True)
    if plan.job.remote and len(plan.job.remote.hosts) > 1 and not request.is_local_only:
        record, repairs = check_remote_hosts(plan, request)
        checked = Preflight.of_record(record, request)
        return checked._replace(plan=plan, repairs=repairs, records=[record])
    timeout = timeout_for(plan, request.timeout)
    # Time is kept back to explain a failure, which takes probes of its own.
    left = max(timeout - request.seconds_spent - SECONDS_TO_EXPLAIN, timeout * 0.7)
    records: list[MeetingRecord] = []
    options = Options(
        deadline=Deadline(left),
        is_timeout_given=request.timeout is not None,
        token=request.token,
        is_local_only=request.is_local_only,
        mesh=request.mesh,
        bandwidth=request.bandwidth,
        min_bandwidth=request.min_bandwidth,
        fix=request.fix,
        on_record=records.append,
    )
    missed = []
    if reason := _why_the_launcher_is_missed(plan.job):
        if plan.no_meeting:
            plan = plan._replace(no_meeting=reason)
        else:
            missed.append(NotRun("the checks of the script's launcher", reason, needed=True))
    verdict, repairs = _check(plan, options, notes_until(options.deadline))
    if request.bandwidth and not verdict.speeds:
        missed.append(NotRun("the throughput test", "no two hosts could connect", needed=True))
    gaps = (
        *(_left_out_of_a_meeting(plan) if verdict.pairs_tested else ()),
        *plan.overruled,
        *missed,
    )
    scheduled = CheckResults() if request.is_local_only else check_scheduled(plan.job)
    gaps += scheduled.not_run
    results = weigh(verdict.results, plan.assumptions).plus(*scheduled.findings)
    verdict = without_idle_warnings(verdict._replace(results=results.plus_not_run(*gaps)))
    # A saved meeting must not look more complete than the live one did.
    records = [
        record._replace(not_run=(*record.not_run, *gaps), findings=scheduled.findings)
        for record in records
    ]
    return Preflight(request, verdict, plan.job.host and plan.endpoint, plan, repairs, records)


def _with_interception(plan: Plan, request: Request) -> Plan:
    job = plan.job._replace(waiting_launcher=request.waiting_launcher, interception=None)
    if request.waiting_launcher:
        return plan._replace(job=job)
    found = interception_for(with_variables_of(job, plan.machine), request.command, plan.job)
    plan = plan._replace(job=job._replace(interception=found))
    is_open = found and found.is_possible and not found.launcher
    if is_open and plan.no_meeting and job.max_nodes != 1 and not request.is_local_only:
        later = "If the command starts a launcher, they are checked then"
        return plan._replace(no_meeting=f"{plan.no_meeting}. {later}")
    return plan


def _why_the_launcher_is_missed(job: JobSpec) -> str | None:
    if job.interception and job.interception.launcher and job.interception.doubt:
        return f"{job.interception.doubt}, so put `netdiag preflight --` in front of the launcher"
    return None


def _is_checked_later(job: JobSpec, request: Request) -> bool:
    """True if the checks will run when the launcher starts, or the launcher starts no job."""
    if job.interception:
        return job.interception.is_certain
    return bool(request.waiting_launcher) and not (job.launcher or job.starts_others)


def _check(
    plan: Plan, options: Options, on_waiting: Callable[[str], None]
) -> tuple[PreflightVerdict, Repairs]:
    for name in plan.job.frameworks:
        if refusal := framework(name).refusal(plan.system(LOOKUP_SECONDS), plan.job):
            return failed(refusal), Repairs()
    if plan.no_meeting:
        return _without_meeting(plan, options, on_waiting), Repairs()
    if options.mesh and plan.job.max_nodes > MAX_MESH_NODES:
        raise BadInput(
            f"--mesh takes up to {MAX_MESH_NODES} nodes, and this job has {plan.job.max_nodes}."
        )
    return _with_meeting(plan, options, on_waiting)


def _without_meeting(
    plan: Plan, options: Options, on_waiting: Callable[[str], None]
) -> PreflightVerdict:
    probed = CheckResults()
    if plan.should_probe:
        from netdiag.commands.preflight.named_endpoint import probe_endpoint

        probed = probe_endpoint(plan, options, on_waiting)
    alone, said = check_alone(plan, options), {finding.id for finding in probed.findings}
    findings = (*probed.findings, *(f for f in alone.findings if f.id not in said))
    not_run = (*probed.not_run, *alone.not_run)
    if plan.job.max_nodes == 1:
        return PreflightVerdict(CheckResults(findings, not_run))
    # With no command, or with --local, the user asked about this node alone.
    is_needed = plan.has_command and not options.is_local_only
    gap = NotRun(BETWEEN_NODES, plan.no_meeting or "", is_needed)
    return PreflightVerdict(CheckResults(findings, (gap, *not_run)))


def _with_meeting(
    plan: Plan, options: Options, on_waiting: Callable[[str], None]
) -> tuple[PreflightVerdict, Repairs]:
    import asyncio

    from netdiag.commands.peer_tests.wire import in_thread
    from netdiag.commands.preflight.meeting import Meeting
    from netdiag.commands.preflight.siblings import await_sibling, check_for_siblings

    async def meet() -> tuple[PreflightVerdict, Repairs]:
        host_checks = asyncio.ensure_future(
            in_thread(lambda: host_warnings(plan.machine, plan.job))
        )
        meeting = Meeting(plan, options, host_checks, on_waiting)
        if isinstance(ending := await meeting.hold(), PreflightVerdict):
            return ending, meeting.repairs
        # Other nodes may be running by now, so nothing found here may stop this one.
        findings = (*ending.findings, *await host_checks)
        gap = NotRun(BETWEEN_NODES, ending.reason, ending.is_needed)
        return PreflightVerdict(CheckResults(findings, (gap,))), meeting.repairs

    if plan.job.task.position:
        return asyncio.run(await_sibling(plan, options.deadline))
    return asyncio.run(
        check_for_siblings(plan, options.deadline, meet)
        if plan.job.task.on_this_host > 1
        else meet()
    )


def _left_out_of_a_meeting(plan: Plan) -> list[NotRun]:
    gaps = []
    if not plan.job.port:
        reason = f"it is not known, so the nodes met on {plan.port}; name it with --port"
        gaps.append(NotRun("the test of the job's own port", reason))
    if not plan.job.frameworks:
        reason = "the framework is not known; name it with --for"
        gaps.append(NotRun("the test of the addresses that the framework announces", reason))
    return gaps
