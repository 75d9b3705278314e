"""Tell workers to abort, without waiting on any one of them."""

import errno
import selectors
import socket
from collections import OrderedDict, deque
from contextlib import suppress

from netdiag.commands.tracker.job import Worker
from netdiag.engine.host.addresses import family_of, socket_address
from netdiag.engine.protocols.rabit import ABORT

MAX_IN_FLIGHT = 512
# This time allows for one lost SYN. A worker that takes longer to accept is treated as gone.
CONNECT_SECONDS = 2.5


class Aborts:
    def __init__(self, selector: selectors.BaseSelector) -> None:
        self._selector = selector
        self._queue: deque[Worker] = deque()
        self._connecting: OrderedDict[socket.socket, float] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._queue or self._connecting)

    def add(self, worker: Worker) -> None:
        self._queue.append(worker)

    def advance(self, now: float) -> None:
        """Give up on the overdue connections, and connect to the next workers in the queue."""
        overdue = [link for link, due in self._connecting.items() if due <= now]
        for link in overdue:
            self._close(link)
        while self._queue and len(self._connecting) < MAX_IN_FLIGHT:
            worker = self._queue.popleft()
            try:
                link = socket.socket(family_of(worker.address))
            except OSError as error:
                if error.errno == errno.EMFILE and self._connecting:
                    # A connection in flight will soon free a file, so this worker is tried again.
                    self._queue.appendleft(worker)
                    return
                continue
            link.setblocking(False)
            link.connect_ex(socket_address(worker.address, worker.error_port))
            self._connecting[link] = now + CONNECT_SECONDS
            self._selector.register(link, selectors.EVENT_WRITE, lambda link=link: self._send(link))

    def _send(self, link: socket.socket) -> None:
        with suppress(OSError):  # A worker that has already ended refuses the connection.
            link.send(ABORT)
        self._close(link)

    def _close(self, link: socket.socket) -> None:
        del self._connecting[link]
        self._selector.unregister(link)
        link.close()

    def close(self) -> None:
        for link in list(self._connecting):
            self._close(link)
