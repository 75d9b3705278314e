"""The output of `ip addr`, `ip route` and `ifconfig`, from iproute2, net-tools and busybox."""

import re
from typing import NamedTuple

from netdiag.engine.host.addresses import is_ipv6, is_link_local, packed, strict_address
from netdiag.engine.host.answers import Interface, InterfaceAddress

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
    network: str  # ADDRESS/BITS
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
            name = next(filter(None, heading.groups()))
            # `ip -br addr` has the addresses on the heading, without a word before them.
            line = re.sub(r" (\S+/\d+)", r"\ninet \1", line) if heading[3] else line
        if name:
            blocks.setdefault(name, []).extend(line.split("\n"))
    return [_interface(name, block) for name, block in blocks.items()]


def _interface(name: str, lines: list[str]) -> Interface:
    addresses = []
    for line in lines:
        if (found := ADDRESS.search(line)) and (address := strict_address(found[1])):
            mask = MASK.search(line)
            length = found[2] or (mask and mask[2])
            if mask and mask[1] and strict_address(mask[1]):
                length = str(int.from_bytes(packed(mask[1]), "big").bit_count())
            zone = f"%{name}" if is_ipv6(address) and is_link_local(address) else ""
            addresses.append(InterfaceAddress(address + zone, int(length[:3]) if length else None))
    text = " ".join(lines)
    mtu, flags = re.search(r"(?i)\bmtu[ :](\d{1,6})", text), set(re.findall(r"[A-Z][A-Z_-]+", text))
    if "NO-CARRIER" in flags or ("UP" in flags and mtu and not flags & {"RUNNING", "LOWER_UP"}):
        state = "no-carrier"
    else:
        state = "up" if "UP" in flags else "down" if mtu or "DOWN" in flags else "unknown"
    return Interface(name, tuple(addresses), int(mtu[1]) if mtu else None, state)


def read_routes(lines: list[str]) -> list[RouteLine]:
    routes = []
    for line in lines:
        found = ROUTE.fullmatch(line.rstrip())
        if not found or not (found[1] or " dev " in line):
            continue
        options = dict(re.findall(r"\b(via|dev|src|table|metric) (\S+)", found[3]))
        gateway, source = (strict_address(options.get(key, "")) for key in ("via", "src"))
        base, _, bits = found[2].partition("/")
        if base == "default":
            base, bits = "::" if is_ipv6(gateway or "") else "0.0.0.0", "0"
        if strict_address(base):
            metric = int(options["metric"][:9]) if options.get("metric", "").isdecimal() else 0
            network = f"{base}/{bits or len(packed(base)) * 8}"
            routes.append(
                RouteLine(
                    found[1] or "unicast",
                    network,
                    options.get("dev"),
                    gateway,
                    source,
                    options.get("table"),
                    metric,
                )
            )
    return routes
