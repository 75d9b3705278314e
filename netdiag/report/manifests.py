"""The report of `preflight --manifest`."""

import sys
from collections.abc import Iterator

from netdiag.commands.manifests.run import ManifestVerdict
from netdiag.commands.preflight.run import Decision
from netdiag.core.findings import CheckResults
from netdiag.core.text import counted, listed
from netdiag.report.output import Row, print_json, print_rows
from netdiag.report.preflight_outputs import Outputs, write_for_ci
from netdiag.report.results import envelope, gravest_trouble, headline, results_rows


def manifest_answer(verdict: ManifestVerdict, decision: Decision) -> str:
    results = decision.results
    scope = "preflight checked only the manifest"
    if verdict.has_read_the_cluster:
        scope += " and its namespace"
    severities = [finding.severity for finding in results.findings]
    start_note = " The command runs anyway." if decision.starts_job else ""
    if "error" in severities:
        errors = (
            "an error" if severities.count("error") == 1 else f"{severities.count('error')} errors"
        )
        first_only = CheckResults(results.findings[:1])
        return f"{scope}, and found {errors}: {gravest_trouble(first_only)}.{start_note}"
    gap = next((gap for gap in results.not_run if gap.needed), None)
    if "warning" in severities:
        warnings = counted(severities.count("warning"), "warning")
        if decision.status == "failed":
            warnings += ", which --strict makes a failure"
        first_only = CheckResults(results.findings[:1])
        more = " Not all of its checks could run." if gap else ""
        return f"{scope}, and gives {warnings}: {gravest_trouble(first_only)}.{more}{start_note}"
    if gap:
        return f"{scope}, and not all of it: {gap.reason}.{start_note}"
    return f"{scope}, and found no fault in {listed(verdict.checked or verdict.workloads)}."


def _rows(answer: str, results: CheckResults, verbose: bool) -> Iterator[Row]:
    yield headline(answer)
    shown = tuple(finding for finding in results.findings if verbose or finding.severity != "info")
    yield from results_rows(results._replace(findings=shown))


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
