"""Try many TCP ports at once, without the listeners noticing.

With `TCP_QUICKACK` off, Linux holds back the handshake's last ACK for some 200 ms, and with a zero
`SO_LINGER`, closing sends a reset. Closed in time, the connection is never accepted. That is why
this is a tight loop on `selectors`: a busy event loop would miss the moment.
"""

import errno
import math
import os
import select
import selectors
import socket
import struct
import sys
import time
from collections import OrderedDict, deque
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from netdiag.core.deadline import Deadline
from netdiag.core.limits import MAX_PROBES_IN_FLIGHT
from netdiag.core.open_files import free_files
from netdiag.engine.host.addresses import (
    address_of,
    family_of,
    is_ipv6,
    is_unspecified,
    socket_address,
    unmapped,
)
from netdiag.engine.host.icmp import IcmpError, hear_icmp, read_icmp

RESET_ON_CLOSE = struct.pack("ii", 1, 0)
STARTS_PER_TURN = 16
# This outlasts one retransmission, so that one lost packet is not taken for a firewall.
SHORTEST_PATIENCE = 1.2
# This many file descriptors stay free for the lookups that run meanwhile.
FILES_FOR_OTHERS = 80


class Target(NamedTuple):
    address: str
    port: int
    hop_limit: int | None = None


class ConnectAttempt(NamedTuple):
    error: int | None  # This is 0 after a SYN-ACK, None after silence, and otherwise the errno.
    seconds: float
    source: str | None = None
    icmp: IcmpError | None = None

    @property
    def reason(self) -> str:
        return os.strerror(self.error or errno.ETIMEDOUT)


class _PendingAttempt(NamedTuple):
    target: Target
    began: float
    source: str | None


def connect_to_each(targets: Iterable[Target], deadline: Deadline) -> dict[Target, ConnectAttempt]:
    """Try each target once. Targets for which no time was left are missing from the result."""
    queue = deque(dict.fromkeys(targets))
    window = max(free_files(MAX_PROBES_IN_FLIGHT + FILES_FOR_OTHERS) - FILES_FOR_OTHERS, 4)
    results: dict[Target, ConnectAttempt] = {}
    in_flight: OrderedDict[socket.socket, _PendingAttempt] = OrderedDict()
    selector = selectors.DefaultSelector()

    def finish(sock: socket.socket, error: int | None) -> None:
        pending = in_flight.pop(sock)
        seconds = time.monotonic() - pending.began
        icmp = read_icmp(sock) if error != 0 else None
        selector.unregister(sock)
        sock.close()
        if icmp and error is None:
            # An ICMP error has come back, although the kernel has not given up yet.
            error = errno.EHOSTUNREACH
        results[pending.target] = ConnectAttempt(error, seconds, pending.source, icmp)

    def start(target: Target) -> None:
        began = time.monotonic()
        try:
            sock, source = _send_syn(target)
        except OSError as error:
            results[target] = ConnectAttempt(error.errno or errno.ENODEV, 0.0)
        else:
            in_flight[sock] = _PendingAttempt(target, began, source)
            selector.register(sock, selectors.EVENT_WRITE, sock)

    def patience_left(pending: _PendingAttempt, seconds_left: float) -> float:
        """How much longer an attempt may keep its place while other targets wait for one."""
        # The time is shared out, so that the silent ports in front do not starve the rest.
        waited = time.monotonic() - pending.began
        batches = math.ceil(len(queue) / window) + 1
        share = (seconds_left + waited) / batches
        return max(share, SHORTEST_PATIENCE) - waited

    try:
        while queue or in_flight:
            seconds_left = deadline.left()
            if not seconds_left:
                break
            for _ in range(min(STARTS_PER_TURN, len(queue), window - len(in_flight))):
                start(queue.popleft())
            if queue and len(in_flight) >= window:
                oldest = next(iter(in_flight))
                timeout = patience_left(in_flight[oldest], seconds_left)
                if timeout <= 0:
                    finish(oldest, None)
            elif in_flight and not queue:
                timeout = seconds_left
            else:
                timeout = 0.0  # More targets can start at once, or none is left to wait for.
            for key, _ in selector.select(min(timeout, seconds_left)):
                sock = key.data
                error = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                finish(sock, error or _handshake_error(sock))
    finally:
        for sock in list(in_flight):
            finish(sock, None)
        selector.close()
    return results


def _handshake_error(sock: socket.socket) -> int:
    try:
        # A connection to a free local port can meet itself, where the kernel picks that port.
        return errno.ECONNREFUSED if sock.getpeername() == sock.getsockname() else 0
    except OSError:
        return errno.EHOSTUNREACH


def _send_syn(target: Target) -> tuple[socket.socket, str | None]:
    """Begin to connect. Return the socket, and its source address if it has one yet."""
    address = unmapped(target.address)
    sock = socket.socket(family_of(address))
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        # Some systems lack this option. Callers learn that from `can_connect_unseen`.
        with suppress(AttributeError, OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
        hear_icmp(sock)
        if target.hop_limit and is_ipv6(address):
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, target.hop_limit)
        elif target.hop_limit:
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, target.hop_limit)
        with suppress(BlockingIOError):
            sock.connect(socket_address(address, target.port))
        source = address_of(sock.getsockname())
    except OSError:
        sock.close()
        raise
    return sock, None if is_unspecified(source) else source


def can_connect_unseen() -> bool:
    """Whether this system lets a probe connect without the listener noticing.

    Sandboxes accept the socket options and ignore them, so this tries it on a listener of its own.
    """
    try:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address, port = listener.getsockname()
            sock, _ = _send_syn(Target(address, port))
            with sock:
                select.select([], [sock], [], 0.05)
                ready_to_accept, _, _ = select.select([listener], [], [], 0.002)
                return not ready_to_accept
    except OSError:
        # This host has no IPv4 loopback to try it on.
        return sys.platform == "linux"
