"""What one node shows of its running jobs. `why` judges one such view, or those of all nodes.

The names of these fields are the format of `why --save`: add some, but rename none. No command
line and no variable is kept, only what was worked out from them.
"""

from typing import Literal, NamedTuple

from netdiag.core.evidence import Assumption
from netdiag.core.findings import Finding, NotRun
from netdiag.engine.host.addresses import is_address

Activity = Literal["busy", "idle", "stopped", "frozen", "uninterruptible"]


class JobProcess(NamedTuple):
    """One of a job's processes."""

    pid: int
    name: str
    role: Literal["launcher", "worker", "other"]
    activity: Activity
    age: float
    rank: int | None = None
    # The process's main thread sleeps in this kernel function.
    waits_in: str = ""
    # The framework shows that the process still waits for its peers.
    is_connecting: bool = False
    unread_bytes: int = 0
    # The job is seen to depend on this process.
    is_needed: bool = True
    # The process has waited at least this many seconds. It is None in a view that kept only the
    # age.
    waited: float | None = None

    @property
    def seconds_waiting(self) -> float:
        return self.age if self.waited is None else self.waited

    @property
    def label(self) -> str:
        if self.rank is not None and self.role == "worker":
            return f"rank {self.rank}"
        return f"{self.name} (pid {self.pid})"


class Stall(NamedTuple):
    """A connection that gets no answer, or whose data is not acknowledged."""

    member: JobProcess
    is_connecting: bool
    address: str
    port: int
    seconds: float
    retransmits: int
    queued_bytes: int = 0
    peer_name: str = ""
    # This says why the address cannot be another node's.
    drawback: str = ""
    # Another connection to the same peer works.
    is_peer_alive: bool = False
    # The peer is a service outside the job, and the process does not seem to wait for it.
    is_outside_service: bool = False
    # The connection may go to another rank, or to a service on the kind of port that ranks use.
    is_doubtful: bool = False


class MeetingPoint(NamedTuple):
    """A place where the job meets, and to which this member is not connected."""

    member: JobProcess
    host: str
    port: int
    # This is the port's state, in the words of `probe`.
    state: str
    detail: str = ""
    address: str = ""
    is_meant_for_this_host: bool = False
    # This is the framework's way to make this host start the server.
    fix: str = ""
    # The member has tried to connect. A launcher does so at once, but another program may load
    # first.
    has_tried: bool = True
    # A rank or a flag, and not the host's name, says who starts the server.
    is_server_named: bool = False


class Gathering(NamedTuple):
    """The job's meeting point is up, and the job waits for more nodes."""

    member: JobProcess
    expected: int
    # This is None if this node cannot count the nodes that have arrived.
    arrived: int | None = None
    # These are the names of the nodes that have arrived.
    names: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    is_server: bool = False


class Listener(NamedTuple):
    address: str
    port: int
    # This is set only if a framework has announced the address.
    drawback: str = ""


class JobView(NamedTuple):
    title: str
    members: tuple[JobProcess, ...]
    endpoint: str = ""
    job_id: str = ""
    nodes: int = 0
    patience: float | None = None
    # The job is connected to this many hosts, apart from its meeting point.
    peers: int = 0
    # Data last came from one of those peers this many seconds ago.
    seconds_silent: float = 0.0
    is_moving_data: bool = False
    # The job moves more data than keep-alives and logs do.
    is_progressing: bool = False
    # The job's nodes have found each other, though some may have left since.
    has_met: bool = False
    # These hosts have stopped reading what the job sends.
    full_peers: tuple[str, ...] = ()
    stalls: tuple[Stall, ...] = ()
    targets: tuple[MeetingPoint, ...] = ()
    gathering: Gathering | None = None
    listeners: tuple[Listener, ...] = ()
    # The checks of this host gave these findings with the job's own variables.
    host_findings: tuple[Finding, ...] = ()
    assumptions: tuple[Assumption, ...] = ()

    @property
    def is_active(self) -> bool:
        """Whether the job uses the CPU or moves data.

        An active job may be working, or it may spin or send keep-alives while it waits.
        """
        is_busy = any(member.activity == "busy" for member in self.members)
        return is_busy or self.is_moving_data or self.is_progressing

    def having_waited(self, seconds: float) -> "JobView":
        """The view with each process's wait set to `seconds`, which a watcher has measured."""

        def timed(member: JobProcess) -> JobProcess:
            return member._replace(waited=seconds)

        gathering = self.gathering
        if gathering:
            gathering = gathering._replace(member=timed(gathering.member))
        return self._replace(
            members=tuple(map(timed, self.members)),
            targets=tuple(target._replace(member=timed(target.member)) for target in self.targets),
            gathering=gathering,
        )


class NodeView(NamedTuple):
    hostname: str
    addresses: tuple[str, ...] = ()
    jobs: tuple[JobView, ...] = ()
    not_run: tuple[NotRun, ...] = ()

    def is_sound(self) -> bool:
        addresses = list(self.addresses)
        for job in self.jobs:
            addresses += [stall.address for stall in job.stalls]
            addresses += [listener.address for listener in job.listeners]
            addresses += [target.address for target in job.targets if target.address]
            addresses += job.full_peers
        return all(job.members for job in self.jobs) and all(map(is_address, addresses))
