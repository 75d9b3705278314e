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
    waits_in: str = ""  # the kernel function in which its main thread sleeps
    is_connecting: bool = False  # its framework shows that it still waits for its peers
    unread_bytes: int = 0
    is_needed: bool = True  # the job is seen to depend on it
    waited: float | None = None  # at least, in seconds; None in a view that kept only the age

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
    drawback: str = ""  # why the address cannot be another node's
    is_peer_alive: bool = False  # another connection to it works
    is_outside_service: bool = False  # and the process does not seem to wait for it
    is_doubtful: bool = False  # it may be to another rank, or to a service on such a port


class MeetingPoint(NamedTuple):
    """A place where the job meets, and to which this member is not connected."""

    member: JobProcess
    host: str
    port: int
    state: str  # as `probe` has it
    detail: str = ""
    address: str = ""
    is_meant_for_this_host: bool = False
    fix: str = ""  # the framework's way to make this host start the server
    has_tried: bool = True  # a launcher connects at once, where another program may load first
    is_server_named: bool = False  # a rank or a flag says who starts it, and not the host's name


class Gathering(NamedTuple):
    """The job's meeting point is up, and the job waits for more nodes."""

    member: JobProcess
    expected: int
    arrived: int | None = None  # None where this node cannot count them
    names: tuple[str, ...] = ()  # of those that arrived
    missing: tuple[str, ...] = ()
    is_server: bool = False


class Listener(NamedTuple):
    address: str
    port: int
    drawback: str = ""  # only where a framework has announced this address


class JobView(NamedTuple):
    title: str
    members: tuple[JobProcess, ...]
    endpoint: str = ""
    job_id: str = ""
    nodes: int = 0
    patience: float | None = None
    peers: int = 0  # hosts to which it is connected, apart from its meeting point
    seconds_silent: float = 0.0  # since data last came from one of them
    is_moving_data: bool = False
    is_progressing: bool = False  # it moves more data than keep-alives and logs do
    has_met: bool = False  # its nodes have found each other, though some may have left since
    full_peers: tuple[str, ...] = ()  # hosts that have stopped reading what it sends
    stalls: tuple[Stall, ...] = ()
    targets: tuple[MeetingPoint, ...] = ()
    gathering: Gathering | None = None
    listeners: tuple[Listener, ...] = ()
    host_findings: tuple[Finding, ...] = ()  # by the job's own variables
    assumptions: tuple[Assumption, ...] = ()

    @property
    def is_active(self) -> bool:
        """It may be working, or it may spin or send keep-alives while it waits."""
        is_busy = any(member.activity == "busy" for member in self.members)
        return is_busy or self.is_moving_data or self.is_progressing

    def having_waited(self, seconds: float) -> "JobView":
        """For a watcher, which has seen how long the wait has lasted."""

        def timed(member: JobProcess) -> JobProcess:
            return member._replace(waited=seconds)

        return self._replace(
            members=tuple(map(timed, self.members)),
            targets=tuple(one._replace(member=timed(one.member)) for one in self.targets),
            gathering=self.gathering
            and self.gathering._replace(member=timed(self.gathering.member)),
        )


class NodeView(NamedTuple):
    hostname: str
    addresses: tuple[str, ...] = ()
    jobs: tuple[JobView, ...] = ()
    not_run: tuple[NotRun, ...] = ()

    def is_sound(self) -> bool:
        addresses = [
            *self.addresses,
            *(one.address for job in self.jobs for one in job.stalls),
            *(one.address for job in self.jobs for one in job.listeners),
            *(one.address for job in self.jobs for one in job.targets if one.address),
            *(address for job in self.jobs for address in job.full_peers),
        ]
        return all(job.members for job in self.jobs) and all(map(is_address, addresses))
