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

SECONDS_TO_WARM_UP, SECONDS_TO_MEASURE, SECONDS_TO_DRAIN, SECONDS_FOR_LOSS = 0.3, 0.7, 0.15, 0.8
SECONDS_TO_CONNECT, SECONDS_TO_RECEIVE = 3.6, 10.0
BLOCK_BYTES = 256 * 1024
PACKETS_FOR_LOSS, PACKET_BYTES, CONNECTIONS_FOR_LOSS, SHARE_OF_THE_LINK = 1920, 200, 16, 0.2
# Without it, the kernel would join packets, and one drop would count as many.
AS_ONE_PACKET = socket.MSG_EOR | socket.MSG_DONTWAIT
WITHOUT_COPYING = socket.MSG_TRUNC if sys.platform == "linux" else 0


class CpuMeter:
    """Whether this thread was running, or waiting for a core, for most of the time."""

    def __init__(self) -> None:
        self._began = time.monotonic(), time.thread_time(), self._waited()

    @staticmethod
    def _waited() -> float:
        with suppress(OSError, IndexError), open("/proc/thread-self/schedstat") as file:
            return int(file.read().split()[1]) / 1e9
        return 0.0

    def is_the_limit(self) -> bool:
        now = time.monotonic(), time.thread_time(), self._waited()
        wall, ran, waited = (end - start for start, end in zip(self._began, now, strict=True))
        return ran > 0.04 * wall and ran + waited > 0.6 * wall


def receive(listener: socket.socket) -> bool:
    """Discard the stream, and return whether the CPU limited it. The kernel takes the rest."""
    deadline, buffer, meter = Deadline(SECONDS_TO_RECEIVE), bytearray(4 * BLOCK_BYTES), CpuMeter()
    listener.settimeout(SECONDS_TO_CONNECT)
    with suppress(OSError), listener.accept()[0] as link:
        link.settimeout(1.0)
        while not deadline.passed() and link.recv_into(buffer, 0, WITHOUT_COPYING):
            pass
    return meter.is_the_limit()


@contextmanager
def _connecting(address: str, port: int, patience: float) -> Iterator[socket.socket]:
    with socket.socket(family_of(address := unmapped(address))) as link:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        link.settimeout(patience)
        with suppress(BlockingIOError):
            link.connect(socket_address(address, port))
        yield link


def _counters(link: socket.socket) -> TcpInfo:
    if (info := info_of(link)) is None:
        raise OSError("this system has no tcp_info")
    return info


def _stream(link: socket.socket, seconds: float) -> tuple[float, int]:
    """Returns the time, and the bytes that have arrived so far, also those behind a gap."""
    block, deadline = bytes(BLOCK_BYTES), Deadline(seconds)
    while left := deadline.left():
        link.settimeout(left)
        with suppress(TimeoutError):
            link.send(block)
    info = _counters(link)
    return time.monotonic(), info.bytes_acked + info.selectively_acked * info.segment_bytes


def measure(address: str, port: int) -> Quality:
    """Raises OSError."""
    with _connecting(address, port, SECONDS_TO_CONNECT) as link:
        if not (counters := _counters(link)).counts_bytes:
            return Quality(unmeasured=THROUGHPUT)
        began, before = _stream(link, SECONDS_TO_WARM_UP)
        meter = CpuMeter()
        ended, after = _stream(link, SECONDS_TO_MEASURE)
        rate, is_cpu_bound = 8 * max(after - before, 0) / (ended - began), meter.is_the_limit()
    time.sleep(SECONDS_TO_DRAIN)
    if not counters.counts_loss:
        return Quality(bits_per_second=rate, is_cpu_bound=is_cpu_bound, unmeasured=LOSS)
    return _loss(address, port, rate)._replace(bits_per_second=rate, is_cpu_bound=is_cpu_bound)


def _loss(address: str, port: int, rate: float) -> Quality:
    """Over several connections, since each stops for a while when it loses its last packet."""
    pause = 8 * CONNECTIONS_FOR_LOSS * PACKET_BYTES / max(rate * SHARE_OF_THE_LINK, 1)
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
        round_trip=min(one.least_rtt_microseconds for one in counters) / 1e6,
        packets=sum(one.data_segments_sent for one in counters),
        lost=sum(one.lost for one in counters),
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
