"""Tell a dial that fails from one that was unlucky, by trying it over several rounds. No I/O."""

from typing import NamedTuple

from netdiag.commands.peer_tests.requests import DialRequest
from netdiag.facts.node_facts import (
    BANDWIDTH,
    NAME,
    DialOutcome,
)

# A dial has failed once it failed alike in this many rounds, the last one starting this late.
ROUNDS_TO_CONFIRM, SECONDS_TO_CONFIRM = 3, 8.5
SECONDS_BETWEEN_ROUNDS = 1.0
# A dial whose outcome keeps changing counts as not tested after this long.
SECONDS_TO_GIVE_UP = 40.0
CONNECT_FAILURES = (DialOutcome.DROPPED, DialOutcome.REFUSED, DialOutcome.UNREACHABLE)
# No loss of packets can cause these.
CERTAIN = (DialOutcome.OK, DialOutcome.OWN_HOST, DialOutcome.PROXIED, DialOutcome.LINK_LOCAL)


class _Streak(NamedTuple):
    kind: DialOutcome
    rounds: int
    began: float  # the first round with this kind of outcome
    first_failure: float


class Confirmation:
    """Each round starts with a message from the leader, which proves that the node is online."""

    def __init__(self) -> None:
        self._streaks: dict[tuple[str, str, str, str], _Streak] = {}

    def settle(
        self, source: str, request: DialRequest, outcome: DialOutcome, began: float
    ) -> DialOutcome | None:
        """The dial's final outcome, or None if it needs another round. `began` is this round's."""
        key = source, request.node, request.purpose, request.host
        if outcome in CERTAIN or request.purpose in (NAME, BANDWIDTH):
            self._streaks.pop(key, None)
            return outcome
        # A dead neighbour gives silence and "unreachable" in turns.
        kind = CONNECT_FAILURES[0] if outcome in CONNECT_FAILURES else outcome
        streak = self._streaks.get(key) or _Streak(kind, 0, began, began)
        if streak.kind != kind:
            streak = _Streak(kind, 0, began, streak.first_failure)
        self._streaks[key] = streak = streak._replace(rounds=streak.rounds + 1)
        needed = 2 if outcome.is_untested else ROUNDS_TO_CONFIRM
        if streak.rounds >= needed and began - streak.began >= SECONDS_TO_CONFIRM:
            return outcome
        return DialOutcome.NO_REPLY if began - streak.first_failure >= SECONDS_TO_GIVE_UP else None
