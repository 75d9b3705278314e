"""One dial as its node is asked to make it, its result, and how long each step may take."""

from typing import NamedTuple

from netdiag.facts.node_facts import DialOutcome, Quality

CONNECT_SECONDS = 3.6  # past the second retransmission, and past ARP's three tries
REPLY_SECONDS = 10.0
STALL_SECONDS = 3.0  # for a full-size packet, beyond the round trips
LOOKUP_SECONDS = 12.0  # longer than a resolver takes to get past two dead servers
LONGEST_DIAL = LOOKUP_SECONDS + CONNECT_SECONDS + REPLY_SECONDS
DIALS_AT_ONCE = 256


class DialRequest(NamedTuple):
    purpose: str
    host: str
    port: int
    node: str  # the id of the node that must answer
    is_same_machine: bool
    wait: float = 0.0  # for a name that may not be published yet


class DialResult(NamedTuple):
    outcome: DialOutcome
    addresses: tuple[str, ...] = ()
    quality: Quality = Quality()
