"""Questions that the socket API answers: the resolver's, and those that send no packet."""

import errno
import os
import socket
import time

from netdiag.engine.host.addresses import (
    address_of,
    family_of,
    is_ipv6,
    is_multicast,
    socket_address,
    without_zone,
)
from netdiag.engine.host.answers import Lookup, ReverseLookup, UdpSource

ANY_PORT = 1  # connect() wants one, and on a UDP socket it sends nothing


def look_up(name: str) -> Lookup:
    began = time.monotonic()
    try:
        # As bytes, so that Python's IDNA codec neither loads nor rejects an odd hostname.
        found = socket.getaddrinfo(
            os.fsencode(name), None, type=socket.SOCK_STREAM, flags=socket.AI_CANONNAME
        )
    except (OSError, UnicodeError) as error:
        is_temporary = getattr(error, "errno", None) == socket.EAI_AGAIN
        seconds = time.monotonic() - began
        return Lookup(error=_reason(error), seconds=seconds, is_temporary=is_temporary)
    addresses = dict.fromkeys(address_of(entry[4]) for entry in found)
    return Lookup(tuple(addresses), found[0][3] or None, seconds=time.monotonic() - began)


def look_up_reverse(address: str) -> ReverseLookup:
    try:
        name, aliases, _ = socket.gethostbyaddr(without_zone(address))
    except (OSError, UnicodeError) as error:
        return ReverseLookup(error=_reason(error))
    return ReverseLookup((name, *aliases))


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def udp_source(address: str) -> UdpSource:
    try:
        with socket.socket(family_of(address), socket.SOCK_DGRAM) as probe:
            probe.connect(socket_address(address, ANY_PORT))
            return UdpSource(address_of(probe.getsockname()))
    except OSError as error:
        return UdpSource(error=errno.errorcode.get(error.errno or 0, "ENODEV"))


def can_send_from(address: str) -> bool:
    """`bind` alone proves nothing: with `ip_nonlocal_bind` it accepts every address."""
    if is_multicast(address):
        return False
    if is_ipv6(address):
        # IPv6 prefers the destination itself as the source (RFC 6724, rule 1).
        source = udp_source(address).address
        return source is not None and without_zone(source) == without_zone(address)
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
            probe.connect((address, ANY_PORT))  # the route lookup checks the source
    except OSError:
        return False
    return True
