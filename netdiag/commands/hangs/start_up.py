"""What a job whose nodes have not met yet is waiting for."""

from collections.abc import Iterator

from netdiag.commands.hangs import meeting_point
from netdiag.commands.hangs.job_sample import JobSample
from netdiag.commands.hangs.jobs import system_of
from netdiag.core.deadline import Deadline
from netdiag.engine.host.answers import TcpConnection
from netdiag.engine.host.system import known
from netdiag.facts.views import Gathering, JobProcess, MeetingPoint
from netdiag.integrations.launchers.catalog import all_launchers

# The helpers that a launcher runs before its workers use less CPU time than this.
CPU_SECONDS_OF_A_WORKER = 0.5


def targets_of(sample: JobSample, deadline: Deadline) -> Iterator[MeetingPoint]:
    """The meeting points that an idle member is not connected to, and that a probe fails at."""
    spec = sample.job.spec
    if sample.job.is_in_container:
        return
    for member, host, port in sample.meeting_points:
        has_tried = member.role == "launcher" and sample.gathers_first
        if member.activity != "idle" or _connection_to(sample, member, port):
            continue
        if has_tried and _has_started_workers(sample):
            continue
        # This node is the one to start the server, and it may load a model first.
        if spec.server.starts_here and port == spec.port and not _on_port(sample, port, "LISTEN"):
            continue
        target = meeting_point.examine(sample.job, member, host, port, deadline)
        if target.state != "open":
            is_named = spec.server.starts_here is not None
            yield target._replace(has_tried=has_tried, is_server_named=is_named)


def gathering_of(sample: JobSample, deadline: Deadline) -> Gathering | None:
    """The nodes that have come, if the job's server is up and still waits for more."""
    job = sample.job
    size = job.spec.min_nodes
    if not sample.meeting_points or size < 2:
        return None
    member, _, port = sample.meeting_points[0]
    if sample.gathers_first:
        if _has_started_workers(sample) or _has_had_workers(sample):
            return None
    elif any(other.activity == "busy" for other in sample.members):
        return None
    if _on_port(sample, port, "LISTEN"):
        clients = _on_port(sample, port, "ESTABLISHED")
        gathering = meeting_point.gathering_at_the_server(job, member, clients, deadline)
        # The size may count processes, and NAT may give several nodes one address.
        is_short = sample.gathers_first or len(clients) < size
        if is_short and (gathering.arrived or 0) < size:
            return gathering
    if not sample.gathers_first:
        return None
    to_server = _connection_to(sample, member, port)
    if not to_server:
        return None
    # A preflight's leader would take a question for the job's own client, and end the meeting.
    if job.is_preflight or job.is_in_container:
        return Gathering(member, expected=size)
    gathering = meeting_point.gathering_by_asking(job, member, to_server, deadline)
    return gathering if (gathering.arrived or 0) < size else None


def _has_started_workers(sample: JobSample) -> bool:
    """Whether a child has the variables that the launcher gives its workers.

    A launcher's other children, such as a `tee`, came from the script that it has replaced.
    """
    if sample.job.is_preflight:
        return False
    launcher = all_launchers()[sample.job.spec.command.launcher]
    names = [local_rank_name for local_rank_name, _, _ in launcher.task_variables]
    return any(system_of(sample.system, pid).setting(*names) for pid in sample.job.ranks)


def _has_had_workers(sample: JobSample) -> bool:
    """Whether the launcher's workers have ended, so that it only waits for other nodes to end."""
    if sample.job.is_preflight:
        return False
    launcher = sample.job.launcher
    return bool(launcher and launcher.cpu_seconds_of_ended_children > CPU_SECONDS_OF_A_WORKER)


def _on_port(sample: JobSample, port: int, state: str) -> list[TcpConnection]:
    """The sockets of any process on this local port, since the server need not be the job's."""
    connections = known(sample.system.tcp_connections())
    return [c for c in connections if c.port == port and c.state == state]


def _connection_to(sample: JobSample, member: JobProcess, port: int) -> TcpConnection | None:
    connections = sample.established
    # A worker needs a connection of its own. A launcher may leave that to its children.
    if member.role != "launcher":
        connections = sample.owned_by(member, connections)
    return next((c for c in connections if c.peer_port == port), None)
