"""How long preflight may hold a job while it waits for the other nodes."""

from netdiag.commands.preflight.plan import Plan
from netdiag.commands.preflight.timing import SECONDS_FOR_A_JOB_TOO_LARGE, SECONDS_ON_A_GUESS
from netdiag.core import values
from netdiag.core.evidence import doubt_about

SHORTEST_DEFAULT = 600.0


def timeout_for(plan: Plan, given_timeout: float | None) -> float:
    timeout = given_timeout or max(SHORTEST_DEFAULT, plan.job.patience or 0)
    if plan.job.is_too_large:
        return min(timeout, SECONDS_FOR_A_JOB_TOO_LARGE)
    # A firewall may block just the port that netdiag has picked, which the job does not need.
    is_on_own_port = plan.has_command and not plan.job.port and not given_timeout
    if is_on_own_port or doubt_about(values.OF_THE_MEETING, plan.assumptions):
        return min(timeout, SECONDS_ON_A_GUESS)
    return timeout
