"""What a diagnosis concludes: findings, and checks that could not run."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from netdiag.core import values
from netdiag.core.causes import CauseKind

Severity = Literal["error", "warning", "info"]
Status = Literal["ok", "failed", "inconclusive"]

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
MAX_EVIDENCE_LINES = 12


class Finding(NamedTuple):
    id: str
    severity: Severity
    summary: str
    evidence: tuple[str, ...]
    fix: str  # valid shell: advice is in comments, so that all of it can be pasted


class Blame(NamedTuple):
    finding: Finding
    nodes: tuple[str, ...] = ()  # none where a link or the whole job is at fault


KINDS: dict[str, "FindingKind"] = {}  # those whose modules have been imported


class FindingKind:
    """The definition of a finding, from which `explain` and the docs are made too."""

    def __init__(
        self,
        id: str,
        title: str,
        meaning: str,
        remedy: str,
        *,
        cause: CauseKind,
        why_the_job_runs: str = "",
        rests_on: tuple[str, ...] = values.OF_THE_MEETING,
        caused_by: tuple[str, ...] = (),
        is_normal_on_every_node: bool = False,
    ) -> None:
        # Scripts pass the id to --ignore, so it is never renamed or reused.
        self.id = id
        # The title is a clause that can stand in a headline.
        self.title = title
        # This says what the fault is, and how a job fails by it.
        self.meaning = meaning
        self.remedy = remedy
        # `why` reports this kind of cause, and so does `explain` for a log with this error.
        self.cause = cause
        # Without this sentence, preflight lowers the finding's warning to info.
        self.why_the_job_runs = why_the_job_runs
        # If one of these values of the job is only inferred, an error becomes a warning.
        self.rests_on = rests_on
        # The finding can be a symptom of those with these ids, and is then hidden.
        self.caused_by = caused_by
        # If all nodes have the finding, it is only info. A node that differs gets a warning.
        self.is_normal_on_every_node = is_normal_on_every_node
        KINDS[id] = self

    def found(self, severity: Severity, summary: str, evidence: Iterable[str], fix: str) -> Finding:
        lines = list(dict.fromkeys(evidence))
        if (surplus := len(lines) - MAX_EVIDENCE_LINES) > 1:
            lines[MAX_EVIDENCE_LINES:] = [f"and {surplus:,} more lines of the same kind"]
        return Finding(self.id, severity, summary, tuple(lines), fix)


def without_symptoms(findings: Sequence[Finding], settled: Collection[str] = ()) -> list[Finding]:
    """Hide each finding behind a cause that is at least as grave, and those that are `settled`."""
    present = {(finding.id, finding.severity) for finding in findings}

    def is_symptom(finding: Finding) -> bool:
        causes = KINDS[finding.id].caused_by if finding.id in KINDS else ()
        as_grave = SEVERITIES[: SEVERITIES.index(finding.severity) + 1]
        return any((cause, severity) in present for cause in causes for severity in as_grave)

    return [found for found in findings if found.id not in settled and not is_symptom(found)]


class NotRun(NamedTuple):
    check: str
    reason: str
    needed: bool = False  # the user asked for it, or the verdict depends on it


class Gap(NamedTuple):
    not_run: NotRun
    nodes: tuple[str, ...]  # It leaves these unchecked.
    # Where the reason quotes a message or gives advice, this is the reason without those.
    headline: str = ""


def failing_severities(strict: bool) -> tuple[Severity, ...]:
    return ("error", "warning") if strict else ("error",)


class CheckResults(NamedTuple):
    findings: tuple[Finding, ...] = ()
    not_run: tuple[NotRun, ...] = ()

    def ranked(self, ignore: Collection[str] = ()) -> "CheckResults":
        """The gravest findings first, without those that the user silenced."""
        kept = [finding for finding in self.findings if finding.id not in ignore]
        kept.sort(key=lambda finding: SEVERITIES.index(finding.severity))
        return CheckResults(tuple(kept), tuple(dict.fromkeys(self.not_run)))

    def plus(self, *findings: Finding) -> "CheckResults":
        return CheckResults((*self.findings, *findings), self.not_run)

    def plus_not_run(self, *checks: NotRun) -> "CheckResults":
        return CheckResults(self.findings, (*self.not_run, *checks))

    def softened(self) -> "CheckResults":
        """With errors as warnings, for a caller that can go on in spite of them."""
        findings = (
            f._replace(severity="warning") if f.severity == "error" else f for f in self.findings
        )
        return CheckResults(tuple(findings), self.not_run)

    def status(self, strict: bool = False) -> Status:
        failing = failing_severities(strict)
        if any(finding.severity in failing for finding in self.findings):
            return "failed"
        return "inconclusive" if any(check.needed for check in self.not_run) else "ok"
