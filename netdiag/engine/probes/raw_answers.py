"""What the raw probes find, apart from the module that needs scapy to find it."""

from typing import NamedTuple


class SynAnswer(NamedTuple):
    flags: str  # "SA" or "RA"
    ttl: int
    mss: int | None

    @property
    def routers(self) -> int:
        """How many routers it crossed, since systems begin with a TTL of 64, 128 or 255."""
        return min(start for start in (64, 128, 255) if start >= self.ttl) - self.ttl
