"""What the outcome of an attempt to connect says about a port."""

import errno
from collections.abc import Collection
from typing import Literal, NamedTuple

from netdiag.engine.host.addresses import is_ipv6, unmapped, without_zone
from netdiag.engine.host.answers import Route
from netdiag.engine.host.icmp import HOST_UNREACHABLE, NET_UNREACHABLE, TIME_EXCEEDED, IcmpError
from netdiag.engine.host.system import System, known
from netdiag.engine.probes.connect import ConnectAttempt, Target
from netdiag.engine.resolution.locality import place

State = Literal["open", "closed", "rejected", "dropped", "unreachable", "unresolved", "unknown"]

# Silence that the deadline cut shorter than this is no evidence.
SHORTEST_TELLING_SILENCE = 0.2
OUR_OWN_TROUBLE = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EAGAIN)


class PortState(NamedTuple):
    state: State
    # All ports that fail for one cause have the same detail, so that they share a finding.
    detail: str = ""
    source: str | None = None
    seconds: float | None = None
    icmp: IcmpError | None = None


def states_of(
    system: System, targets: Collection[Target], attempts: dict[Target, ConnectAttempt]
) -> dict[Target, PortState]:
    """The state of each target's port.

    Call this right after connecting, while the neighbour table still shows who did not answer.
    """
    any_silent = any(attempt.error is None for attempt in attempts.values())
    unanswered: set[str] = set()
    if any_silent:
        unanswered = set(known(system.unanswered_neighbours()))
    return {
        target: _state_of(system, target, attempts.get(target), unanswered) for target in targets
    }


def _state_of(
    system: System, target: Target, attempt: ConnectAttempt | None, unanswered: set[str]
) -> PortState:
    if attempt is None or (attempt.error is None and attempt.seconds < SHORTEST_TELLING_SILENCE):
        return PortState("unknown", "the deadline came first")
    if attempt.error in OUR_OWN_TROUBLE:
        return PortState("unknown", attempt.reason)
    if attempt.error == 0:
        return PortState("open", "", attempt.source, attempt.seconds)
    address = unmapped(target.address)
    route = system.route(address)
    gateway = route.gateway if isinstance(route, Route) else None
    protocol = "NDP" if is_ipv6(gateway or address) else "ARP"
    if gateway:
        no_neighbour = f"the gateway {gateway} does not answer {protocol}"
    else:
        no_neighbour = f"nothing on the link answers {protocol}"
    if attempt.error is None:
        next_hop = gateway or without_zone(address)
        if next_hop in unanswered:
            return PortState("unreachable", no_neighbour, attempt.source, attempt.seconds)
        return PortState("dropped", "no answer", attempt.source, attempt.seconds)

    if attempt.icmp:
        state, detail = _by_icmp(system, address, attempt.source, attempt.icmp, no_neighbour)
    else:
        state, detail = _by_errno(system, address, attempt)
    return PortState(state, detail, attempt.source, attempt.seconds, attempt.icmp)


def _by_icmp(
    system: System, address: str, source: str | None, icmp: IcmpError, no_neighbour: str
) -> tuple[State, str]:
    message = f"ICMP {icmp.name} (type {icmp.type}, code {icmp.code})"
    is_from_here = icmp.sender == without_zone(source or "") or place(system, icmp.sender).local
    if is_from_here and icmp.name == HOST_UNREACHABLE:
        # The kernel reports a failed ARP or NDP lookup in this way.
        return "unreachable", no_neighbour
    if is_from_here:
        return "rejected", f"this host's own firewall answered {message}"
    if icmp.sender == without_zone(address):
        # A host that answers is reachable, whatever its answer says.
        return "rejected", f"the host's own firewall answered {message}"
    detail = f"{icmp.sender} answered {message}"
    if icmp.name in (HOST_UNREACHABLE, NET_UNREACHABLE, TIME_EXCEEDED):
        return "unreachable", detail
    return "rejected", detail


def _by_errno(system: System, address: str, attempt: ConnectAttempt) -> tuple[State, str]:
    if attempt.error in (errno.ECONNREFUSED, errno.ECONNRESET):
        return "closed", "a reset came back"
    if obstacle := place(system, address).obstacle:
        return "unreachable", obstacle
    if attempt.error in (errno.EPERM, errno.EACCES):
        return "rejected", f"a firewall or a security policy forbids it ({attempt.reason})"
    return "unreachable", attempt.reason
