"""Probes that need CAP_NET_RAW. The only module that imports scapy.

scapy builds and reads the packets, and the kernel sends them: scapy's own routing table knows no
policy rules, so the source address and the interface come from the engine.
"""

import logging
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from netdiag.core.deadline import Deadline
from netdiag.engine.host.addresses import family_of, is_ipv6, packed, socket_address, without_zone
from netdiag.engine.probes.raw_answers import SynAnswer

logging.getLogger("scapy").setLevel(logging.ERROR)  # it warns of routes that are not used here


@contextmanager
def _no_home() -> Iterator[None]:
    """scapy's import would leave caches there, but it skips a folder that cannot exist."""
    given = {name: os.environ.get(name) for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME")}
    os.environ.update(dict.fromkeys(given, "/dev/null/x"))
    try:
        yield
    finally:
        for name, value in given.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


with _no_home():
    from scapy.layers.inet import IP, TCP
    from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, ICMPv6NDOptSrcLLAddr, IPv6
    from scapy.layers.l2 import ARP, Ether

ETH_P_ARP, ETH_P_IPV6, ETHERNET_HARDWARE = 0x0806, 0x86DD, 1
SECONDS_FOR_SYN, SECONDS_FOR_NEIGHBOURS = 0.5, 0.25
ATTEMPTS = 2


def send_syn(address: str, port: int, source: str, deadline: Deadline) -> SynAnswer | None:
    """The kernel answers a SYN-ACK with a reset, so the listener sees nothing."""
    family = family_of(address)
    with (
        socket.socket(family) as holder,
        socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_TCP) as raw,
    ):
        holder.bind(socket_address(source, 0))  # so that no real connection gets this port
        own_port, sequence = holder.getsockname()[1], int.from_bytes(os.urandom(3), "big")
        raw.bind(socket_address(source, 0))
        raw.connect(socket_address(address, 0))
        if family == socket.AF_INET6:
            raw.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVHOPLIMIT, 1)
        header = (IPv6 if family == socket.AF_INET6 else IP)(
            src=without_zone(source), dst=without_zone(address)
        )
        syn = TCP(sport=own_port, dport=port, flags="S", seq=sequence, options=[("MSS", 1460)])
        segment = bytes(header / syn)[len(header) :]  # the header is there for the checksum
        for _ in range(ATTEMPTS):
            raw.send(segment)
            for data, control in _received(raw, deadline.capped(SECONDS_FOR_SYN)):
                if family == socket.AF_INET6:
                    ttl = struct.unpack("i", control[0][2])[0]
                else:
                    ttl, data = data[8], data[(data[0] & 15) * 4 :]
                if data[:4] == struct.pack("!HH", port, own_port) and len(data) >= 20:
                    reply = TCP(data)
                    return SynAnswer(str(reply.flags), ttl, dict(reply.options).get("MSS"))
    return None


def who_has(
    address: str, interface: str, source: str | None, deadline: Deadline
) -> list[str] | None:
    """The hardware addresses that claim an address; None on a link without ARP and NDP.

    Without a `source` the question is about one of this host's own addresses.
    """
    address, is_v6 = without_zone(address), is_ipv6(address)
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as link:
        link.bind((interface, ETH_P_IPV6 if is_v6 else ETH_P_ARP))
        *_, hardware, raw_mac = link.getsockname()
        if hardware != ETHERNET_HARDWARE:
            return None
        mac = raw_mac.hex(":")
        if is_v6:
            # A question from `::` would be taken for duplicate detection, and make a host that is
            # just starting give the address up.
            tail = packed(address)[-3:]
            group = socket.inet_ntop(socket.AF_INET6, packed("ff02::1:ff00:0")[:13] + tail)
            question = Ether(src=mac, dst=f"33:33:ff:{tail.hex(':')}") / IPv6(
                src=without_zone(source) if source else _link_local(raw_mac), dst=group
            )
            question /= ICMPv6ND_NS(tgt=address) / ICMPv6NDOptSrcLLAddr(lladdr=mac)
        else:
            # From 0.0.0.0 it changes nobody's ARP cache (RFC 5227).
            question = Ether(src=mac, dst="ff:ff:ff:ff:ff:ff") / ARP(
                hwsrc=mac, psrc=source or "0.0.0.0", pdst=address
            )
        holders: list[str] = []
        for _ in range(ATTEMPTS):
            link.send(bytes(question))
            for data, _ in _received(link, deadline.capped(SECONDS_FOR_NEIGHBOURS)):
                if packed(address) not in data[:96]:
                    continue  # scapy is too slow for all of a busy link's traffic
                frame = Ether(data)
                if ARP in frame and frame[ARP].op == 2 and frame[ARP].psrc == address:
                    holders.append(frame[ARP].hwsrc)
                elif ICMPv6ND_NA in frame and packed(frame[ICMPv6ND_NA].tgt) == packed(address):
                    holders.append(frame.src)
    return sorted(set(holders))


def _link_local(mac: bytes) -> str:
    eui64 = bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]
    return socket.inet_ntop(socket.AF_INET6, packed("fe80::")[:8] + eui64)


def _received(link: socket.socket, deadline: Deadline) -> Iterator[tuple[bytes, Any]]:
    while left := deadline.left():
        link.settimeout(left)
        try:
            data, control, _, _ = link.recvmsg(2048, 64)
        except OSError:  # a timeout, or an ICMP error, which the ordinary probe has reported
            return
        yield data, control
