"""What a preflight shows of itself while it waits, so that `why` need not work that out again.

It stands in a file in memory, which only its user can open, and which ends with the meeting.
"""

from typing import NamedTuple

FILE_NAME = "netdiag-preflight"


class WaitingPreflight(NamedTuple):
    host: str
    port: int
    min_nodes: int
    hosts: tuple[str, ...]
    # This is this node's name in `hosts`.
    listed_as: str | None
    allocation: str
    # The wait began at this time, in seconds since the epoch, and may last so many seconds.
    began: float
    timeout: float
