"""The rounds of dials between nodes, for preflight and for `fleet`. No I/O.

The caller sends each round's requests and passes the results back, until `is_settled`. A dial that
is unsettled when the caller stops counts as not tested, however often it has failed.
"""

import itertools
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
    # The key is the position of the node that dials.
    requests: dict[int, tuple[DialRequest, ...]]
    # A node can take at most this long for its requests.
    seconds: float


class DialRounds:
    def __init__(
        self,
        nodes: Sequence[NodeFacts],
        dials: Sequence[Dial],
        wait_for_name: Callable[[Dial, float], float] = lambda dial, now: 0.0,
    ) -> None:
        # The next round must not begin before this time.
        self.next_round = 0.0
        self._nodes = nodes
        self._dials = list(dials)
        self._wait_for_name = wait_for_name
        self._confirmation = Confirmation()
        # For each node that owes results in this round, this holds the positions of its dials.
        self._awaited: dict[int, list[int]] = {}
        # For the position of each dial, this holds its latest outcome, whether settled or not.
        self._latest_outcomes: dict[int, DialOutcome] = {}
        self._lost_nodes: set[int] = set()
        self._round_number = 0
        self._round_began = 0.0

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
        self._round_number += 1
        self._round_began = now
        self._awaited = {}
        self.next_round = now + SECONDS_BETWEEN_ROUNDS
        for position, dial in enumerate(self._dials):
            if dial.outcome is DialOutcome.PENDING:
                self._awaited.setdefault(dial.source, []).append(position)
        requests = {
            source: tuple(self._request(self._dials[position]) for position in positions)
            for source, positions in self._awaited.items()
        }
        most_requests = max(map(len, requests.values()), default=0)
        batches = 1 + most_requests // DIALS_AT_ONCE
        all_requests = itertools.chain.from_iterable(requests.values())
        longest_wait = max((request.wait for request in all_requests), default=0)
        return Round(requests, LONGEST_DIAL * batches + longest_wait)

    def note(self, source: int, results: Sequence[DialResult]) -> bool:
        """Record a node's results. If it does not owe these, change nothing and return False."""
        if not results or len(results) != len(self._awaited.get(source, ())):
            return False
        for position, result in zip(self._awaited.pop(source), results, strict=True):
            dial = self._dials[position]
            self._latest_outcomes[position] = result.outcome
            settled = self._confirmation.settle(
                self._nodes[source].id, self._request(dial), result.outcome, self._round_began
            )
            if dial.target in self._lost_nodes and result.outcome is not DialOutcome.OK:
                settled = DialOutcome.NO_REPLY
            self._dials[position] = dial._replace(
                outcome=settled or DialOutcome.PENDING,
                addresses=result.addresses,
                quality=result.quality,
            )
        return True

    def give_up_on(self, nodes: Iterable[int]) -> None:
        """Note that these nodes have stopped answering, so a failed dial to them proves nothing."""
        self._lost_nodes.update(nodes)

    def end_round(self) -> None:
        """Add the retests or bridges that the outcomes so far call for."""
        so_far = [
            dial._replace(outcome=self._latest_outcomes.get(position, DialOutcome.NO_REPLY))
            for position, dial in enumerate(self._dials)
        ]
        if self._round_number == 1 and not self.is_settled:
            self._dials += plan_retests(self._nodes, so_far)
        elif self._round_number <= LAST_ROUND_OF_BRIDGES and not self.is_measuring:
            self._dials += plan_bridges(self._nodes, so_far)
        self._settle_dials_of_lost_nodes()

    def add_measurements(self) -> bool:
        """Add the next round of the throughput test. Return False once that test is complete."""
        measurements = next_measurements(self._nodes, self._dials)
        self._dials += measurements
        self._settle_dials_of_lost_nodes()
        return bool(measurements)

    def _settle_dials_of_lost_nodes(self) -> None:
        for position, dial in enumerate(self._dials):
            if dial.outcome is not DialOutcome.PENDING:
                continue
            if dial.source in self._lost_nodes or dial.target in self._lost_nodes:
                self._dials[position] = dial._replace(outcome=DialOutcome.NO_REPLY)

    def _request(self, dial: Dial) -> DialRequest:
        source = self._nodes[dial.source]
        target = self._nodes[dial.target]
        return DialRequest(
            dial.purpose,
            dial.host,
            target.port,
            target.id,
            is_same_machine=source.machine == target.machine,
            wait=self._wait_for_name(dial, self._round_began),
        )
