"""Who dials whom, and what `--fix` should try after that. No I/O."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from netdiag.engine.host.addresses import is_ipv6, is_loopback
from netdiag.facts.node_facts import MASTER, NAME, ROUTE, Dial, DialOutcome, NodeFacts
from netdiag.facts.reachability import groups_in
from netdiag.integrations.frameworks.catalog import (
    all_frameworks,
    announces_name,
    elastic_rendezvous_of,
    framework,
)
from netdiag.integrations.rendezvous import OWN_ADDRESS, RepairRequest

PARTNERS_OF_UNKNOWN_HEALTH, BRIDGES = 5, 3


class Offer(NamedTuple):
    """One way in which peers will connect to a node."""

    purpose: str
    host: str
    is_main: bool = True


def pairs(count: int, hub: int | None, mesh: bool) -> list[tuple[int, int]]:
    """Both ways round the ring and to the leader: two witnesses for each node, at O(N)."""
    if mesh:
        return [(a, b) for a in range(count) for b in range(count) if a != b]
    edges = [
        (a, b or 0) for a in range(count) for b in ((a + 1) % count, hub) if b not in (a, None)
    ]
    return sorted({*edges, *((b, a) for a, b in edges)})


def plan_dials(
    nodes: Sequence[NodeFacts], mesh: bool, *, is_whole: bool = True, is_for_any_job: bool = False
) -> list[Dial]:
    hub = next((position for position, node in enumerate(nodes) if node.leads), None)
    offers = [list(_offers(node, nodes, is_for_any_job)) for node in nodes]
    dials = [
        Dial(source, target, offer.purpose, offer.host, offer.is_main)
        for source, target in pairs(len(nodes), hub, mesh)
        for offer in offers[target]
    ]
    for rendezvous in elastic_rendezvous_of(all_frameworks()):
        if zero := rendezvous.rank_zero(nodes):
            dials += [
                Dial(source, zero.position, MASTER, zero.name, is_main=is_whole)
                for source in range(len(nodes))
            ]
    return dials


def _again_from(source: int, dial: Dial) -> Dial:
    return Dial(source, dial.target, dial.purpose, dial.host, dial.is_main)


def _new_among(planned: Iterable[Dial], dials: Sequence[Dial]) -> list[Dial]:
    def key(dial: Dial) -> tuple[int, int, str, str]:
        return dial.source, dial.target, dial.purpose, dial.host

    done = set(map(key, dials))
    fresh = {key(dial): dial for dial in planned if dial.source != dial.target}
    return [dial for dial in fresh.values() if key(dial) not in done]


def plan_retests(nodes: Sequence[NodeFacts], dials: Sequence[Dial]) -> list[Dial]:
    """A failed dial has two suspects, so each is tried with a partner that is known to be good."""
    tested = [dial for dial in dials if dial.purpose != NAME]
    failed = [dial for dial in tested if dial.outcome is not DialOutcome.OK]
    suspects = {end for dial in failed for end in dial[:2]}
    good = [position for position in range(len(nodes)) if position not in suspects]
    # Where every node is a suspect, several partners make up for the lack of a good one.
    pool, tries = (good, 1) if good else (list(range(len(nodes))), PARTNERS_OF_UNKNOWN_HEALTH)
    offers: dict[tuple[int, str], Dial] = {(d.target, d.purpose): d for d in reversed(tested)}
    retests = []
    for turn, dial in enumerate(failed):
        for step in range(tries):
            partner = pool[(turn + step * (1 + len(pool) // 8)) % len(pool)]
            retests.append(_again_from(partner, dial))
            if to_partner := offers.get((partner, dial.purpose)):
                retests.append(_again_from(dial.source, to_partner))
    return _new_among(retests, dials)


def plan_bridges(nodes: Sequence[NodeFacts], dials: Sequence[Dial]) -> list[Dial]:
    """Where failures have cut the ring into groups, see whether those reach the largest one."""
    largest, *others = groups_in(nodes, dials) or [set()]
    if not others:
        return []
    offers: dict[int, list[Dial]] = {}
    for dial in dials:
        if dial.is_main_link:
            offers.setdefault(dial.target, []).append(dial)
    bridges, partners = [], itertools.cycle(sorted(largest))
    for group in others:
        for node, partner in zip(sorted(group)[:BRIDGES], partners, strict=False):
            bridges += [_again_from(node, dial) for dial in offers[partner]]
            bridges += [_again_from(partner, dial) for dial in offers[node]]
    return _new_among(bridges, dials)


def _offers(node: NodeFacts, nodes: Sequence[NodeFacts], is_for_any_job: bool) -> Iterator[Offer]:
    if node.listed_as:
        yield Offer(NAME, node.listed_as)
    by_route = not node.predictions
    for prediction in node.predictions:
        chosen = framework(prediction.name)
        if is_for_any_job and announces_name(chosen.name) and prediction.address:
            yield Offer(MASTER, prediction.address)  # Any host may become rank 0.
        addresses = chosen.addresses_to_dial(node, prediction)
        by_route |= addresses is None
        for position, address in enumerate(addresses or ()):
            yield Offer(prediction.name, address, chosen.sockets.needs_every_link or not position)
    if by_route:
        yield Offer(ROUTE, meeting_address(node, nodes))


def meeting_address(node: NodeFacts, nodes: Sequence[NodeFacts]) -> str:
    """A node's address where the job met. If it came over loopback, the others know better."""
    if not is_loopback(node.source):
        return node.source
    reached = Counter(other.leader_at for other in nodes if other.machine != node.machine)
    return reached.most_common(1)[0][0] if reached else node.source


def plan_repairs(nodes: Sequence[NodeFacts], dials: Sequence[Dial]) -> Iterator[RepairRequest]:
    """One for each node."""
    failed = [d for d in dials if d.outcome is not DialOutcome.OK and not d.outcome.is_untested]
    troubled = {dial.target for dial in failed if dial.purpose != MASTER}
    troubled |= {
        position
        for position, node in enumerate(nodes)
        if any(p.trouble and p.address is None for p in node.predictions)
    }
    strict = [one.name for one in all_frameworks().values() if not one.sockets.mixes_ip_versions]
    is_mixed = len({is_ipv6(d.host) for d in dials if d.is_main and d.purpose in strict}) > 1
    purposes = tuple(sorted({dial.purpose for dial in failed}))
    leader = meeting_address(next((node for node in nodes if node.leads), nodes[0]), nodes)
    for position, node in enumerate(nodes):
        own = (OWN_ADDRESS,) * (is_mixed or position in troubled)
        yield RepairRequest(purposes + own, meeting_address(node, nodes), leader)
