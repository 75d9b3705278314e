"""What the throughput tests between pairs show about each node. No I/O.

A partner can only make a test slower or lossier. So a node's best test counts, and a node is a
suspect only if all of its tests in one direction are bad.
"""

from collections.abc import Iterable
from typing import NamedTuple

from netdiag.facts.node_facts import BANDWIDTH, THROUGHPUT, Dial, DialOutcome, Quality

# A test is slow if its rate is below this share of the median.
SLOW_SHARE = 0.6
# A test is lossy if it loses at least this share of its packets, and at least this many.
LOSSY_SHARE = 0.005
FEWEST_LOST = 4


class End(NamedTuple):
    """A node in one role, as the sender or as the receiver of tests."""

    node: int
    sends: bool


class NodeSpeed(NamedTuple):
    name: str
    # Both rates are in bits a second.
    sending: float | None
    receiving: float | None
    is_cpu_bound: bool

    @property
    def rate(self) -> float:
        return min(rate for rate in (self.sending, self.receiving) if rate is not None)


def median_high(values: Iterable[float]) -> float:
    """The high median. Importing `statistics` for it would make every preflight a tenth slower."""
    ordered = sorted(values)
    return ordered[len(ordered) // 2]


def ends_of(dial: Dial) -> tuple[End, End]:
    return End(dial.source, sends=True), End(dial.target, sends=False)


def is_lossy(quality: Quality) -> bool:
    return quality.lost >= max(FEWEST_LOST, LOSSY_SHARE * quality.packets)


class Speeds:
    def __init__(self, dials: Iterable[Dial]) -> None:
        self.tests = [
            dial
            for dial in dials
            if dial.purpose == BANDWIDTH
            and dial.outcome is DialOutcome.OK
            and dial.quality.unmeasured != THROUGHPUT
        ]
        self.by_end: dict[End, list[Dial]] = {}
        for dial in self.tests:
            for end in ends_of(dial):
                self.by_end.setdefault(end, []).append(dial)
        self.best = {
            end: max((dial.quality for dial in tests), key=lambda quality: quality.bits_per_second)
            for end, tests in self.by_end.items()
        }
        rates = [quality.bits_per_second for quality in self.best.values()]
        self.median = median_high(rates) if rates else 0.0
        # An end is proven if it has taken part in at least one good test.
        self.proven = {end for dial in self.tests if not self.is_bad(dial) for end in ends_of(dial)}

    def is_slow(self, dial: Dial) -> bool:
        quality = dial.quality
        return quality.bits_per_second < SLOW_SHARE * self.median and not quality.is_cpu_bound

    def is_bad(self, dial: Dial) -> bool:
        return self.is_slow(dial) or is_lossy(dial.quality)

    def suspects(self) -> list[End]:
        return [end for end in self.by_end if end not in self.proven]

    def with_good_partners(self, end: End) -> list[Dial]:
        return [dial for dial in self.by_end[end] if self.proven.intersection(ends_of(dial))]

    def of_node(self, node: int, name: str) -> NodeSpeed | None:
        sending = self.best.get(End(node, sends=True))
        receiving = self.best.get(End(node, sends=False))
        tested = [quality for quality in (sending, receiving) if quality]
        if not tested:
            return None
        slowest = min(tested, key=lambda quality: quality.bits_per_second)
        return NodeSpeed(
            name,
            sending=sending.bits_per_second if sending else None,
            receiving=receiving.bits_per_second if receiving else None,
            is_cpu_bound=slowest.is_cpu_bound,
        )
