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
    nodes_to_check: tuple[str, ...] = ()  # whose own findings may show the reason
    is_a_guess: bool = False
    # The check sets this where it knows better than the finding's kind does.
    exact_cause: CauseKind | None = None

    @property
    def cause(self) -> CauseKind:
        return self.exact_cause or KINDS[self.finding.id].cause

    def assuming(self, assumptions: Sequence[Assumption]) -> "Explanation":
        if doubt_of(self.finding, assumptions) is None:
            return self
        return self._replace(finding=weighed(self.finding, assumptions), is_a_guess=True)


class Part(NamedTuple):
    """The job on one node."""

    node: NodeView
    job: JobView


class HungJob(NamedTuple):
    parts: Sequence[Part]
    nodes: Sequence[NodeView]  # also those on which the job does not run

    def who(self, part: Part, member: JobProcess) -> str:
        return member.label + f" on {part.node.hostname}" * (len(self.nodes) > 1)

    def node_at(self, address: str) -> NodeView | None:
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
    limit = min(SECONDS_UNTIL_OVERDUE, (job.patience or 2 * SECONDS_UNTIL_OVERDUE) / 2)
    return "warning" if seconds >= limit else "info"


def waiting(member: JobProcess) -> str:
    """To go before "for", as in "has waited 40 s for n2"."""
    seconds = member.seconds_waiting
    return f"has waited {span(seconds)}" if seconds >= 1 else "is waiting"


def span(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
