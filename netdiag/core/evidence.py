"""What netdiag may do about a fault follows from how it knows. Every command asks here.

A fault that rests only on stated values keeps its severity, and may stop a job or make a host bad.
One that rests on an inferred value is a warning that names the assumption. What could not be
looked for is a needed `NotRun`, which keeps `CheckResults.status` from being "ok".
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from netdiag.core import fixes, values
from netdiag.core.findings import KINDS, CheckResults, Finding

# For a node that only an inferred value makes netdiag expect.
LONGEST_WAIT_ON_A_GUESS = 30.0
ASSUMED = "netdiag assumed that "
# This is the remedy for an assumption that no flag can state.
ONLY_STRICT_STOPS_IT = "--strict stops such a job"


class Assumption(NamedTuple):
    claim: str  # a clause, such as "the job has 3 nodes"
    remedy: str  # a clause that says how the user can state it
    about: tuple[str, ...] = ()  # of `values`; with none, every finding rests on it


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
    doubt = doubt_of(finding, assumptions)
    if finding.severity != "error" or doubt is None:
        return finding
    return finding._replace(
        severity="warning",
        evidence=(*finding.evidence, _words_for(doubt)),
        fix=fixes.fix(
            fixes.step("If that assumption is wrong, nothing needs to be done."), finding.fix
        ),
    )


def weigh(results: CheckResults, assumptions: Sequence[Assumption]) -> CheckResults:
    return results._replace(findings=tuple(weighed(one, assumptions) for one in results.findings))


def _words_for(assumption: Assumption) -> str:
    return f"{ASSUMED}{assumption.claim}; {assumption.remedy}"


def assumption_in(finding: Finding) -> str | None:
    """It stands in the evidence, so that every report and stored format carries it."""
    return next((line for line in finding.evidence if line.startswith(ASSUMED)), None)
