"""Where the user has said that the hosts come from. `hosts` and `launch` pass this whole."""

from typing import NamedTuple

from netdiag.core.deadline import checked_seconds
from netdiag.core.events import OnEvents
from netdiag.engine.cluster.watch import Watch
from netdiag.engine.host.system import System


class HostSource(NamedTuple):
    """The user's choice of hosts. With no list, file or discovery source, a scheduler has them."""

    host_list: list[str] | None
    hostfile: str | None
    discover: str | None
    # A host whose entry gives no count takes this many workers.
    slots: int
    # The discovery source is asked again after this many seconds.
    interval: float

    def watch(self, system: System, timeout: float, on_events: OnEvents) -> Watch:
        assert self.discover is not None
        interval = checked_seconds("--interval", self.interval)
        return Watch(system, self.discover, interval, timeout, self.slots, on_events)
