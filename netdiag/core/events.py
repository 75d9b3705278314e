"""What a workflow tells its caller as it goes."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Event(NamedTuple):
    kind: str
    # These are JSON values. They and `kind` are part of the public contract.
    fields: dict[str, Any]
    # This is in seconds since the epoch. A state machine has no clock, so its loop sets this.
    time: float = 0.0


OnEvents = Callable[[list[Event]], None]
