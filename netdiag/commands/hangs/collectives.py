"""What the kernel shows of a worker that spins while it waits. `Observer` describes such a one."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

from netdiag.commands.hangs.jobs import ProcessTable, RunningJob, system_of
from netdiag.commands.hangs.progress import BYTES_A_SECOND_OF_BULK, SamplePair
from netdiag.core.deadline import Deadline
from netdiag.engine.host.answers import RunningThread, TcpConnection
from netdiag.engine.host.system import known
from netdiag.integrations.frameworks.catalog import all_frameworks
from netdiag.integrations.observer import Worker

# A thread that polls sockets or yields spends half its time in the kernel, and one that computes
# spends next to none.
KERNEL_SHARE_OF_POLLING = 0.2
# The kernel counts CPU time in hundredths of a second, so less than this gives no share.
LEAST_TELLING_CPU_SECONDS = 0.05
# A handshake is shorter than this, and so is each message that sets up a connection.
BYTES_OF_A_HANDSHAKE = 1024
# The receiving end of a connection for data sends less than this, if anything.
BYTES_OF_A_GREETING = 32
# Setting up passes about 2 KiB for each rank round a ring, which may go one way too.
SET_UP_BYTES_FOR_A_RANK = 8 * 1024
FEWEST_RANKS_ASSUMED = 8
# A keep-alive comes every second, so a connection that has been quiet for longer carries none.
LONGEST_KEEP_ALIVE_PAUSE = 2.5


def workers_of(job: RunningJob, table: ProcessTable) -> list[Worker]:
    workers = []
    for pid in job.ranks:
        if pid in table.by_pid:
            listeners = [c for c in table.connections(pid) if c.state == "LISTEN"]
            system = system_of(table.system, pid)
            workers.append(Worker(pid, system, table.details(pid).threads, listeners))
    return workers


def observed_framework(job: RunningJob, workers: Sequence[Worker]) -> str:
    """The name of the framework whose observer knows the workers, or "" if there is none."""
    if not workers:
        return ""
    # A launcher's helper may stand among the workers, and it listens on nothing.
    likeliest = max(workers, key=lambda worker: len(worker.listeners))
    for name, framework in all_frameworks().items():
        if framework.observer and framework.observer.is_used_by(likeliest, job.spec.frameworks):
            return name
    return ""


def carries_data(connection: TcpConnection) -> bool:
    """Whether much has gone one way on the connection, and next to nothing the other."""
    sent = connection.bytes_moved - connection.bytes_received
    less, more = sorted((sent, connection.bytes_received))
    return more > BYTES_OF_A_HANDSHAKE and less < BYTES_OF_A_GREETING


def is_keep_alive(interval: SamplePair, connection: TcpConnection, seconds: float) -> bool:
    """Whether what moves on the connection says nothing about the job's progress."""
    if carries_data(connection):
        return False
    return interval.bytes_moved(connection) <= BYTES_A_SECOND_OF_BULK * seconds


def seconds_without_data(connections: Sequence[TcpConnection], newest_thread_age: float) -> float:
    receiving = [c for c in connections if c.bytes_received > BYTES_OF_A_GREETING]
    if data := [connection for connection in receiving if carries_data(connection)]:
        return min(connection.seconds_since_data for connection in data)
    # The job is still setting up, and starts threads as it goes.
    pauses = (connection.seconds_since_data for connection in receiving)
    return min([newest_thread_age, *(p for p in pauses if p > LONGEST_KEEP_ALIVE_PAUSE)])


class WorkerSample:
    """One worker's threads and its attempts to connect, compared between two samples."""

    def __init__(self, interval: SamplePair, pid: int, meeting_ports: set[int], ranks: int) -> None:
        self._interval = interval
        self.pid = pid
        self._meeting_ports = meeting_ports
        self._connections = interval.after.connections(pid)
        set_up_bytes = SET_UP_BYTES_FOR_A_RANK * max(ranks, FEWEST_RANKS_ASSUMED)
        # The worker has run a collective over sockets.
        self.has_moved_data = any(
            carries_data(connection) and connection.bytes_moved > set_up_bytes
            for connection in self._connections
        )
        # The framework opens its listeners before it connects to any rank.
        self.has_begun = any(
            connection.state == "LISTEN" and connection.port not in meeting_ports
            for connection in self._connections
        )

    def has_unread_data(self, uses_rdma: bool) -> bool:
        if self.has_moved_data:
            data = filter(carries_data, self._connections)
            # The kernel counts a peer's close as one unread byte.
            return any(c.unread and c.state == "ESTABLISHED" for c in data)
        # Before the first collective, what waits are connections that it has not accepted.
        return not uses_rdma and any(
            c.state == "LISTEN" and c.unread and c.port not in self._meeting_ports
            for c in self._connections
        )

    def in_collective(self, uses_rdma: bool) -> Literal["", "yes", "setting-up", "no"]:
        if not self.has_begun:
            return "no"
        polling = dict(self._polling_threads())
        main_thread_polls = polling.pop(self.pid, False)
        if any(polling.values()):
            return "yes"
        is_connected = uses_rdma or self.has_moved_data
        if main_thread_polls and not is_connected:
            return "setting-up"
        # The worker may be between two attempts to connect, or an error has ended its polling.
        if self.failed_sockets or self.attempts(self._interval.after) or None in polling.values():
            return ""
        # The main thread may be polling its GPU. A worker in a collective would take its data.
        if main_thread_polls is not False and not self.has_unread_data(uses_rdma):
            return ""
        return "no"

    def _polling_threads(self) -> Iterator[tuple[int, bool | None]]:
        """Each thread that has not slept, and whether it polls. That is None if it is unclear."""
        before = self._interval.before.details(self.pid).running_threads
        earlier_by_id = {thread.id: thread for thread in before}
        for thread in self._interval.after.details(self.pid).running_threads:
            if earlier := earlier_by_id.get(thread.id):
                yield thread.id, _polls(earlier, thread)

    def attempts(self, table: ProcessTable) -> list[TcpConnection]:
        """The connections that are being made, apart from those to the job's meeting point."""
        return [
            connection
            for connection in table.connections(self.pid)
            if connection.state == "SYN_SENT" and connection.peer_port not in self._meeting_ports
        ]

    @cached_property
    def failed_sockets(self) -> set[int]:
        """The inodes of the TCP sockets that the worker holds although they are not connected."""
        candidates = _unlisted(self._interval.after, self.pid)
        if not candidates:
            return candidates
        # A socket may have been made just after the kernel's table was read.
        again = ProcessTable(self._interval.after.system.afresh(Deadline(1)), [self.pid])
        return candidates & _unlisted(again, self.pid)

    def has_failed_attempt(self) -> bool:
        """Whether an attempt to connect has failed, or has been replaced, between the samples."""
        before, after = self._interval.before, self._interval.after
        earlier_attempts = {connection.inode for connection in self.attempts(before)}
        if earlier_attempts & self.failed_sockets:
            return True
        earlier = earlier_attempts | _unlisted(before, self.pid)
        now = {connection.inode for connection in self.attempts(after)} | self.failed_sockets
        abandoned = earlier - set(known(after.system.socket_inodes(self.pid)))
        return bool(abandoned and now - earlier)


def _unlisted(table: ProcessTable, pid: int) -> set[int]:
    if not set(known(table.system.socket_inodes(pid))) - table.by_inode.keys():
        return set()
    return set(known(table.system.tcp_inodes(pid))) - table.by_inode.keys()


def _polls(earlier: RunningThread, now: RunningThread) -> bool | None:
    kernel = now.kernel_seconds - earlier.kernel_seconds
    total = kernel + now.user_seconds - earlier.user_seconds
    if total >= LEAST_TELLING_CPU_SECONDS:
        return kernel >= KERNEL_SHARE_OF_POLLING * total
    # On a busy host, a thread that yields gets little time. Its whole life must then tell.
    lifetime = now.kernel_seconds + now.user_seconds
    if lifetime and now.kernel_seconds >= KERNEL_SHARE_OF_POLLING * lifetime:
        return True
    return None
