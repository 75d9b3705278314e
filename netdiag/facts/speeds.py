"""What the throughput tests between pairs show about each node. No I/O.

A partner can only make a test slower or lossier. So a node's best test counts, and a node is a
suspect only if all of its tests in one direction are bad.
"""

from collections.abc import Iterable
from typing import NamedTuple

from netdiag.facts.node_facts import BANDWIDTH, THROUGHPUT, Dial, DialOutcome, Quality

SLOW_SHARE = 0.6  # of the median
LOSSY_SHARE, FEWEST_LOST = 0.005, 4


class End(NamedTuple):
    node: int
    sends: bool


class NodeSpeed(NamedTuple):
    name: str
    sending: float | None  # bits a second
    receiving: float | None
    is_cpu_bound: bool

    @property
    def rate(self) -> float:
        return min(rate for rate in (self.sending, self.receiving) if rate is not None)


def median_high(values: Iterable[float]) -> float:
    """Importing `statistics` for this would add a tenth to every preflight."""
    ordered = sorted(values)
    return ordered[len(ordered) // 2]


def ends_of(dial: Dial) -> tuple[End, End]:
    return End(dial.source, True), End(dial.target, False)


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
            end: max((dial.quality for dial in own), key=lambda quality: quality.bits_per_second)
            for end, own in self.by_end.items()
        }
        rates = [quality.bits_per_second for quality in self.best.values()]
        self.median = median_high(rates) if rates else 0.0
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
        found = [self.best.get(End(node, sends)) for sends in (True, False)]
        if not (tested := [quality for quality in found if quality]):
            return None
        sending, receiving = (quality.bits_per_second if quality else None for quality in found)
        slowest = min(tested, key=lambda quality: quality.bits_per_second)
        return NodeSpeed(name, sending, receiving, slowest.is_cpu_bound)
