"""Dials that failed although names and addresses are right: whose link is at fault?"""

from collections.abc import Callable, Iterator
from typing import Literal

from netdiag.checks.job.frameworks import remedy
from netdiag.checks.network.paths import BLACK_HOLE
from netdiag.checks.nodes.failed_dials import Failures, sends_data_to
from netdiag.core import causes, fixes, values
from netdiag.core.evidence import weighed
from netdiag.core.findings import Finding, FindingKind, Severity
from netdiag.facts.node_facts import (
    NAME,
    Dial,
    DialOutcome,
    NodeFacts,
    names,
)
from netdiag.facts.prediction import LocalAddress, Prediction
from netdiag.facts.reachability import groups_in, split_of
from netdiag.integrations.frameworks.catalog import framework

UNREACHABLE = FindingKind(
    "node-unreachable",
    "nodes cannot connect to each other",
    "The nodes can reach the job's own port, but not each other on the random ports"
    " that frameworks use afterwards. A firewall may allow only the job's port. A "
    "node may announce an address on a network that its peers are not on. Or NAT or"
    " a service mesh's proxy stands between them.",
    f"{causes.OPEN_THE_FIREWALL} Or name the interface that they share.",
    cause=causes.UNREACHABLE,
    why_the_job_runs="The job will run anyway, since the connections that it needs do work.",
    rests_on=values.OF_THE_ADDRESSES,
)

# A node accepts no connections ("in"), makes none ("out"), or is in a group that is cut off from
# the majority ("apart").
_Fault = Literal["in", "out", "apart"]
_NodesByFault = dict[_Fault, list[NodeFacts]]


def check_links(failures: Failures) -> Iterator[Finding]:
    stalled = failures.take(lambda dial: dial.outcome == DialOutcome.STALLS)
    if stalled:
        yield from _explain(failures, stalled, _stalls)
    if failures.failed:
        yield from _explain(failures, failures.failed, _unreachable)


def _explain(
    failures: Failures,
    failed: list[Dial],
    describe: Callable[[Failures, list[Dial], _NodesByFault, Severity], Finding],
) -> Iterator[Finding]:
    """Yield one finding for the dials that a node is blamed for, and one for the other dials."""
    needed = [dial for dial in failed if dial.is_main]
    doubtful = [dial for dial in failed if framework(dial.purpose).sockets.may_use_every_link]
    severity: Severity = "error" if needed or doubtful else "warning"
    doubts = [sends_data_to(doubtful[0])] if doubtful and not needed else []
    # Beside an error, the dials that the job could do without would only repeat it.
    shown = needed or doubtful or failed
    blamed = _blamed(failures, shown)
    at_fault = [node for group in blamed.values() for node in group]
    ids_at_fault = {node.id for node in at_fault}
    with_blamed_end: list[Dial] = []
    without_blamed_end: list[Dial] = []
    for dial in shown:
        source, target = failures.nodes[dial.source], failures.nodes[dial.target]
        if source.id in ids_at_fault or target.id in ids_at_fault:
            with_blamed_end.append(dial)
        else:
            without_blamed_end.append(dial)
    if with_blamed_end:
        finding = weighed(describe(failures, with_blamed_end, blamed, severity), doubts)
        yield failures.blame(finding, at_fault)
    if without_blamed_end:
        yield weighed(describe(failures, without_blamed_end, {}, severity), doubts)


def _blamed(failures: Failures, failed: list[Dial]) -> _NodesByFault:
    """Blame a node whose dials all failed in one direction, not the neighbours that tried."""
    nodes = failures.nodes
    suspects = _suspects(failures, failed)
    most_dials_first = sorted(suspects, key=lambda suspect: (-len(suspects[suspect]), suspect))
    blamed: _NodesByFault = {}
    unexplained = set(failed)
    for fault, position in most_dials_first:
        dials = suspects[fault, position]
        if dials & unexplained:
            blamed.setdefault(fault, []).append(nodes[position])
            unexplained -= dials
    cut_off = split_of(nodes, failures.dials).cut_off
    if any(dial.source in cut_off or dial.target in cut_off for dial in unexplained):
        blamed["apart"] = [nodes[position] for position in sorted(cut_off)]
    return blamed


def _suspects(failures: Failures, failed: list[Dial]) -> dict[tuple[_Fault, int], set[Dial]]:
    """Map each possible fault, with its node's position, to the dials that it would explain."""
    nodes = failures.nodes
    # A dial between two nodes of one machine proves nothing, since it passes no firewall.
    passed = [
        dial
        for dial in failures.dials
        if dial.outcome == DialOutcome.OK
        and dial.purpose != NAME
        and (nodes[dial.source].machine != nodes[dial.target].machine or dial.source == dial.target)
    ]
    working_targets = {(dial.target, dial.host) for dial in passed}
    working_sources = {dial.source for dial in passed}
    # A fleet's verdict takes a host out of service, so the dial's other end must be known to work.
    needs_working_partner = failures.tested.is_for_any_job
    suspects: dict[tuple[_Fault, int], set[Dial]] = {}
    for dial in failed:
        target_works = (dial.target, dial.host) in working_targets
        source_works = dial.source in working_sources
        if not target_works and (source_works or not needs_working_partner):
            suspects.setdefault(("in", dial.target), set()).add(dial)
        if not source_works and (target_works or not needs_working_partner):
            suspects.setdefault(("out", dial.source), set()).add(dial)
    return suspects


def _stalls(
    failures: Failures, failed: list[Dial], blamed: _NodesByFault, severity: Severity
) -> Finding:
    at_fault = [node for group in blamed.values() for node in group]
    ends = at_fault or [failures.nodes[failed[0].source], failures.nodes[failed[0].target]]
    return BLACK_HOLE.found(
        severity,
        f"large packets vanish on the way to or from {names(ends)}, so the job would hang at "
        "its first large message",
        failures.lines(failed),
        fixes.step(
            "To find the MTU that passes:",
            fixes.command("netdiag", "probe", "--path", failed[0].host, 9),
        ),
    )


def _unreachable(
    failures: Failures, failed: list[Dial], blamed: _NodesByFault, severity: Severity
) -> Finding:
    closed_ids = {node.id for node in blamed.get("in", ())}
    to_closed_nodes = [dial for dial in failed if failures.nodes[dial.target].id in closed_ids]
    example = to_closed_nodes[0] if to_closed_nodes else failed[0]
    source, target = failures.nodes[example.source], failures.nodes[example.target]
    # With no third node, either end may be at fault.
    if blamed and len(failures.nodes) > 2:
        summary = _who_cannot_connect(blamed)
    else:
        summary = f"{source.name} cannot connect to {target.name}"
    prediction = target.prediction(example.purpose)
    if example.outcome == DialOutcome.PROXIED:
        summary += ": a proxy hands connections to loopback, where the framework does not listen"
        repair = fixes.alternative(
            "Take the job out of the service mesh. With Istio, label its pods:",
            'sidecar.istio.io/inject: "false"',
        )
    elif prediction and target.good and example.host != target.good.address:
        title = framework(prediction.name).title
        if link := _further_link(prediction, example.host):
            summary += f" on {link.interface}, which {title} takes beside {target.good.interface}"
        else:
            summary += (
                f": {title} announces {example.host}, not the {target.good.address} by which it "
                "met the others"
            )
        repair = remedy(prediction, failures.reachable(example.target, prediction))
    elif target.is_behind_nat or source.is_behind_nat:
        node = target if target.is_behind_nat else source
        summary += f": {node.name} is behind NAT, which turns {node.source} into {node.seen_as}"
        repair = fixes.step(
            "A forwarded port is not enough. Put the nodes on one network: the host's for a "
            "container, mirrored networking for WSL, or a VPN."
        )
    else:
        summary += " on ephemeral ports"
        if failures.tested.is_for_any_job:
            if not blamed:
                summary += _why_neither_is_blamed(failures, example)
        elif severity == "error":
            summary += ", as the job will after its rendezvous"
        elif failures.are_all_unneeded([example]):
            title = framework(example.purpose).title
            summary += f", but {title} connects in the other direction there"
        repair = fixes.step(causes.OPEN_THE_FIREWALL)
    return UNREACHABLE.found(severity, summary, failures.lines(failed), repair)


def _further_link(prediction: Prediction, address: str) -> LocalAddress | None:
    return next((link for link in prediction.links[1:] if link.address == address), None)


def _who_cannot_connect(blamed: _NodesByFault) -> str:
    clauses = []
    if "in" in blamed:
        clauses.append(f"peers cannot connect to {names(blamed['in'])}")
    if "out" in blamed:
        clauses.append(f"{names(blamed['out'])} cannot connect to its peers")
    if "apart" in blamed:
        clauses.append(f"{names(blamed['apart'])} cannot connect to the other nodes")
    return " and ".join(clauses)


def _why_neither_is_blamed(failures: Failures, dial: Dial) -> str:
    groups = groups_in(failures.nodes, failures.dials)
    if any(dial.source in group and dial.target in group for group in groups):
        return ", although both connect to other nodes"
    return ", and nothing shows which side is at fault"
