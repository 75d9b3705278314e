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
BAD_LOSS_SHARE = 0.02
CLEAR_LOSS_SHARE = 0.04  # among the few packets of the ordinary dials


def _loss(dials: Sequence[Dial]) -> float:
    return sum(d.quality.lost for d in dials) / max(sum(d.quality.packets for d in dials), 1)


def _lines(nodes: Sequence[NodeFacts], dials: Iterable[Dial]) -> Iterator[str]:
    seen = set[tuple[int, int]]()
    for dial in dials:
        quality, again = dial.quality, " again" * ((dial.source, dial.target) in seen)
        seen.add((dial.source, dial.target))
        result = f"lost {quality.lost:,} of {quality.packets:,} packets"
        if quality.unmeasured:
            result = rate_words(quality.bits_per_second)
        elif dial.purpose == BANDWIDTH:
            result = f"{rate_words(quality.bits_per_second)}; a separate test {result}"
        yield f"{nodes[dial.source].name} to {nodes[dial.target].name}{again}: {result}"


def _counters_advice(nodes: Sequence[NodeFacts]) -> str:
    interface = nodes[0].good and nodes[0].good.interface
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
    yield from (
        _check_throughput(failures, speeds) if speeds.tests else _check_ordinary_dials(failures)
    )


def _check_ordinary_dials(failures: Failures) -> Iterator[Finding]:
    nodes, by_end = failures.nodes, dict[End, list[Dial]]()
    for dial in failures.dials:
        for end in ends_of(dial) if dial.outcome is DialOutcome.OK and dial.quality.packets else ():
            by_end.setdefault(end, []).append(dial)
    explained, blamed = set[Dial](), list[NodeFacts]()
    for end in sorted(by_end, key=lambda one: -_loss(by_end[one])):
        own = [dial for dial in by_end[end] if dial not in explained]
        lossy = [dial for dial in own if dial.quality.lost]
        partners = {(dial.source, dial.target) for dial in lossy}
        is_clear = (
            sum(d.quality.lost for d in lossy) >= FEWEST_LOST and _loss(own) >= CLEAR_LOSS_SHARE
        )
        if is_clear and (len(partners) > 1 or len(nodes) == 2):
            blamed += [nodes[end.node]] if len(nodes) > 2 else nodes
            explained.update(
                d for sends in (True, False) for d in by_end.get(End(end.node, sends), ())
            )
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


def _check_throughput(failures: Failures, speeds: Speeds) -> Iterator[Finding]:
    tested, nodes = failures.tested, failures.nodes
    groups: dict[tuple[FindingKind, Severity], list[End]] = {}
    grave: Severity = "error" if tested.is_for_any_job else "warning"  # a slow job still runs
    floor = tested.min_bandwidth or 0
    for end, best in speeds.best.items():
        retests = [] if end in speeds.proven else speeds.with_good_partners(end)
        is_below_floor = best.bits_per_second < floor and not best.is_cpu_bound
        if retests and all(is_lossy(dial.quality) for dial in retests):
            is_grave = _loss(retests) >= BAD_LOSS_SHARE or is_below_floor
            groups.setdefault((LOSS, grave if is_grave else "warning"), []).append(end)
        elif is_below_floor or (retests and all(map(speeds.is_slow, speeds.by_end[end]))):
            groups.setdefault((SLOW, "error" if is_below_floor else grave), []).append(end)
    for (kind, severity), ends in groups.items():
        blamed = list(dict.fromkeys(nodes[end.node] for end in ends))
        tests = [
            dial for end in ends for dial in speeds.with_good_partners(end) or speeds.by_end[end]
        ]
        directions = {end.sends for end in ends}
        doing = (
            ""
            if len(directions) > 1
            else " when sending"
            if True in directions
            else " when receiving"
        )
        rate = max(speeds.best[end].bits_per_second for end in ends)
        if kind is LOSS:
            summary = f"on {names(blamed)}, {_loss(tests):.1%} of the packets are lost{doing}"
        else:
            usual = (
                f"--min-bandwidth is {rate_words(floor)}"
                if rate < floor
                else f"the median is {rate_words(speeds.median)}"
            )
            summary = f"on {names(blamed)}, TCP throughput is at most {rate_words(rate)}{doing}"
            summary += f", and {usual}"
        evidence = _lines(nodes, tests)
        yield failures.blame(
            kind.found(severity, summary, evidence, _counters_advice(blamed)), blamed
        )
    yield from _check_paths(nodes, speeds, {end.node for ends in groups.values() for end in ends})


def _check_paths(nodes: Sequence[NodeFacts], speeds: Speeds, blamed: set[int]) -> Iterator[Finding]:
    bad = [d for d in speeds.tests if speeds.is_bad(d) and not blamed & {d.source, d.target}]
    times = Counter(dial[:2] for dial in bad)
    if twice := [dial for dial in bad if times[dial[:2]] > 1]:
        first = twice[0]
        yield BAD_LINK.found(
            "warning",
            f"the path from {nodes[first.source].name} to {nodes[first.target].name} "
            + ("loses packets" if is_lossy(first.quality) else "is slow")
            + ", and neither node can be blamed for it",
            _lines(nodes, twice),
            fixes.step(BAD_LINK.remedy),
        )


def speed_gaps(tested: PeerResults) -> Iterator[Gap]:
    speeds, nodes = Speeds(tested.dials), tested.nodes

    def gap(check: str, positions: set[int], reason: str, *, needed: bool = True) -> Gap:
        group = [nodes[position] for position in sorted(positions)]
        not_run = NotRun(f"{check} {names(group)}", reason, needed)
        return Gap(not_run, tuple(node.name for node in group))

    planned = {end.node for d in tested.dials if d.purpose == BANDWIDTH for end in ends_of(d)}
    if missed := planned - {end.node for end in speeds.best}:
        yield gap("the throughput test of", missed, "it gave no result")
    floor = tested.min_bandwidth or 0
    if held := {
        e.node for e, q in speeds.best.items() if q.is_cpu_bound and q.bits_per_second < floor
    }:
        yield gap("--min-bandwidth for", held, "the CPU was the limit, not the link")
    measured = [dial for dial in tested.dials if dial.purpose == BANDWIDTH]
    for measure in sorted({dial.quality.unmeasured for dial in measured} - {""}):
        senders = {dial.source for dial in measured if dial.quality.unmeasured == measure}
        reason = "its kernel is too old to count that"
        yield gap(f"measuring {measure} from", senders, reason, needed=measure == THROUGHPUT)
