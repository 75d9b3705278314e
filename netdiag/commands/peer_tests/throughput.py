"""Measure one direction of a link: first with a full stream, then with a few packets for loss.

Loss is counted apart, well below the link's rate. A stream that fills a link always loses packets
in the queue before it, which says nothing about the link.
"""

import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from netdiag.core.deadline import Deadline
from netdiag.engine.host.addresses import family_of, socket_address, unmapped
from netdiag.engine.host.tcp_info import TcpInfo, info_of
from netdiag.engine.probes.connect import RESET_ON_CLOSE
from netdiag.facts.node_facts import LOSS, THROUGHPUT, Quality

SECONDS_TO_WARM_UP = 0.3
SECONDS_TO_MEASURE = 0.7
SECONDS_TO_DRAIN = 0.15
SECONDS_FOR_LOSS = 0.8
SECONDS_TO_CONNECT = 3.6
SECONDS_TO_RECEIVE = 10.0
BLOCK_BYTES = 256 * 1024
PACKETS_FOR_LOSS = 1920
PACKET_BYTES = 200
CONNECTIONS_FOR_LOSS = 16
# The test for loss sends at no more than this share of the measured rate.
SHARE_OF_THE_LINK = 0.2
# Without MSG_EOR, the kernel would join packets, and one drop would count as many.
AS_ONE_PACKET = socket.MSG_EOR | socket.MSG_DONTWAIT
WITHOUT_COPYING = socket.MSG_TRUNC if sys.platform == "linux" else 0


class CpuMeter:
    """Measures how long this thread has run, or has waited for a core."""

    def __init__(self) -> None:
        self._clock_at_start = time.monotonic()
        self._ran_at_start = time.thread_time()
        self._waited_at_start = self._seconds_waited_for_core()

    @staticmethod
    def _seconds_waited_for_core() -> float:
        with suppress(OSError, IndexError), open("/proc/thread-self/schedstat") as file:
            nanoseconds = int(file.read().split()[1])
            return nanoseconds / 1e9
        return 0.0

    def is_cpu_bound(self) -> bool:
        """Whether this thread was running, or waiting for a core, for most of the time."""
        elapsed = time.monotonic() - self._clock_at_start
        ran = time.thread_time() - self._ran_at_start
        waited = self._seconds_waited_for_core() - self._waited_at_start
        return ran > 0.04 * elapsed and ran + waited > 0.6 * elapsed


def receive(listener: socket.socket) -> bool:
    """Discard the stream, and return whether the CPU limited it.

    The connections of the test for loss are never accepted, since the kernel takes their packets.
    """
    deadline = Deadline(SECONDS_TO_RECEIVE)
    buffer = bytearray(4 * BLOCK_BYTES)
    meter = CpuMeter()
    listener.settimeout(SECONDS_TO_CONNECT)
    with suppress(OSError):
        link, _ = listener.accept()
        with link:
            link.settimeout(1.0)
            while not deadline.passed():
                if link.recv_into(buffer, 0, WITHOUT_COPYING) == 0:
                    break
    return meter.is_cpu_bound()


@contextmanager
def _connecting(address: str, port: int, timeout: float) -> Iterator[socket.socket]:
    """A socket to the address. With a timeout of 0, it may still be connecting."""
    address = unmapped(address)
    with socket.socket(family_of(address)) as link:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        link.settimeout(timeout)
        with suppress(BlockingIOError):
            link.connect(socket_address(address, port))
        yield link


def _counters(link: socket.socket) -> TcpInfo:
    info = info_of(link)
    if info is None:
        raise OSError("this system has no tcp_info")
    return info


def _stream(link: socket.socket, seconds: float) -> tuple[float, int]:
    """Send at full speed. Return the time, and all the bytes that have arrived, even past a gap."""
    block = bytes(BLOCK_BYTES)
    deadline = Deadline(seconds)
    while left := deadline.left():
        link.settimeout(left)
        with suppress(TimeoutError):
            link.send(block)
    info = _counters(link)
    return time.monotonic(), info.bytes_acked + info.selectively_acked * info.segment_bytes


def measure(address: str, port: int) -> Quality:
    """Measure the rate and the loss towards a peer that runs `receive`. This may raise OSError."""
    with _connecting(address, port, SECONDS_TO_CONNECT) as link:
        counters = _counters(link)
        if not counters.counts_bytes:
            return Quality(unmeasured=THROUGHPUT)
        began, bytes_before = _stream(link, SECONDS_TO_WARM_UP)
        meter = CpuMeter()
        ended, bytes_after = _stream(link, SECONDS_TO_MEASURE)
        bits_per_second = 8 * max(bytes_after - bytes_before, 0) / (ended - began)
        is_cpu_bound = meter.is_cpu_bound()
    time.sleep(SECONDS_TO_DRAIN)
    if counters.counts_loss:
        quality = _measure_loss(address, port, bits_per_second)
    else:
        quality = Quality(unmeasured=LOSS)
    return quality._replace(bits_per_second=bits_per_second, is_cpu_bound=is_cpu_bound)


def _measure_loss(address: str, port: int, bits_per_second: float) -> Quality:
    """Send small packets well below the link's rate, and count how many are lost.

    This takes several connections, since each stops for a while when it loses its last packet.
    """
    bits_per_round = 8 * CONNECTIONS_FOR_LOSS * PACKET_BYTES
    pause = bits_per_round / max(bits_per_second * SHARE_OF_THE_LINK, 1)
    deadline = Deadline(SECONDS_FOR_LOSS)
    with ExitStack() as stack:
        links = [
            stack.enter_context(_connecting(address, port, 0)) for _ in range(CONNECTIONS_FOR_LOSS)
        ]
        for _ in range(PACKETS_FOR_LOSS // CONNECTIONS_FOR_LOSS):
            for link in links:
                send_packets(link, 1, PACKET_BYTES)
            time.sleep(min(max(pause, 0.002), deadline.left()))
            if deadline.passed():
                break
        counters = list(map(_counters, links))
    return Quality(
        round_trip=min(info.least_rtt_microseconds for info in counters) / 1e6,
        packets=sum(info.data_segments_sent for info in counters),
        lost=sum(info.lost for info in counters),
    )


def send_packets(link: socket.socket, count: int, size: int) -> None:
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(BlockingIOError):
        for _ in range(count):
            link.send(bytes(size), AS_ONE_PACKET)


def quality_since(earlier: TcpInfo, now: TcpInfo) -> Quality:
    return Quality(
        round_trip=now.least_rtt_microseconds / 1e6,
        packets=now.data_segments_sent - earlier.data_segments_sent,
        lost=max(now.lost - earlier.lost, 0),
    )
