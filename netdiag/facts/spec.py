"""Where a job's nodes meet, how many they are, which one this is, and which frameworks run."""

from collections.abc import Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, NamedTuple

from netdiag.core.evidence import Assumption
from netdiag.engine.cluster.hosts import Host

NOTHING: Mapping[str, Any] = MappingProxyType({})


class ServerKind(Enum):
    """What the job itself will have on its port."""

    UNKNOWN = auto()
    OWN = auto()  # a server that netdiag recognises, and that only this job uses
    SHARED = auto()  # the same, but the job would also use one that another job has started
    STANDING = auto()  # one that may run before the job does, such as a Ray head


class LocalTask(NamedTuple):
    """This process among the job's tasks on its host."""

    position: int = 0
    on_this_host: int = 1
    in_the_job: int | None = None
    launch_id: str = ""  # the same for the tasks of one launch


class Interception(NamedTuple):
    """A launcher that the command will start later, for preflight's hook to check."""

    launcher: str = ""  # in words; empty where the command may start one, but names none
    doubt: str | None = None  # where a launcher may get past the hook, and how
    is_possible: bool = False  # the hook can reach a launcher, and does the command no harm
    guards_python_path: bool = False  # the script joins PYTHONPATH to others only if it is set

    @property
    def is_certain(self) -> bool:
        return bool(self.launcher) and self.is_possible and not self.doubt


class RemoteHosts(NamedTuple):
    """Where a launcher will start the job from this node, and how."""

    hosts: tuple[Host, ...]
    ssh: tuple[str, ...] = ("ssh",)
    via: str | None = None  # None where it goes by the scheduler, if there is one
    frameworks: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()  # NAME=VALUE, that it passes on
    can_pass: str = ""  # a pattern for the names of the further variables that --fix may set
    may_leave_some_idle: bool = False  # it is not known which of the hosts get a rank


class Scheduled(NamedTuple):
    """The nodes on which the scheduler has started this command, where the job reads as fewer."""

    source: str
    nodes: int
    may_be_more: bool


class JobSpec(NamedTuple):
    frameworks: tuple[str, ...] = ()
    host: str | None = None
    port: int | None = None
    guessed_port: int | None = None  # a usual one, which the job may not use
    port_flag: str = "the job's own flag"
    min_nodes: int = 0  # 0 where the size is unknown
    max_nodes: int = 0
    rank: int | None = None  # that this node claims
    hosts: tuple[str, ...] = ()
    listed_as: str | None = None  # this node's name among them
    task: LocalTask = LocalTask()
    scheduler_id: str = ""
    run_id: str | None = None  # the launcher's own id for the job
    server: ServerKind = ServerKind.UNKNOWN
    starts_server: bool | None = None  # None where the node that the endpoint means does
    joins_endpoint_anyway: bool = False  # even if it has started a server of its own
    patience: float | None = None  # how long the job waits for its nodes
    waits_for_server: bool = False  # which another node starts, and the job cannot do without
    is_standalone: bool = False  # it needs no fixed endpoint
    no_meeting: str | None = None  # why its nodes cannot meet on its port
    starts_others: bool = False  # the command starts the other nodes itself
    remote: RemoteHosts | None = None  # those nodes, where they are known
    runs_alone: bool = False  # a batch script: it sees all the hosts, but runs on one
    caveat: str = ""  # why the scheduler may never bring all the nodes
    is_too_large: bool = False  # for its allocation, and nothing shows that it spans several
    leader_sets_size: bool = False  # so the other nodes' own numbers count for nothing
    scheduled: Scheduled | None = None
    scripts: tuple[str, ...] = ()  # the Python files that the command may run
    interception: Interception | None = None
    launcher: str = ""
    keeps_process_id: bool = False  # the launcher is the command itself, with no wrapper
    waiting_launcher: int = 0  # its process id, where it has started and waits in the hook
    details: Any = None  # the launcher's own reading of its command, for it and its framework
    variables: Mapping[str, str | None] = NOTHING  # that wrappers set, or with None, unset
    repairs: Mapping[str, str] = NOTHING  # the variables that --fix has set
    versions: Mapping[str, str] = NOTHING  # by package, where the user named one
    origins: Mapping[str, str] = NOTHING  # by field: where its value came from
    guesses: frozenset[str] = frozenset()  # the fields whose values are inferred, and not stated
    hidden_by: str = ""  # a wrapper in the command that netdiag cannot see through
    assumptions: tuple[Assumption, ...] = ()  # about what has no field here

    def given(self, origin: str, **values: Any) -> "JobSpec":
        """With those of the values that are not None, as stated by that origin."""
        known = {field: value for field, value in values.items() if value is not None}
        return self._replace(
            **known,
            origins={**self.origins, **dict.fromkeys(known, origin)},
            guesses=self.guesses - known.keys(),
        )

    def inferred(self, origin: str, **values: Any) -> "JobSpec":
        """The same for values that may be wrong, and so can stop no job."""
        job = self.given(origin, **values)
        known = (field for field, value in values.items() if value is not None)
        return job._replace(guesses=job.guesses.union(known))

    def assuming(self, assumption: Assumption) -> "JobSpec":
        return self._replace(assumptions=(*self.assumptions, assumption))

    @property
    def job_id(self) -> str:
        return self.scheduler_id + ("" if self.run_id is None else f" {self.run_id}")
