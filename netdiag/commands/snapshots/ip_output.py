"""The output of `ip addr`, `ip route` and `ifconfig`, from iproute2, net-tools and busybox."""

import re
from typing import NamedTuple

from netdiag.engine.host.addresses import is_ipv6, is_link_local, packed, strict_address
from netdiag.engine.host.answers import Interface, InterfaceAddress

# The groups hold the interface's name as `ip addr`, `ifconfig` and `ip -br addr` print it.
HEADING = re.compile(
    r"\s*(?:\d+: ([\w.-]+)(?:@\S+)?:? +(?:<|inet)|([\w.:-]+?):? +(?:flags=|Link "
    r"encap)|([\w.-]+)(?:@\S+)? +(?:UP|DOWN|UNKNOWN) )"
)
ADDRESS = re.compile(r"\binet6? (?:addr: ?)?([0-9a-fA-F:.]+)(?:%\S+)?(?:/(\d+))?")
MASK = re.compile(r"(?:netmask |Mask:)([\d.]+)|prefixlen (\d+)")
ROUTE = re.compile(
    r"\s*(?:(local|broadcast|multicast|anycast|blackhole|unreachable|prohibit) "
    r")?(default|[0-9a-f:.]+(?:/\d+)?)( .*|$)"
)


class RouteLine(NamedTuple):
    kind: str
    network: str  # The network has the form ADDRESS/BITS.
    interface: str | None
    gateway: str | None
    source: str | None
    table: str | None
    metric: int


def read_interfaces(lines: list[str]) -> list[Interface]:
    blocks: dict[str, list[str]] = {}
    name = None
    for line in lines:
        if heading := HEADING.match(line):
            ip_name, ifconfig_name, brief_name = heading.groups()
            name = ip_name or ifconfig_name or brief_name
            if brief_name:
                # `ip -br addr` has the addresses on the heading, without a word before them.
                line = re.sub(r" (\S+/\d+)", r"\ninet \1", line)
        if name:
            blocks.setdefault(name, []).extend(line.split("\n"))
    return [_interface(name, block) for name, block in blocks.items()]


def _interface(name: str, lines: list[str]) -> Interface:
    addresses = []
    for line in lines:
        if address := _interface_address(name, line):
            addresses.append(address)
    text = " ".join(lines)
    mtu_match = re.search(r"(?i)\bmtu[ :](\d{1,6})", text)
    mtu = int(mtu_match[1]) if mtu_match else None
    flags = set(re.findall(r"[A-Z][A-Z_-]+", text))
    # Output that shows the MTU also shows all the flags, so a missing flag counts only there.
    return Interface(name, tuple(addresses), mtu, _state(flags, shows_all_flags=mtu is not None))


def _interface_address(interface_name: str, line: str) -> InterfaceAddress | None:
    match = ADDRESS.search(line)
    if match is None:
        return None
    address_text, bits = match.groups()
    address = strict_address(address_text)
    if not address:
        return None
    if is_ipv6(address) and is_link_local(address):
        address += f"%{interface_name}"
    return InterfaceAddress(address, _prefix_length(line, bits))


def _prefix_length(line: str, bits: str | None) -> int | None:
    """The prefix length from the line's netmask, or else from `bits` or its `prefixlen`."""
    if mask := MASK.search(line):
        netmask, prefixlen = mask.groups()
        if netmask and strict_address(netmask):
            return int.from_bytes(packed(netmask), "big").bit_count()
        bits = bits or prefixlen
    return int(bits[:3]) if bits else None


def _state(flags: set[str], shows_all_flags: bool) -> str:
    if "NO-CARRIER" in flags:
        return "no-carrier"
    if "UP" in flags:
        has_carrier = "RUNNING" in flags or "LOWER_UP" in flags
        return "no-carrier" if shows_all_flags and not has_carrier else "up"
    if shows_all_flags or "DOWN" in flags:
        return "down"
    return "unknown"


def read_routes(lines: list[str]) -> list[RouteLine]:
    routes = []
    for line in lines:
        if route := _route_line(line):
            routes.append(route)
    return routes


def _route_line(line: str) -> RouteLine | None:
    match = ROUTE.fullmatch(line.rstrip())
    if match is None:
        return None
    kind, destination, option_text = match.groups()
    if not kind and " dev " not in line:
        return None
    options = dict(re.findall(r"\b(via|dev|src|table|metric) (\S+)", option_text))
    gateway = strict_address(options.get("via", ""))
    address, _, bits = destination.partition("/")
    if address == "default":
        address = "::" if is_ipv6(gateway or "") else "0.0.0.0"
        bits = "0"
    if not strict_address(address):
        return None
    if not bits:
        bits = "128" if is_ipv6(address) else "32"
    metric = options.get("metric", "")
    return RouteLine(
        kind=kind or "unicast",
        network=f"{address}/{bits}",
        interface=options.get("dev"),
        gateway=gateway,
        source=strict_address(options.get("src", "")),
        table=options.get("table"),
        metric=int(metric[:9]) if metric.isdecimal() else 0,
    )
