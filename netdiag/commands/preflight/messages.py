"""What the leader and the members of a meeting say to each other, after the handshake."""

from typing import NamedTuple, get_args

from netdiag.commands.peer_tests.requests import DialRequest, DialResult
from netdiag.commands.preflight.verdict import PreflightVerdict
from netdiag.facts.node_facts import NodeFacts
from netdiag.integrations.rendezvous import RepairRequest


class CommandId(NamedTuple):
    """Hashes that tell jobs apart where nothing else does. The command itself may be secret."""

    exact: str = ""
    without_numbers: str = ""  # This is the same on nodes that differ only in a rank or an address.


class Join(NamedTuple):
    node: NodeFacts  # This holds only the facts that need no lookup.
    seconds_left: float
    command: CommandId = CommandId()


class Described(NamedTuple):
    node: NodeFacts


class Dialled(NamedTuple):
    round: int
    results: tuple[DialResult, ...]


class Repaired(NamedTuple):
    round: int
    node: NodeFacts
    has_changed: bool
    has_moved: bool  # The node will reach the tracker by another address.


class Crashed(NamedTuple):
    error: str


class Waiting(NamedTuple):
    text: str
    seconds: float  # The leader's next message comes within this time.


class DialRound(NamedTuple):
    round: int
    requests: tuple[DialRequest, ...]
    seconds: float  # The leader's next message comes within this time.


class RepairRound(NamedTuple):
    round: int
    request: RepairRequest
    seconds: float  # The leader's next message comes within this time.


class Decided(NamedTuple):
    verdict: PreflightVerdict


class Superseded(NamedTuple):
    """A later run of the same command on the same machine has replaced this member."""


class Deferred(NamedTuple):
    """This meeting was another command's. The member should look for the next one."""


class Ping(NamedTuple):
    """This makes a member's kernel repeat the reset by which that member closed its connection."""


ToLeader = Join | Described | Dialled | Repaired | Crashed
ToMember = Waiting | DialRound | RepairRound | Decided | Superseded | Deferred | Ping
TO_MEMBER = get_args(ToMember)
