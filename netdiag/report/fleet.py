"""The report of `fleet`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from netdiag.checks.nodes.unreached import UNREACHED
from netdiag.commands.fleet.sessions import OnProgress
from netdiag.commands.fleet.since import FIRST_RUN
from netdiag.commands.fleet.verdicts import FleetVerdict
from netdiag.commands.preflight.verdict import PreflightVerdict
from netdiag.core.deadline import Deadline
from netdiag.core.findings import CheckResults
from netdiag.core.text import counted
from netdiag.engine.resolution.ranges import folded, named
from netdiag.report.links import links_json, rdma_clause
from netdiag.report.output import Row, print_note, table
from netdiag.report.pods import pod_rows, pods_json
from netdiag.report.preflight import matrix_json, measurement_rows
from netdiag.report.results import gravest_trouble, headline, results_rows

SECONDS_BEFORE_A_NOTE = 3.0
SECONDS_BETWEEN_NOTES = 10.0


def host_list(names: list[str]) -> str:
    """Join the names in a form that both `sbatch --exclude` and `--hosts` take."""
    return ",".join(folded(names, only_at_the_end=True))


def fleet_json(verdict: FleetVerdict, pairs: PreflightVerdict) -> dict[str, object]:
    return {
        "nodes": [host._asdict() for host in verdict.hosts],
        "pods": pods_json(verdict.survey.pods),
        "pairs_tested": pairs.pairs_tested,
        "matrix": matrix_json(pairs),
        **links_json(pairs),
    }


def unchecked_note(verdict: FleetVerdict) -> str:
    """The note on stderr that names the hosts which neither --good nor --bad lists."""
    by_reason: dict[str, list[str]] = {}
    for name, gap in verdict.why_unchecked.items():
        by_reason.setdefault(gap.not_run.reason, []).append(name)
    parts = (f"{host_list(names)}: {reason}" for reason, names in by_reason.items())
    return f"These hosts are unchecked, and in neither list. {'. '.join(parts)}."


def fleet_answer(verdict: FleetVerdict, pairs: PreflightVerdict) -> str:
    total = len(verdict.hosts)
    bad = verdict.named("bad")
    unreached = verdict.named("unreached")
    unchecked = verdict.named("unchecked")
    problems = []
    if unreached:
        problems.append(f"{named(unreached, 6)} could not be reached")
    if unchecked:
        problems.append(f"{named(unchecked, 6)} could not be checked")
    if bad:
        problems.append(f"{named(bad, 6)} {'is' if len(bad) == 1 else 'are'} bad")
    if problems:
        reason = _reason_suffix(verdict, bad, unchecked)
        return f"Of {counted(total, 'host')}, {', and '.join(problems)}{reason}."
    if trouble := gravest_trouble(verdict.results):
        gravest = verdict.results.findings[0]
        hosts = next((blame.nodes for blame in verdict.blames if blame.finding == gravest), ())
        if hosts:
            return (
                f"On {named(hosts, 6)}, {trouble}. No host of {total:,} counts as bad, unless you "
                "add --strict."
            )
        return f"No host of {total:,} is bad, but {trouble}."
    for gap in verdict.results.not_run:
        if gap.needed:
            return (
                f"No host of {total:,} was found bad, but {gap.check} did not run ({gap.reason})."
            )
    if FIRST_RUN in verdict.results.not_run:
        return (
            f"No host of {total:,} is bad now, but it takes a second run to show a link that flaps."
        )
    if total == 1:
        return f"{verdict.hosts[0].name} is good by its own checks."
    connected = f"{counted(pairs.pairs_tested, 'pair')} of them connected"
    return f"All {total:,} hosts are good: {connected}{rdma_clause(pairs)}."


def _reason_suffix(verdict: FleetVerdict, bad: list[str], unchecked: list[str]) -> str:
    """The end of the headline, which says why hosts are bad or unchecked."""
    # The headline has already said which hosts could not be reached.
    other_results = CheckResults(tuple(f for f in verdict.results.findings if f.id != UNREACHED.id))
    if bad or (unchecked and other_results.status() == "failed"):
        return f": {gravest_trouble(other_results)}"
    if unchecked:
        gap = verdict.why_unchecked[unchecked[0]]
        return f": {gap.headline or gap.not_run.reason}"
    return ""


def fleet_text(verdict: FleetVerdict, pairs: PreflightVerdict, verbose: bool) -> Iterator[Row]:
    yield headline(fleet_answer(verdict, pairs))
    groups = [(kind, verdict.named(kind)) for kind in ("bad", "unreached", "unchecked", "good")]
    if len(verdict.named("good")) < len(verdict.hosts):
        yield from table((kind, ", ".join(folded(names))) for kind, names in groups if names)
    elif pairs.pairs_tested and not gravest_trouble(verdict.results):
        yield Row(
            "The tests used ephemeral ports. To test a job's own port, use `netdiag preflight` or "
            "`netdiag probe HOST:PORT`.",
            "  ",
        )
    yield from pod_rows(verdict.survey.pods, verdict.named("bad", "unreached"), verbose)
    yield from measurement_rows(pairs, verbose)
    yield from results_rows(verdict.results)


@contextmanager
def progress() -> Iterator[OnProgress]:
    """Show progress on stderr: as a bar on a terminal, and elsewhere as a line now and then."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress

        columns = "{task.description}", BarColumn(), MofNCompleteColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("starting", total=None)
            yield lambda stage, done, total: bar.update(
                task, description=stage, completed=done, total=total
            )
        return
    next_note = Deadline(SECONDS_BEFORE_A_NOTE)

    def note(stage: str, done: int, total: int) -> None:
        nonlocal next_note
        if next_note.passed():
            print_note(f"{stage}: {done:,} of {counted(total, 'host')} done")
            next_note = Deadline(SECONDS_BETWEEN_NOTES)

    yield note
