"""Turn a job's sample into its view."""

from collections.abc import Iterator
from contextlib import suppress

from netdiag.commands.hangs import meeting_point
from netdiag.commands.hangs.job_sample import JobSample
from netdiag.commands.hangs.stalls import (
    StallFacts,
    blocks_main_thread,
    drawback_of_peer,
    is_stalled,
    need_of,
)
from netdiag.commands.hangs.start_up import gathering_of, targets_of
from netdiag.commands.one_host.endpoints import diagnose_endpoints
from netdiag.commands.one_host.frameworks import for_frameworks
from netdiag.commands.one_host.whoami import diagnose_host
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.findings import Finding
from netdiag.engine.host.addresses import with_port
from netdiag.engine.host.answers import TcpConnection
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.engine.resolution.own_names import first_label
from netdiag.engine.resolution.routes import drawback_of_held
from netdiag.facts.assumptions import assumptions_of
from netdiag.facts.views import JobProcess, JobView, Listener, Stall
from netdiag.integrations.frameworks.catalog import predict

SECONDS_FOR_HOST_CHECKS = 1.5
MAX_KEPT = 64  # of each kind of item in a view


def job_view(sample: JobSample, deadline: Deadline, *, with_host_checks: bool) -> JobView:
    spec, to_peers = sample.job.spec, sample.to_peers
    view = JobView(
        title=spec.command.launcher or next((one.title for one in sample.frameworks), ""),
        members=tuple(sorted(sample.members, key=_interest)[:MAX_KEPT]),
        endpoint=with_port(spec.host, spec.port) if spec.host else "",
        job_id=spec.job_id,
        nodes=spec.min_nodes,
        patience=spec.server.patience,
        assumptions=assumptions_of(spec),
        peers=len({one.peer for one in to_peers}),
        seconds_silent=min((one.seconds_since_data for one in to_peers), default=0),
        is_moving_data=any(map(sample.interval.bytes_moved, to_peers)),
        is_progressing=sample.is_progressing(),
        has_met=sample.has_met(),
        full_peers=tuple({one.peer: None for one in to_peers if one.is_peer_full}),
    )
    is_starting = (sample.is_connecting or not to_peers) and not view.is_progressing
    if is_starting and not view.has_met:
        targets = tuple(targets_of(sample, deadline))
        view = view._replace(targets=targets, gathering=gathering_of(sample, deadline))
    view = view._replace(
        stalls=tuple(_stalls(sample, view, deadline)),
        listeners=tuple(_listeners(sample, is_starting, deadline))[:MAX_KEPT],
    )
    is_troubled = view.stalls or view.targets or sample.is_connecting
    if with_host_checks and (is_troubled or any(one.drawback for one in view.listeners)):
        return view._replace(host_findings=_host_findings(sample, deadline))
    return view


def _stalls(sample: JobSample, view: JobView, deadline: Deadline) -> Iterator[Stall]:
    stuck = sorted(filter(is_stalled, sample.connections), key=lambda c: -c.seconds_unanswered)
    system = sample.job.system.afresh(deadline.capped(meeting_point.SECONDS_FOR_NAMES))
    for one in stuck[:MAX_KEPT]:
        peer_name = meeting_point.name_of(system, one.peer)
        need = need_of(_facts_of(sample, view, one, peer_name))
        yield Stall(
            member=sample.owners[one.inode],
            is_connecting=one.state == "SYN_SENT",
            address=one.peer,
            port=one.peer_port,
            seconds=one.seconds_unanswered,
            retransmits=one.retransmits,
            queued_bytes=one.unsent,
            peer_name=peer_name,
            drawback=drawback_of_peer(system, one.peer),
            is_peer_alive=_is_peer_alive(sample, one),
            is_outside_service=need == "no",
            is_doubtful=need == "perhaps",
        )


def _is_peer_alive(sample: JobSample, stall: TcpConnection) -> bool:
    return any(
        other.peer == stall.peer
        and other.state == "ESTABLISHED"
        and (stall.state == "SYN_SENT" or other.seconds_since_ack < stall.seconds_unanswered - 1)
        for other in sample.interval.after.by_inode.values()
    )


def _facts_of(sample: JobSample, view: JobView, stall: TcpConnection, name: str) -> StallFacts:
    spec, member = sample.job.spec, sample.owners[stall.inode]
    is_distributed = bool(spec.frameworks or sample.job.ranks) and spec.max_nodes != 1
    within_job = (*sample.to_ranks, *filter(sample.is_to_meeting_point, sample.established))
    is_known_node = any(one.peer == stall.peer for one in within_job) or (
        bool(name) and first_label(name) in map(first_label, spec.hosts)
    )
    # A launcher without ranks, such as Ray, leaves its connections to children of many kinds.
    may_be_a_rank = member.role == "worker" or all(one.rank is None for one in sample.members)
    blocks = member.is_needed and blocks_main_thread(sample.interval, member, stall)
    return StallFacts(
        is_job_progressing=view.is_progressing,
        is_job_active=view.is_active,
        is_job_starting=is_distributed and not view.has_met,
        may_job_dial_more=is_distributed and not sample.has_all_its_connections(),
        do_ranks_exchange_data=any(map(sample.interval.bytes_moved, sample.to_ranks)),
        has_process_run=sample.interval.has_run(member.pid),
        is_new=stall.state == "SYN_SENT",
        is_to_meeting_point=sample.is_to_meeting_point(stall),
        has_port_of_a_rank=is_distributed and may_be_a_rank and sample.has_port_of_a_rank(stall),
        is_to_known_node=is_known_node,
        blocks_needed_process=blocks,
    )


def _listeners(sample: JobSample, is_starting: bool, deadline: Deadline) -> Iterator[Listener]:
    spec, system = sample.job.spec, sample.job.system.afresh(deadline.capped(1))
    listening = [one for one in sample.connections if one.state == "LISTEN"]
    announced = set()
    if is_starting and spec.min_nodes > 1 and listening:
        predictions = (predict(system, name, spec) for name in spec.frameworks)
        announced = {p.address for p in predictions if p.trouble}
    for one in listening:
        is_meeting_point = one.port in sample.meeting_ports and spec.min_nodes > 1
        is_offered = is_meeting_point or one.address in announced
        is_specific = one.address not in ("0.0.0.0", "::")
        drawback = is_offered and is_specific and drawback_of_held(system, one.address)
        yield Listener(one.address, one.port, drawback or "")


def _host_findings(sample: JobSample, deadline: Deadline) -> tuple[Finding, ...]:
    job, findings = sample.job.spec, list[Finding]()
    system = sample.job.system.afresh(deadline.capped(SECONDS_FOR_HOST_CHECKS))
    with suppress(BadInput):
        for position, (_, host, port) in enumerate(sample.meeting_points):
            written = with_port(host, port)
            diagnosis = diagnose_endpoints(system, [Endpoint(written, host, port)])
            if job.frameworks and not position:
                diagnosis = for_frameworks(system, diagnosis, [written], job)
            findings += diagnosis.results.findings
        if job.min_nodes > 1:
            findings += diagnose_host(system, job, is_for_any_job=False).results.findings
    return tuple({f.id: f for f in reversed(findings) if f.severity != "info"}.values())[::-1]


def _interest(member: JobProcess) -> tuple[bool, bool, int]:
    return member.activity in ("busy", "idle"), member.role == "other", member.pid
