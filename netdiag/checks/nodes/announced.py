"""Do the addresses that the nodes announce fit each other?"""

import re
from collections.abc import Iterator

from netdiag.checks.job.frameworks import kind_of_trouble, prediction_lines, remedy
from netdiag.checks.network.paths import DUPLICATE
from netdiag.checks.nodes.failed_dials import Failures, sends_data_to
from netdiag.checks.nodes.roster import duplicate_hostnames, namesakes
from netdiag.core import causes, fixes, values
from netdiag.core.evidence import weighed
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
    """Report the predicted troubles that leave a node with no address, or that a dial confirms."""
    failed_at = {(dial.target, dial.purpose) for dial in failures.failed}
    by_framework_and_cause: dict[tuple[str, str], list[tuple[int, Prediction]]] = {}
    for position, node in enumerate(failures.nodes):
        for prediction in node.predictions:
            if not prediction.trouble or announces_name(prediction.name):
                continue
            if prediction.address is None:
                cause = prediction.trouble
            elif (position, prediction.name) in failed_at:
                cause = prediction.rule
            else:
                continue
            group = by_framework_and_cause.setdefault((prediction.name, cause), [])
            group.append((position, prediction))
    for group in by_framework_and_cause.values():
        yield _shared_trouble(failures, group)


def _shared_trouble(failures: Failures, group: list[tuple[int, Prediction]]) -> Finding:
    """The finding for one trouble. `group` holds the position and prediction of each node."""
    positions = {position for position, _ in group}
    nodes = [failures.nodes[position] for position in positions]
    _, prediction = group[0]
    dials = failures.take(lambda dial: dial.purpose == prediction.name and dial.target in positions)
    by_setting = f"by {prediction.setting}, " if prediction.setting else ""
    is_fatal = not (prediction.address and failures.are_all_unneeded(dials))
    finding = kind_of_trouble(prediction).found(
        "error" if is_fatal else "warning",
        f"on {names(nodes)}, {by_setting}{framework(prediction.name).title} {prediction.trouble}",
        [*prediction_lines(prediction), *failures.lines(dials)],
        _remedies(failures, group),
    )
    if prediction.is_doubtful and not any(dial.is_main for dial in dials):
        finding = weighed(finding, [sends_data_to(dials[0])])
    return failures.blame(finding, nodes)


def _remedies(failures: Failures, group: list[tuple[int, Prediction]]) -> str:
    """One fix for all the nodes. If they need different commands, each is commented out."""
    nodes_by_remedy: dict[str, list[NodeFacts]] = {}
    for position, prediction in group:
        text = remedy(prediction, failures.reachable(position, prediction))
        nodes_by_remedy.setdefault(text, []).append(failures.nodes[position])
    if len(nodes_by_remedy) == 1:
        return next(iter(nodes_by_remedy))
    steps = [
        fixes.fix(fixes.step(f"On {names(nodes)}:"), _commented_out(text))
        for text, nodes in list(nodes_by_remedy.items())[:REMEDIES_SHOWN]
    ]
    if len(nodes_by_remedy) > REMEDIES_SHOWN:
        steps.append(fixes.step("And likewise on the others."))
    return fixes.fix(*steps)


def _commented_out(fix: str) -> str:
    return re.sub("(?m)^(?!#)", "#   ", fix)


def check_duplicates(failures: Failures) -> Iterator[Finding]:
    yield from _check_duplicate_hostnames(failures)
    yield from _check_duplicate_addresses(failures)


def _check_duplicate_hostnames(failures: Failures) -> Iterator[Finding]:
    groups = namesakes(failures.nodes)
    if not groups:
        return
    nodes = [node for group in groups for node in group]
    node_ids = {node.id for node in nodes}
    failed_to_master = failures.take(
        lambda dial: dial.purpose == MASTER and failures.nodes[dial.target].id in node_ids
    )
    finding = duplicate_hostnames(groups, breaks_the_job=bool(failed_to_master))
    yield failures.blame(finding, nodes)


def _check_duplicate_addresses(failures: Failures) -> Iterator[Finding]:
    # Nodes on one machine rightly share an address, so each machine counts once.
    machines_by_address: dict[str, dict[str, NodeFacts]] = {}
    for dial in failures.dials:
        if dial.purpose not in (MASTER, NAME) and not drawback_of(dial.host, None):
            target = failures.nodes[dial.target]
            machines_by_address.setdefault(dial.host, {})[target.machine] = target
    shared = {
        address: list(node_by_machine.values())
        for address, node_by_machine in machines_by_address.items()
        if len(node_by_machine) > 1
    }
    dials = failures.take(lambda dial: dial.host in shared)
    if not dials:
        return
    address = dials[0].host
    finding = DUPLICATE.found(
        "error",
        f"{names(shared[address])} both announce {address}, so peers cannot tell them apart",
        failures.lines(dials),
        fixes.step("Give one another address. If it is a container's, use the host's network."),
    )
    yield failures.blame(finding, (node for nodes in shared.values() for node in nodes))


def check_families(failures: Failures) -> Iterator[Finding]:
    addresses_by_framework: dict[str, dict[int, str]] = {}
    # The dials are read backwards, so that the address of a node's first interface is kept.
    for dial in reversed(failures.dials):
        if dial.is_main and dial.is_by_framework and not is_loopback(dial.host):
            addresses_by_framework.setdefault(dial.purpose, {})[dial.target] = dial.host
    for name, addresses in addresses_by_framework.items():
        yield from _check_ip_versions(failures, name, addresses)


def _check_ip_versions(
    failures: Failures, framework_name: str, addresses: dict[int, str]
) -> Iterator[Finding]:
    """Compare the addresses that one framework announces, which are keyed by node position."""
    nodes = failures.nodes
    on_ipv6 = [position for position, address in addresses.items() if is_ipv6(address)]
    on_ipv4 = [position for position, address in addresses.items() if not is_ipv6(address)]
    if not (on_ipv6 and on_ipv4) or framework(framework_name).sockets.mixes_ip_versions:
        return
    # The mismatch explains all of this framework's failed dials.
    failures.take(lambda dial: dial.purpose == framework_name)
    ipv6_node = nodes[on_ipv6[0]]
    prediction = next(p for p in ipv6_node.predictions if p.name == framework_name)
    finding = FAMILIES.found(
        "error",
        f"{framework(framework_name).title} uses IPv6 on {names(nodes[i] for i in on_ipv6)} "
        f"and IPv4 on {names(nodes[i] for i in on_ipv4)}",
        [f"{nodes[i].name} announces {addresses[i]}" for i in (on_ipv6[0], on_ipv4[0])],
        remedy(prediction, ipv6_node.good),
    )
    minority = min(on_ipv6, on_ipv4, key=len)
    yield failures.blame(finding, (nodes[position] for position in minority))


def check_by_frameworks(failures: Failures) -> Iterator[Finding]:
    for name in dict.fromkeys(p.name for node in failures.nodes for p in node.predictions):
        yield from framework(name).compare(failures.nodes)
        # The hosts of a fleet may belong to several partitions, which never share a job.
        if not failures.tested.is_for_any_job:
            yield from framework(name).compare_in_job(failures.nodes)
