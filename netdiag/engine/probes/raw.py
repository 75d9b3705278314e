"""Probes that need CAP_NET_RAW. No other module imports scapy.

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

# scapy warns about its own routes, which this module does not use.
logging.getLogger("scapy").setLevel(logging.ERROR)


@contextmanager
def _without_cache_folders() -> Iterator[None]:
    """Point the user's cache and config folders at a path that cannot exist.

    Importing scapy would leave files in those folders, but it skips one that it cannot create.
    """
    saved = {name: os.environ.get(name) for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME")}
    os.environ.update(dict.fromkeys(saved, "/dev/null/x"))
    try:
        yield
    finally:
        for name, value in saved.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


with _without_cache_folders():
    from scapy.layers.inet import IP, TCP
    from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, ICMPv6NDOptSrcLLAddr, IPv6
    from scapy.layers.l2 import ARP, Ether

ETH_P_ARP = 0x0806
ETH_P_IPV6 = 0x86DD
ETHERNET_HARDWARE = 1
ARP_REPLY = 2
SHORTEST_TCP_HEADER = 20
SECONDS_FOR_SYN = 0.5
SECONDS_FOR_NEIGHBOURS = 0.25
ATTEMPTS = 2


def send_syn(address: str, port: int, source: str, deadline: Deadline) -> SynAnswer | None:
    """Send a bare SYN and return its answer, or None if none comes.

    The kernel answers a SYN-ACK with a reset, so the listener sees nothing.
    """
    family = family_of(address)
    is_v6 = family == socket.AF_INET6
    with (
        socket.socket(family) as port_holder,
        socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_TCP) as raw,
    ):
        # This socket reserves the source port, so that no real connection gets it.
        port_holder.bind(socket_address(source, 0))
        own_port = port_holder.getsockname()[1]
        sequence = int.from_bytes(os.urandom(3), "big")
        raw.bind(socket_address(source, 0))
        raw.connect(socket_address(address, 0))
        if is_v6:
            raw.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVHOPLIMIT, 1)
        ip_layer = IPv6 if is_v6 else IP
        header = ip_layer(src=without_zone(source), dst=without_zone(address))
        syn = TCP(sport=own_port, dport=port, flags="S", seq=sequence, options=[("MSS", 1460)])
        # scapy needs the IP header for the TCP checksum, but the kernel adds a header of its own.
        syn_segment = bytes(header / syn)[len(header) :]
        ports_of_reply = struct.pack("!HH", port, own_port)
        for _ in range(ATTEMPTS):
            raw.send(syn_segment)
            for data, control in _received(raw, deadline.capped(SECONDS_FOR_SYN)):
                ttl, segment = _ttl_and_segment(data, control, is_v6)
                if segment.startswith(ports_of_reply) and len(segment) >= SHORTEST_TCP_HEADER:
                    reply = TCP(segment)
                    return SynAnswer(str(reply.flags), ttl, dict(reply.options).get("MSS"))
    return None


def _ttl_and_segment(data: bytes, control: Any, is_v6: bool) -> tuple[int, bytes]:
    """Split what a raw socket received into the packet's TTL and its TCP segment."""
    if is_v6:
        # The kernel strips the IPv6 header, and passes the hop limit as a control message.
        _level, _type, value = control[0]
        (hop_limit,) = struct.unpack("i", value)
        return hop_limit, data
    # The IPv4 header has the TTL in byte 8, and its own length, in 4-byte words, in byte 0.
    ttl = data[8]
    header_size = (data[0] & 0x0F) * 4
    return ttl, data[header_size:]


def who_has(
    address: str, interface: str, source: str | None, deadline: Deadline
) -> list[str] | None:
    """The hardware addresses that claim an address, or None on a link without ARP and NDP.

    Without a `source` the question is about one of this host's own addresses.
    """
    is_v6 = is_ipv6(address)
    address = without_zone(address)
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as sock:
        sock.bind((interface, ETH_P_IPV6 if is_v6 else ETH_P_ARP))
        *_, hardware_type, own_mac = sock.getsockname()
        if hardware_type != ETHERNET_HARDWARE:
            return None
        if is_v6:
            question = _neighbour_solicitation(address, source, own_mac)
        else:
            question = _arp_request(address, source, own_mac)
        holders: list[str] = []
        for _ in range(ATTEMPTS):
            sock.send(bytes(question))
            for data, _ in _received(sock, deadline.capped(SECONDS_FOR_NEIGHBOURS)):
                if packed(address) not in data[:96]:
                    continue  # scapy is too slow to parse all of a busy link's traffic.
                frame = Ether(data)
                if ARP in frame and frame[ARP].op == ARP_REPLY and frame[ARP].psrc == address:
                    holders.append(frame[ARP].hwsrc)
                elif ICMPv6ND_NA in frame and packed(frame[ICMPv6ND_NA].tgt) == packed(address):
                    holders.append(frame.src)
    return sorted(set(holders))


def _neighbour_solicitation(address: str, source: str | None, own_mac: bytes) -> Any:
    # A question from `::` would be taken for duplicate detection, and make a host that is just
    # starting give the address up.
    sender = without_zone(source) if source else _link_local(own_mac)
    # The question goes to the multicast group that ends in the address's last three bytes.
    tail = packed(address)[-3:]
    group = socket.inet_ntop(socket.AF_INET6, packed("ff02::1:ff00:0")[:13] + tail)
    mac = own_mac.hex(":")
    headers = Ether(src=mac, dst=f"33:33:ff:{tail.hex(':')}") / IPv6(src=sender, dst=group)
    solicitation = ICMPv6ND_NS(tgt=address) / ICMPv6NDOptSrcLLAddr(lladdr=mac)
    return headers / solicitation


def _arp_request(address: str, source: str | None, own_mac: bytes) -> Any:
    mac = own_mac.hex(":")
    # A request from 0.0.0.0 changes nobody's ARP cache (RFC 5227).
    request = ARP(hwsrc=mac, psrc=source or "0.0.0.0", pdst=address)
    return Ether(src=mac, dst="ff:ff:ff:ff:ff:ff") / request


def _link_local(mac: bytes) -> str:
    eui64 = bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]
    return socket.inet_ntop(socket.AF_INET6, packed("fe80::")[:8] + eui64)


def _received(sock: socket.socket, deadline: Deadline) -> Iterator[tuple[bytes, Any]]:
    """Yield each packet that arrives before the deadline, with its control messages."""
    while seconds_left := deadline.left():
        sock.settimeout(seconds_left)
        try:
            data, control, _, _ = sock.recvmsg(2048, 64)
        except OSError:
            # This is a timeout, or an ICMP error that the ordinary probe has reported already.
            return
        yield data, control
