"""Who has joined the leader, and which of them make up this meeting. No I/O."""

from dataclasses import dataclass
from typing import NamedTuple

from netdiag.commands.preflight.meeting_config import MeetingConfig
from netdiag.commands.preflight.messages import CommandId
from netdiag.facts.node_facts import NodeFacts

# Processes of one attempt start closer together than this, on one machine.
SECONDS_BETWEEN_ATTEMPTS = 3.0


@dataclass(eq=False)
class Member:
    link: int  # The leader's server gives each connection such a number.
    node: NodeFacts
    command: CommandId
    deadline: float
    is_described: bool = False

    def describe(self, node: NodeFacts) -> None:
        self.node = node._replace(id=self.node.id, seen_as=self.node.seen_as)
        self.is_described = True


class _AttemptKey(NamedTuple):
    """What two attempts to start the same node have in common."""

    machine: str
    rank_or_name: int | str | None
    command: str


class Members:
    def __init__(self, config: MeetingConfig, own_id: str, own_command: CommandId) -> None:
        self._config = config
        self._own_id = own_id
        self._own_command = own_command
        self.by_link: dict[int, Member] = {}
        self._by_id: dict[str, Member] = {}
        self._by_attempt: dict[_AttemptKey, Member] = {}
        self._chosen: list[Member] | None = []  # None means that they must be chosen again.

    def earlier_connection_of(self, node: NodeFacts) -> Member | None:
        return self._by_id.get(node.id)

    def stale_attempt(self, member: Member) -> Member | None:
        """The leftover of an earlier attempt, if any. It may be `member` itself.

        If one machine runs one command twice, as the same rank or host, the earlier is left over.
        """
        key = _attempt_of(member)
        if key.rank_or_name is None:
            return None
        other = self._by_attempt.get(key)
        if not other or other.link not in self.by_link:
            return None
        if abs(other.node.started - member.node.started) <= SECONDS_BETWEEN_ATTEMPTS:
            return None
        return min(other, member, key=lambda candidate: candidate.node.started)

    def add(self, member: Member) -> None:
        self.by_link[member.link] = self._by_id[member.node.id] = member
        self._by_attempt[_attempt_of(member)] = member
        self._chosen = None

    def remove(self, member: Member) -> None:
        del self.by_link[member.link], self._by_id[member.node.id]
        self._chosen = None

    def chosen(self) -> list[Member]:
        """The members that make up this meeting, in the job's order.

        The others are further tasks of a host, or belong to another command.
        """
        if self._chosen is None:
            self._chosen = self._choose()
        return self._chosen

    def has_other_command(self) -> bool:
        own = self._own_command.without_numbers
        return any(member.command.without_numbers != own for member in self.chosen())

    def _choose(self) -> list[Member]:
        config = self._config
        first_by_host: dict[str, Member] = {}
        chosen = []
        for member in sorted(self.by_link.values(), key=self._preference):
            first = first_by_host.setdefault(member.node.listed_as or member.node.machine, member)
            if first is member or self._may_share_a_host(member, first):
                chosen.append(member)
        order = {host: position for position, host in enumerate(config.hosts)}

        def position(member: Member) -> tuple[int, int, int, str]:
            node = member.node
            return node.rank or 0, order.get(node.listed_as or "", 0), len(node.name), node.name

        # One too many may take part, since a surplus node may be what is wrong.
        return sorted(chosen[: config.max_nodes + 1], key=position)

    def _preference(self, member: Member) -> tuple[bool, bool, bool]:
        """Sort the leader's own node first, then those with its command, then similar ones."""
        own = self._own_command
        is_unlike = member.command.without_numbers != own.without_numbers
        return member.node.id != self._own_id, member.command != own, is_unlike

    def _may_share_a_host(self, member: Member, first: Member) -> bool:
        """True if `member` is a node of this job too, although `first` comes from the same host."""
        config = self._config
        # Under a launcher, each of its processes is a node, even on one host.
        if config.hosts and member.node.listed_as and not config.is_read_from_launcher:
            return False
        # On netdiag's own port, another command means another job.
        is_same_command = first.command.without_numbers == member.command.without_numbers
        return config.is_jobs_port or is_same_command


def _attempt_of(member: Member) -> _AttemptKey:
    node = member.node
    rank_or_name = node.listed_as if node.rank is None else node.rank
    return _AttemptKey(node.machine, rank_or_name, member.command.exact)
