"""How a preflight ended. Every node that took part gets the same one."""

from typing import NamedTuple

from netdiag.core.evidence import assumption_in
from netdiag.core.findings import KINDS, CheckResults, Finding, NotRun
from netdiag.facts.node_facts import (
    BANDWIDTH,
    BETWEEN_NODES,
    NAME,
    DialOutcome,
    PeerResults,
    Quality,
)
from netdiag.facts.speeds import NodeSpeed, Speeds

# Every node gets the verdict, so all links of a large job would cost N x N.
MAX_LINKS_SHOWN = 64


class LinkQuality(NamedTuple):
    source: str
    target: str
    quality: Quality


class PairOutcome(NamedTuple):
    source: int
    target: int
    outcome: DialOutcome
    lost: int = 0


class PreflightVerdict(NamedTuple):
    results: CheckResults
    node_count: int = 0  # that met
    nodes: tuple[str, ...] = ()  # their names, for the matrix
    pairs_tested: int = 0  # each direction counts
    matrix: tuple[PairOutcome, ...] = ()  # with --mesh
    links: tuple[LinkQuality, ...] = ()
    speeds: tuple[NodeSpeed, ...] = ()

    def is_sound(self) -> bool:
        has_rates = all((s.sending, s.receiving) != (None, None) for s in self.speeds)
        return has_rates and all(
            0 <= end < len(self.nodes) for pair in self.matrix for end in pair[:2]
        )


def verdict_of(
    tested: PeerResults, results: CheckResults, mesh: bool, *, all_links: bool = False
) -> PreflightVerdict:
    qualities = {
        d[:2]: d.quality for d in tested.dials if d.quality.packets and d.source != d.target
    }
    outcomes: dict[tuple[int, int], DialOutcome] = {}
    for dial in tested.dials:
        pair = dial.source, dial.target
        if (
            dial.purpose not in (NAME, BANDWIDTH)
            and dial.source != dial.target
            and outcomes.get(pair, DialOutcome.OK) == DialOutcome.OK
        ):
            outcomes[pair] = dial.outcome
    matrix = (
        tuple(
            PairOutcome(*pair, outcome, qualities.get(pair, Quality()).lost)
            for pair, outcome in outcomes.items()
        )
        if mesh
        else ()
    )
    names = tuple(node.name for node in tested.nodes) if mesh else ()
    pairs_tested = sum(not outcome.is_untested for outcome in outcomes.values())
    worst = sorted(qualities, key=lambda pair: (-qualities[pair].lost, -qualities[pair].round_trip))
    links = tuple(
        LinkQuality(tested.nodes[a].name, tested.nodes[b].name, qualities[a, b])
        for a, b in sorted(worst if mesh or all_links else worst[:MAX_LINKS_SHOWN])
    )
    speeds = Speeds(tested.dials)
    rates = filter(None, (speeds.of_node(at, node.name) for at, node in enumerate(tested.nodes)))
    return PreflightVerdict(
        results, len(tested.nodes), names, pairs_tested, matrix, links, tuple(rates)
    )


def without_idle_warnings(verdict: PreflightVerdict) -> PreflightVerdict:
    """A warning must say how this job would fail or crawl. One that cannot is info."""

    def is_idle(finding: Finding) -> bool:
        from netdiag.checks.catalog import all_kinds

        kind = KINDS.get(finding.id) or all_kinds().get(finding.id)
        return bool(kind and not (kind.why_the_job_runs or assumption_in(finding)))

    findings = tuple(
        one._replace(severity="info") if one.severity == "warning" and is_idle(one) else one
        for one in verdict.results.findings
    )
    return verdict._replace(results=verdict.results._replace(findings=findings))


def failed(*findings: Finding) -> PreflightVerdict:
    return PreflightVerdict(CheckResults(findings))


def unchecked(reason: str, *findings: Finding) -> PreflightVerdict:
    return PreflightVerdict(CheckResults(findings, (NotRun(BETWEEN_NODES, reason, needed=True),)))
