"""Hear the ICMP errors that a socket's packets cause, without privilege (`IP_RECVERR` in ip(7))."""

import socket
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

IP_RECVERR, IPV6_RECVERR = 11, 25  # Python does not name them
EXTENDED_ERROR = struct.Struct("=IBBBxII")  # errno, origin, type, code, info, data
ORIGIN_ICMP, ORIGIN_ICMP6 = 2, 3

TIME_EXCEEDED, TOO_BIG = "time-exceeded", "fragmentation-needed"
NET_UNREACHABLE, HOST_UNREACHABLE = "net-unreachable", "host-unreachable"
PORT_UNREACHABLE = "port-unreachable"
NAMES_V4 = {
    (3, 0): NET_UNREACHABLE,
    (3, 1): HOST_UNREACHABLE,
    (3, 2): "protocol-unreachable",
    (3, 3): PORT_UNREACHABLE,
    (3, 4): TOO_BIG,
    (3, 6): NET_UNREACHABLE,
    (3, 7): HOST_UNREACHABLE,
    (3, 9): "net-prohibited",
    (3, 10): "host-prohibited",
    (3, 13): "admin-prohibited",
    (11, 0): TIME_EXCEEDED,
}
NAMES_V6 = {
    (1, 0): NET_UNREACHABLE,
    (1, 1): "admin-prohibited",
    (1, 2): NET_UNREACHABLE,
    (1, 3): HOST_UNREACHABLE,
    (1, 4): PORT_UNREACHABLE,
    (1, 5): "policy-failed",
    (1, 6): "reject-route",
    (2, 0): TOO_BIG,
    (3, 0): TIME_EXCEEDED,
}


class IcmpError(NamedTuple):
    name: str
    type: int
    code: int
    sender: str


def hear_icmp(link: socket.socket) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            if link.family == socket.AF_INET6:
                link.setsockopt(socket.IPPROTO_IPV6, IPV6_RECVERR, 1)
            else:
                link.setsockopt(socket.IPPROTO_IP, IP_RECVERR, 1)


def read_icmp(link: socket.socket) -> IcmpError | None:
    if sys.platform != "linux":
        return None
    try:
        _, messages, _, _ = link.recvmsg(0, 512, socket.MSG_ERRQUEUE | socket.MSG_DONTWAIT)
    except OSError:
        return None
    for _, _, data in messages:
        _, origin, kind, code, _, _ = EXTENDED_ERROR.unpack_from(data)
        offender = data[EXTENDED_ERROR.size :]  # a sockaddr_in or sockaddr_in6
        if origin == ORIGIN_ICMP:
            names, sender = NAMES_V4, socket.inet_ntop(socket.AF_INET, offender[4:8])
        elif origin == ORIGIN_ICMP6:
            names, sender = NAMES_V6, socket.inet_ntop(socket.AF_INET6, offender[8:24])
        else:
            continue
        return IcmpError(names.get((kind, code), "error"), kind, code, sender)
    return None
