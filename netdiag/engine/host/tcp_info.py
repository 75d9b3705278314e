"""The kernel's `struct tcp_info`, for every socket (sock_diag(7)) or for one of our own."""

import math
import socket
import struct
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from netdiag.engine.host.addresses import unmapped
from netdiag.engine.host.answers import TcpConnection, Unknown
from netdiag.engine.host.netlink import attributes, dump

NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, INET_DIAG_INFO = 4, 20, 2
STATE_NAMES = """
    ESTABLISHED SYN_SENT SYN_RECV FIN_WAIT1 FIN_WAIT2 TIME_WAIT CLOSE CLOSE_WAIT LAST_ACK LISTEN
    CLOSING
"""
STATES = dict(enumerate(STATE_NAMES.split(), 1))
# A running job can wait on a socket in these states.
OPEN_STATES = ("ESTABLISHED", "SYN_SENT", "CLOSE_WAIT", "LISTEN")
REQUEST = struct.Struct("=BBBxI48x")  # family, protocol, extensions, states
# family, state, timer, ports, addresses, expires, receive queue, send queue, user, inode
SOCKET = struct.Struct("=BBBx4s16s16s12xIIIII")
INFO = struct.Struct("=2xBBB3xI4xI4xII20xII40xI16xQQ8xII4xI56xI")
ZERO_WINDOW_TIMER = 4
END_OF_BYTES_ACKED = 128


class TcpInfo(NamedTuple):
    retransmits: int  # timeouts in a row
    probes: int  # unanswered ones
    backoff: int
    rto_microseconds: int
    segment_bytes: int
    unacknowledged: int  # segments
    selectively_acked: int
    milliseconds_since_data: int
    milliseconds_since_ack: int
    total_retransmits: int
    bytes_acked: int
    bytes_received: int
    unsent_bytes: int
    least_rtt_microseconds: int
    data_segments_sent: int
    needless_retransmits: int  # the peer has said that it had them already
    size: int  # of the kernel's answer

    @property
    def counts_bytes(self) -> bool:
        return self.size >= END_OF_BYTES_ACKED

    @property
    def counts_loss(self) -> bool:
        return self.size >= INFO.size

    @property
    def lost(self) -> int:
        return max(self.total_retransmits - self.needless_retransmits, 0)


def parse_info(raw: bytes) -> TcpInfo:
    """Older kernels send less. The rest reads as zero, which is no measurement."""
    return TcpInfo._make((*INFO.unpack_from(raw.ljust(INFO.size, b"\0")), len(raw)))


def info_of(link: socket.socket) -> TcpInfo | None:
    with suppress(AttributeError, OSError):
        return parse_info(link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, INFO.size))
    return None


def read_tcp_connections(
    wanted: Collection[str] = OPEN_STATES,
) -> tuple[TcpConnection, ...] | Unknown:
    states = sum(1 << number for number, name in STATES.items() if name in wanted)
    found: list[TcpConnection] = []
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG) as kernel:
            for family in (socket.AF_INET, socket.AF_INET6):
                request = REQUEST.pack(family, socket.IPPROTO_TCP, 1 << INET_DIAG_INFO - 1, states)
                found += map(parse_connection, dump(kernel, SOCK_DIAG_BY_FAMILY, request))
    except (AttributeError, OSError) as error:
        return Unknown(f"this kernel does not list them through netlink ({error})")
    return tuple(found)


def parse_connection(message: bytes) -> TcpConnection:
    family, state, timer, ports, own, peer, expires, unread, unsent, user, inode = (
        SOCKET.unpack_from(message)
    )
    info = parse_info(attributes(message, SOCKET.size).get(INET_DIAG_INFO, b""))
    family, size = (family, 4) if family == socket.AF_INET else (socket.AF_INET6, 16)
    name = STATES.get(state, "")
    return TcpConnection(
        state=name,
        address=unmapped(socket.inet_ntop(family, own[:size])),
        port=int.from_bytes(ports[:2], "big"),
        peer=unmapped(socket.inet_ntop(family, peer[:size])),
        peer_port=int.from_bytes(ports[2:], "big"),
        inode=inode,
        user=user,
        unread=unread,
        unsent=unsent,
        bytes_moved=info.bytes_acked + info.bytes_received,
        seconds_since_data=info.milliseconds_since_data / 1000,
        seconds_since_ack=info.milliseconds_since_ack / 1000,
        retransmits=max(info.retransmits, info.probes),
        seconds_unanswered=seconds_unanswered(name, info, expires / 1000),
        is_peer_full=timer == ZERO_WINDOW_TIMER,
        bytes_received=info.bytes_received,
    )


def seconds_unanswered(state: str, info: TcpInfo, seconds_to_next_try: float) -> float:
    """The kernel keeps no start time, so the doubling timeouts so far are added up."""
    rto = info.rto_microseconds / 1e6
    if info.probes > 2:
        return info.milliseconds_since_ack / 1000
    if not (info.retransmits and rto):
        return 0.0
    if state == "SYN_SENT":  # it starts at 1 s, and newer kernels stay there for some tries
        earlier = info.retransmits - math.log2(rto) + rto - 1
    else:
        earlier = rto - rto / 2**info.backoff
    total = earlier + max(rto - seconds_to_next_try, 0)
    return total if state == "SYN_SENT" else min(total, info.milliseconds_since_ack / 1000)
