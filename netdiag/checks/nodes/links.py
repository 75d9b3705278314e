"""Dials that failed although names and addresses are right: whose link is at fault?"""

from collections.abc import Iterator

from netdiag.checks.job.frameworks import remedy
from netdiag.checks.network.paths import BLACK_HOLE
from netdiag.checks.nodes.failed_dials import Failures
from netdiag.core import causes, fixes, values
from netdiag.core.findings import Finding, FindingKind, Severity
from netdiag.facts.node_facts import (
    NAME,
    Dial,
    DialOutcome,
    NodeFacts,
    names,
)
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


def check_links(failures: Failures) -> Iterator[Finding]:
    stalled = failures.take(lambda dial: dial.outcome == DialOutcome.STALLS)
    for failed, describe in ((stalled, _stalls), (failures.failed, _unreachable)):
        if failed:
            # Beside an error, the dials that the job could do without would only repeat it.
            needed = [dial for dial in failed if dial.is_main]
            shown = needed or failed
            blamed = _blamed(failures, shown)
            at_fault = [node for group in blamed.values() for node in group]
            ids = {node.id for node in at_fault}
            by_node: list[Dial] = []
            by_link: list[Dial] = []
            for dial in shown:
                has_blamed_end = any(failures.nodes[at].id in ids for at in dial[:2])
                (by_node if has_blamed_end else by_link).append(dial)
            if by_node:
                finding = describe(failures, by_node, blamed, "error" if needed else "warning")
                yield failures.blame(finding, at_fault)
            if by_link:
                yield describe(failures, by_link, {}, "error" if needed else "warning")


def _blamed(failures: Failures, failed: list[Dial]) -> dict[str, list[NodeFacts]]:
    """Blame a node whose dials all failed in one direction, not the neighbours that tried."""
    nodes = failures.nodes
    # No firewall stands between two names of one machine.
    passed = [
        dial
        for dial in failures.dials
        if dial.outcome == DialOutcome.OK
        and dial.purpose != NAME
        and (nodes[dial.source].machine != nodes[dial.target].machine or dial.source == dial.target)
    ]
    entered = {(dial.target, dial.host) for dial in passed}
    left = {dial.source for dial in passed}
    # A host is taken out of service only on the word of a partner that has connected elsewhere.
    needs_a_witness = failures.tested.is_for_any_job
    suspects: dict[tuple[str, int], set[Dial]] = {}
    for dial in failed:
        has_entered, has_left = (dial.target, dial.host) in entered, dial.source in left
        if not has_entered and (has_left or not needs_a_witness):
            suspects.setdefault(("in", dial.target), set()).add(dial)
        if not has_left and (has_entered or not needs_a_witness):
            suspects.setdefault(("out", dial.source), set()).add(dial)
    blamed: dict[str, list[NodeFacts]] = {}
    unexplained = set(failed)
    for (direction, position), dials in sorted(
        suspects.items(), key=lambda item: (-len(item[1]), item[0])
    ):
        if dials & unexplained:
            blamed.setdefault(direction, []).append(failures.nodes[position])
            unexplained -= dials
    apart = split_of(nodes, failures.dials).cut_off
    if any(apart & {dial.source, dial.target} for dial in unexplained):
        blamed["apart"] = [nodes[position] for position in sorted(apart)]
    return blamed


def _stalls(
    failures: Failures, failed: list[Dial], blamed: dict[str, list[NodeFacts]], severity: Severity
) -> Finding:
    nodes = [node for group in blamed.values() for node in group]
    ends = nodes or [failures.nodes[failed[0].source], failures.nodes[failed[0].target]]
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
    failures: Failures, failed: list[Dial], blamed: dict[str, list[NodeFacts]], severity: Severity
) -> Finding:
    parts = [f"peers cannot connect to {names(blamed['in'])}"] if "in" in blamed else []
    parts += [f"{names(blamed['out'])} cannot connect to its peers"] if "out" in blamed else []
    if "apart" in blamed:
        parts.append(f"{names(blamed['apart'])} cannot connect to the other nodes")
    parts *= len(failures.nodes) > 2  # with no third node, either end may be at fault
    closed = {node.id for node in blamed.get("in", ())}
    first = next((d for d in failed if failures.nodes[d.target].id in closed), failed[0])
    target = failures.nodes[first.target]
    summary = (
        " and ".join(parts)
        or f"{failures.nodes[first.source].name} cannot connect to {target.name}"
    )
    prediction = target.prediction(first.purpose)
    ends = (target, failures.nodes[first.source])
    if first.outcome == DialOutcome.PROXIED:
        summary += ": a proxy hands connections to loopback, where the framework does not listen"
        repair = fixes.alternative(
            "Take the job out of the service mesh. With Istio, label its pods:",
            'sidecar.istio.io/inject: "false"',
        )
    elif prediction and target.good and first.host != target.good.address:
        summary += (
            f": {framework(prediction.name).title} announces {first.host}, not the "
            f"{target.good.address} by which it met the others"
        )
        repair = remedy(prediction, target.good)
    elif hidden := next((node for node in ends if node.is_behind_nat), None):
        summary += (
            f": {hidden.name} is behind NAT, which turns {hidden.source} into {hidden.seen_as}"
        )
        repair = fixes.step(
            "A forwarded port is not enough. Put the nodes on one network: the host's for a "
            "container, mirrored networking for WSL, or a VPN."
        )
    else:
        summary += " on ephemeral ports"
        if failures.tested.is_for_any_job:
            summary += "" if blamed else _why_neither_is_blamed(failures, first)
        elif severity == "error":
            summary += ", as the job will after its rendezvous"
        elif failures.are_all_unneeded([first]):
            title = framework(first.purpose).title
            summary += f", but {title} connects in the other direction there"
        repair = fixes.step(causes.OPEN_THE_FIREWALL)
    return UNREACHABLE.found(severity, summary, failures.lines(failed), repair)


def _why_neither_is_blamed(failures: Failures, dial: Dial) -> str:
    if any(
        {dial.source, dial.target} <= group for group in groups_in(failures.nodes, failures.dials)
    ):
        return ", although both connect to other nodes"
    return ", and nothing shows which side is at fault"
