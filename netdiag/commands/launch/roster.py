"""Which hosts get which ranks. No I/O, and the time is an argument."""

from collections.abc import Sequence

from netdiag.engine.cluster.hosts import Host
from netdiag.engine.resolution.ranges import named


class Roster:
    def __init__(self, fewest: int, most: int | None, cooldown: float) -> None:
        self.fewest, self.most = fewest, most
        self._cooldown = cooldown
        self._in_service: list[str] = []  # oldest first
        self._failures: dict[str, int] = {}
        self._back_at: dict[str, float] = {}

    def assignment(self, hosts: Sequence[Host], now: float) -> list[Host]:
        """The oldest hosts come first, since rank 0 is the one that has the job's state."""
        seniority = {name: position for position, name in enumerate(self._in_service)}
        eligible = [host for host in hosts if self._back_at.get(host.name, now) <= now]
        chosen, room = [], self.most or sum(host.slots for host in eligible)
        for host in sorted(eligible, key=lambda host: seniority.get(host.name, len(seniority))):
            if room:
                chosen.append(host._replace(slots=min(host.slots, room)))
                room -= chosen[-1].slots
        return chosen

    def is_enough(self, assignment: Sequence[Host]) -> bool:
        return sum(host.slots for host in assignment) >= self.fewest

    def started(self, assignment: Sequence[Host]) -> None:
        self._in_service = [host.name for host in assignment]

    def failed(self, name: str, now: float) -> float:
        """Returns the cool-down, which doubles so that a dead host does not use up the restarts."""
        self._failures[name] = count = self._failures.get(name, 0) + 1
        seconds: float = self._cooldown * 2 ** min(count - 1, 6)
        self._back_at[name] = now + seconds
        if seconds and name in self._in_service:
            self._in_service.remove(name)
        return seconds

    def shortage(self, hosts: Sequence[Host], now: float) -> str:
        slots = sum(host.slots for host in self.assignment(hosts, now))
        cooling = [host.name for host in hosts if self._back_at.get(host.name, now) > now]
        reason = f", and {named(cooling)} cooling down after a failure" if cooling else ""
        return f"{slots:,} of the {self.fewest:,} slots that the job needs are there{reason}"
