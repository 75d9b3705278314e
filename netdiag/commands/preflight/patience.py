"""How long preflight may hold a job while it waits for the other nodes."""

from collections.abc import Sequence

from netdiag.commands.preflight.timing import SECONDS_FOR_A_JOB_TOO_LARGE, SECONDS_ON_A_GUESS
from netdiag.core import values
from netdiag.core.evidence import Assumption, doubt_about
from netdiag.facts.spec import JobSpec

SHORTEST_DEFAULT = 600.0


def timeout_for(
    job: JobSpec, assumptions: Sequence[Assumption], given: float | None, *, has_command: bool
) -> float:
    timeout = given or max(SHORTEST_DEFAULT, job.server.patience or 0)
    if job.allocation.is_too_small:
        return min(timeout, SECONDS_FOR_A_JOB_TOO_LARGE)
    # A firewall may block just the port that netdiag has picked, which the job does not need.
    is_on_own_port = has_command and not job.port and not given
    if is_on_own_port or doubt_about(values.OF_THE_MEETING, assumptions):
        return min(timeout, SECONDS_ON_A_GUESS)
    return timeout
