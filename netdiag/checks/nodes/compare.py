"""Can the nodes reach each other where the framework will send them? If not, whose fault is it?"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from netdiag.checks.catalog import all_kinds
from netdiag.checks.job import frameworks
from netdiag.checks.names import hostname
from netdiag.checks.nodes.announced import (
    check_announced,
    check_by_frameworks,
    check_duplicates,
    check_families,
)
from netdiag.checks.nodes.differences import check_differences
from netdiag.checks.nodes.failed_dials import Failures
from netdiag.checks.nodes.links import check_links
from netdiag.checks.nodes.peer_names import check_peer_names
from netdiag.checks.nodes.roster import (
    LEADER_CANNOT_FIND_ITSELF,
    LOST,
    MISSING,
    absent,
    check_roster,
    unpublished_leader,
)
from netdiag.checks.nodes.speed import check_speed, speed_gaps
from netdiag.core.evidence import Assumption, weigh
from netdiag.core.findings import KINDS, Blame, CheckResults, Finding, NotRun, without_symptoms
from netdiag.engine.resolution.ranges import named
from netdiag.facts.node_facts import (
    BANDWIDTH,
    BETWEEN_NODES,
    DialOutcome,
    MeetingRecord,
    NodeFacts,
    PeerResults,
    assumptions_in,
    names,
)

# Guesses from one host, which dialling the framework's address there confirms or refutes.
ABOUT_OWN_ADDRESSES = (
    *(frameworks.FAILS.id, frameworks.UNUSABLE.id, frameworks.BAD_SETTING.id),
    *(hostname.LOOPBACK.id, hostname.UNUSABLE.id, hostname.FQDN_UNUSABLE.id),
)
# These harm only a framework that takes its address from the hostname.
ABOUT_THE_HOSTNAME = (hostname.UNRESOLVED.id, hostname.NOT_LOCAL.id, hostname.TRUNCATED.id)
FAULT_LASTS = Assumption("this fault lasts", "the checks ended before they could confirm it")
CAUSES_FIRST = (
    check_announced,
    check_duplicates,
    check_families,
    check_peer_names,
    check_by_frameworks,
    check_links,
    check_speed,
    check_differences,
)


class Gathered(NamedTuple):
    """What was found while the nodes of a meeting gathered. A fleet has no such stage."""

    results: CheckResults = CheckResults()
    is_abandoned: bool = False
    # The finding about the missing nodes already quotes the leader's warning with this id.
    quoted_warning: str | None = None


def compare(record: MeetingRecord) -> CheckResults:
    blames, not_run = compare_with_blame(record.peer_results, _gathered(record))
    assumptions = assumptions_in(record.nodes)
    if record.abandoned:
        assumptions.append(FAULT_LASTS)
    return weigh(CheckResults(tuple(blame.finding for blame in blames), not_run), assumptions)


def has_fault(record: MeetingRecord) -> bool:
    """A fault that rests on an assumption counts too, since --fix does no harm by mending it."""
    blames, _ = compare_with_blame(record.peer_results, _gathered(record))
    return any(blame.finding.severity == "error" for blame in blames)


def _gathered(record: MeetingRecord) -> Gathered:
    not_run = list(record.not_run)
    if record.abandoned:
        not_run.insert(0, NotRun(BETWEEN_NODES, record.abandoned, needed=True))
    elif len(record.nodes) < record.min_nodes:
        reason = "no preflight came from there"
        not_run.insert(0, NotRun(f"the checks of {absent(record)}", reason, needed=True))
    results = CheckResults((*record.findings, *check_roster(record)), tuple(not_run))
    warning = unpublished_leader(record)
    return Gathered(results, bool(record.abandoned), warning.id if warning else None)


def compare_with_blame(
    tested: PeerResults, gathered: Gathered | None = None
) -> tuple[list[Blame], tuple[NotRun, ...]]:
    gathered = gathered or Gathered()
    local = merged_by_kind((node.name, node.findings) for node in tested.nodes)
    failures = Failures(tested)
    failures.blamed.update(local)
    findings = [*gathered.results.findings, *(blame.finding for blame in local)]
    findings += (found for check in CAUSES_FIRST for found in check(failures))
    findings = without_symptoms(findings, (MISSING.id, LOST.id) if gathered.is_abandoned else ())
    blames = [Blame(finding, failures.blamed.get(finding, ())) for finding in findings]

    said = {finding.id for finding in findings}
    if MISSING.id in said and gathered.quoted_warning:
        said.add(gathered.quoted_warning)
    blames += _host_warnings(tested, said)

    not_run = list(gathered.results.not_run)
    not_run += (check for node in tested.nodes for check in node.not_run)
    not_run += _untested(tested, gathered.is_abandoned)
    not_run += (gap.not_run for gap in speed_gaps(tested))
    return blames, tuple(dict.fromkeys(not_run))


def _untested(tested: PeerResults, is_abandoned: bool) -> Iterator[NotRun]:
    silent = [
        tested.nodes[dial.target]
        for dial in tested.dials
        if dial.outcome == DialOutcome.NO_REPLY and dial.purpose != BANDWIDTH
    ]
    if silent and not is_abandoned:
        yield NotRun(f"connecting to {names(silent)}", "the attempts gave no clear result", True)
    if stuck := [dial for dial in tested.dials if dial.outcome == DialOutcome.LOOKUP_TIMED_OUT]:
        sources = names(tested.nodes[dial.source] for dial in stuck)
        reason = "the name server did not answer"
        yield NotRun(f"the lookup of {stuck[0].host} on {sources}", reason, True)


def _host_warnings(tested: PeerResults, said: set[str]) -> list[Blame]:
    """What each node would say alone, unless the meeting has tested that or says it better."""
    dialled = {
        tested.nodes[dial.target].id
        for dial in tested.dials
        if dial.source != dial.target and dial.is_by_framework and not dial.outcome.is_untested
    }
    if len(tested.nodes) > 1 and not tested.is_for_any_job:  # So the names that it needs do work.
        said = said.union(LEADER_CANNOT_FIND_ITSELF)

    def remaining(node: NodeFacts) -> list[Finding]:
        settled = {*said, *(ABOUT_OWN_ADDRESSES if node.id in dialled else ())}
        is_tested = node.id in dialled and not tested.is_for_any_job
        return [
            one._replace(severity="info") if is_tested and one.id in ABOUT_THE_HOSTNAME else one
            for one in without_symptoms(node.host_findings, settled)
        ]

    def as_a_note_if_normal(blame: Blame) -> Blame:
        kind = KINDS.get(blame.finding.id) or all_kinds().get(blame.finding.id)
        is_normal = (
            kind and kind.is_normal_on_every_node and len(blame.nodes) == len(tested.nodes) > 1
        )
        return Blame(blame.finding._replace(severity="info")) if is_normal else blame

    return list(
        map(as_a_note_if_normal, merged_by_kind((n.name, remaining(n)) for n in tested.nodes))
    )


def merged_by_kind(by_node: Iterable[tuple[str, Iterable[Finding]]]) -> list[Blame]:
    """One cause gives one finding, however many nodes share it."""
    where: dict[tuple[str, str], tuple[Finding, list[str]]] = {}
    for name, findings in by_node:
        for finding in findings:
            where.setdefault((finding.id, finding.severity), (finding, []))[1].append(name)
    return [
        Blame(finding._replace(summary=f"on {named(group, 4)}, {finding.summary}"), tuple(group))
        for finding, group in where.values()
    ]
