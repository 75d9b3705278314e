"""Who measures throughput to whom. In each round, a node is in at most one test. No I/O."""

from collections.abc import Iterator, Sequence

from netdiag.facts.node_facts import BANDWIDTH, MASTER, NAME, Dial, DialOutcome, NodeFacts
from netdiag.facts.reachability import Pair
from netdiag.facts.speeds import Speeds, ends_of

# With one partner, two slow neighbours could make every pair slow, and so look like the norm.
PARTNERS, MAX_RETEST_ROUNDS = 3, 6


def next_measurements(nodes: Sequence[NodeFacts], dials: Sequence[Dial]) -> list[Dial]:
    """The next round, or nothing when all are done. `dials` holds the results so far."""
    addresses = _reachable(nodes, dials)
    done = [dial for dial in dials if dial.purpose == BANDWIDTH]
    rounds = list(first_rounds(list(addresses)))
    if len(done) >= (count := sum(map(len, rounds))):
        rounds += _packed(_retests(Speeds(done[:count])))[:MAX_RETEST_ROUNDS]
    planned = 0
    for pairs in rounds:
        if planned >= len(done):
            return [Dial(a, b, BANDWIDTH, addresses[b], is_main=False) for a, b in pairs]
        planned += len(pairs)
    return []


def _reachable(nodes: Sequence[NodeFacts], dials: Sequence[Dial]) -> dict[int, str]:
    """One node of each machine that has connected both ways, with the address that worked."""
    passed = [
        d
        for d in dials
        if d.outcome is DialOutcome.OK and d.purpose not in (NAME, MASTER, BANDWIDTH)
    ]
    sources, addresses = {d.source for d in passed}, {d.target: d.host for d in reversed(passed)}
    by_machine = {nodes[at].machine: at for at in sorted(sources & addresses.keys(), reverse=True)}
    return {at: addresses[at] for at in sorted(by_machine.values())}


def first_rounds(nodes: list[int]) -> Iterator[list[Pair]]:
    """The first rounds of a round-robin tournament, each in both directions."""
    ring: list[int | None] = [*nodes, *[None] * (len(nodes) % 2)]
    for _ in range(min(PARTNERS, len(ring) - 1) if len(nodes) > 1 else 0):
        facing = zip(ring[: len(ring) // 2], reversed(ring), strict=False)
        pairs = [(a, b) for a, b in facing if a is not None and b is not None]
        yield from (pairs, [(b, a) for a, b in pairs])
        ring.insert(1, ring.pop())


def _retests(speeds: Speeds) -> Iterator[Pair]:
    suspects = speeds.suspects()
    for sends in (True, False):
        partners = sorted(end.node for end in speeds.proven if end.sends != sends)
        for turn, end in enumerate(one for one in suspects if one.sends == sends):
            choices = (
                partners[(turn + step) % len(partners)] for step in range(min(2, len(partners)))
            )
            if (partner := next((one for one in choices if one != end.node), None)) is not None:
                yield (end.node, partner) if sends else (partner, end.node)
    for dial in filter(speeds.is_bad, speeds.tests):
        if len(speeds.proven.intersection(ends_of(dial))) != 1:  # the link is the suspect
            yield dial.source, dial.target


def _packed(pairs: Iterator[Pair]) -> list[list[Pair]]:
    rounds: list[tuple[list[Pair], set[int]]] = []
    for pair in dict.fromkeys(pairs):
        if (room := next((one for one in rounds if one[1].isdisjoint(pair)), None)) is None:
            rounds.append(room := ([], set()))
        room[0].append(pair)
        room[1].update(pair)
    return [pairs for pairs, _ in rounds]
