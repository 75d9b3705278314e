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

CPU_SECONDS_OF_A_WORKER = 0.5  # more than the helpers that a launcher runs before its workers


def targets_of(sample: JobSample, deadline: Deadline) -> Iterator[MeetingPoint]:
    spec = sample.job.spec
    for member, host, port in sample.meeting_points:
        has_tried = member.role == "launcher" and sample.gathers_first
        if member.activity != "idle" or _connection_to(sample, member, port):
            continue
        if has_tried and _has_started_workers(sample):
            continue
        # It is this node's turn to listen, and it may load a model first.
        if spec.server.starts_here and port == spec.port and not _on_port(sample, port, "LISTEN"):
            continue
        target = meeting_point.examine(sample.job, member, host, port, deadline)
        if target.state != "open":
            is_named = spec.server.starts_here is not None
            yield target._replace(has_tried=has_tried, is_server_named=is_named)


def gathering_of(sample: JobSample, deadline: Deadline) -> Gathering | None:
    job, size = sample.job, sample.job.spec.min_nodes
    if not sample.meeting_points or size < 2:
        return None
    member, _, port = sample.meeting_points[0]
    if sample.gathers_first:
        if _has_started_workers(sample) or _has_had_workers(sample):
            return None
    elif any(one.activity == "busy" for one in sample.members):
        return None
    if _on_port(sample, port, "LISTEN"):
        clients = _on_port(sample, port, "ESTABLISHED")
        found = meeting_point.gathering_at_the_server(job, member, clients, deadline)
        # The size may count processes, and NAT may give several nodes one address.
        is_short = sample.gathers_first or len(clients) < size
        if is_short and (found.arrived or 0) < size:
            return found
    if sample.gathers_first and (server := _connection_to(sample, member, port)):
        found = meeting_point.gathering_by_asking(job, member, server, deadline)
        return found if (found.arrived or 0) < size else None
    return None


def _has_started_workers(sample: JobSample) -> bool:
    """A launcher's other children, such as a `tee`, came from the script that it has replaced."""
    names = [names[0] for names in all_launchers()[sample.job.spec.command.launcher].task_variables]
    return any(system_of(sample.system, pid).setting(*names) for pid in sample.job.ranks)


def _has_had_workers(sample: JobSample) -> bool:
    """A launcher whose workers have ended waits for the other nodes to finish."""
    launcher = sample.job.launcher
    return bool(launcher and launcher.cpu_seconds_of_ended_children > CPU_SECONDS_OF_A_WORKER)


def _on_port(sample: JobSample, port: int, state: str) -> list[TcpConnection]:
    """The server need not be one of the job's processes."""
    everything = known(sample.system.tcp_connections())
    return [one for one in everything if one.port == port and one.state == state]


def _connection_to(sample: JobSample, member: JobProcess, port: int) -> TcpConnection | None:
    """A worker needs a connection of its own. A launcher may leave that to its children."""
    connections = sample.established
    if member.role != "launcher":
        connections = sample.owned_by(member, connections)
    return next((one for one in connections if one.peer_port == port), None)
