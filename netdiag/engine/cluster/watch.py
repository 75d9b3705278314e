"""Poll a discovery source for ever. Nothing that the source does can end the polling."""

import threading
import time
from collections import Counter

from netdiag.core.deadline import Deadline
from netdiag.core.events import Event, OnEvents
from netdiag.engine.cluster.discovery import Discovery, DiscoveryFailure
from netdiag.engine.cluster.hosts import Host
from netdiag.engine.cluster.machines import Machines
from netdiag.engine.host.system import System

SECONDS_TO_RESOLVE = 2.0
REMEMBERED_FAILURES = 256


class Watch:
    def __init__(
        self,
        system: System,
        source: str,
        interval: float,
        timeout: float,
        slots: int,
        on_events: OnEvents,
    ) -> None:
        self.hosts: tuple[Host, ...] = ()
        self.failure: DiscoveryFailure | None = None
        self.machines = Machines()
        self._system = system
        self._discovery = Discovery(system, source, slots)
        self._interval = interval
        self._timeout = timeout
        self._on_events = on_events
        self._last_good: float | None = None
        self._failures: Counter[str] = Counter()
        self._stopping = threading.Event()

    @property
    def age(self) -> float | None:
        """Seconds since the last successful poll, or None if there has been none."""
        return None if self._last_good is None else time.monotonic() - self._last_good

    def run(self) -> None:
        try:
            while not self._stopping.is_set():
                self.poll()
                self._stopping.wait(self._interval)
        finally:
            self._discovery.close()

    def stop(self) -> None:
        self._stopping.set()
        self._discovery.close()

    def poll(self) -> None:
        try:
            result = self._discovery.poll(self._timeout)
            if not isinstance(result, DiscoveryFailure):
                system = self._system.afresh(Deadline(SECONDS_TO_RESOLVE))
                result = self.machines.distinct(system, result, self.hosts)
        # Even a bug in netdiag must not end the polling in silence.
        except Exception as error:
            result = DiscoveryFailure(repr(error))
        if self._stopping.is_set():
            return
        if isinstance(result, DiscoveryFailure):
            self._failed(result)
        else:
            self._succeeded(result)

    def _failed(self, failure: DiscoveryFailure) -> None:
        if len(self._failures) > REMEMBERED_FAILURES:
            self._failures.clear()
        # An exception is counted by its type and where it was raised, since its message may hold a
        # counter or a time.
        frames = [line for line in failure.traceback.split("\n") if line.startswith("  File")]
        key = f"{failure.message.partition(':')[0]} {frames}" if frames else failure.message
        self._failures[key] += 1
        self.failure = failure
        count = self._failures[key]
        trace = failure.traceback if count == 1 else ""
        self._emit(
            "discovery-failed", error=failure.message, traceback=trace, count=count, age=self.age
        )

    def _succeeded(self, hosts: tuple[Host, ...]) -> None:
        before = {host.name: host.slots for host in self.hosts}
        now = {host.name: host.slots for host in hosts}
        is_first = self._last_good is None
        had_failed = self.failure is not None
        self.hosts = hosts
        self.failure = None
        self._last_good = time.monotonic()
        if had_failed:
            self._emit("discovery-recovered")
        if is_first or now != before:
            self._emit(
                "hosts",
                hosts=[{"name": name, "slots": slots} for name, slots in now.items()],
                added=[name for name in now if name not in before],
                removed=[name for name in before if name not in now],
                changed=[name for name in now if name in before and before[name] != now[name]],
            )

    def _emit(self, kind: str, **fields: object) -> None:
        self._on_events([Event(kind, fields, time.time())])
