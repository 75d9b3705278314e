"""The event loop: sockets on one side, `Reception` and `Job` on the other.

It uses plain `selectors`, because asyncio's protocols cost nearly twice the CPU here.
"""

import errno
import itertools
import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from netdiag.checks.job.tracker import check_worker_addresses
from netdiag.commands.tracker.aborts import Aborts
from netdiag.commands.tracker.job import Abort, Close, Job, SendBytes, SortBy
from netdiag.commands.tracker.reception import Reception
from netdiag.core.events import Event, OnEvents
from netdiag.engine.host.addresses import unmapped, without_zone

# Events are handed over in batches, so that a thousand joins do not cost a thousand writes.
SECONDS_BETWEEN_BATCHES = 0.05
SECONDS_BETWEEN_REMINDERS = 30.0
# Accepting without end would let a flood of connections push out handshakes before they are read.
ACCEPTS_PER_TURN = 128
SECONDS_FOR_LAST_ABORTS = 0.5
OUT_OF_FILES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Settings(NamedTuple):
    workers: int
    sortby: SortBy = "host"
    timeout: float = 0.0
    is_allowed: Callable[[str], bool] | None = None


class TrackerServer:
    """The tracker's server, which owns the listener.

    `run` blocks. `stop` may be called from another thread or from a signal handler.
    """

    def __init__(
        self,
        listener: socket.socket,
        settings: Settings,
        spare_connections: int,
        on_events: OnEvents,
    ) -> None:
        self.job = Job(settings.workers, settings.sortby, settings.timeout, time.monotonic())
        self._reception = Reception(self.job, settings.is_allowed, spare_connections)
        self._listener = listener
        self._on_events = on_events
        self._selector = selectors.DefaultSelector()
        self._aborts = Aborts(self._selector)
        self._links: dict[int, socket.socket] = {}
        # Unlike file descriptors, these numbers are never used twice.
        self._connection_numbers = itertools.count()
        self._events: list[Event] = []
        self._last_batch = time.monotonic()
        self._stop_with_abort: bool | None = None  # This is None until `stop` is called.
        # `stop` writes to this pair of sockets, which wakes the selector.
        self._wake_writer, self._wake_reader = socket.socketpair()
        self._wake_writer.setblocking(False)

    def stop(self, *, abort: bool) -> None:
        self._stop_with_abort = abort
        with suppress(OSError):
            self._wake_writer.send(b"!")

    def run(self) -> None:
        self._listener.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._selector.register(
            self._wake_reader, selectors.EVENT_READ, lambda: self._wake_reader.recv(64)
        )
        try:
            while not self.job.is_over:
                self._turn(self._seconds_to_wait())
                if self._stop_with_abort is not None:
                    self.job.stop(abort=self._stop_with_abort)
                    self._carry_out_actions()
            self._stop_listening()
            self._send_last_aborts()
        finally:
            self._close()
        self._deliver(time.monotonic())

    def _stop_listening(self) -> None:
        self._selector.unregister(self._listener)
        self._listener.close()
        for link in self._links.values():
            self._selector.unregister(link)

    def _send_last_aborts(self) -> None:
        give_up_at = time.monotonic() + SECONDS_FOR_LAST_ABORTS
        while self._aborts and time.monotonic() < give_up_at:
            self._turn(0.01)

    def _close(self) -> None:
        self._aborts.close()
        for owned in (*self._links.values(), self._listener, self._wake_writer, self._wake_reader):
            owned.close()
        self._selector.close()

    def _seconds_to_wait(self) -> float:
        is_busy = self._events or self._aborts
        seconds = SECONDS_BETWEEN_BATCHES if is_busy else SECONDS_BETWEEN_REMINDERS
        wake = self._reception.next_wake()
        return seconds if wake is None else min(seconds, wake - time.monotonic())

    def _turn(self, seconds_to_wait: float) -> None:
        for key, _ in self._selector.select(seconds_to_wait):
            # A key's data is either a callback or the number of a worker's connection.
            if callable(key.data):
                key.data()
            else:
                self._read(key.data)
        now = time.monotonic()
        if not self.job.is_over:
            self._reception.tick(now)
            self._carry_out_actions()
        if self._aborts:
            self._aborts.advance(now)
        since_last_batch = now - self._last_batch
        is_reminder_due = since_last_batch >= SECONDS_BETWEEN_REMINDERS
        if is_reminder_due and not self._events:
            self._remind()
        if since_last_batch >= SECONDS_BETWEEN_BATCHES and (self._events or is_reminder_due):
            self._deliver(now)

    def _accept(self) -> None:
        for _ in range(ACCEPTS_PER_TURN):
            try:
                link, source = self._listener.accept()
            except OSError as error:
                if error.errno in OUT_OF_FILES:
                    self._reception.make_room()
                    if not self.job.actions:
                        # No connection could be dropped: the rest of the process holds the files.
                        time.sleep(SECONDS_BETWEEN_BATCHES)
                    self._carry_out_actions()
                return
            connection = next(self._connection_numbers)
            self._links[connection] = link
            self._selector.register(link, selectors.EVENT_READ, connection)
            address = source[0]
            is_ipv6_socket = len(source) > 2
            if is_ipv6_socket:
                # On a dual-stack listener, an IPv4 worker must still be dialled over IPv4.
                address = unmapped(without_zone(address))
            self._reception.connected(connection, address, time.monotonic())
            self._carry_out_actions()

    def _read(self, connection: int) -> None:
        link = self._links.get(connection)
        if link is None:  # The connection was closed earlier in this turn.
            return
        try:
            data = link.recv(16384, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._reception.received(connection, data, time.monotonic())
        else:
            self._reception.closed(connection)
        self._carry_out_actions()

    def _carry_out_actions(self) -> None:
        actions = self.job.actions
        for action in actions:
            if isinstance(action, SendBytes):
                # A connection is sent under 200 bytes in all, so its buffer is never full. If the
                # peer has gone, the next read says so.
                try:  # noqa: SIM105 (suppress costs as much as the send)
                    self._links[action.connection].send(action.data, socket.MSG_DONTWAIT)
                except OSError:
                    pass
            elif isinstance(action, Close):
                link = self._links.pop(action.connection)
                self._selector.unregister(link)
                link.close()
            elif isinstance(action, Abort):
                self._aborts.add(action.worker)
            else:
                self._note(action.kind, action.fields)
        actions.clear()

    def _note(self, kind: str, fields: dict[str, object]) -> None:
        self._events.append(Event(kind, fields, time.time()))
        if kind == "started":
            for finding in check_worker_addresses([member.address for member in self.job.members]):
                self._note("finding", finding._asdict())

    def _remind(self) -> None:
        job = self.job
        if job.phase == "gathering":
            self._note("waiting", {"joined": len(job.waiting), "workers": job.size})
        elif 0 < len(job.active) < job.size:
            self._note("lingering", {"ranks": sorted(job.active)})

    def _deliver(self, now: float) -> None:
        events = self._events
        self._events = []
        self._last_batch = now
        if events:
            self._on_events(events)
