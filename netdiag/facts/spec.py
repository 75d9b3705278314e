"""Where a job's nodes meet, how many they are, which one this is, and which frameworks run."""

from collections.abc import Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from netdiag.core.evidence import Assumption
from netdiag.core.limits import MAX_SECONDS
from netdiag.engine.cluster.hosts import Host

Details = TypeVar("Details")
NOTHING: Mapping[str, Any] = MappingProxyType({})


class ServerKind(Enum):
    """What the job itself will have on its port."""

    UNKNOWN = auto()
    # netdiag recognises the server, and only this job uses it.
    OWN = auto()
    # netdiag recognises the server, but the job would also use one that another job has started.
    SHARED = auto()
    # The server may run before the job does, as a Ray head does.
    STANDING = auto()


class LocalTask(NamedTuple):
    """This process among the job's tasks on its host."""

    position: int = 0
    on_this_host: int = 1
    in_the_job: int | None = None
    # All the tasks of one launch have the same id.
    launch_id: str = ""


class Interception(NamedTuple):
    """A launcher that the command will start later, for preflight's hook to check."""

    # This names the launcher in words. It is empty if the command may start one, but names none.
    launcher: str = ""
    # This says where a launcher may get past the hook, and how.
    doubt: str | None = None
    # The hook can reach a launcher, and does the command no harm.
    is_possible: bool = False
    # The script joins PYTHONPATH to other paths only if it is set.
    guards_python_path: bool = False

    @property
    def is_certain(self) -> bool:
        return bool(self.launcher) and self.is_possible and not self.doubt


class RemoteHosts(NamedTuple):
    """Where a launcher will start the job from this node, and how."""

    hosts: tuple[Host, ...]
    ssh: tuple[str, ...] = ("ssh",)
    # This names the transport. With None, the launcher uses the scheduler if there is one.
    via: str | None = None
    frameworks: tuple[str, ...] = ()
    # The launcher passes these on to the hosts. Each is written as NAME=VALUE.
    variables: tuple[str, ...] = ()
    # This pattern matches the names of the further variables that --fix may set.
    can_pass: str = ""
    # It is not known which of the hosts get a rank.
    may_leave_some_idle: bool = False


class Scheduled(NamedTuple):
    """The nodes on which the scheduler has started this command, if the job seems to have fewer."""

    source: str
    nodes: int
    may_be_more: bool


class JobServer(NamedTuple):
    """The server at which the job's nodes meet, and how they treat it."""

    kind: ServerKind = ServerKind.UNKNOWN
    # This is a usual port, which the job may not use.
    guessed_port: int | None = None
    # A fix tells the user to choose another port with this.
    port_flag: str = "the job's own flag"
    # This is the launcher's own id for the job.
    run_id: str | None = None
    # This node starts the server. With None, the host that the endpoint refers to starts it.
    starts_here: bool | None = None
    # This node connects to the endpoint even if it has started a server of its own.
    joins_endpoint_anyway: bool = False
    # The job waits this many seconds for its nodes.
    patience: float | None = None
    # Another node starts the server, and this one cannot do without it.
    is_awaited: bool = False
    # The job needs no fixed endpoint.
    is_standalone: bool = False
    # The leader's size counts, and the other nodes' own numbers do not.
    leader_sets_size: bool = False


class Allocation(NamedTuple):
    """What the scheduler has given the job, and this process's place in that."""

    scheduler_id: str = ""
    task: LocalTask = LocalTask()
    # This is a batch script, which sees all the hosts but runs on one.
    runs_alone: bool = False
    # This says why the scheduler may never bring all the nodes.
    caveat: str = ""
    # The job needs more nodes than this allocation has, and nothing shows that it spans several.
    is_too_small: bool = False
    scheduled: Scheduled | None = None
    # The scheduler gathers the output of this many tasks into one log. It is 0 if it gathers none.
    tasks_in_one_log: int = 0
    # This is the first of the tasks that write to that log.
    is_first_in_log: bool = True
    # The host where the job meets runs one of those tasks.
    is_endpoint_in_log: bool = False


class JobCommand(NamedTuple):
    """What the job's command line runs, and with which settings."""

    # This is the name of the launcher that has read the command.
    launcher: str = ""
    # This is that launcher's own record of the command. Read it through `details_as`.
    details: object = None
    # The command starts the other nodes itself. `remote` has them, where they are known.
    starts_others: bool = False
    remote: RemoteHosts | None = None
    # The command may run these Python files.
    scripts: tuple[str, ...] = ()
    interception: Interception | None = None
    # No wrapper stands before the launcher, so it will have netdiag's process id.
    keeps_process_id: bool = False
    # This is the process id of a launcher that has started, and waits in preflight's hook.
    waiting_launcher: int = 0
    # This names a wrapper in the command that netdiag cannot see through.
    hidden_by: str = ""
    # Wrappers set these variables, and unset those whose value is None.
    variables: Mapping[str, str | None] = NOTHING
    # --fix has set these variables.
    repairs: Mapping[str, str] = NOTHING
    # The job runs these versions of packages, whatever netdiag's own Python has.
    versions: Mapping[str, str] = NOTHING

    def details_as(self, kind: type[Details]) -> Details | None:
        return self.details if isinstance(self.details, kind) else None


class JobSpec(NamedTuple):
    # Set the values of this first group through `given` or `inferred`, which note their origin.
    frameworks: tuple[str, ...] = ()
    host: str | None = None
    port: int | None = None
    # Both sizes are 0 if the size is unknown.
    min_nodes: int = 0
    max_nodes: int = 0
    # This node claims this rank.
    rank: int | None = None
    hosts: tuple[str, ...] = ()
    # This is this node's name in `hosts`.
    listed_as: str | None = None

    # For each field of the first group, this says where its value came from.
    origins: Mapping[str, str] = NOTHING
    # The values of these fields are inferred, and not stated.
    guesses: frozenset[str] = frozenset()
    # netdiag has also assumed these, about things that have no field here.
    assumptions: tuple[Assumption, ...] = ()
    # This says why the nodes cannot meet on the job's port.
    no_meeting: str | None = None

    server: JobServer = JobServer()
    allocation: Allocation = Allocation()
    command: JobCommand = JobCommand()

    def given(self, origin: str, **values: Any) -> "JobSpec":
        """Set the values that are not None, as stated by that origin."""
        known = {field: value for field, value in values.items() if value is not None}
        return self._replace(
            **known,
            origins={**self.origins, **dict.fromkeys(known, origin)},
            guesses=self.guesses - known.keys(),
        )

    def inferred(self, origin: str, **values: Any) -> "JobSpec":
        """Set the values that are not None, as guesses. A guess can stop no job."""
        job = self.given(origin, **values)
        known = (field for field, value in values.items() if value is not None)
        return job._replace(guesses=job.guesses.union(known))

    def assuming(self, assumption: Assumption) -> "JobSpec":
        return self._replace(assumptions=(*self.assumptions, assumption))

    def with_server(self, **values: Any) -> "JobSpec":
        server = self.server._replace(**values)
        if server.patience is not None and server.patience > MAX_SECONDS:
            # A job may wait for ever, but no message between the nodes can carry infinity.
            server = server._replace(patience=MAX_SECONDS)
        return self._replace(server=server)

    def with_allocation(self, **values: Any) -> "JobSpec":
        return self._replace(allocation=self.allocation._replace(**values))

    def with_command(self, **values: Any) -> "JobSpec":
        return self._replace(command=self.command._replace(**values))

    @property
    def job_id(self) -> str:
        if self.server.run_id is None:
            return self.allocation.scheduler_id
        return f"{self.allocation.scheduler_id} {self.server.run_id}"
