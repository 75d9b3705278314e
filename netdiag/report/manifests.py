"""The report of `preflight --manifest`."""

import sys
from collections.abc import Iterator

from netdiag.commands.manifests.run import ManifestVerdict
from netdiag.commands.preflight.run import Decision
from netdiag.core.findings import CheckResults
from netdiag.core.text import counted, listed
from netdiag.report.output import Row, print_json, print_rows
from netdiag.report.preflight_outputs import Outputs, write_for_ci
from netdiag.report.results import envelope, headline, results_rows


def manifest_answer(verdict: ManifestVerdict, decision: Decision) -> str:
    results = decision.results
    scope = "preflight checked only the manifest"
    if verdict.has_read_the_cluster:
        scope += " and its namespace"
    start_note = " The command runs anyway." if decision.starts_job else ""
    gap = next((gap for gap in results.not_run if gap.needed), None)
    if results.findings and results.findings[0].severity != "info":
        first = results.findings[0]
        count = sum(finding.severity == first.severity for finding in results.findings)
        found = counted(count, first.severity)
        note = ""
        if first.severity == "warning" and decision.status == "failed":
            note = " Under --strict, that is a failure."
        elif first.severity == "warning" and gap:
            note = " Not all of its checks could run."
        found += ". The first is that" if count > 1 else ":"
        return f"{scope}, and found {found} {first.summary}.{note}{start_note}"
    if gap:
        return f"{scope}, and not all of it: {gap.reason}.{start_note}"
    ignored = sum(finding.severity != "info" for finding in verdict.results.findings)
    note = f" --ignore left out {counted(ignored, 'finding')}." if ignored else ""
    return f"{scope}, and found no fault in {listed(verdict.checked or verdict.workloads)}.{note}"


def _rows(answer: str, results: CheckResults, verbose: bool) -> Iterator[Row]:
    yield headline(answer)
    shown = tuple(finding for finding in results.findings if verbose or finding.severity != "info")
    yield from results_rows(results._replace(findings=shown), said=answer)


def publish_manifest(
    verdict: ManifestVerdict, decision: Decision, outputs: Outputs, *, has_command: bool
) -> None:
    results = decision.results
    answer = manifest_answer(verdict, decision)
    # If a command follows, stdout belongs to it.
    stream = sys.stderr if has_command else sys.stdout
    if outputs.as_json:
        facts: dict[str, object] = {
            "findings": [
                {**finding._asdict(), **verdict.places[finding]._asdict()}
                for finding in results.findings
            ],
            "answer": answer,
            "workloads": verdict.workloads,
            "checked": verdict.checked,
        }
        print_json(envelope("preflight", decision.status, results, facts), stream=stream)
    else:
        print_rows(_rows(answer, results, outputs.verbose), stream)
    write_for_ci(decision, answer, outputs, verdict.places, has_command=has_command)
