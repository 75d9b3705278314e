"""What a framework, a launcher and a scheduler declare. docs/architecture.md has examples.

A subclass with a `name`, in any module of `frameworks/`, `launchers/` or `schedulers/`, is found
and used. Every default here means "nothing special".
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from netdiag.core import fixes
from netdiag.core.findings import CheckResults, Finding, NotRun
from netdiag.engine.cluster.hosts import Cluster, Host
from netdiag.engine.host.addresses import is_address
from netdiag.engine.host.system import System, Undecided
from netdiag.engine.probes.identify import Answer
from netdiag.engine.resolution.announce import Announcement
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.engine.resolution.verdicts import NameVerdict
from netdiag.facts.node_facts import Dial, NodeFacts, Trait
from netdiag.facts.occupants import Obstacle
from netdiag.facts.prediction import Prediction
from netdiag.facts.spec import NOTHING, JobSpec, ServerKind
from netdiag.integrations.signature import Signature

LAST = 1000  # the default `order`
MAX_LINKS_DIALLED = 8
# In a RepairRequest: peers could not use this node's own address.
OWN_ADDRESS = "own-address"

# Sends a question to the job's port, and reads until the second argument accepts the answer.
Ask = Callable[[bytes, Callable[[bytes], object]], Answer]


class Reading(NamedTuple):
    """What a framework itself makes of an endpoint or of this host, for `--for`."""

    results: CheckResults = CheckResults()
    facts: Mapping[str, object] = NOTHING  # for JSON, under the framework's name
    row: tuple[str, str] | None = None  # a label and a text, above the table of predictions
    note: str | None = None  # below it
    traits: tuple[Trait, ...] = ()  # to compare between nodes


class Predictions(NamedTuple):
    predictions: list[Prediction]
    readings: Mapping[str, Reading] = NOTHING  # by framework, of the first endpoint or the host


class RepairRequest(NamedTuple):
    failed: tuple[str, ...]  # the purposes of the failed dials of all nodes, and OWN_ADDRESS
    address: str  # this node's, on the network where the nodes met
    leader: str


class Integration:
    """A subclass's docstring is its row in docs/support.md."""

    name = ""  # in flags, reports and JSON
    title = ""  # as its makers write it
    order = LAST  # in tables, and in which the integrations of a kind are asked
    tested_with = ""  # the real program that the tests run, with its version
    signatures: tuple[Signature, ...] = ()  # of the lines by which its logs show a cause


class Framework(Integration):
    aliases: tuple[str, ...] = ()
    # Variables that make its trouble a warning in `whoami`. Preflight goes by `is_detected`.
    signs_of_use: tuple[str, ...] = ()
    script_pattern: str | None = None  # in a Python script that starts it on several nodes
    is_fallback = False  # `is_detected` counts only if no other framework is detected
    # A pattern for log lines that say whom it dials; its group `peer` matches for a peer.
    dial_context: str | None = None
    explains_better: tuple[str, ...] = ()  # ids of the host's findings that its own ones replace
    often_used_with: tuple[str, ...] = ()  # frameworks whose trouble is then worth a warning
    packages: tuple[str, ...] = ()  # whose versions `fleet` compares
    variable_prefix: str | None = None  # and likewise the variables that begin so
    harmless_variables: tuple[str, ...] = ()  # after the prefix; only their values are shown
    server = ServerKind.UNKNOWN
    reads_master_variables = False
    announces_name = False  # peers resolve what it announces, and only rank 0's counts
    workers_go_by_route = False  # given a coordinator, a worker is its end of that connection
    # By the address whose route it takes its own from: its command with an `{address}` instead.
    route_advice: Mapping[str, str] = NOTHING
    coordinator_variable: str | None = None
    binds_one_address = False  # so it misses what a sidecar's proxy passes on to loopback
    mixes_ip_versions = False
    data_loaders: tuple[str, ...] = ()  # the names of the child processes that feed a worker
    connects_lazily = False  # so a rank may dial another long after the job has started
    needs_every_link = False  # and not just its first
    address_variables: tuple[str, ...] = ()  # by which it chooses its address
    meeting_pattern: str | None = None  # in a program that may choose its own endpoint or size
    dies_at_a_stranger = False  # its client does not try again once another server has answered

    def predict(self, system: System, job: JobSpec) -> Prediction:
        """The address that it would announce on this host."""
        raise Undecided("this version of netdiag does not know the framework")

    def pin(self, good: Announcement) -> dict[str, str]:
        """The variables that make it use this address. They are its fix, and --fix sets them."""
        return {}

    def flag(self, good: Announcement) -> str:
        """The fix where no variable does that: the words to add to its command."""
        return good.address

    def fix(self, prediction: Prediction, good: Announcement) -> str:
        if not (variables := self.pin(good)):
            return fixes.alternative(f"Give {self.title} this:", self.flag(good))
        what = "its address" if good.address in variables.values() else "the interface"
        exports = map(fixes.export, variables, variables.values())
        return fixes.step(f"Tell {self.title} {what}:", *exports)

    def fix_for_every_node(self, prediction: Prediction) -> str | None:
        """For one that announces names: make each node announce an address."""
        return None

    def is_detected(self, system: System) -> bool:
        """Whether the variables alone show that this is the job's framework."""
        return False

    def is_used_by(self, system: System, script: str) -> bool:
        return bool(self.script_pattern and re.search(self.script_pattern, script, re.M))

    def may_be_replaced(self, script: str, command: Sequence[str]) -> bool:
        """For one that is taken by default: whether the job shows signs of choosing another."""
        return False

    def brings(self, system: System, chosen: Sequence[str]) -> tuple[str, ...]:
        """The other frameworks that its workers talk through."""
        return ()

    def complete(self, system: System, job: JobSpec) -> JobSpec:
        """Add the endpoint and size that it would work out, where no launcher gives them."""
        return job

    def proxy_clients(self, system: System, job: JobSpec) -> tuple[str, ...]:
        """Which of `job.settings.HTTP` and `GRPC` it speaks between nodes."""
        return ()

    def worker_address(self, system: System, source: str | None) -> str | None:
        """For `workers_go_by_route`, where `source` is this host's towards the coordinator."""
        return source

    def not_run(self, system: System, job: JobSpec) -> tuple[NotRun, ...]:
        return ()

    def refusal(self, system: System, job: JobSpec) -> Finding | None:
        """What is wrong with the launch line itself, so that no meeting is needed."""
        return None

    def read_endpoint(
        self,
        system: System,
        job: JobSpec,
        first: Endpoint,
        written: Sequence[str],
        name: NameVerdict,
    ) -> Reading:
        return Reading()

    def read_host(self, system: System, job: JobSpec) -> Reading:
        """What it depends on here beyond its address, such as RDMA."""
        return Reading()

    def describe(self, system: System, job: JobSpec, node: NodeFacts, is_meant: bool) -> NodeFacts:
        """Add what it needs to compare nodes. `is_meant`: this host should start the server."""
        return node

    def addresses_to_dial(self, node: NodeFacts, prediction: Prediction) -> list[str] | None:
        """Where peers will connect to the node. None for its address on the job's network."""
        if self.workers_go_by_route:
            return None
        addresses = [link.address for link in prediction.links[:MAX_LINKS_DIALLED]]
        return addresses or [a for a in [prediction.address] if a and is_address(a)]

    def unneeded_dials(self, nodes: Sequence[NodeFacts], dials: Sequence[Dial]) -> Iterable[Dial]:
        """Who dials whom: those of its dials that the job would never make."""
        return ()

    def compare(self, nodes: Sequence[NodeFacts]) -> Iterable[Finding]:
        return ()

    def repair(
        self, system: System, job: JobSpec, node: NodeFacts, request: RepairRequest
    ) -> dict[str, str | None]:
        """More variables for --fix to try. None stands for one that the user has set."""
        return {}

    def recognise_server(
        self, system: System, job: JobSpec, endpoint: str, greeting: bytes, ask: Ask
    ) -> Obstacle | None:
        """Whether its server has the port. `greeting` is empty where that is silent."""
        return None

    def is_connecting(self, threads: Collection[str]) -> bool:
        """Whether the names of a worker's threads show that it still waits for its peers."""
        return False

    def has_met(self, threads: Collection[str]) -> bool:
        """Whether they show that it has found all its peers at the job's meeting point."""
        return False

    def arrivals(self, system: System, job: JobSpec, ask: Ask) -> Sequence[str]:
        """The nodes that have come, if its server can be asked that without harm."""
        return ()

    def fix_for_missing_server(self, job: JobSpec) -> str | None:
        """For a node that should have started the job's server, and has not."""
        return None

    def is_client(self, opening: bytes) -> bool:
        """Whether a connection that opens with these bytes, up to six, comes from its client."""
        return False


class Unwrapped(NamedTuple):
    """The commands inside a wrapper such as `env`. The first that is a job counts."""

    commands: Sequence[Sequence[str]]
    variables: Mapping[str, str | None] = NOTHING
    hidden_by: str = ""  # the wrapper's name, if it may change more than those variables


class Launcher(Integration):
    # How a script calls it. It must be a Python program, for preflight's hook to reach it.
    called_as: tuple[str, ...] = ()
    front_ends: tuple[str, ...] = ()  # the same, for programs that start another launcher
    # The variables that give a task's place on its host, the number there, and the number in all.
    task_variables: tuple[tuple[str, str, str], ...] = ()
    launch_id_variables: tuple[str, ...] = ()
    gathers_before_workers = False  # so while it has no child process, it waits for other nodes

    def read(
        self, system: System, command: Sequence[str], job: JobSpec
    ) -> JobSpec | Unwrapped | None:
        """None unless `command[0]` is this launcher. `job` holds what is known so far."""
        return None

    def read_variables(self, system: System, job: JobSpec) -> JobSpec | None:
        """The job that it would start, where only its variables are given and no command."""
        return None

    def apply(self, command: list[str], job: JobSpec, variables: dict[str, str]) -> None:
        """Change the command or the variables of --fix in place, where one would beat the other."""


class StartsOtherNodes(Launcher):
    """A launcher that runs on one node only, so that no other node will come to a meeting."""

    programs: Collection[str] = ()  # a name, or a name and its subcommand

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        name = command[0].rpartition("/")[2]
        words = (name, " ".join([name, *command[1:2]]))
        return next((started_by(word, job) for word in words if word in self.programs), None)


def started_by(program: str, job: JobSpec) -> JobSpec:
    reason = f"{program} starts the other nodes itself, so put netdiag behind it to check them"
    return job.given(program, starts_others=True, no_meeting=reason)


class Scheduler(Integration):
    """Those that know the hosts should come first. One without a title is left out of messages."""

    transport: str | None = None  # its value of --via, if it can run a command on a host
    reads_the_jobs_variables = False  # and so can confirm another scheduler's hosts

    def read(self, system: System) -> Cluster | None:
        raise NotImplementedError

    def is_best_transport(self, system: System) -> bool:
        return False

    def command_prefix(self, system: System, host: Host) -> list[str]:
        raise NotImplementedError
