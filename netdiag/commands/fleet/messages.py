"""What the terminal asks of each host's agent, and the answers. Each is one line of JSON."""

import json
from typing import Any, NamedTuple

from netdiag.commands.peer_tests.requests import DialRequest, DialResult
from netdiag.core.codec import decode, packed
from netdiag.core.findings import Finding
from netdiag.facts.node_facts import NodeFacts
from netdiag.facts.views import NodeView


class DescribeHost(NamedTuple):
    token: str  # for the dials between the agents
    frameworks: tuple[str, ...]
    peers: tuple[str, ...]  # the route to one of them gives the host's address
    seconds: float
    variables: tuple[str, ...] = ()  # NAME=VALUE, which the job's launcher will pass on
    is_for_any_job: bool = True


class HostDescribed(NamedTuple):
    node: NodeFacts


class DialPeers(NamedTuple):
    requests: tuple[DialRequest, ...]


class PeersDialled(NamedTuple):
    results: tuple[DialResult, ...]


class Recount(NamedTuple):
    """Asks which error counters have grown since `DescribeHost`."""


class Recounted(NamedTuple):
    findings: tuple[Finding, ...]


class Look(NamedTuple):
    seconds: float


class Looked(NamedTuple):
    view: NodeView


class Failed(NamedTuple):
    error: str


def as_line(message: Any) -> bytes:
    return packed(message) + b"\n"


def from_line(line: bytes, *shapes: type) -> Any:
    """None for anything else, such as the output of a login script."""
    try:
        document = json.loads(line)
        return decode({s.__name__: s for s in shapes}[document["type"]], document["fields"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
