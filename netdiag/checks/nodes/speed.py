"""The node or link that would make the job slow."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from netdiag.checks.nodes.failed_dials import Failures
from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind, Gap, NotRun, Severity
from netdiag.core.rates import rate_words
from netdiag.facts.node_facts import (
    BANDWIDTH,
    THROUGHPUT,
    Dial,
    DialOutcome,
    NodeFacts,
    PeerResults,
    names,
)
from netdiag.facts.speeds import FEWEST_LOST, End, Speeds, ends_of, is_lossy

SLOWER = "The job will run, but more slowly."
LOSS = FindingKind(
    "packet-loss",
    "a node loses packets",
    "TCP had to send packets again on the connections to or from this node, although they were far "
    "too few to fill its link. A few percent of loss at one node makes every collective several "
    "times slower. A cable, a transceiver or an overloaded switch port is the usual cause.",
    "Look at the error counters of its interface and its switch port, or leave the node out.",
    cause=causes.COLLECTIVE_TIMEOUT,
    why_the_job_runs=SLOWER,
    rests_on=(),
)
SLOW = FindingKind(
    "node-slow",
    "a node's network is slow",
    "With every partner, a good one included, the node's TCP throughput was below 60% of the "
    "median, or below --min-bandwidth. A collective goes at the speed of its slowest node. The "
    "figure is that of one TCP stream, and says nothing about RDMA.",
    "Compare its link speed and traffic shaping with a good node's, or leave the node out.",
    cause=causes.COLLECTIVE_TIMEOUT,
    why_the_job_runs=SLOWER,
    rests_on=(),
)
BAD_LINK = FindingKind(
    "link-slow",
    "the path between two nodes is slow or loses packets",
    "The same pair did badly twice, and neither node could be blamed: both do well with others, or "
    "there was no good partner to try. A switch or a route between them is the likely cause.",
    "Look at the switches between the two nodes.",
    cause=causes.COLLECTIVE_TIMEOUT,
    why_the_job_runs=SLOWER,
)
# A fleet's host that loses this share of a throughput test's packets gets an error.
BAD_LOSS_SHARE = 0.02
# The ordinary dials send few packets, so only a loss of this share counts there.
CLEAR_LOSS_SHARE = 0.04


def _loss_share(dials: Sequence[Dial]) -> float:
    lost = sum(dial.quality.lost for dial in dials)
    sent = sum(dial.quality.packets for dial in dials)
    return lost / max(sent, 1)


def _lines(nodes: Sequence[NodeFacts], dials: Iterable[Dial]) -> Iterator[str]:
    seen = set[tuple[int, int]]()
    for dial in dials:
        quality = dial.quality
        again = " again" if (dial.source, dial.target) in seen else ""
        seen.add((dial.source, dial.target))
        result = f"lost {quality.lost:,} of {quality.packets:,} packets"
        if quality.unmeasured:
            result = rate_words(quality.bits_per_second)
        elif dial.purpose == BANDWIDTH:
            result = f"{rate_words(quality.bits_per_second)}; a separate test {result}"
        yield f"{nodes[dial.source].name} to {nodes[dial.target].name}{again}: {result}"


def _counters_advice(nodes: Sequence[NodeFacts]) -> str:
    announcement = nodes[0].good
    interface = announcement.interface if announcement else None
    return fixes.fix(
        fixes.alternative(
            f"Compare the errors, speed and shaping on {names(nodes)} with a good node's:",
            fixes.command("ip", "-s", "link", "show", interface or "INTERFACE"),
            fixes.command("ethtool", interface or "INTERFACE"),
            fixes.command("tc", "qdisc", "show"),
        ),
        fixes.step(
            "If they match, look at the other end: the switch port, or the host's side of a "
            "virtual interface."
        ),
    )


def check_speed(failures: Failures) -> Iterator[Finding]:
    speeds = Speeds(failures.tested.dials)
    if speeds.tests:
        yield from _check_throughput(failures, speeds)
    else:
        yield from _check_ordinary_dials(failures)


def _check_ordinary_dials(failures: Failures) -> Iterator[Finding]:
    """Look for packet loss in the connection tests, when no throughput test has given a result."""
    nodes = failures.nodes
    dials_by_end: dict[End, list[Dial]] = {}
    for dial in failures.dials:
        if dial.outcome is DialOutcome.OK and dial.quality.packets:
            for end in ends_of(dial):
                dials_by_end.setdefault(end, []).append(dial)
    explained: set[Dial] = set()
    blamed: list[NodeFacts] = []
    lossiest_first = sorted(dials_by_end, key=lambda end: -_loss_share(dials_by_end[end]))
    for end in lossiest_first:
        unexplained = [dial for dial in dials_by_end[end] if dial not in explained]
        if not _shows_clear_loss(unexplained, len(nodes)):
            continue
        if len(nodes) > 2:
            blamed.append(nodes[end.node])
        else:
            blamed.extend(nodes)
        explained.update(dials_by_end.get(End(end.node, sends=True), ()))
        explained.update(dials_by_end.get(End(end.node, sends=False), ()))
    if blamed:
        lossy = sorted(dial for dial in explained if dial.quality.lost)
        where = "between" if len(nodes) == 2 else "on the way to or from"
        finding = LOSS.found(
            "warning",
            f"packets are lost {where} {names(blamed)}, which will slow the job down",
            _lines(nodes, lossy),
            fixes.fix(fixes.step("To measure it, add --bandwidth."), _counters_advice(blamed)),
        )
        yield failures.blame(finding, blamed)


def _shows_clear_loss(dials: list[Dial], node_count: int) -> bool:
    """Whether one end's dials lose many packets, with several partners or with the only one."""
    lossy = [dial for dial in dials if dial.quality.lost]
    lost = sum(dial.quality.lost for dial in lossy)
    if lost < FEWEST_LOST or _loss_share(dials) < CLEAR_LOSS_SHARE:
        return False
    lossy_pairs = {(dial.source, dial.target) for dial in lossy}
    return len(lossy_pairs) > 1 or node_count == 2


def _check_throughput(failures: Failures, speeds: Speeds) -> Iterator[Finding]:
    nodes = failures.nodes
    bad_ends = _bad_ends(failures.tested, speeds)
    for (kind, severity), ends in bad_ends.items():
        blamed = list(dict.fromkeys(nodes[end.node] for end in ends))
        tests = []
        for end in ends:
            tests += speeds.with_good_partners(end) or speeds.by_end[end]
        if kind is LOSS:
            problem = f"{_loss_share(tests):.1%} of the packets are lost{_direction_words(ends)}"
        else:
            problem = _slowness_words(speeds, ends, failures.tested.min_bandwidth or 0)
        summary = f"on {names(blamed)}, {problem}"
        finding = kind.found(severity, summary, _lines(nodes, tests), _counters_advice(blamed))
        yield failures.blame(finding, blamed)
    blamed_positions = {end.node for ends in bad_ends.values() for end in ends}
    yield from _check_paths(nodes, speeds, blamed_positions)


def _bad_ends(tested: PeerResults, speeds: Speeds) -> dict[tuple[FindingKind, Severity], list[End]]:
    """The ends that are slow or lose packets, by the kind and severity of their finding."""
    bad_ends: dict[tuple[FindingKind, Severity], list[End]] = {}
    # A slow job still runs, so a clear fault is an error only in a fleet.
    severity_if_clear: Severity = "error" if tested.is_for_any_job else "warning"
    min_bandwidth = tested.min_bandwidth or 0
    for end, best in speeds.best.items():
        retests = [] if end in speeds.proven else speeds.with_good_partners(end)
        is_below_minimum = best.bits_per_second < min_bandwidth and not best.is_cpu_bound
        if retests and all(is_lossy(dial.quality) for dial in retests):
            is_clear = _loss_share(retests) >= BAD_LOSS_SHARE or is_below_minimum
            severity = severity_if_clear if is_clear else "warning"
            bad_ends.setdefault((LOSS, severity), []).append(end)
        elif is_below_minimum:
            bad_ends.setdefault((SLOW, "error"), []).append(end)
        elif retests and all(speeds.is_slow(dial) for dial in speeds.by_end[end]):
            bad_ends.setdefault((SLOW, severity_if_clear), []).append(end)
    return bad_ends


def _direction_words(ends: list[End]) -> str:
    if all(end.sends for end in ends):
        return " when sending"
    if not any(end.sends for end in ends):
        return " when receiving"
    return ""


def _slowness_words(speeds: Speeds, ends: list[End], min_bandwidth: float) -> str:
    rate = max(speeds.best[end].bits_per_second for end in ends)
    if rate < min_bandwidth:
        comparison = f"--min-bandwidth is {rate_words(min_bandwidth)}"
    else:
        comparison = f"the median is {rate_words(speeds.median)}"
    return f"TCP throughput is at most {rate_words(rate)}{_direction_words(ends)}, and {comparison}"


def _check_paths(nodes: Sequence[NodeFacts], speeds: Speeds, blamed: set[int]) -> Iterator[Finding]:
    """Report the pairs that did badly more than once, although neither node is blamed."""
    bad_tests = [
        dial
        for dial in speeds.tests
        if speeds.is_bad(dial) and dial.source not in blamed and dial.target not in blamed
    ]
    count_by_pair = Counter((dial.source, dial.target) for dial in bad_tests)
    repeated = [dial for dial in bad_tests if count_by_pair[dial.source, dial.target] > 1]
    if not repeated:
        return
    first = repeated[0]
    problem = "loses packets" if is_lossy(first.quality) else "is slow"
    yield BAD_LINK.found(
        "warning",
        f"the path from {nodes[first.source].name} to {nodes[first.target].name} {problem}, and "
        "neither node can be blamed for it",
        _lines(nodes, repeated),
        fixes.step(BAD_LINK.remedy),
    )


def speed_gaps(tested: PeerResults) -> Iterator[Gap]:
    speeds = Speeds(tested.dials)

    def gap(check: str, positions: set[int], reason: str, *, needed: bool = True) -> Gap:
        group = [tested.nodes[position] for position in sorted(positions)]
        not_run = NotRun(f"{check} {names(group)}", reason, needed)
        return Gap(not_run, tuple(node.name for node in group))

    bandwidth_dials = [dial for dial in tested.dials if dial.purpose == BANDWIDTH]
    planned = {end.node for dial in bandwidth_dials for end in ends_of(dial)}
    without_result = planned - {end.node for end in speeds.best}
    if without_result:
        yield gap("the throughput test of", without_result, "it gave no result")
    min_bandwidth = tested.min_bandwidth or 0
    cpu_bound = {
        end.node
        for end, best in speeds.best.items()
        if best.is_cpu_bound and best.bits_per_second < min_bandwidth
    }
    if cpu_bound:
        yield gap("--min-bandwidth for", cpu_bound, "the CPU was the limit, not the link")
    unmeasured = {dial.quality.unmeasured for dial in bandwidth_dials if dial.quality.unmeasured}
    for measure in sorted(unmeasured):
        senders = {dial.source for dial in bandwidth_dials if dial.quality.unmeasured == measure}
        reason = "its kernel is too old to count that"
        yield gap(f"measuring {measure} from", senders, reason, needed=measure == THROUGHPUT)
