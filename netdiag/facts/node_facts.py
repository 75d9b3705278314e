"""What the nodes of a job tell their leader. With the dials' results, it decides the verdict.

The names of these fields are the format of a saved meeting: add some, but rename none.
"""

from collections.abc import Callable, Hashable, Iterable
from enum import Enum
from typing import NamedTuple, TypeVar

from netdiag.core.evidence import Assumption
from netdiag.core.findings import Finding, NotRun
from netdiag.core.limits import MAX_ENDPOINTS
from netdiag.engine.host.addresses import is_address, is_loopback
from netdiag.engine.resolution.announce import Announcement
from netdiag.engine.resolution.ranges import named
from netdiag.facts.prediction import Prediction

Key = TypeVar("Key", bound=Hashable)
# A dial's purpose is the name of the framework that would make it, or one of these.
MASTER = "MASTER_ADDR"  # to the name that rank 0 hands out
ROUTE = "route"  # to the node's address on the network where the job met
NAME = "name"  # only a lookup of the node's name
BANDWIDTH = "bandwidth"  # a measurement, and no test of whether the job can connect
# The groups of traits. Those of LAYOUT often differ without harm.
VARIABLES, PACKAGES, LAYOUT, RDMA = "variables", "packages", "layout", "rdma"


class DialOutcome(str, Enum):
    PENDING = ""
    OK = "ok"
    DROPPED = "dropped"
    REFUSED = "closed or rejected"
    UNREACHABLE = "unreachable or rejected"
    LINK_LOCAL = "unreachable"
    OWN_HOST = "own-host"
    WRONG_NODE = "wrong-node"
    PROXIED = "proxied"
    STALLS = "stalls"
    UNRESOLVED = "unresolved"
    NO_REPLY = "no-reply"
    LOOKUP_TIMED_OUT = "lookup-timed-out"

    @property
    def is_untested(self) -> bool:
        """It shows neither that the job's connection would work, nor that it would fail."""
        return self in (DialOutcome.NO_REPLY, DialOutcome.LOOKUP_TIMED_OUT)


LOSS, THROUGHPUT = "packet loss", "throughput"
BETWEEN_NODES = "the checks between nodes"


class Trait(NamedTuple):
    """Something that should be the same on all nodes."""

    group: str
    name: str
    value: str


class Quality(NamedTuple):
    round_trip: float = 0.0  # the shortest, in seconds
    packets: int = 0
    lost: int = 0
    bits_per_second: float = 0.0  # only for BANDWIDTH
    is_cpu_bound: bool = False
    unmeasured: str = ""  # LOSS or THROUGHPUT, where the sender's kernel lacks the counter


class NodeFacts(NamedTuple):
    id: str  # of this one process
    port: int  # where it answers its peers' dials
    min_nodes: int
    max_nodes: int
    hostname: str = ""
    machine: str = ""  # the same for processes that share a network stack
    started: float = 0.0
    version: str = ""
    rank: int | None = None
    listed_as: str | None = None  # its name among the job's hosts
    leads: bool = False
    wants_fix: bool = False
    held: tuple[str, ...] = ()
    predictions: tuple[Prediction, ...] = ()
    good: Announcement | None = None  # on the network that it shares with the leader
    sort_key: str | None = None  # An elastic rendezvous chooses rank 0 by this.
    findings: tuple[Finding, ...] = ()
    not_run: tuple[NotRun, ...] = ()
    source: str = ""  # its end of the connection to the leader
    leader_at: str = ""  # the other end
    seen_as: str = ""  # its end as the leader sees it, which NAT can change
    host_findings: tuple[Finding, ...] = ()  # the warnings that it would give without a meeting
    traits: tuple[Trait, ...] = ()
    has_rdma: bool = False
    launcher_pid: int = 0  # 0 where it is not known before the launcher starts
    assumptions: tuple[Assumption, ...] = ()
    leader_sets_size: bool = False
    is_pod: bool = False  # with a name of its own, which DNS may publish late

    @property
    def name(self) -> str:
        return self.listed_as or self.hostname

    @property
    def is_behind_nat(self) -> bool:
        is_foreign = self.seen_as not in (self.source, *self.held)
        return is_foreign and not is_loopback(self.seen_as)

    def prediction(self, framework: str) -> Prediction | None:
        return next((p for p in self.predictions if p.name == framework), None)

    def is_sound(self) -> bool:
        """The checks trust this much of what a peer has sent, or a file holds."""
        addresses = [self.source, self.leader_at, self.seen_as]
        addresses += [link.address for p in self.predictions for link in p.links]
        are_named = all(p.name not in (MASTER, ROUTE, NAME, BANDWIDTH) for p in self.predictions)
        return all(map(is_address, addresses)) and are_named and 0 < self.port < 65536


class Dial(NamedTuple):
    source: int  # positions among the nodes
    target: int
    purpose: str
    host: str
    is_main: bool = True  # False where the job may get by without this connection
    outcome: DialOutcome = DialOutcome.PENDING
    addresses: tuple[str, ...] = ()  # what `host` resolved to at the source
    quality: Quality = Quality()

    @property
    def is_by_framework(self) -> bool:
        return self.purpose not in (MASTER, ROUTE, NAME, BANDWIDTH)

    @property
    def is_main_link(self) -> bool:
        """The job needs this connection, and it goes to an address, not a name."""
        return self.is_main and self.purpose not in (NAME, MASTER, BANDWIDTH)


class PeerResults(NamedTuple):
    """The nodes of a meeting or a fleet, and the results of the dials between them."""

    nodes: tuple[NodeFacts, ...]
    dials: tuple[Dial, ...] = ()
    # The nodes are a fleet, so none may count on the role that one job would give it.
    is_for_any_job: bool = False
    min_bandwidth: float | None = None

    def is_sound(self) -> bool:
        return all(node.is_sound() for node in self.nodes) and all(map(self._fits, self.dials))

    def _fits(self, dial: Dial) -> bool:
        if not (0 <= dial.source < len(self.nodes) and 0 <= dial.target < len(self.nodes)):
            return False
        if dial.purpose in (MASTER, NAME):
            return True
        offered = (ROUTE, BANDWIDTH, *(p.name for p in self.nodes[dial.target].predictions))
        return dial.purpose in offered and is_address(dial.host)


class MeetingRecord(NamedTuple):
    """All that the leader of a preflight has learnt."""

    nodes: tuple[NodeFacts, ...]
    # Hosts that a launcher starts by itself are checked at no endpoint, and await nobody.
    endpoint: str = ""
    min_nodes: int = 0
    max_nodes: int = 0
    hosts: tuple[str, ...] = ()  # that the job is known to have
    dials: tuple[Dial, ...] = ()
    waited: float = 0.0
    departed: tuple[str, ...] = ()  # came, and left while others gathered
    lost: tuple[str, ...] = ()  # left during the tests, and are needed
    rivals: tuple[str, ...] = ()  # hosts that hold a meeting of their own for this job
    strangers: tuple[str, ...] = ()  # who was turned away, and why
    caveat: str = ""  # why the scheduler may never bring all the nodes
    may_run_anyway: bool = False  # a node's absence does not prove that the job would fail
    other_version: str = ""  # of a node that could not take part
    abandoned: str = ""  # why the checks were given up
    not_run: tuple[NotRun, ...] = ()
    min_bandwidth: float | None = None
    is_too_large: bool = False  # for its allocation
    findings: tuple[Finding, ...] = ()  # that do not follow from the nodes and their dials

    @property
    def peer_results(self) -> PeerResults:
        return PeerResults(self.nodes, self.dials, min_bandwidth=self.min_bandwidth)

    def is_sound(self) -> bool:
        return self.peer_results.is_sound() and 0 <= self.min_nodes <= MAX_ENDPOINTS


def assumptions_in(nodes: Iterable[NodeFacts]) -> list[Assumption]:
    """All nodes get one verdict, so what any of them has assumed counts for all."""
    return list(dict.fromkeys(one for node in nodes for one in node.assumptions))


def names(nodes: Iterable[NodeFacts]) -> str:
    return named((node.name for node in nodes), 4)


def grouped(
    nodes: Iterable[NodeFacts], key: Callable[[NodeFacts], Key]
) -> dict[Key, list[NodeFacts]]:
    groups: dict[Key, list[NodeFacts]] = {}
    for node in nodes:
        groups.setdefault(key(node), []).append(node)
    return groups
