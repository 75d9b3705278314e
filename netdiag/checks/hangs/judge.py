"""Decide why a job is hung, from the views of one node or of all. This does no I/O."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netdiag.checks.hangs import connections, interfaces, late_ranks, lost_peers, members
from netdiag.checks.hangs.hung_job import Explanation, HungJob, Part, span
from netdiag.core import causes
from netdiag.core.causes import CauseKind
from netdiag.core.findings import SEVERITIES, CheckResults, Finding, NotRun
from netdiag.core.text import counted, listed
from netdiag.engine.resolution.ranges import named
from netdiag.facts.views import JobView, NodeView

NOT_THE_NETWORK = "so the network is probably not the cause"
# If two explanations are equally grave, the one from the earlier check is reported.
CAUSES_FIRST = (
    members.check_halted,
    lost_peers.check_unreached,
    lost_peers.check_versions,
    connections.check_server,
    connections.check_names,
    connections.check_stalls,
    connections.check_blocked_targets,
    connections.check_announced,
    lost_peers.check_lost_hosts,
    lost_peers.check_missing_ranks,
    lost_peers.check_closed_peers,
    interfaces.check_redials,
    late_ranks.check_astray,
    connections.check_server_address,
    connections.check_closed_targets,
    members.check_gathering,
    members.check_connecting,
    late_ranks.check_late,
    late_ranks.check_not_polling,
    late_ranks.check_outsiders,
    late_ranks.check_setting_up,
    late_ranks.check_waiting,
    connections.check_outside_services,
)


class HangVerdict(NamedTuple):
    answer: str
    results: CheckResults
    cause: CauseKind = causes.NONE
    hosts: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    views: Sequence[NodeView] = ()
    # The watcher never ends a job because of a guess.
    is_a_guess: bool = False
    # This sentence says whom the ranks wait for, if they only wait and nothing is broken.
    wait: str = ""


def judge(views: Sequence[NodeView], gaps: Sequence[NotRun] = ()) -> HangVerdict:
    views = sorted(views, key=lambda view: view.hostname)
    not_run = (*gaps, *_not_run(views))
    jobs = _jobs_in(views)
    if not jobs:
        return _without_a_job(views, not_run)
    explained = _explained_gravest_first(jobs)
    findings: list[Finding] = []
    for job, explanation in explained:
        findings += _with_reasons(job, explanation)
    results = CheckResults(tuple(findings), not_run)
    if explained:
        _, gravest = explained[0]
        if gravest.cause != causes.NONE or gravest.is_a_wait or gravest.is_the_answer:
            answer = _as_sentence(gravest.finding.summary)
            return HangVerdict(
                answer=answer,
                results=results,
                cause=gravest.cause,
                hosts=gravest.hosts,
                ports=gravest.ports,
                views=views,
                is_a_guess=gravest.is_a_guess,
                wait=answer if gravest.is_a_wait else "",
            )
    answer = _without_a_cause(jobs[0], results)
    return HangVerdict(answer, results, views=views, wait=late_ranks.blocked_words(jobs[0]))


def _without_a_job(views: Sequence[NodeView], not_run: tuple[NotRun, ...]) -> HangVerdict:
    if not_run:
        answer = (
            f"netdiag could not look everywhere for a job: {not_run[0].check} did not run "
            f"({not_run[0].reason})."
        )
    else:
        hostnames = named(view.hostname for view in views) or "any host"
        where = "here" if len(views) == 1 else f"on {hostnames}"
        answer = f"No distributed job, and no process with a stuck connection, was found {where}."
    reason = (
        "there is no job to look at. If it has ended, give its logs to `netdiag explain`. If "
        "it runs, run netdiag in its container, or give its process id"
    )
    gap = NotRun("the search for a cause", reason, needed=True)
    return HangVerdict(answer, CheckResults((), (*not_run, gap)), views=views)


def _as_sentence(summary: str) -> str:
    # Other summaries may begin with the name of a host or a program, which must keep its case.
    if summary.startswith(("the ", "nobody ")):
        summary = summary[0].upper() + summary[1:]
    return summary + "."


def _jobs_in(views: Sequence[NodeView]) -> list[HungJob]:
    """Match the jobs of the nodes. If no node has more than one, they are all the same job."""
    groups: dict[object, list[Part]] = {}
    is_one_job = all(len(view.jobs) < 2 for view in views)
    for view in views:
        for job in view.jobs:
            # Nodes may spell the endpoint's host differently, so only its port counts.
            _, _, port = job.endpoint.rpartition(":")
            key = (job.job_id, port, job.title or job.members[0].pid)
            groups.setdefault(None if is_one_job else key, []).append(Part(view, job))
    return [HungJob(parts, views) for parts in groups.values()]


def _gravity(explanation: Explanation) -> tuple[int, bool]:
    """A sort key that puts the gravest first, and among equals those that name a cause."""
    return SEVERITIES.index(explanation.finding.severity), explanation.cause == causes.NONE


def _explained_gravest_first(jobs: list[HungJob]) -> list[tuple[HungJob, Explanation]]:
    """The jobs that have an explanation, each with its best one."""
    explained = []
    for job in jobs:
        if explanation := _best_explanation(job):
            explained.append((job, explanation))
    return sorted(explained, key=lambda pair: _gravity(pair[1]))


def _best_explanation(job: HungJob) -> Explanation | None:
    assumptions = [assumption for part in job.parts for assumption in part.job.assumptions]
    explanations = (
        explanation.assuming(assumptions) for check in CAUSES_FIRST for explanation in check(job)
    )
    return min(explanations, key=_gravity, default=None)


def _with_reasons(job: HungJob, explanation: Explanation) -> Iterator[Finding]:
    """Yield the explanation's finding, and then the host findings of the nodes that it concerns.

    The checks of those hosts often know the reason, and have the better fix.
    """
    reasons: dict[str, Finding] = {}
    for part in job.parts:
        if part.node.hostname not in explanation.nodes_to_check:
            continue
        prefix = f"on {part.node.hostname}, " if len(job.nodes) > 1 else ""
        for finding in part.job.host_findings:
            reason = finding._replace(summary=prefix + finding.summary, severity="warning")
            reasons.setdefault(finding.id, reason)
    main = explanation.finding
    if duplicate := reasons.pop(main.id, None):
        main = main._replace(evidence=(*main.evidence, *duplicate.evidence), fix=duplicate.fix)
    yield main
    yield from reasons.values()


def _without_a_cause(job: HungJob, results: CheckResults) -> str:
    for gap in results.not_run:
        if gap.needed:
            return f"netdiag found no cause, but {gap.check} did not run."
    views = [part.job for part in job.parts]
    subject = (
        f"The {views[0].title} job" if views[0].title else f"The process {views[0].members[0].pid}"
    )
    if any(view.is_moving_data for view in views):
        return f"{subject} is not hung: data is moving between its nodes."
    if any(view.is_progressing for view in views):
        return f"{subject} is not hung: it is reading or writing data."
    if any(view.standing and view.standing.state == "advancing" for view in views):
        return f"{subject} is not hung: its ranks begin new collectives."
    if doubt := _doubt_about_rdma(views) or _doubt_about_peers(job):
        return f"{subject} {doubt}."
    is_busy = any(member.activity == "busy" for view in views for member in view.members)
    full_peers = [job.name_at(address, address) for view in views for address in view.full_peers]
    if full_peers:
        return (
            f"{subject} is connected, but {listed(full_peers)} has stopped reading, so look at "
            "that node."
        )
    halted = members.halted_members(job)
    if halted and not is_busy:
        part, member = halted[0]
        claim = f"{job.who(part, member)} {members.HALTED[member.activity]}"
        return f"{subject} is idle, and {claim}. If that lasts, look there first."
    state = "is computing" if is_busy else "is idle"
    if any(view.stalls for view in views):
        return f"{subject} {state}, and does not seem to wait for its stuck connection."
    has_unconnected_node = any(
        view.nodes > 1 and not (view.peers or view.has_met) for view in views
    )
    if has_unconnected_node and not is_busy:
        # A node that was refused a connection, and has given up, leaves no trace in the kernel.
        return (
            f"{subject} is idle, and its workers are not all connected. No connection is stuck, "
            "so give its logs to `netdiag explain`."
        )
    if not all(view.peers for view in views):
        return f"{subject} {state} and has no stuck connection, {NOT_THE_NETWORK}."
    if is_busy and any(view.observed and view.is_silent for view in views):
        return (
            f"{subject} has moved no data for {span(job.seconds_silent)}. It uses the CPU, but no "
            "rank is seen to wait for the network, and no connection is stuck."
        )
    peers = counted(max(view.peers for view in views), "other node")
    if not is_busy:
        state = f"has been idle for {span(min(view.seconds_silent for view in views))}"
    return f"{subject} is connected to {peers} and {state}, {NOT_THE_NETWORK}."


def _doubt_about_rdma(views: Sequence[JobView]) -> str:
    if any(view.rdma == "moving" for view in views):
        return (
            "does not seem hung: data is moving through the RDMA ports, which other jobs may share"
        )
    if any(view.rdma == "unknown" for view in views):
        return "uses RDMA, whose counters cannot be read here, so it is not known if it is hung"
    return ""


def _doubt_about_peers(job: HungJob) -> str:
    silence = f"has moved no data for {span(job.seconds_silent)}"
    if doubtful := [
        peer.label for _, peer in lost_peers.doubtful_hosts(job) if not peer.has_closed
    ]:
        return (
            f"{silence}, and a probe of {listed(doubtful)} gets no answer. A firewall may drop it, "
            "so it is not known whether that host is still there"
        )
    closed = lost_peers.closed_hosts(job)
    if closed and any(part.job.observed for part in job.parts):
        return (
            f"{silence}, and a rank on {listed(closed)} has ended. If that is early, read its log"
        )
    return ""


def _not_run(views: Sequence[NodeView]) -> Iterator[NotRun]:
    for view in views:
        where = f" on {view.hostname}" if len(views) > 1 else ""
        yield from (gap._replace(check=gap.check + where) for gap in view.not_run)
        if view.unreached:
            yield NotRun(f"looking at {view.hostname}", view.unreached, needed=True)
        for job in view.jobs:
            for target in job.targets:
                if target.state == "unknown":
                    yield NotRun(f"the test of {target.host}{where}", target.detail, needed=True)
