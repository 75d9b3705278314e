"""Which nodes reach each other, going by the dials between them. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from netdiag.facts.node_facts import Dial, DialOutcome, NodeFacts

Pair = tuple[int, int]


class Split(NamedTuple):
    """The nodes that connect to some others, but not to most."""

    cut_off: set[int]  # from a majority, by several failed dials
    unclear: set[int]  # There is no majority, or the dials to it gave no clear result.


def _pairs(nodes: Sequence[NodeFacts], dials: Iterable[Dial]) -> tuple[set[Pair], set[Pair]]:
    """Those that connected, and those that failed."""
    passed, failed = set[Pair](), set[Pair]()
    for dial in dials:
        is_local = nodes[dial.source].machine == nodes[dial.target].machine
        if dial.is_main_link and not is_local:
            if dial.outcome is DialOutcome.OK:
                passed.add((dial.source, dial.target))
            elif not dial.outcome.is_untested:
                failed.add((dial.source, dial.target))
    return passed - failed, failed


def _reached(start: int, neighbours: Mapping[int, list[int]], among: set[int]) -> set[int]:
    reached, frontier = {start}, [start]
    while frontier:
        for node in neighbours[frontier.pop()]:
            if node in among and node not in reached:
                reached.add(node)
                frontier.append(node)
    return reached


def groups_in(nodes: Sequence[NodeFacts], dials: Sequence[Dial]) -> list[set[int]]:
    """The sets of two or more nodes that all lead to each other, with the largest first."""
    targets, sources = dict[int, list[int]](), dict[int, list[int]]()
    for source, target in _pairs(nodes, dials)[0]:
        targets.setdefault(source, []).append(target)
        sources.setdefault(target, []).append(source)
    groups, left = [], targets.keys() & sources.keys()
    while left:
        start = min(left)
        groups.append(_reached(start, targets, left) & _reached(start, sources, left))
        left -= groups[-1]
    return sorted((group for group in groups if len(group) > 1), key=len, reverse=True)


def split_of(nodes: Sequence[NodeFacts], dials: Sequence[Dial]) -> Split:
    split = Split(set(), set())
    largest, *others = groups_in(nodes, dials) or [set()]
    if others and 2 * len(largest) <= len(nodes):
        return Split(set(), largest.union(*others))
    failed = _pairs(nodes, dials)[1]
    for group in others:
        across = {frozenset(pair) for pair in failed if group & {*pair} and largest & {*pair}}
        # One failed pair may be just a bad link.
        (split.cut_off if len(across) > 1 else split.unclear).update(group)
    return split
