"""The largest packet that gets through, and whether larger ones vanish without a word.

Packets that may not be fragmented go by UDP to the named port, where "port unreachable" proves
arrival. Where that is filtered, they go as pings, if this user may send those. TCP cannot be used:
data would complete the handshake.
"""

import errno
import math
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

# These are Linux's numbers for the socket options, which the socket module does not name.
IP_MTU_DISCOVER = 10
IP_MTU = 14
IPV6_MTU_DISCOVER = 23
IPV6_MTU = 24
NEVER_FRAGMENT = 2  # Linux calls this value IP_PMTUDISC_DO.

# Packet sizes are in bytes, and include the IP header.
SMALL = 128
LARGEST = 65535
SIZES_PER_SCAN = 12
# Linux sends one ICMP error a second to each peer, after a burst of six.
SECONDS_PER_ANSWER = 1.05
# A black hole is reported once a large packet has vanished, and a small one passed, this often.
CONFIRMATIONS = 2


class PathMtu(NamedTuple):
    sent: int  # This host would send packets of this size, after any "fragmentation needed".
    passes: int  # Packets of this size were answered.
    reported_by: str | None = None  # This router asked for smaller packets.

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
            if path_mtu := _Prober(unmapped(address), port, by_ping, deadline).measure():
                return path_mtu
        except _OutOfTime:
            return Unknown("the deadline came first")
        except OSError as error:
            if by_ping and error.errno in (errno.EACCES, errno.EPROTONOSUPPORT):
                return Unknown("UDP gets no answer from the host, and this user may not send pings")
            return Unknown(f"the test packets cannot be sent ({error.strerror})")
    return Unknown("neither UDP nor pings get an answer from the host")


class _Prober:
    def __init__(self, address: str, port: int, by_ping: bool, deadline: Deadline) -> None:
        self.address = address
        self.port = port
        self.by_ping = by_ping
        self.deadline = deadline
        self.is_v6 = is_ipv6(address)
        # An answer may take this many seconds. The time shrinks once a round trip is measured.
        self.answer_timeout = 0.3
        self.reported_by: str | None = None

    def measure(self) -> PathMtu | None:
        """Measure the path, or return None if the host does not even answer a small packet."""
        began = time.monotonic()
        answered = self.first_answered([SMALL])
        if not answered:
            answered = self.first_answered([SMALL], after=SECONDS_PER_ANSWER)
        if not answered:
            return None
        self.answer_timeout = min(self.answer_timeout, 0.02 + 4 * (time.monotonic() - began))
        # The large packet goes first, so that a rate limit cannot favour the small one.
        losses = 0
        while losses < CONFIRMATIONS:
            size = self.kernel_mtu()
            answered = self.first_answered([size, SMALL])
            if answered == size:
                return PathMtu(size, size, self.reported_by)
            if self.kernel_mtu() != size:
                continue  # A router has asked for smaller packets, so the new size is tried.
            if answered == SMALL:
                losses += 1
            self.pause(0 if answered else SECONDS_PER_ANSWER)
        return PathMtu(size, self.largest_below(size), self.reported_by)

    def largest_below(self, size: int) -> int:
        """Find the largest size that passes, by ever finer scans down from one that fails."""
        passes = SMALL
        fails = size
        try:
            while fails - passes > 1:
                step = math.ceil((fails - passes) / SIZES_PER_SCAN)
                sizes = [*range(fails - step, passes, -step), passes]
                if answered := self.first_answered(sizes):
                    passes = answered
                    fails = min(larger for larger in [fails, *sizes] if larger > answered)
                else:
                    self.pause(SECONDS_PER_ANSWER)
        except _OutOfTime:
            pass  # The black hole is certain already, and only its size is rough.
        return passes

    def pause(self, seconds: float) -> None:
        if seconds >= self.deadline.left():
            raise _OutOfTime
        time.sleep(seconds)

    def first_answered(self, sizes: list[int], after: float = 0.0) -> int | None:
        """Send a packet of each size in turn, and return the first size that the host answers.

        The host limits the rate of its answers, so nothing is sent after the first one. The result
        is None if no answer comes, or if a router asks for smaller packets.
        """
        self.pause(after)
        with ExitStack() as stack:
            poller = select.poll()
            sent: dict[int, tuple[socket.socket, int]] = {}
            for size in sizes:
                sock = stack.enter_context(self.open())
                if not self.send(sock, size):
                    continue
                sent[sock.fileno()] = sock, size
                poller.register(sock, select.POLLIN)
                if self.answer_timeout >= self.deadline.left():
                    raise _OutOfTime
                for descriptor, events in poller.poll(self.answer_timeout * 1000):
                    poller.unregister(descriptor)
                    sock, answered_size = sent[descriptor]
                    icmp = read_icmp(sock)
                    if icmp and icmp.name == TOO_BIG:
                        self.reported_by = icmp.sender
                        return None
                    is_error_from_host = icmp and icmp.sender == without_zone(self.address)
                    if events & select.POLLIN or is_error_from_host:
                        return answered_size
        return None

    def open(self) -> socket.socket:
        ping = socket.IPPROTO_ICMPV6 if self.is_v6 else socket.IPPROTO_ICMP
        protocol = ping if self.by_ping else 0
        sock = socket.socket(family_of(self.address), socket.SOCK_DGRAM, protocol)
        try:
            hear_icmp(sock)
            if self.is_v6:
                sock.setsockopt(socket.IPPROTO_IPV6, IPV6_MTU_DISCOVER, NEVER_FRAGMENT)
            else:
                sock.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, NEVER_FRAGMENT)
            sock.connect(socket_address(self.address, self.port))
        except OSError:
            sock.close()
            raise
        return sock

    def send(self, sock: socket.socket, size: int) -> bool:
        """Send a packet of this size. Return False if it is too large to leave this host."""
        ip_header_size = 40 if self.is_v6 else 20
        # The UDP header has 8 bytes, and so has the header of an echo request.
        data = bytes(size - ip_header_size - 8)
        if self.by_ping:
            echo_request_type = 128 if self.is_v6 else 8
            data = struct.pack("!B7x", echo_request_type) + data
        try:
            sock.send(data)
        except OSError as error:
            # ENOBUFS comes from a veth whose other end has a smaller MTU.
            if error.errno in (errno.EMSGSIZE, errno.ENOBUFS):
                return False
            raise
        return True

    def kernel_mtu(self) -> int:
        with self.open() as sock:
            if self.is_v6:
                mtu = sock.getsockopt(socket.IPPROTO_IPV6, IPV6_MTU)
            else:
                mtu = sock.getsockopt(socket.IPPROTO_IP, IP_MTU)
        return min(mtu, LARGEST)
