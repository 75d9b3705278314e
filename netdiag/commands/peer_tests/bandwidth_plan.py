"""Who measures throughput to whom. In each round, a node is in at most one test. No I/O."""

from collections.abc import Iterator, Sequence

from netdiag.facts.node_facts import BANDWIDTH, MASTER, NAME, Dial, DialOutcome, NodeFacts
from netdiag.facts.reachability import Pair
from netdiag.facts.speeds import Speeds, ends_of

# With one partner, two slow neighbours could make every pair slow, and so look like the norm.
PARTNERS = 3
MAX_RETEST_ROUNDS = 6


def next_measurements(nodes: Sequence[NodeFacts], dials: Sequence[Dial]) -> list[Dial]:
    """The next round, or nothing when all are done. `dials` holds the results so far."""
    addresses = _reachable_addresses(nodes, dials)
    measured = [dial for dial in dials if dial.purpose == BANDWIDTH]
    rounds = list(first_rounds(list(addresses)))
    tests_in_first_rounds = sum(len(pairs) for pairs in rounds)
    if len(measured) >= tests_in_first_rounds:
        retests = _retests(Speeds(measured[:tests_in_first_rounds]))
        rounds += _pack_into_rounds(retests)[:MAX_RETEST_ROUNDS]
    tests_in_earlier_rounds = 0
    for pairs in rounds:
        if tests_in_earlier_rounds >= len(measured):
            return [
                Dial(source, target, BANDWIDTH, addresses[target], is_main=False)
                for source, target in pairs
            ]
        tests_in_earlier_rounds += len(pairs)
    return []


def _reachable_addresses(nodes: Sequence[NodeFacts], dials: Sequence[Dial]) -> dict[int, str]:
    """The first node of each machine that has connected both ways, with the address that worked."""
    sources = set()
    addresses: dict[int, str] = {}
    for dial in dials:
        if dial.outcome is DialOutcome.OK and dial.purpose not in (NAME, MASTER, BANDWIDTH):
            sources.add(dial.source)
            addresses.setdefault(dial.target, dial.host)
    first_by_machine: dict[str, int] = {}
    for position in sorted(sources & addresses.keys()):
        first_by_machine.setdefault(nodes[position].machine, position)
    return {position: addresses[position] for position in first_by_machine.values()}


def first_rounds(nodes: list[int]) -> Iterator[list[Pair]]:
    """The first rounds of a round-robin tournament, each in both directions."""
    if len(nodes) < 2:
        return
    ring: list[int | None] = list(nodes)
    if len(nodes) % 2 == 1:
        # The node that faces None sits the round out.
        ring.append(None)
    for _ in range(min(PARTNERS, len(ring) - 1)):
        facing = zip(ring[: len(ring) // 2], reversed(ring), strict=False)
        pairs = [(a, b) for a, b in facing if a is not None and b is not None]
        yield pairs
        yield [(b, a) for a, b in pairs]
        # The first node stays in its place, and the others move on by one.
        ring.insert(1, ring.pop())


def _retests(speeds: Speeds) -> Iterator[Pair]:
    """Pair each suspect with a partner that did well, and repeat the bad tests of suspect links."""
    all_suspects = speeds.suspects()
    for sends in (True, False):
        suspects = [end.node for end in all_suspects if end.sends == sends]
        partners = sorted(end.node for end in speeds.proven if end.sends != sends)
        for turn, suspect in enumerate(suspects):
            partner = _partner_for(suspect, partners, turn)
            if partner is not None:
                yield (suspect, partner) if sends else (partner, suspect)
    for dial in filter(speeds.is_bad, speeds.tests):
        proven_ends = speeds.proven.intersection(ends_of(dial))
        # If exactly one end did well elsewhere, the other is to blame. Otherwise, the link may be.
        if len(proven_ends) != 1:
            yield dial.source, dial.target


def _partner_for(suspect: int, partners: list[int], turn: int) -> int | None:
    """The partner whose turn it is, or the next one if that is the suspect itself."""
    for step in range(min(2, len(partners))):
        partner = partners[(turn + step) % len(partners)]
        if partner != suspect:
            return partner
    return None


def _pack_into_rounds(pairs: Iterator[Pair]) -> list[list[Pair]]:
    """Put each pair into the first round in which both of its nodes are free."""
    rounds: list[list[Pair]] = []
    busy_nodes_by_round: list[set[int]] = []
    for pair in dict.fromkeys(pairs):
        for round_pairs, busy_nodes in zip(rounds, busy_nodes_by_round, strict=True):
            if busy_nodes.isdisjoint(pair):
                round_pairs.append(pair)
                busy_nodes.update(pair)
                break
        else:
            rounds.append([pair])
            busy_nodes_by_round.append(set(pair))
    return rounds
