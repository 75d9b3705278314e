"""One point in time by which a whole diagnosis ends."""

import time

from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_SECONDS

DEFAULT_TIMEOUT = 10.0


def checked_seconds(name: str, seconds: float, *, zero_allowed: bool = False) -> float:
    # NaN fails every comparison, so it is refused too.
    is_valid = 0 < seconds <= MAX_SECONDS or (zero_allowed and seconds == 0)
    if not is_valid:
        lowest = "from 0" if zero_allowed else "above 0"
        raise BadInput(
            f"{name} must be a number of seconds {lowest} up to a year, not {seconds:g}."
        )
    return seconds


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def passed(self) -> bool:
        return self.left() == 0

    def capped(self, seconds: float) -> "Deadline":
        """The earlier of this deadline and `seconds` from now."""
        return Deadline(min(seconds, self.left()))
