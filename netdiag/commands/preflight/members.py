"""Who has joined the leader, and which of them make up this meeting. No I/O."""

from dataclasses import dataclass

from netdiag.commands.preflight.meeting_config import MeetingConfig
from netdiag.commands.preflight.messages import CommandId
from netdiag.facts.node_facts import NodeFacts

# Processes of one attempt start closer together than this, on one machine.
SECONDS_BETWEEN_ATTEMPTS = 3.0


@dataclass(eq=False)
class Member:
    link: int  # its connection
    node: NodeFacts
    command: CommandId
    deadline: float
    is_described: bool = False

    def describe(self, node: NodeFacts) -> None:
        self.node = node._replace(id=self.node.id, seen_as=self.node.seen_as)
        self.is_described = True


class Members:
    def __init__(self, config: MeetingConfig, own_id: str, own_command: CommandId) -> None:
        self._config, self._own_id, self._own_command = config, own_id, own_command
        self.by_link: dict[int, Member] = {}
        self._by_id: dict[str, Member] = {}
        self._by_attempt: dict[tuple[str, object, str], Member] = {}
        self._chosen: list[Member] | None = []

    def earlier_connection_of(self, node: NodeFacts) -> Member | None:
        return self._by_id.get(node.id)

    def stale_attempt(self, member: Member) -> Member | None:
        """Of two runs of one command in one place on one machine, the earlier is left over."""
        key = _attempt_of(member)
        other = self._by_attempt.get(key) if key[1] is not None else None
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
        """The others are further tasks of a host, or belong to another command."""
        if self._chosen is None:
            self._chosen = self._choose()
        return self._chosen

    def has_other_command(self) -> bool:
        own = self._own_command.without_numbers
        return any(member.command.without_numbers != own for member in self.chosen())

    def _choose(self) -> list[Member]:
        config, own = self._config, self._own_command

        def preference(member: Member) -> tuple[bool, bool, bool]:
            is_unlike = member.command.without_numbers != own.without_numbers
            return member.node.id != self._own_id, member.command != own, is_unlike

        first_in: dict[str, Member] = {}
        chosen = []
        for member in sorted(self.by_link.values(), key=preference):
            first = first_in.setdefault(member.node.listed_as or member.node.machine, member)
            # Under a launcher, each of its processes is a node, even on one host.
            is_one_a_host = (
                config.hosts and member.node.listed_as and not config.is_read_from_launcher
            )
            is_other_job = not config.is_jobs_port and (
                first.command.without_numbers != member.command.without_numbers
            )
            if first is member or not (is_one_a_host or is_other_job):
                chosen.append(member)
        order = {host: position for position, host in enumerate(config.hosts)}

        def position(member: Member) -> tuple[int, int, int, str]:
            node = member.node
            return node.rank or 0, order.get(node.listed_as or "", 0), len(node.name), node.name

        # One too many may take part, since a surplus node may be what is wrong.
        return sorted(chosen[: config.max_nodes + 1], key=position)


def _attempt_of(member: Member) -> tuple[str, object, str]:
    node = member.node
    return node.machine, node.listed_as if node.rank is None else node.rank, member.command.exact
