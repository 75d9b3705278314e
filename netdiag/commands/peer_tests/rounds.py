"""The rounds of dials between nodes, for preflight and for `fleet`. No I/O.

The caller sends each round's requests and passes the results back, until `is_settled`. A dial that
is unsettled when the caller stops counts as not tested, however often it has failed.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from netdiag.commands.peer_tests.bandwidth_plan import next_measurements
from netdiag.commands.peer_tests.confirmation import SECONDS_BETWEEN_ROUNDS, Confirmation
from netdiag.commands.peer_tests.plan import plan_bridges, plan_retests
from netdiag.commands.peer_tests.requests import (
    DIALS_AT_ONCE,
    LONGEST_DIAL,
    DialRequest,
    DialResult,
)
from netdiag.facts.node_facts import BANDWIDTH, Dial, DialOutcome, NodeFacts

# The first round shows the suspects, and their retests show whether the nodes have split.
LAST_ROUND_OF_BRIDGES = 3


class Round(NamedTuple):
    requests: dict[int, tuple[DialRequest, ...]]  # by the position of the node that dials
    seconds: float  # the longest that a node can take for them


class DialRounds:
    def __init__(
        self,
        nodes: Sequence[NodeFacts],
        dials: Sequence[Dial],
        wait_for_name: Callable[[Dial, float], float] = lambda dial, now: 0.0,
    ) -> None:
        self._awaited: dict[int, list[int]] = {}  # by node: the positions of its open dials
        self.next_round = 0.0  # the earliest time for it
        self._nodes, self._dials, self._wait_for_name = nodes, list(dials), wait_for_name
        self._confirmation = Confirmation()
        self._latest: dict[int, DialOutcome] = {}  # by position, settled or not
        self._gone: set[int] = set()
        self._count, self._began = 0, 0.0

    @property
    def is_settled(self) -> bool:
        return all(dial.outcome is not DialOutcome.PENDING for dial in self._dials)

    @property
    def is_measuring(self) -> bool:
        return any(dial.purpose == BANDWIDTH for dial in self._dials)

    def results(self) -> tuple[Dial, ...]:
        return tuple(
            dial._replace(outcome=DialOutcome.NO_REPLY)
            if dial.outcome is DialOutcome.PENDING
            else dial
            for dial in self._dials
        )

    def begin(self, now: float) -> Round:
        self._count, self._began, self._awaited = self._count + 1, now, {}
        self.next_round = now + SECONDS_BETWEEN_ROUNDS
        for position, dial in enumerate(self._dials):
            if dial.outcome is DialOutcome.PENDING:
                self._awaited.setdefault(dial.source, []).append(position)
        requests = {
            source: tuple(self._request(self._dials[position]) for position in positions)
            for source, positions in self._awaited.items()
        }
        batches = 1 + max(map(len, requests.values()), default=0) // DIALS_AT_ONCE
        wait = max((request.wait for own in requests.values() for request in own), default=0)
        return Round(requests, LONGEST_DIAL * batches + wait)

    def note(self, source: int, results: Sequence[DialResult]) -> bool:
        """False, with nothing changed, unless these are the results that the node owes."""
        if len(results) != len(self._awaited.get(source, ())) or not results:
            return False
        for position, result in zip(self._awaited.pop(source), results, strict=True):
            dial, self._latest[position] = self._dials[position], result.outcome
            settled = self._confirmation.settle(
                self._nodes[source].id, self._request(dial), result.outcome, self._began
            )
            if dial.target in self._gone and result.outcome is not DialOutcome.OK:
                settled = DialOutcome.NO_REPLY
            self._dials[position] = dial._replace(
                outcome=settled or DialOutcome.PENDING,
                addresses=result.addresses,
                quality=result.quality,
            )
        return True

    def give_up_on(self, nodes: Iterable[int]) -> None:
        """They have stopped answering, so a dial that fails from now on proves nothing."""
        self._gone.update(nodes)

    def end_round(self) -> None:
        so_far = [
            dial._replace(outcome=self._latest.get(position, DialOutcome.NO_REPLY))
            for position, dial in enumerate(self._dials)
        ]
        if self._count == 1 and not self.is_settled:
            self._dials += plan_retests(self._nodes, so_far)
        elif self._count <= LAST_ROUND_OF_BRIDGES and not self.is_measuring:
            self._dials += plan_bridges(self._nodes, so_far)
        self._drop_the_gone()

    def add_measurements(self) -> bool:
        """False once the throughput test is complete."""
        more = next_measurements(self._nodes, self._dials)
        self._dials += more
        self._drop_the_gone()
        return bool(more)

    def _drop_the_gone(self) -> None:
        for position, dial in enumerate(self._dials):
            if dial.outcome is DialOutcome.PENDING and self._gone & {dial.source, dial.target}:
                self._dials[position] = dial._replace(outcome=DialOutcome.NO_REPLY)

    def _request(self, dial: Dial) -> DialRequest:
        source, target = self._nodes[dial.source], self._nodes[dial.target]
        return DialRequest(
            dial.purpose,
            dial.host,
            target.port,
            target.id,
            is_same_machine=source.machine == target.machine,
            wait=self._wait_for_name(dial, self._began),
        )
