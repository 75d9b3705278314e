"""Catch a worker that closes each failed connection and dials again, so that none grows old."""

from collections.abc import Iterator

from netdiag.commands.hangs.collectives import WorkerSample
from netdiag.commands.hangs.job_sample import JobSample
from netdiag.commands.hangs.peer_hosts import closed_peers
from netdiag.commands.hangs.stalls import is_stalled, own_interface
from netdiag.engine.host.addresses import is_loopback
from netdiag.engine.host.answers import Route, TcpConnection
from netdiag.engine.host.system import known
from netdiag.facts.views import SHORTEST_SILENCE, JobProcess, Redial


def redials_of(sample: JobSample) -> Iterator[Redial]:
    for member, worker in _dialling_workers(sample):
        attempts = _attempts_to_ranks(sample, worker)
        unanswered = [attempt for attempt in attempts if _is_unanswered(sample, worker, attempt)]
        if unanswered or worker.has_failed_attempt():
            if attempts:
                attempt = (unanswered or attempts)[0]
                interface = own_interface(sample.system, attempt)
                yield Redial(
                    member, attempt.peer, attempt.peer_port, "", interface, bool(unanswered)
                )
            elif not _has_attempts(sample, worker):
                yield _without_address(sample, member)
        elif worker.failed_sockets and _may_pause_between_attempts(sample, member):
            yield _without_address(sample, member)._replace(is_seen=False)


def may_show_more_soon(sample: JobSample) -> bool:
    """Whether a worker is dialling, and a longer look may show that an attempt fails."""
    is_dialling = any(
        worker.failed_sockets or _has_attempts(sample, worker)
        for _, worker in _dialling_workers(sample)
    )
    if not is_dialling or any(map(is_stalled, sample.connections)):
        return False
    return not any(redial.is_seen for redial in redials_of(sample))


def _dialling_workers(sample: JobSample) -> Iterator[tuple[JobProcess, WorkerSample]]:
    if sample.is_progressing or sample.rdma == "moving":
        return
    if sample.seconds_silent < SHORTEST_SILENCE and not sample.rdma:
        return
    # A rank that ends leaves failed sockets behind, and its peers dial it again for a while.
    if closed_peers(sample):
        return
    for member in sample.workers:
        worker = sample.worker_samples.get(member.pid)
        if worker and worker.has_begun:
            yield member, worker


def _has_attempts(sample: JobSample, worker: WorkerSample) -> bool:
    return bool(worker.attempts(sample.interval.before) or worker.attempts(sample.interval.after))


def _attempts_to_ranks(sample: JobSample, worker: WorkerSample) -> list[TcpConnection]:
    attempts = (*worker.attempts(sample.interval.after), *worker.attempts(sample.interval.before))
    return [attempt for attempt in attempts if sample.has_port_of_a_rank(attempt)]


def _is_unanswered(sample: JobSample, worker: WorkerSample, attempt: TcpConnection) -> bool:
    """Whether the worker has dialled the address throughout, and nothing on the link holds it."""
    for table in (sample.interval.before, sample.interval.after):
        if all(other.peer != attempt.peer for other in worker.attempts(table)):
            return False
    return attempt.peer in known(sample.system.unanswered_neighbours())


def _may_pause_between_attempts(sample: JobSample, member: JobProcess) -> bool:
    """Whether the worker is still setting up. Any other may hold a failed socket without harm."""
    if sample.observed_member(member).in_collective == "setting-up":
        return True
    return not sample.owned_by(member, sample.to_ranks) and "nanosleep" in member.waits_in


def _without_address(sample: JobSample, member: JobProcess) -> Redial:
    """The kernel has forgotten the address, but its table of neighbours may still show it."""
    listening = (c for c in sample.owned_by(member, sample.connections) if c.state == "LISTEN")
    in_use = {connection.address for connection in sample.to_ranks}
    unproven = {c.address for c in listening if not is_loopback(c.address)} - in_use
    for address in known(sample.system.unanswered_neighbours()):
        route = sample.system.route(address)
        if isinstance(route, Route) and route.source in unproven:
            return Redial(member, address, interface=route.interface or "", is_unanswered=True)
    return Redial(member)
