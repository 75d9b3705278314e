"""The largest packet that gets through, and whether larger ones vanish without a word.

Packets that may not be fragmented go by UDP to the named port, where "port unreachable" proves
arrival. Where that is filtered, they go as pings, if this user may send those. TCP cannot be used:
data would complete the handshake.
"""

import errno
import select
import socket
import struct
import sys
import time
from contextlib import ExitStack
from typing import NamedTuple

from netdiag.core.deadline import Deadline
from netdiag.engine.host.addresses import family_of, is_ipv6, socket_address, unmapped, without_zone
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.icmp import TOO_BIG, hear_icmp, read_icmp

IP_MTU_DISCOVER, IP_MTU, IPV6_MTU_DISCOVER, IPV6_MTU, NEVER_FRAGMENT = 10, 14, 23, 24, 2
SMALL, LARGEST = 128, 65535
SIZES_PER_SCAN = 12
# Linux sends one ICMP error a second to each peer, after a burst of six.
SECONDS_PER_ANSWER = 1.05
CONFIRMATIONS = 2


class PathMtu(NamedTuple):
    sent: int  # what this host would send, after any "fragmentation needed"
    passes: int
    reported_by: str | None = None  # the router that asked for smaller packets

    @property
    def is_black_hole(self) -> bool:
        return self.passes < self.sent


class _OutOfTime(Exception):
    pass


def measure_mtu(address: str, port: int, deadline: Deadline) -> PathMtu | Unknown:
    if sys.platform != "linux":
        return Unknown("only Linux lets a user forbid fragmentation and hear the answers")
    for by_ping in (False, True):
        try:
            if found := _Prober(unmapped(address), port, by_ping, deadline).measure():
                return found
        except _OutOfTime:
            return Unknown("the deadline came first")
        except OSError as error:
            if not (by_ping and error.errno in (errno.EACCES, errno.EPROTONOSUPPORT)):
                return Unknown(f"the test packets cannot be sent ({error.strerror})")
            return Unknown("UDP gets no answer from the host, and this user may not send pings")
    return Unknown("neither UDP nor pings get an answer from the host")


class _Prober:
    def __init__(self, address: str, port: int, by_ping: bool, deadline: Deadline) -> None:
        self.address, self.port, self.by_ping, self.deadline = address, port, by_ping, deadline
        self.is_v6 = is_ipv6(address)
        self.gap = 0.3  # how long an answer may take; it shrinks once one has come
        self.reported_by: str | None = None

    def measure(self) -> PathMtu | None:
        began = time.monotonic()
        if not self.first_answered([SMALL]) and not self.first_answered(
            [SMALL], after=SECONDS_PER_ANSWER
        ):
            return None
        self.gap = min(self.gap, 0.02 + 4 * (time.monotonic() - began))
        # The large packet goes first, so that a rate limit cannot favour the small one.
        losses = 0
        while losses < CONFIRMATIONS:
            size = self.kernel_mtu()
            answered = self.first_answered([size, SMALL])
            if answered == size:
                return PathMtu(size, size, self.reported_by)
            if self.kernel_mtu() == size:
                losses += answered == SMALL
                self.pause(0 if answered else SECONDS_PER_ANSWER)
        return PathMtu(size, self.largest_below(size), self.reported_by)

    def largest_below(self, size: int) -> int:
        passes, fails = SMALL, size
        try:
            while fails - passes > 1:
                step = -(-(fails - passes) // SIZES_PER_SCAN)
                sizes = [*range(fails - step, passes, -step), passes]
                if answered := self.first_answered(sizes):
                    passes, fails = answered, min(s for s in [fails, *sizes] if s > answered)
                else:
                    self.pause(SECONDS_PER_ANSWER)
        except _OutOfTime:
            pass  # the black hole is certain already, and only its size is rough
        return passes

    def pause(self, seconds: float) -> None:
        if seconds >= self.deadline.left():
            raise _OutOfTime
        time.sleep(seconds)

    def first_answered(self, sizes: list[int], after: float = 0.0) -> int | None:
        """Send the sizes in turn until the host answers one, so that only one answer is spent."""
        self.pause(after)
        with ExitStack() as stack:
            poller, sent = select.poll(), {}
            for size in sizes:
                link = stack.enter_context(self.open())
                if not self.send(link, size):
                    continue
                sent[link.fileno()] = link, size
                poller.register(link, select.POLLIN)
                if self.gap >= self.deadline.left():
                    raise _OutOfTime
                for descriptor, events in poller.poll(self.gap * 1000):
                    poller.unregister(descriptor)
                    link, answered = sent[descriptor]
                    icmp = read_icmp(link)
                    if icmp and icmp.name == TOO_BIG:
                        self.reported_by = icmp.sender
                        return None
                    if events & select.POLLIN or (
                        icmp and icmp.sender == without_zone(self.address)
                    ):
                        return answered
        return None

    def open(self) -> socket.socket:
        ping = socket.IPPROTO_ICMPV6 if self.is_v6 else socket.IPPROTO_ICMP
        link = socket.socket(
            family_of(self.address), socket.SOCK_DGRAM, ping if self.by_ping else 0
        )
        try:
            hear_icmp(link)
            option = (
                (socket.IPPROTO_IPV6, IPV6_MTU_DISCOVER)
                if self.is_v6
                else (socket.IPPROTO_IP, IP_MTU_DISCOVER)
            )
            link.setsockopt(*option, NEVER_FRAGMENT)
            link.connect(socket_address(self.address, self.port))
        except OSError:
            link.close()
            raise
        return link

    def send(self, link: socket.socket, size: int) -> bool:
        payload = size - (40 if self.is_v6 else 20) - 8
        echo_request = struct.pack("!B7x", 128 if self.is_v6 else 8) if self.by_ping else b""
        try:
            link.send(echo_request + bytes(payload))
        except OSError as error:
            if error.errno not in (errno.EMSGSIZE, errno.ENOBUFS):  # a veth with a smaller peer
                raise
            return False
        return True

    def kernel_mtu(self) -> int:
        with self.open() as link:
            option = (socket.IPPROTO_IPV6, IPV6_MTU) if self.is_v6 else (socket.IPPROTO_IP, IP_MTU)
            return min(link.getsockopt(*option), LARGEST)
