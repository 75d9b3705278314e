"""The library's functions. Each asks the machine afresh, and returns within `timeout` seconds."""

from typing import TYPE_CHECKING

from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline, checked_seconds
from netdiag.engine.host.live import LiveSystem
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.engine.resolution.verdicts import is_meant_for_this_host, judge

if TYPE_CHECKING:
    from netdiag.engine.resolution.results import EndpointVerdict, Resolution

# The other imports are inside the functions, since frameworks call `is_this_host` as they start.


def _system(timeout: float) -> LiveSystem:
    return LiveSystem(Deadline(checked_seconds("timeout", timeout)))


def is_this_host(endpoint: str, *, timeout: float = DEFAULT_TIMEOUT) -> bool:
    """Whether the endpoint is meant for this host, even while DNS lacks it or is stale."""
    system = _system(timeout)
    return is_meant_for_this_host(system, read_config(system), parse_endpoint(endpoint).host)


def check_endpoint(endpoint: str, *, timeout: float = DEFAULT_TIMEOUT) -> "EndpointVerdict":
    """The full verdict on one endpoint."""
    from netdiag.commands.one_host.endpoints import verdict_of
    from netdiag.engine.resolution.explained_names import ExplainedName

    parsed = parse_endpoint(endpoint)
    system = _system(timeout)
    config = read_config(system)
    name_verdict = judge(system, config, parsed.host)
    return verdict_of(config, parsed, ExplainedName(name_verdict, None))


def resolve(name: str, *, timeout: float = DEFAULT_TIMEOUT) -> "Resolution":
    """The system resolver's answer for a name, and the steps that lead to it."""
    from netdiag.commands.one_host.resolve import resolution_of
    from netdiag.engine.resolution.explained_names import explain_names

    host = parse_endpoint(name).host
    system = _system(timeout)
    explained = explain_names(system, read_config(system), [host])
    return resolution_of(explained[host])


def address_to_announce(*, peer: str | None = None, timeout: float = DEFAULT_TIMEOUT) -> str | None:
    """The address at which other hosts, or one `peer`, can reach this host; None if it has none."""
    from netdiag.engine.resolution.announce import choose_address

    host = None if peer is None else parse_endpoint(peer).host
    announcement = choose_address(_system(timeout), host)
    return announcement.address if announcement else None
