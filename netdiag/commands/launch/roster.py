"""Decide which hosts get which ranks. Nothing here does I/O, and the time is an argument."""

from collections.abc import Sequence

from netdiag.engine.cluster.hosts import Host, total_slots
from netdiag.engine.resolution.ranges import named


class Roster:
    def __init__(self, fewest: int, most: int | None, cooldown: float) -> None:
        self.fewest = fewest
        self.most = most
        self._cooldown = cooldown
        self._in_service: list[str] = []  # The host that has served longest comes first.
        self._failures: dict[str, int] = {}
        self._cooldown_ends: dict[str, float] = {}

    def assignment(self, hosts: Sequence[Host], now: float) -> list[Host]:
        """The hosts to use, with their slots. The oldest come first: rank 0 has the job's state."""
        seniority = {name: position for position, name in enumerate(self._in_service)}
        eligible = [host for host in hosts if not self._is_cooling_down(host, now)]
        eligible.sort(key=lambda host: seniority.get(host.name, len(seniority)))
        slots_left = self.most or total_slots(eligible)
        chosen = []
        for host in eligible:
            if slots_left == 0:
                break
            slots = min(host.slots, slots_left)
            chosen.append(host._replace(slots=slots))
            slots_left -= slots
        return chosen

    def _is_cooling_down(self, host: Host, now: float) -> bool:
        return self._cooldown_ends.get(host.name, now) > now

    def is_enough(self, assignment: Sequence[Host]) -> bool:
        return total_slots(assignment) >= self.fewest

    def started(self, assignment: Sequence[Host]) -> None:
        self._in_service = [host.name for host in assignment]

    def failed(self, name: str, now: float) -> float:
        """Begin the host's cool-down, and return its length in seconds.

        The length doubles with each failure, so that a dead host does not use up the restarts.
        """
        earlier_failures = self._failures.get(name, 0)
        self._failures[name] = earlier_failures + 1
        seconds: float = self._cooldown * 2 ** min(earlier_failures, 6)
        self._cooldown_ends[name] = now + seconds
        if seconds and name in self._in_service:
            self._in_service.remove(name)
        return seconds

    def shortage(self, hosts: Sequence[Host], now: float) -> str:
        slots = total_slots(self.assignment(hosts, now))
        cooling = [host.name for host in hosts if self._is_cooling_down(host, now)]
        reason = f", and {named(cooling)} cooling down after a failure" if cooling else ""
        return f"{slots:,} of the {self.fewest:,} slots that the job needs are there{reason}"
