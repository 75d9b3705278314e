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
# Past one retransmission, so that one lost packet is not called a firewall.
SHORTEST_PATIENCE = 1.2
FILES_FOR_OTHERS = 80  # lookups run meanwhile


class Target(NamedTuple):
    address: str
    port: int
    hop_limit: int | None = None


class ConnectAttempt(NamedTuple):
    error: int | None  # 0 for a SYN-ACK, None for silence, else the errno
    seconds: float
    source: str | None = None
    icmp: IcmpError | None = None

    @property
    def reason(self) -> str:
        return os.strerror(self.error or errno.ETIMEDOUT)


def connect_to_each(targets: Iterable[Target], deadline: Deadline) -> dict[Target, ConnectAttempt]:
    """Targets for which no time was left are missing from the result."""
    queue = deque(dict.fromkeys(targets))
    window = max(free_files(MAX_PROBES_IN_FLIGHT + FILES_FOR_OTHERS) - FILES_FOR_OTHERS, 4)
    results: dict[Target, ConnectAttempt] = {}
    flying: OrderedDict[socket.socket, tuple[Target, float, str | None]] = OrderedDict()
    selector = selectors.DefaultSelector()

    def finish(link: socket.socket, error: int | None) -> None:
        target, began, source = flying.pop(link)
        seconds = time.monotonic() - began
        icmp = read_icmp(link) if error != 0 else None
        selector.unregister(link)
        link.close()
        results[target] = ConnectAttempt(
            errno.EHOSTUNREACH if icmp and not error else error, seconds, source, icmp
        )

    def start(target: Target) -> None:
        began = time.monotonic()
        try:
            link, source = _send_syn(target)
        except OSError as error:
            results[target] = ConnectAttempt(error.errno or errno.ENODEV, 0.0)
        else:
            flying[link] = target, began, source
            selector.register(link, selectors.EVENT_WRITE, link)

    try:
        while (queue or flying) and (left := deadline.left()):
            for _ in range(min(STARTS_PER_TURN, len(queue), window - len(flying))):
                start(queue.popleft())
            pause = 0.0 if not flying or (queue and len(flying) < window) else left
            if queue and len(flying) >= window:
                # Share out the time, so that the silent ports in front do not starve the rest.
                oldest, (_, began, _) = next(iter(flying.items()))
                waited = time.monotonic() - began
                share = (left + waited) / (math.ceil(len(queue) / window) + 1)
                pause = max(share, SHORTEST_PATIENCE) - waited
                if pause <= 0:
                    finish(oldest, None)
            for key, _ in selector.select(min(pause, left)):
                link = key.data
                error = link.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                finish(link, error or _handshake_error(link))
    finally:
        for link in list(flying):
            finish(link, None)
        selector.close()
    return results


def _handshake_error(link: socket.socket) -> int:
    try:
        # A connection to a free local port can meet itself, where the kernel picks that port.
        return errno.ECONNREFUSED if link.getpeername() == link.getsockname() else 0
    except OSError:
        return errno.EHOSTUNREACH


def _send_syn(target: Target) -> tuple[socket.socket, str | None]:
    address = unmapped(target.address)
    link = socket.socket(family_of(address))
    try:
        link.setblocking(False)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        with suppress(AttributeError, OSError):  # `can_connect_unseen` tells the caller
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
        hear_icmp(link)
        if target.hop_limit and is_ipv6(address):
            link.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, target.hop_limit)
        elif target.hop_limit:
            link.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, target.hop_limit)
        with suppress(BlockingIOError):
            link.connect(socket_address(address, target.port))
        source = address_of(link.getsockname())
    except OSError:
        link.close()
        raise
    return link, None if is_unspecified(source) else source


def can_connect_unseen() -> bool:
    """Try it on a listener of our own: sandboxes accept the socket options and ignore them."""
    try:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            link, _ = _send_syn(Target(*listener.getsockname()))
            with link:
                select.select([], [link], [], 0.05)
                return not select.select([listener], [], [], 0.002)[0]
    except OSError:  # no IPv4 loopback to try it on
        return sys.platform == "linux"
