"""The answer of `why`, with what it has learnt from the scheduler."""

from collections.abc import Sequence
from typing import NamedTuple

from netdiag.checks.hangs.judge import HangVerdict
from netdiag.core.findings import CheckResults
from netdiag.facts.scheduled_job import PodPlace, ScheduledJob


class JobVerdict(NamedTuple):
    verdict: HangVerdict
    job: ScheduledJob | None = None
    pods: Sequence[PodPlace] = ()
    # These logs were read. A pod's log has the pod's name.
    log_paths: Sequence[str] = ()

    @property
    def results(self) -> CheckResults:
        return self.verdict.results
