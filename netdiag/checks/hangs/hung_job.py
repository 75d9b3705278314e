"""A job as all of its nodes see it, and the explanation that one check gives for its hang."""

from collections.abc import Sequence
from typing import NamedTuple

from netdiag.core.causes import CauseKind
from netdiag.core.evidence import Assumption, doubt_of, weighed
from netdiag.core.findings import KINDS, Finding, Severity
from netdiag.engine.host.addresses import with_port
from netdiag.engine.resolution.routes import drawback_of
from netdiag.facts.views import JobProcess, JobView, NodeView

SECONDS_UNTIL_OVERDUE = 300.0


class Explanation(NamedTuple):
    finding: Finding
    hosts: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    # The host checks of these nodes may show the reason.
    nodes_to_check: tuple[str, ...] = ()
    is_a_guess: bool = False
    # The check sets this where it knows better than the finding's kind does.
    exact_cause: CauseKind | None = None

    @property
    def cause(self) -> CauseKind:
        return self.exact_cause or KINDS[self.finding.id].cause

    def assuming(self, assumptions: Sequence[Assumption]) -> "Explanation":
        """This explanation, marked as a guess if its finding rests on one of the assumptions."""
        if doubt_of(self.finding, assumptions) is None:
            return self
        return self._replace(finding=weighed(self.finding, assumptions), is_a_guess=True)


class Part(NamedTuple):
    """The job on one node."""

    node: NodeView
    job: JobView


class HungJob(NamedTuple):
    parts: Sequence[Part]
    # These include the nodes on which the job does not run.
    nodes: Sequence[NodeView]

    def who(self, part: Part, member: JobProcess) -> str:
        if len(self.nodes) > 1:
            return f"{member.label} on {part.node.hostname}"
        return member.label

    def node_at(self, address: str) -> NodeView | None:
        """The node that the address identifies, which a loopback or shared address does not."""
        if not address or drawback_of(address, None):
            return None
        holders = [node for node in self.nodes if address in node.addresses]
        return holders[0] if len(holders) == 1 else None

    def name_at(self, address: str, fallback: str = "") -> str:
        node = self.node_at(address)
        return node.hostname if node else fallback

    def place(self, name: str, address: str, port: int) -> str:
        endpoint = with_port(address or name, port)
        return f"{name} ({endpoint})" if name and address and name != address else endpoint


def lateness(job: JobView, seconds: float) -> Severity:
    """The severity of a wait that has lasted for so many seconds."""
    limit = SECONDS_UNTIL_OVERDUE
    if job.patience:
        limit = min(limit, job.patience / 2)
    return "warning" if seconds >= limit else "info"


def waiting(member: JobProcess) -> str:
    """The words that go before "for" in a sentence like "rank 0 has waited 40 s for n2"."""
    seconds = member.seconds_waiting
    return f"has waited {span(seconds)}" if seconds >= 1 else "is waiting"


def span(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
