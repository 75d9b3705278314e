"""Why is the job hung? From the views of one node or of all, with no I/O."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netdiag.checks.hangs import connections, members
from netdiag.checks.hangs.hung_job import Explanation, HungJob, Part, span
from netdiag.core import causes
from netdiag.core.causes import CauseKind
from netdiag.core.findings import SEVERITIES, CheckResults, Finding, NotRun
from netdiag.core.text import counted, listed
from netdiag.engine.resolution.ranges import named
from netdiag.facts.views import NodeView

NOT_THE_NETWORK = "so the network is probably not the cause"
CAUSES_FIRST = (
    members.check_halted,
    connections.check_server,
    connections.check_names,
    connections.check_stalls,
    connections.check_blocked_targets,
    connections.check_announced,
    connections.check_server_address,
    connections.check_closed_targets,
    members.check_gathering,
    members.check_connecting,
    members.check_outsiders,
    connections.check_outside_services,
)


class HangVerdict(NamedTuple):
    answer: str
    results: CheckResults
    cause: CauseKind = causes.NONE
    hosts: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    views: Sequence[NodeView] = ()
    is_a_guess: bool = False  # so it is no reason to end the job


def judge(views: Sequence[NodeView], gaps: Sequence[NotRun] = ()) -> HangVerdict:
    views = sorted(views, key=lambda view: view.hostname)
    not_run = (*gaps, *_not_run(views))
    jobs = _jobs_in(views)
    if not jobs:
        where = (
            "here"
            if len(views) == 1
            else f"on {named(view.hostname for view in views) or 'any host'}"
        )
        reason = (
            "there is no job to look at. If it has ended, give its logs to `netdiag explain`. If "
            "it runs, run netdiag in its container, or give its process id"
        )
        gap = NotRun("the search for a cause", reason, needed=True)
        answer = f"No distributed job, and no process with a stuck connection, was found {where}."
        if not_run:
            answer = (
                f"netdiag could not look everywhere for a job: {not_run[0].check} did not run "
                f"({not_run[0].reason})."
            )
        return HangVerdict(answer, CheckResults((), (*not_run, gap)), views=views)
    explained = [(job, found) for job in jobs if (found := _best_explanation(job))]
    explained.sort(key=lambda pair: _gravity(pair[1]))
    findings = tuple(finding for pair in explained for finding in _with_reasons(*pair))
    results = CheckResults(findings, not_run)
    if not explained or (first := explained[0][1]).cause == causes.NONE:
        return HangVerdict(_without_a_cause(jobs[0], results), results, views=views)
    answer = first.finding.summary + "."
    answer = (
        answer.capitalize()[0] + answer[1:] if answer.startswith(("the ", "nobody ")) else answer
    )
    return HangVerdict(
        answer, results, first.cause, first.hosts, first.ports, views, first.is_a_guess
    )


def _jobs_in(views: Sequence[NodeView]) -> list[HungJob]:
    """Nodes may spell their endpoint differently, so only its port and the job's id count."""
    groups: dict[object, list[Part]] = {}
    is_one_job = all(len(view.jobs) < 2 for view in views)
    for view in views:
        for job in view.jobs:
            key = job.job_id, job.endpoint.rpartition(":")[2], job.title or job.members[0].pid
            groups.setdefault(None if is_one_job else key, []).append(Part(view, job))
    return [HungJob(parts, views) for parts in groups.values()]


def _gravity(explanation: Explanation) -> tuple[int, bool]:
    return SEVERITIES.index(explanation.finding.severity), explanation.cause == causes.NONE


def _best_explanation(job: HungJob) -> Explanation | None:
    assumptions = [one for part in job.parts for one in part.job.assumptions]
    found = (one.assuming(assumptions) for check in CAUSES_FIRST for one in check(job))
    return min(found, key=_gravity, default=None)


def _with_reasons(job: HungJob, explanation: Explanation) -> Iterator[Finding]:
    """The checks of the hosts concerned often know the reason, and have the better fix."""
    reasons: dict[str, Finding] = {}
    for node, view in job.parts:
        for finding in view.host_findings if node.hostname in explanation.nodes_to_check else ():
            summary = f"on {node.hostname}, " * (len(job.nodes) > 1) + finding.summary
            reasons.setdefault(finding.id, finding._replace(summary=summary, severity="warning"))
    own = explanation.finding
    if same := reasons.pop(own.id, None):
        own = own._replace(evidence=(*own.evidence, *same.evidence), fix=same.fix)
    yield own
    yield from reasons.values()


def _without_a_cause(job: HungJob, results: CheckResults) -> str:
    if gap := next((gap for gap in results.not_run if gap.needed), None):
        return f"netdiag found no cause, but {gap.check} did not run."
    views = [part.job for part in job.parts]
    subject = (
        f"The {views[0].title} job" if views[0].title else f"The process {views[0].members[0].pid}"
    )
    if any(view.is_moving_data for view in views):
        return f"{subject} is not hung: data is moving between its nodes."
    if any(view.is_progressing for view in views):
        return f"{subject} is not hung: it is reading or writing data."
    is_busy = any(member.activity == "busy" for view in views for member in view.members)
    if full := [job.name_at(address, address) for view in views for address in view.full_peers]:
        return (
            f"{subject} is connected, but {listed(full)} has stopped reading, so look at that node."
        )
    if not is_busy and (halted := members.halted_members(job)):
        part, member = halted[0]
        claim = f"{job.who(part, member)} {members.HALTED[member.activity]}"
        return f"{subject} is idle, and {claim}. If that lasts, look there first."
    if any(view.stalls for view in views):
        state = "is computing" if is_busy else "is idle"
        return f"{subject} {state}, and does not seem to wait for its stuck connection."
    if not is_busy and any(one.nodes > 1 and not (one.peers or one.has_met) for one in views):
        # A node that was refused a connection, and has given up, leaves no trace in the kernel.
        return (
            f"{subject} is idle, and its workers are not all connected. No connection is stuck, "
            "so give its logs to `netdiag explain`."
        )
    if not all(view.peers for view in views):
        state = "is computing" if is_busy else "is idle"
        return f"{subject} {state} and has no stuck connection, {NOT_THE_NETWORK}."
    peers = counted(max(view.peers for view in views), "other node")
    state = (
        "is computing"
        if is_busy
        else f"has been idle for {span(min(v.seconds_silent for v in views))}"
    )
    return f"{subject} is connected to {peers} and {state}, {NOT_THE_NETWORK}."


def _not_run(views: Sequence[NodeView]) -> Iterator[NotRun]:
    for view in views:
        where = f" on {view.hostname}" * (len(views) > 1)
        yield from (gap._replace(check=gap.check + where) for gap in view.not_run)
        for target in (one for job in view.jobs for one in job.targets if one.state == "unknown"):
            yield NotRun(f"the test of {target.host}{where}", target.detail, needed=True)
