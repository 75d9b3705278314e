"""The report of `preflight`."""

import shlex
from collections.abc import Iterator

from netdiag.commands.preflight.verdict import PreflightVerdict
from netdiag.core.evidence import assumption_in
from netdiag.core.findings import CheckResults, Status
from netdiag.core.text import counted
from netdiag.facts.node_facts import (
    BETWEEN_NODES,
    DialOutcome,
)
from netdiag.report.links import link_rows, links_json, round_trips_row, speed_rows
from netdiag.report.output import Row
from netdiag.report.results import gravest_trouble, headline, kind_of, results_rows


def matrix_json(verdict: PreflightVerdict) -> list[dict[str, object]]:
    names = verdict.nodes
    return [
        {"from": names[pair.source], "to": names[pair.target], "outcome": pair.outcome}
        for pair in verdict.matrix
    ]


def preflight_json(
    verdict: PreflightVerdict, endpoint: str | None, settings: dict[str, str]
) -> dict[str, object]:
    return {
        "endpoint": endpoint,
        "nodes": verdict.node_count,
        "pairs_tested": verdict.pairs_tested,
        "matrix": matrix_json(verdict),
        "settings": settings,
        **(links_json(verdict)),
    }


def preflight_answer(
    verdict: PreflightVerdict, results: CheckResults, status: Status, *, starts_job: bool = False
) -> str:
    """The first line, which says what was established: failed, not checked, or passed."""
    starts = " The job starts anyway." * starts_job
    warnings = [finding for finding in results.findings if finding.severity == "warning"]
    ignored = sum(f.severity != "info" for f in verdict.results.findings) - sum(
        f.severity != "info" for f in results.findings
    )
    ignoring = f" --ignore left out {counted(ignored, 'finding')}." * bool(ignored)
    if status == "failed":
        is_strict = not any(finding.severity == "error" for finding in results.findings)
        how = " under --strict" * is_strict
        return f"preflight failed{how}: {gravest_trouble(results)}.{starts}"

    unmet = next((gap for gap in results.not_run if gap.check == BETWEEN_NODES), None)
    if status == "inconclusive":
        gap = next(gap for gap in results.not_run if gap.needed)
        if gap is unmet:
            answer = f"preflight has not checked the other nodes: {gap.reason}."
        else:
            answer = (
                f"preflight has not checked everything: {gap.check} did not run ({gap.reason})."
            )
        also = f" It gives {counted(len(warnings), 'warning')}." * bool(warnings)
        return f"{answer}{also}{ignoring}{starts}"

    count, where = verdict.node_count, " on this node" * (not verdict.node_count)
    rest = f" It has not checked the other nodes: {unmet.reason}." if unmet else ""
    if warnings:
        kind = kind_of(warnings[0])
        more = f" (and {len(warnings) - 1} more)" * (len(warnings) > 1)
        why = f" {kind.why_the_job_runs}".rstrip() if kind else ""
        if assumption := assumption_in(warnings[0]):
            why = f" This stops no job, because {assumption}."
        answer = f"with {counted(len(warnings), 'warning')}: {warnings[0].summary}{more}.{why}"
        return f"preflight passed{where} {answer}{rest}{ignoring}"
    if count:
        tested = f"{verdict.pairs_tested:,} of {count * (count - 1):,} pairs tested"
        return f"preflight passed: {counted(count, 'node')} met, {tested}.{ignoring}"
    alone = "" if unmet else ", the only one of its job"
    return f"preflight passed on this node{alone}.{rest}{ignoring}"


def preflight_text(
    answer: str,
    verdict: PreflightVerdict,
    results: CheckResults,
    settings: dict[str, str],
    verbose: bool,
) -> Iterator[Row]:
    yield headline(answer)
    if settings:
        assigned = " ".join(f"{name}={shlex.quote(value)}" for name, value in settings.items())
        yield Row(assigned, "--fix set, for this process only: ", verbatim=True)
    yield from measurement_rows(verdict, verbose)
    shown = tuple(finding for finding in results.findings if verbose or finding.severity != "info")
    yield from results_rows(results._replace(findings=shown))


def measurement_rows(verdict: PreflightVerdict, verbose: bool) -> Iterator[Row]:
    yield from _matrix(verdict)
    yield from (
        link_rows(verdict.links)
        if verbose
        else round_trips_row(verdict.links * bool(verdict.matrix))
    )
    yield from speed_rows(verdict.speeds)


def _matrix(verdict: PreflightVerdict) -> Iterator[Row]:
    if not verdict.matrix:
        return
    marks = {
        (a, b): ".r"[bool(lost)]
        if outcome is DialOutcome.OK
        else "?"
        if outcome.is_untested
        else "X"
        for a, b, outcome, lost in verdict.matrix
    }
    count, width = len(verdict.nodes), max(map(len, verdict.nodes))
    gap = " " if count <= 24 else ""
    yield Row(
        f"{'':{width + 4}} " + gap.join(str(b % 10) for b in range(count)), "  ", verbatim=True
    )
    for a, name in enumerate(verdict.nodes):
        cells = gap.join(marks.get((a, b), " ") for b in range(count))
        yield Row(f"{a:>3} {name:<{width}} {cells}", "  ", verbatim=True)
    unclear = ", ? is unclear" * ("?" in marks.values())
    unclear += ", r had to send packets again" * ("r" in marks.values())
    yield Row(f"Each row dialled each column: . connected, X did not{unclear}.", "  ")
