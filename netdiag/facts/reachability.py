"""Work out which nodes reach each other, from the dials between them. This does no I/O."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from netdiag.facts.node_facts import Dial, DialOutcome, NodeFacts

Pair = tuple[int, int]


class Split(NamedTuple):
    """The nodes that connect to some others, but not to most."""

    # Several failed dials show that these nodes are cut off from the majority.
    cut_off: set[int]
    # These nodes have no majority to join, or their dials to it gave no clear result.
    unclear: set[int]


def _passed_and_failed(
    nodes: Sequence[NodeFacts], dials: Iterable[Dial]
) -> tuple[set[Pair], set[Pair]]:
    """The pairs of source and target that connected, and those with a failed dial."""
    passed: set[Pair] = set()
    failed: set[Pair] = set()
    for dial in dials:
        is_local = nodes[dial.source].machine == nodes[dial.target].machine
        if dial.is_main_link and not is_local:
            if dial.outcome is DialOutcome.OK:
                passed.add((dial.source, dial.target))
            elif not dial.outcome.is_untested:
                failed.add((dial.source, dial.target))
    return passed - failed, failed


def by_target(dials: Iterable[Dial]) -> dict[int, list[Dial]]:
    """The dials to each node, under its position."""
    grouped: dict[int, list[Dial]] = {}
    for dial in dials:
        grouped.setdefault(dial.target, []).append(dial)
    return grouped


def working_interfaces(node: NodeFacts, dials_to_node: Sequence[Dial]) -> tuple[str, ...]:
    """The interfaces of the node's frameworks at which every dial has passed."""
    outcomes: dict[str, set[DialOutcome]] = {}
    for dial in dials_to_node:
        if dial.is_by_framework:
            outcomes.setdefault(dial.host, set()).add(dial.outcome)
    links = (link for prediction in node.predictions for link in prediction.links)
    working = (link for link in links if outcomes.get(link.address) == {DialOutcome.OK})
    return tuple(dict.fromkeys(link.interface for link in working if link.interface))


def _reached(start: int, neighbours: Mapping[int, list[int]], among: set[int]) -> set[int]:
    reached = {start}
    frontier = [start]
    while frontier:
        for node in neighbours[frontier.pop()]:
            if node in among and node not in reached:
                reached.add(node)
                frontier.append(node)
    return reached


def groups_in(nodes: Sequence[NodeFacts], dials: Sequence[Dial]) -> list[set[int]]:
    """The strongly connected sets of two or more nodes, with the largest first."""
    passed, _ = _passed_and_failed(nodes, dials)
    targets: dict[int, list[int]] = {}
    sources: dict[int, list[int]] = {}
    for source, target in passed:
        targets.setdefault(source, []).append(target)
        sources.setdefault(target, []).append(source)
    groups = []
    ungrouped = targets.keys() & sources.keys()
    while ungrouped:
        start = min(ungrouped)
        group = _reached(start, targets, ungrouped) & _reached(start, sources, ungrouped)
        groups.append(group)
        ungrouped -= group
    return sorted((group for group in groups if len(group) > 1), key=len, reverse=True)


def split_of(nodes: Sequence[NodeFacts], dials: Sequence[Dial]) -> Split:
    split = Split(cut_off=set(), unclear=set())
    groups = groups_in(nodes, dials)
    if len(groups) < 2:
        return split
    largest, *others = groups
    is_majority = 2 * len(largest) > len(nodes)
    if not is_majority:
        return Split(cut_off=set(), unclear=largest.union(*others))
    _, failed = _passed_and_failed(nodes, dials)
    for group in others:
        failed_across = {
            frozenset(pair) for pair in failed if group & set(pair) and largest & set(pair)
        }
        # One failed pair may be just a bad link.
        if len(failed_across) > 1:
            split.cut_off.update(group)
        else:
            split.unclear.update(group)
    return split
