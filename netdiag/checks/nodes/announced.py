"""Do the addresses that the nodes announce fit each other?"""

import itertools
import re
from collections.abc import Iterator

from netdiag.checks.job.frameworks import kind_of_trouble, prediction_lines, remedy
from netdiag.checks.network.paths import DUPLICATE
from netdiag.checks.nodes.failed_dials import Failures
from netdiag.checks.nodes.roster import duplicate_hostnames, namesakes
from netdiag.core import causes, fixes, values
from netdiag.core.findings import Finding, FindingKind
from netdiag.engine.host.addresses import is_ipv6, is_loopback
from netdiag.engine.resolution.routes import drawback_of
from netdiag.facts.node_facts import (
    MASTER,
    NAME,
    NodeFacts,
    names,
)
from netdiag.facts.prediction import Prediction
from netdiag.integrations.frameworks.catalog import announces_name, framework

REMEDIES_SHOWN = 3

FAMILIES = FindingKind(
    "ip-versions-differ",
    "some nodes announce IPv4 and others IPv6",
    "A framework's sockets are of one IP version, and it takes that from its own address. Gloo "
    "stops with a mismatch of address families. Usually one node's hostname has an IPv6 address "
    "first.",
    "Name the interface, which makes Gloo and NCCL take its IPv4 address.",
    cause=causes.MISMATCH,
    rests_on=values.OF_THE_ADDRESSES,
)


def check_announced(failures: Failures) -> Iterator[Finding]:
    failed_at = {(dial.target, dial.purpose) for dial in failures.failed}
    groups: dict[tuple[str, str | None], list[tuple[int, Prediction]]] = {}
    for position, node in enumerate(failures.nodes):
        for p in node.predictions:
            if (
                p.trouble
                and not announces_name(p.name)
                and (p.address is None or (position, p.name) in failed_at)
            ):
                groups.setdefault((p.name, p.trouble if p.address is None else p.rule), []).append(
                    (position, p)
                )
    for (name, _), group in groups.items():
        positions, prediction = {position for position, _ in group}, group[0][1]
        dials = failures.take(lambda d, n=name, at=positions: d.purpose == n and d.target in at)
        cause = f"by {prediction.setting}, " if prediction.setting else ""
        is_fatal = not (prediction.address and failures.are_all_unneeded(dials))
        finding = kind_of_trouble(prediction).found(
            "error" if is_fatal and not prediction.is_doubtful else "warning",
            f"on {names(failures.nodes[i] for i in positions)}, {cause}{framework(name).title} "
            f"{prediction.trouble}",
            [*prediction_lines(prediction), *failures.lines(dials)],
            _remedies([(failures.nodes[position], p) for position, p in group]),
        )
        yield failures.blame(finding, (failures.nodes[position] for position in positions))


def _remedies(group: list[tuple[NodeFacts, Prediction]]) -> str:
    """Where the nodes need different values, none can be pasted as it is."""
    nodes_by_remedy: dict[str, list[NodeFacts]] = {}
    for node, prediction in group:
        nodes_by_remedy.setdefault(remedy(prediction, node.good), []).append(node)
    if len(nodes_by_remedy) == 1:
        return next(iter(nodes_by_remedy))
    steps = [
        fixes.fix(fixes.step(f"On {names(nodes)}:"), re.sub("(?m)^(?!#)", "#   ", text))
        for text, nodes in list(nodes_by_remedy.items())[:REMEDIES_SHOWN]
    ]
    is_cut = len(nodes_by_remedy) > REMEDIES_SHOWN
    return fixes.fix(*steps, fixes.step("And likewise on the others.") if is_cut else None)


def check_duplicates(failures: Failures) -> Iterator[Finding]:
    if groups := namesakes(failures.nodes):
        twins = {node.id for group in groups for node in group}
        fooled = failures.take(
            lambda d: d.purpose == MASTER and failures.nodes[d.target].id in twins
        )
        yield failures.blame(duplicate_hostnames(groups, bool(fooled)), itertools.chain(*groups))
    announced: dict[str, dict[str, NodeFacts]] = {}
    for dial in failures.dials:
        if dial.purpose not in (MASTER, NAME) and not drawback_of(dial.host, None):
            announced.setdefault(dial.host, {})[failures.nodes[dial.target].machine] = (
                failures.nodes[dial.target]
            )
    shared = {address: group for address, group in announced.items() if len(group) > 1}
    if dials := failures.take(lambda dial: dial.host in shared):
        address = dials[0].host
        finding = DUPLICATE.found(
            "error",
            f"{names(shared[address].values())} both announce {address}, so peers cannot tell "
            "them apart",
            failures.lines(dials),
            fixes.step("Give one another address. If it is a container's, use the host's network."),
        )
        yield failures.blame(
            finding, (node for group in shared.values() for node in group.values())
        )


def check_families(failures: Failures) -> Iterator[Finding]:
    main = {
        (d.target, d.purpose): d.host
        for d in reversed(failures.dials)  # so that the first of a node's interfaces counts
        if d.is_main and d.is_by_framework and not is_loopback(d.host)
    }
    for name in dict.fromkeys(purpose for _, purpose in main):
        sides = [
            [t for (t, p), host in main.items() if p == name and (is_ipv6(host)) == is_v6]
            for is_v6 in (True, False)
        ]
        if not all(sides) or framework(name).sockets.mixes_ip_versions:
            continue
        odd = failures.nodes[sides[0][0]]
        failures.take(lambda dial, name=name: dial.purpose == name)
        prediction = next(p for p in odd.predictions if p.name == name)
        finding = FAMILIES.found(
            "error",
            f"{framework(name).title} uses IPv6 on {names(failures.nodes[i] for i in sides[0])} "
            f"and IPv4 on {names(failures.nodes[i] for i in sides[1])}",
            [f"{failures.nodes[side[0]].name} announces {main[side[0], name]}" for side in sides],
            remedy(prediction, odd.good),
        )
        yield failures.blame(finding, (failures.nodes[at] for at in min(sides, key=len)))


def check_by_frameworks(failures: Failures) -> Iterator[Finding]:
    for name in dict.fromkeys(p.name for node in failures.nodes for p in node.predictions):
        yield from framework(name).compare(failures.nodes)
