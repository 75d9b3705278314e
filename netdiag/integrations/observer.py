"""What a framework can tell `why`, `watch` and `explain` about the collectives of its ranks."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from netdiag.core.deadline import Deadline
from netdiag.core.findings import Finding, NotRun
from netdiag.engine.host.answers import TcpConnection
from netdiag.engine.host.system import System
from netdiag.facts.collectives import RankRecord, Standing


class Worker(NamedTuple):
    pid: int
    # This is the host, with the worker's variables.
    system: System
    threads: Collection[str]
    listeners: Sequence[TcpConnection]


class Observer(ABC):
    """The means to look into a running job whose framework behaves as NCCL does.

    A thread of its worker polls while a collective is under way. Its data goes one way on each
    connection, and what goes both ways only keeps the job alive. It closes a connection that has
    failed, and tries again with a new socket.
    """

    @abstractmethod
    def is_used_by(self, worker: Worker, frameworks: Sequence[str]) -> bool:
        """`frameworks` are those that the job's command and variables suggest."""

    @abstractmethod
    def version_in(self, worker: Worker) -> str:
        """The version of the library that the worker has loaded, or "" if that is not known."""

    @abstractmethod
    def compare_versions(self, hosts_by_version: Mapping[str, Sequence[str]]) -> Finding | None:
        """The fault, if these versions cannot run one job."""

    @abstractmethod
    def ask(
        self, workers: Sequence[Worker], deadline: Deadline, *, is_forced: bool
    ) -> Standing | NotRun:
        """Ask the job how its ranks stand, if that is safe or the user insists on it."""


class Recorder(ABC):
    """A record of its latest collectives, which each rank can write to a file."""

    # This names it in reports.
    title: str

    @abstractmethod
    def may_be_dump(self, path: str, beginning: bytes) -> bool: ...

    @abstractmethod
    def read(self, path: str, content: bytes) -> RankRecord:
        """Raises BadInput."""

    @abstractmethod
    def dump_prefix(self, system: System) -> str:
        """The path of the job's dumps, without the rank that ends it."""

    @abstractmethod
    def pipe_of(self, system: System, rank: int) -> str | None:
        """The path of the pipe through which a rank can be asked for a dump, if it has one."""
