"""Run many handshakes at once, and pass only complete and valid commands on to the job.

Nothing here does I/O or reads a clock. Connections are numbers that the event loop chooses.
"""

from collections import OrderedDict
from collections.abc import Callable

from netdiag.commands.tracker.job import Close, Job, SendBytes, Worker
from netdiag.core.events import Event
from netdiag.core.limits import HANDSHAKE_SECONDS, MAX_MESSAGE_BYTES, MAX_SPARE_CONNECTIONS
from netdiag.engine.protocols import rabit

# This many dropped peers are remembered, so that a health check is logged once and not every time.
REMEMBERED_STRAYS = 4096


class _Handshake:
    __slots__ = ("address", "decoder", "due", "hello", "round")

    def __init__(self, address: str, due: float, job_round: int) -> None:
        self.address = address
        self.due = due
        self.round = job_round
        self.decoder = rabit.Decoder()
        self.hello: rabit.Hello | None = None


class Reception:
    def __init__(
        self,
        job: Job,
        is_allowed: Callable[[str], bool] | None = None,
        spare_connections: int = MAX_SPARE_CONNECTIONS,
    ) -> None:
        self.job = job
        self._is_allowed = is_allowed
        self._capacity = job.size + spare_connections
        # These connections have not shown that they hold a rank. The oldest comes first.
        self._strangers: OrderedDict[int, _Handshake] = OrderedDict()
        # A finishing worker pauses after its hello until its peers are done, so it has no deadline.
        self._members: OrderedDict[int, _Handshake] = OrderedDict()
        self._logged: set[tuple[str, str]] = set()

    def connected(self, connection: int, address: str, now: float) -> None:
        if self._is_allowed and not self._is_allowed(address):
            self._drop(connection, address, "is outside the allowed networks")
            return
        open_connections = len(self._strangers) + len(self._members) + len(self.job.waiting)
        if open_connections >= self._capacity:
            self.make_room()
        self._strangers[connection] = _Handshake(address, now + HANDSHAKE_SECONDS, self.job.round)
        self.job.actions.append(SendBytes(connection, rabit.MAGIC))

    def make_room(self) -> None:
        """Drop the oldest stranger, or the oldest member's connection if there is no stranger."""
        handshakes = self._strangers or self._members
        if handshakes:
            connection, oldest = next(iter(handshakes.items()))
            self._drop(connection, oldest.address, "was idle while connections ran short")

    def received(self, connection: int, data: bytes, now: float) -> None:
        if self.job.is_over:
            return
        handshake = self._strangers.get(connection) or self._members.get(connection)
        if handshake is None:
            if worker := self.job.waiting.get(connection):
                self.job.leave(connection)
                self._drop(connection, worker.address, "sent more after its command")
            return
        handshake.decoder.feed(data)
        try:
            while (message := handshake.decoder.next_message()) is not None:
                if isinstance(message, rabit.Hello):
                    self._greeted(connection, handshake, message)
                elif handshake.hello:
                    self._obey(connection, handshake, handshake.hello, message, now)
                    return
        except rabit.ProtocolError as error:
            self._drop(connection, handshake.address, str(error))

    def closed(self, connection: int) -> None:
        if handshake := self._strangers.get(connection) or self._members.get(connection):
            self._drop(connection, handshake.address, "hung up without a command")
        elif connection in self.job.waiting and not self.job.is_over:
            self.job.leave(connection)
            self.job.actions.append(Close(connection))

    def next_wake(self) -> float | None:
        wake = self.job.next_wake()
        if not self._strangers:
            return wake
        oldest = next(iter(self._strangers.values()))
        return oldest.due if wake is None else min(wake, oldest.due)

    def tick(self, now: float) -> None:
        while self._strangers:
            connection, oldest = next(iter(self._strangers.items()))
            if oldest.due > now:
                break
            self._drop(connection, oldest.address, f"sent no command in {HANDSHAKE_SECONDS:.0f} s")
        self.job.tick(now)

    def _greeted(self, connection: int, handshake: _Handshake, hello: rabit.Hello) -> None:
        handshake.hello = hello
        if hello.world_size == rabit.UNRANKED_WORLD:
            return
        if not self.job.is_member(handshake.address, hello):
            raise rabit.ProtocolError("claims a rank that this tracker did not give it")
        handshake.decoder.max_message_bytes = MAX_MESSAGE_BYTES
        self._members[connection] = self._strangers.pop(connection)

    def _obey(
        self,
        connection: int,
        handshake: _Handshake,
        hello: rabit.Hello,
        command: rabit.Command,
        now: float,
    ) -> None:
        job = self.job
        # A stranger may send only Start, and a member may send anything but Start.
        is_stranger = connection in self._strangers
        if isinstance(command, rabit.Start) != is_stranger:
            raise rabit.ProtocolError("sent a command out of turn")
        if isinstance(command, rabit.Start):
            worker = Worker(handshake.address, hello.task_id, command.port, command.error_port)
            if refusal := job.join(connection, worker, now):
                raise rabit.ProtocolError(refusal)
            del self._strangers[connection]
            return
        del self._members[connection]
        job.actions.append(Close(connection))
        if isinstance(command, rabit.Print):
            job.print(hello.rank, command.message)
            return
        if handshake.round != job.round:
            # The worker belongs to a ring that has been replaced since it connected.
            return
        if isinstance(command, rabit.WorkerError):
            job.fail(hello.rank, command, now)
        else:
            job.shut_down(hello.rank)

    def _drop(self, connection: int, address: str, reason: str) -> None:
        self._strangers.pop(connection, None)
        self._members.pop(connection, None)
        self.job.actions.append(Close(connection))
        if (address, reason) not in self._logged:
            if len(self._logged) >= REMEMBERED_STRAYS:
                self._logged.clear()
            self._logged.add((address, reason))
            self.job.actions.append(Event("dropped", {"address": address, "reason": reason}))
