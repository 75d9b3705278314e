"""Discovery as a class, for programs that scale with their hosts."""

import logging
import os
import threading
from collections.abc import Callable

from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline, checked_seconds
from netdiag.core.events import Event
from netdiag.core.text import printable
from netdiag.engine.cluster.hosts import parse_slots
from netdiag.engine.cluster.watch import Watch
from netdiag.engine.host.live import LiveSystem
from netdiag.report.discovery import trouble_lines

LOG = logging.getLogger("netdiag.discovery")


class HostWatcher:
    """Polls a discovery script, a `module:Class`, a host file or a DNS name, on a thread.

    Failures are logged to `netdiag.discovery`, and the last good hosts are kept. `on_change` is
    called on that thread, with the new hosts. A `with` block starts and stops it.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        interval: float = 1.0,
        timeout: float = DEFAULT_TIMEOUT,
        slots: int = 1,
        on_change: Callable[[dict[str, int]], object] | None = None,
    ) -> None:
        interval = checked_seconds("interval", interval)
        timeout = checked_seconds("timeout", timeout)
        system = LiveSystem(Deadline(timeout))
        self._watch = Watch(
            system, os.fspath(source), interval, timeout, parse_slots(str(slots)), self._on_events
        )
        self._on_change = on_change
        self._thread = threading.Thread(
            target=self._watch.run, name="netdiag-discovery", daemon=True
        )

    @property
    def hosts(self) -> dict[str, int]:
        """The last good hosts with their slots, oldest first."""
        return {host.name: host.slots for host in self._watch.hosts}

    @property
    def age(self) -> float | None:
        """Seconds since the last successful poll, or None if there has been none."""
        return self._watch.age

    @property
    def error(self) -> str | None:
        """The reason why the last poll failed, or None if it did not fail."""
        return self._watch.failure.message if self._watch.failure else None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._watch.stop()

    def __enter__(self) -> "HostWatcher":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _on_events(self, events: list[Event]) -> None:
        for event in events:
            if lines := trouble_lines(event):
                LOG.warning("%s", "\n".join(map(printable, lines)))
            if event.kind == "hosts" and self._on_change:
                try:
                    self._on_change(self.hosts)
                # The polling must go on, whatever the callback raises.
                except BaseException:
                    LOG.exception("on_change failed")
