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
        if unanswered or (attempts and worker.has_failed_attempt()):
            attempt = (unanswered or attempts)[0]
            interface = own_interface(sample.system, attempt)
            yield Redial(member, attempt.peer, attempt.peer_port, "", interface, bool(unanswered))
        elif worker.failed_sockets and _is_setting_up(sample, member, worker):
            yield _without_address(sample, member, is_seen=worker.has_failed_attempt())


def may_show_more_soon(sample: JobSample) -> bool:
    """Whether a worker is dialling, and a longer look may show that an attempt fails."""
    is_dialling = any(
        _attempts_to_ranks(sample, worker)
        or (worker.failed_sockets and _is_setting_up(sample, member, worker))
        for member, worker in _dialling_workers(sample)
    )
    if not is_dialling or any(map(is_stalled, sample.connections)):
        return False
    return not any(redial.is_seen for redial in redials_of(sample))


def _dialling_workers(sample: JobSample) -> Iterator[tuple[JobProcess, WorkerSample]]:
    if sample.is_progressing or sample.rdma == "moving" or not sample.has_other_nodes:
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


def _is_setting_up(sample: JobSample, member: JobProcess, worker: WorkerSample) -> bool:
    """Whether the worker waits for its first connections.

    The failed socket of any other worker may well have been meant for a metrics server.
    """
    to_ranks = sample.owned_by(member, sample.to_ranks)
    if _has_attempts(sample, worker) or worker.has_moved_data:
        return False
    if not to_ranks:
        return "nanosleep" in member.waits_in or member.activity == "busy"
    is_polling = sample.observed_member(member).in_collective in ("yes", "setting-up")
    return is_polling and not sample.rdma


def _without_address(sample: JobSample, member: JobProcess, *, is_seen: bool) -> Redial:
    """The kernel has forgotten the address, but its table of neighbours may still show it."""
    listening = (c for c in sample.owned_by(member, sample.connections) if c.state == "LISTEN")
    in_use = {connection.address for connection in sample.to_ranks}
    unproven = {c.address for c in listening if not is_loopback(c.address)} - in_use
    for address in known(sample.system.unanswered_neighbours()):
        route = sample.system.route(address)
        if isinstance(route, Route) and route.source in unproven:
            return Redial(
                member,
                address,
                interface=route.interface or "",
                is_unanswered=True,
                is_seen=is_seen,
            )
    return Redial(member, is_seen=is_seen)
