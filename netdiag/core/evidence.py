"""Decide, for every command, what netdiag may do about a fault that rests on a guess.

A fault that rests only on stated values keeps its severity, and may stop a job or make a host bad.
One that rests on an inferred value is a warning that names the assumption. What could not be
looked for is a needed `NotRun`, which keeps `CheckResults.status` from being "ok".
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from netdiag.core import fixes, values
from netdiag.core.findings import KINDS, CheckResults, Finding

# netdiag waits at most this many seconds for a node that only an inferred value makes it expect.
LONGEST_WAIT_ON_A_GUESS = 30.0
ASSUMED = "netdiag assumed that "
# This is the remedy for an assumption that no flag can state.
ONLY_STRICT_STOPS_IT = "--strict stops such a job"


class Assumption(NamedTuple):
    # This clause says what is assumed, such as "the job has 3 nodes".
    claim: str
    # This clause says how the user can state the value.
    remedy: str
    # These are constants of `core.values`. If there are none, every finding rests on the
    # assumption.
    about: tuple[str, ...] = ()


def doubt_about(rests_on: Sequence[str], assumptions: Iterable[Assumption]) -> Assumption | None:
    """The first assumption that a conclusion from these values depends on."""
    for assumption in assumptions:
        if not assumption.about or set(assumption.about) & set(rests_on):
            return assumption
    return None


def doubt_of(finding: Finding, assumptions: Iterable[Assumption]) -> Assumption | None:
    kind = KINDS.get(finding.id)
    return doubt_about(kind.rests_on if kind else values.OF_THE_MEETING, assumptions)


def weighed(finding: Finding, assumptions: Iterable[Assumption]) -> Finding:
    """Lower an error that rests on an assumption to a warning that names the assumption."""
    doubt = doubt_of(finding, assumptions)
    if finding.severity != "error" or doubt is None:
        return finding
    return finding._replace(
        severity="warning",
        evidence=(*finding.evidence, _evidence_line(doubt)),
        fix=fixes.fix(
            fixes.step("If that assumption is wrong, nothing needs to be done."), finding.fix
        ),
    )


def weigh(results: CheckResults, assumptions: Sequence[Assumption]) -> CheckResults:
    findings = tuple(weighed(finding, assumptions) for finding in results.findings)
    return results._replace(findings=findings)


def _evidence_line(assumption: Assumption) -> str:
    return f"{ASSUMED}{assumption.claim}; {assumption.remedy}"


def assumption_in(finding: Finding) -> str | None:
    """The line of evidence that names an assumption, if the finding has one.

    The assumption is kept in the evidence so that every report and stored format carries it.
    """
    return next((line for line in finding.evidence if line.startswith(ASSUMED)), None)
