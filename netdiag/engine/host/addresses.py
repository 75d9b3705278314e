"""IP addresses as text: reading them as the C library does, and telling their kinds apart."""

import socket


def strict_address(text: str) -> str | None:
    """The usual spelling of an address that `inet_pton` accepts."""
    family = family_of(text)
    try:
        return socket.inet_ntop(family, socket.inet_pton(family, text))
    except (OSError, ValueError):
        return None


def literal_address(text: str) -> str | None:
    """The address that `getaddrinfo` reads in `text`, which may be `127.1` or carry a zone."""
    if ":" in text:
        bare, percent, zone = text.partition("%")
        address = strict_address(bare)
        return address and address + percent + zone
    # inet_aton would overlook anything that follows white space.
    if not (text[:1].isdigit() and text.isascii() and text.replace(".", "").isalnum()):
        return None
    try:
        return socket.inet_ntoa(socket.inet_aton(text))
    except OSError:
        return None


def is_ipv6(address: str) -> bool:
    """For text that is known to be an address or a network."""
    return ":" in address


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if is_ipv6(address) else socket.AF_INET


def zone_of(address: str) -> str:
    return address.partition("%")[2]


def without_zone(address: str) -> str:
    return address.partition("%")[0]


def is_address(text: str) -> bool:
    """As the engine writes one: whole, and perhaps with a zone."""
    return strict_address(without_zone(text)) is not None


def packed(address: str) -> bytes:
    return socket.inet_pton(family_of(address), without_zone(address))


def unmapped(address: str) -> str:
    """`::ffff:a.b.c.d` travels as IPv4, so the IPv4 routes decide about it."""
    if is_ipv6(address) and (raw := packed(address)).startswith(bytes(10) + b"\xff\xff"):
        return socket.inet_ntoa(raw[12:])
    return address


def is_loopback(address: str) -> bool:
    return address == "::1" or unmapped(address).startswith("127.")


def is_unspecified(address: str) -> bool:
    return unmapped(address) in ("0.0.0.0", "::")


def is_link_local(address: str) -> bool:
    first, second = packed(address)[:2]
    return (
        (first, second & 0xC0) == (0xFE, 0x80)
        if is_ipv6(address)
        else (first, second) == (169, 254)
    )


def is_multicast(address: str) -> bool:
    first = packed(address)[0]
    return first == 0xFF if is_ipv6(address) else first >> 4 == 0xE


def is_private(address: str) -> bool:
    """In a range that sites use behind NAT (RFC 1918, RFC 6598, RFC 4193)."""
    first, second = packed(address)[:2]
    if is_ipv6(address):
        return first >> 1 == 0x7E
    return (
        first == 10
        or (first == 172 and 16 <= second < 32)
        or (first == 192 and second == 168)
        or (first == 100 and 64 <= second < 128)
    )


def zone_index(address: str) -> int:
    """The index of the zone's interface, or 0. Raises OSError where there is no such interface."""
    zone = zone_of(address)
    if zone.isascii() and zone.isdigit() and len(zone) < 10:
        return int(zone)
    return socket.if_nametoindex(zone) if zone else 0


def socket_address(address: str, port: int) -> tuple[str, int] | tuple[str, int, int, int]:
    if is_ipv6(address):
        return without_zone(address), port, 0, zone_index(address)
    return address, port


def address_of(sockaddr: tuple[object, ...]) -> str:
    """The address in a socket's address tuple, with its zone by name."""
    address = without_zone(str(sockaddr[0]))
    if len(sockaddr) < 4 or not isinstance(index := sockaddr[3], int) or not index:
        return address
    try:
        return f"{address}%{socket.if_indextoname(index)}"
    except OSError:
        return f"{address}%{index}"


def with_port(host: str, port: int | None) -> str:
    if port is None:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_in_network(address: str, network: str) -> bool:
    """`network` is ADDRESS/BITS. Anything else holds no address."""
    text, _, bits = network.strip().partition("/")
    base = strict_address(text)
    if not (base and bits.isascii() and bits.isdigit()) or family_of(base) != family_of(address):
        return False
    shift = max(len(packed(base)) * 8 - int(bits[:4]), 0)
    return (
        int.from_bytes(packed(base), "big") >> shift
        == int.from_bytes(packed(address), "big") >> shift
    )


def is_loopback_literal(host: str) -> bool:
    """For a host that may be a name, which is not looked up."""
    return bool((address := literal_address(host)) and is_loopback(address))
