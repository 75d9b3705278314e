"""A job as all of its nodes see it, and the explanation that one check gives for its hang."""

from collections.abc import Sequence
from typing import NamedTuple

from netdiag.core import fixes
from netdiag.core.causes import CauseKind
from netdiag.core.evidence import Assumption, doubt_of, weighed
from netdiag.core.findings import KINDS, Finding, Severity
from netdiag.engine.host.addresses import with_port
from netdiag.engine.resolution.routes import drawback_of
from netdiag.facts.views import JobProcess, JobView, NodeView, Owner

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
    # Ranks wait in a collective, which they may do for a good reason.
    is_a_wait: bool = False
    # The finding is the first line of the report, even if it names no cause.
    is_the_answer: bool = False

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
    # netdiag has looked at all hosts that the user or the scheduler named, and not only here.
    is_seen_from_outside: bool = False
    # The scheduler has just said that the job is running.
    is_known_to_run: bool = False

    @property
    def owner(self) -> Owner:
        return next((part.job.owner for part in self.parts if part.job.owner.id), Owner())

    def next_look(self, advice: str, if_all_were_seen: str) -> str:
        """A step that leads to the views of all nodes, or the other step if those are here."""
        if self.is_seen_from_outside:
            return if_all_were_seen
        if self.owner.id:
            return fixes.step(advice, fixes.command("netdiag", "why", "--job", self.owner.id))
        return fixes.alternative(advice, "netdiag why --hosts HOSTS")

    def who(self, part: Part, member: JobProcess) -> str:
        if len(self.nodes) > 1:
            return f"{member.label} on {part.node.hostname}"
        return member.label

    @property
    def workers(self) -> list[tuple[Part, JobProcess]]:
        return [(p, m) for p in self.parts for m in p.job.members if m.role == "worker"]

    @property
    def seconds_silent(self) -> float:
        return min(part.job.seconds_silent for part in self.parts)

    @property
    def has_waiting_rank(self) -> bool:
        """Whether a rank is seen to wait for others, or does nothing while the job is silent."""
        for part, member in self.workers:
            if not part.job.is_silent:
                continue
            if member.in_collective in ("yes", "setting-up"):
                return True
            if not (member.in_collective or part.job.is_active or "sleep" in member.waits_in):
                return True
        return False

    def node_at(self, address: str) -> NodeView | None:
        """The node that the address identifies, which a loopback or shared address does not."""
        if not address or drawback_of(address, None):
            return None
        holders = [node for node in self.nodes if address in node.addresses]
        return holders[0] if len(holders) == 1 else None

    def name_at(self, address: str, fallback: str = "") -> str:
        node = self.node_at(address)
        if node:
            return node.hostname
        peers = (peer for part in self.parts for peer in part.job.peer_hosts)
        return fallback or next((peer.name for peer in peers if peer.address == address), "")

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
