"""The part that every report shares: findings, checks not run, and the JSON envelope."""

from collections.abc import Iterable, Iterator
from typing import TextIO

from netdiag.core.findings import CheckResults, Finding, FindingKind, Status
from netdiag.core.text import counted, shown
from netdiag.report.output import Row, print_rows

SCHEMA = 1
STYLES = {"error": "bold red", "warning": "bold yellow", "info": "cyan"}


def headline(text: str) -> Row:
    return Row(text, style="bold")


def finding_rows(finding: Finding) -> Iterator[Row]:
    yield Row(
        f"{finding.summary} [{finding.id}]", f"{finding.severity}: ", STYLES[finding.severity]
    )
    yield from (Row(line, "  - ") for line in finding.evidence)
    yield Row("fix:", "  ")
    for line in finding.fix.split("\n"):
        yield Row(line, "    ", "dim" if line.startswith("#") else "green", verbatim=True)


def finding_text(finding: Finding) -> str:
    """The finding as plain text, such as an exception or a log record needs."""
    return "\n".join(row.label + shown(row.text) for row in finding_rows(finding))


def print_results(results: CheckResults, stream: TextIO) -> None:
    """Print the results where no report goes before them."""
    rows = list(results_rows(results))
    # The first row is the blank line that would set the results apart from a report.
    print_rows(rows[1:], stream)


def results_rows(results: CheckResults, said: str = "") -> Iterator[Row]:
    """A finding whose summary stands in `said`, the text above it, gets its kind's title."""
    for finding in results.findings:
        if finding.summary.lower() in said.lower() and (kind := kind_of(finding)):
            finding = finding._replace(summary=kind.title)
        yield Row()
        yield from finding_rows(finding)
    if results.not_run:
        yield Row()
    for check in results.not_run:
        yield Row(
            f"{check.check}: {check.reason}", "not run: ", "yellow" if check.needed else "dim"
        )


def source_rows(
    kind: str, redacted: bool, found: Iterable[str], ask_for: list[str]
) -> Iterator[Row]:
    """Say what the file of --from shows, and which commands would show more."""
    source = f"redacted {kind}" if redacted else kind
    contents = ", ".join(found)
    yield Row()
    if contents:
        yield Row(f"This is from a {source}, which shows: {contents}.")
    else:
        yield Row(f"This is from a {source}.")
    if ask_for:
        yield Row("To learn more, ask for the output of:")
        yield from (Row(command, "    ", "green", verbatim=True) for command in ask_for)


def kind_of(finding: Finding) -> FindingKind | None:
    """The finding's kind, or None if only a node with a newer netdiag knows it."""
    from netdiag.checks.catalog import all_kinds

    return all_kinds().get(finding.id)


def gravest_trouble(results: CheckResults) -> str | None:
    """The title of the first error or warning, for a headline."""
    troubles = [finding for finding in results.findings if finding.severity != "info"]
    if not troubles:
        return None
    kind = kind_of(troubles[0])
    title = kind.title if kind else troubles[0].id
    if len(troubles) > 1:
        return f"{title} (and {counted(len(troubles) - 1, 'more problem')})"
    return title


def findings_json(findings: Iterable[Finding]) -> list[dict[str, object]]:
    return [finding._asdict() for finding in findings]


def envelope(
    command: str, status: Status, results: CheckResults, facts: dict[str, object]
) -> dict[str, object]:
    return {
        "schema": SCHEMA,
        "command": command,
        "status": status,
        "findings": findings_json(results.findings),
        "not_run": [check._asdict() for check in results.not_run],
        **facts,
    }
