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
    # The fix is valid shell with its advice in comments, so that all of it can be pasted.
    fix: str


class Place(NamedTuple):
    """Where a finding stands in a manifest."""

    # The file is empty for an object that only the cluster has.
    file: str
    line: int
    field: str


class Change(NamedTuple):
    """A fix as a change to Kubernetes objects, so that it can be made in their manifest too."""

    # This is "pod" for the blamed pods, "service" for their Service, or "new" for a further object.
    target: Literal["pod", "service", "new"]
    # This names a field of the target's spec. A new object has none.
    field: str
    value: object


class Blame(NamedTuple):
    finding: Finding
    # This is empty if a link or the whole job is at fault.
    nodes: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()


# A kind is added here, under its id, when its module is imported.
KINDS: dict[str, "FindingKind"] = {}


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
        surplus = len(lines) - MAX_EVIDENCE_LINES
        if surplus > 1:
            lines[MAX_EVIDENCE_LINES:] = [f"and {surplus:,} more lines of the same kind"]
        return Finding(self.id, severity, summary, tuple(lines), fix)


def without_symptoms(findings: Sequence[Finding], settled: Collection[str] = ()) -> list[Finding]:
    """Drop each finding whose id is in `settled`, or that has a cause at least as severe."""
    present = {(finding.id, finding.severity) for finding in findings}

    def is_symptom(finding: Finding) -> bool:
        causes = KINDS[finding.id].caused_by if finding.id in KINDS else ()
        at_least_as_severe = SEVERITIES[: SEVERITIES.index(finding.severity) + 1]
        return any(
            (cause, severity) in present for cause in causes for severity in at_least_as_severe
        )

    return [
        finding for finding in findings if finding.id not in settled and not is_symptom(finding)
    ]


class NotRun(NamedTuple):
    check: str
    reason: str
    # A check is needed if the user asked for it, or if the verdict depends on it.
    needed: bool = False


class Gap(NamedTuple):
    """A check that did not run, and the nodes that are unchecked as a result."""

    not_run: NotRun
    nodes: tuple[str, ...]
    # Where the reason quotes a message or gives advice, this is the reason without those.
    headline: str = ""
    # This sentence says what would let the check run.
    advice: str = ""


def failing_severities(strict: bool) -> tuple[Severity, ...]:
    return ("error", "warning") if strict else ("error",)


class CheckResults(NamedTuple):
    findings: tuple[Finding, ...] = ()
    not_run: tuple[NotRun, ...] = ()

    def ranked(self, ignore: Collection[str] = ()) -> "CheckResults":
        """The results with the most severe findings first, and without the ids in `ignore`."""
        kept = [finding for finding in self.findings if finding.id not in ignore]
        kept.sort(key=lambda finding: SEVERITIES.index(finding.severity))
        return CheckResults(tuple(kept), tuple(dict.fromkeys(self.not_run)))

    def plus(self, *findings: Finding) -> "CheckResults":
        return CheckResults((*self.findings, *findings), self.not_run)

    def plus_not_run(self, *checks: NotRun) -> "CheckResults":
        return CheckResults(self.findings, (*self.not_run, *checks))

    def softened(self) -> "CheckResults":
        """The results with errors as warnings, for a caller that can go on in spite of them."""
        findings = (
            finding._replace(severity="warning") if finding.severity == "error" else finding
            for finding in self.findings
        )
        return CheckResults(tuple(findings), self.not_run)

    def status(self, strict: bool = False) -> Status:
        failing = failing_severities(strict)
        if any(finding.severity in failing for finding in self.findings):
            return "failed"
        return "inconclusive" if any(check.needed for check in self.not_run) else "ok"
