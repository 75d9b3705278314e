"""The routers on the way to a port, found by connecting with rising hop limits."""

from typing import NamedTuple

from netdiag.core.deadline import Deadline
from netdiag.engine.host.addresses import without_zone
from netdiag.engine.host.icmp import TIME_EXCEEDED
from netdiag.engine.probes.connect import Target, connect_to_each

MAX_HOPS = 30
HOPS_AT_ONCE = 6
# This allows for one retransmission, which also outlasts a router's ICMP rate limit.
SECONDS_FOR_A_BATCH = 1.2
# The trace gives up after a batch that ends in this many silent hops.
SILENT_HOPS_TO_GIVE_UP = HOPS_AT_ONCE // 2


class Hop(NamedTuple):
    address: str | None  # This is None if nothing answered.
    seconds: float | None = None


class Hops(NamedTuple):
    hops: tuple[Hop, ...]
    arrived: bool  # This is true if the last answer came from the target itself.


def trace_hops(address: str, port: int, deadline: Deadline) -> Hops:
    hops: list[Hop] = []
    for first in range(1, MAX_HOPS + 1, HOPS_AT_ONCE):
        targets = [Target(address, port, limit) for limit in range(first, first + HOPS_AT_ONCE)]
        attempts = connect_to_each(targets, deadline.capped(SECONDS_FOR_A_BATCH))
        for attempt in map(attempts.get, targets):
            if attempt is None or attempt.error is None:
                hops.append(Hop(None))
            elif attempt.icmp and attempt.icmp.name == TIME_EXCEEDED:
                hops.append(Hop(attempt.icmp.sender, attempt.seconds))
            elif attempt.source is None:
                # The packet never left this host.
                return Hops((), arrived=False)
            else:
                sender = attempt.icmp.sender if attempt.icmp else without_zone(address)
                is_listed = any(hop.address == sender for hop in hops)
                if not is_listed and sender != attempt.source:
                    hops.append(Hop(sender, attempt.seconds))
                arrived = sender == without_zone(address)
                return Hops(_without_trailing_silence(hops), arrived)
        if not any(hop.address for hop in hops[-SILENT_HOPS_TO_GIVE_UP:]):
            break
    return Hops(_without_trailing_silence(hops), arrived=False)


def _without_trailing_silence(hops: list[Hop]) -> tuple[Hop, ...]:
    while hops and hops[-1].address is None:
        hops.pop()
    return tuple(hops)
