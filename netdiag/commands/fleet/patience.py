"""How long a visit to many hosts may take."""

from typing import NamedTuple

from netdiag.core.deadline import Deadline

USUAL_TIMEOUT = 60.0
# Twice what a login of 2 s needs, at 32 at once, since logins get only half of the time.
HOSTS_IN_THE_USUAL_TIME, SECONDS_FOR_EACH_FURTHER_HOST = 128, 0.25
SECONDS_TO_CLOSE = 1.0


class Patience(NamedTuple):
    one_login: float  # with the host's own checks
    logins: Deadline
    whole: Deadline


def default_timeout(hosts: int) -> float:
    return USUAL_TIMEOUT + max(hosts - HOSTS_IN_THE_USUAL_TIME, 0) * SECONDS_FOR_EACH_FURTHER_HOST


def patience_for_fleet(timeout: float | None, hosts: int, seconds_spent: float) -> Patience:
    """Logins get half, so that a host that hangs leaves time for the tests between the others."""
    left = (timeout or default_timeout(hosts)) - seconds_spent - SECONDS_TO_CLOSE
    return Patience((timeout or USUAL_TIMEOUT) / 2, Deadline(left / 2), Deadline(left))


def patience_for_views(timeout: float | None, hosts: int, seconds_spent: float) -> Patience:
    whole = Deadline((timeout or default_timeout(hosts)) - seconds_spent - SECONDS_TO_CLOSE)
    return Patience(timeout or USUAL_TIMEOUT / 2, whole, whole)


def patience_for_preflight(timeout: float | None, hosts: int) -> Patience:
    """Its timeout covers only the gathering. A fault takes its own time to confirm."""
    logins = timeout or default_timeout(hosts) / 2
    return Patience(
        timeout or USUAL_TIMEOUT / 2, Deadline(logins), Deadline(logins + USUAL_TIMEOUT)
    )
