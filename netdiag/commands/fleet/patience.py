"""How long a visit to many hosts may take."""

from typing import NamedTuple

from netdiag.core.deadline import Deadline

USUAL_TIMEOUT = 60.0
HOSTS_IN_THE_USUAL_TIME = 128
# Logins get only half of the time. That half is twice what logins of 2 s need, at 32 at once.
SECONDS_FOR_EACH_FURTHER_HOST = 0.25
SECONDS_TO_CLOSE = 1.0


class Patience(NamedTuple):
    one_login: float  # These seconds include the host's own checks.
    logins: Deadline
    whole: Deadline


def default_timeout(hosts: int) -> float:
    return USUAL_TIMEOUT + max(hosts - HOSTS_IN_THE_USUAL_TIME, 0) * SECONDS_FOR_EACH_FURTHER_HOST


def patience_for_fleet(timeout: float | None, hosts: int, seconds_spent: float) -> Patience:
    """Logins get half, so that a host that hangs leaves time for the tests between the others."""
    left = (timeout or default_timeout(hosts)) - seconds_spent - SECONDS_TO_CLOSE
    one_login = (timeout or USUAL_TIMEOUT) / 2
    return Patience(one_login, logins=Deadline(left / 2), whole=Deadline(left))


def patience_for_views(timeout: float | None, hosts: int, seconds_spent: float) -> Patience:
    whole = Deadline((timeout or default_timeout(hosts)) - seconds_spent - SECONDS_TO_CLOSE)
    one_login = timeout or (USUAL_TIMEOUT / 2)
    return Patience(one_login, logins=whole, whole=whole)


def patience_for_preflight(timeout: float | None, hosts: int) -> Patience:
    """Preflight's timeout covers only the logins, since a fault takes its own time to confirm."""
    one_login = timeout or (USUAL_TIMEOUT / 2)
    all_logins = timeout or (default_timeout(hosts) / 2)
    return Patience(
        one_login, logins=Deadline(all_logins), whole=Deadline(all_logins + USUAL_TIMEOUT)
    )
