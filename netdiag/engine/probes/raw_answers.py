"""The results of the raw probes. They are kept here so that using them does not import scapy."""

from typing import NamedTuple


class SynAnswer(NamedTuple):
    flags: str  # An open port answers "SA" (SYN-ACK), and a closed one "RA" (reset).
    ttl: int
    mss: int | None

    @property
    def routers(self) -> int:
        """The number of routers that the answer crossed."""
        # Systems begin with a TTL of 64, 128 or 255, and each router lowers it by one.
        initial_ttl = min(start for start in (64, 128, 255) if start >= self.ttl)
        return initial_ttl - self.ttl
