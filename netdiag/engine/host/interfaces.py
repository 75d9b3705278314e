"""The interfaces and their addresses, from netlink, or from psutil where there is none."""

import math
import socket

from netdiag.engine.host.addresses import packed
from netdiag.engine.host.answers import Interface, InterfaceAddress, Unknown
from netdiag.engine.host.netlink import get_interfaces


def read_interfaces() -> tuple[Interface, ...] | Unknown:
    """In the kernel's order, by which some frameworks choose."""
    found = get_interfaces()
    return interfaces_by_psutil() if isinstance(found, Unknown) else found


def interfaces_by_psutil() -> tuple[Interface, ...] | Unknown:
    try:
        import psutil
    except ImportError:
        return Unknown("there is no netlink, and psutil is not installed")
    try:
        by_name = psutil.net_if_addrs()
    except OSError as error:
        return Unknown(f"the system does not list them ({error.strerror})")
    try:
        stats = psutil.net_if_stats()
    except OSError:  # no /proc, or a sandbox without the ioctls
        stats = {}
    interfaces = []
    for name, entries in by_name.items():
        addresses = tuple(
            InterfaceAddress(entry.address, _prefix_length(entry.netmask))
            for entry in entries
            if entry.family in (socket.AF_INET, socket.AF_INET6)
        )
        # An address with a label (eth0:1) is listed apart from its link.
        link = stats.get(name.partition(":")[0])
        mtu, state = (link.mtu, _state(link.flags.split(","))) if link else (None, "unknown")
        mac = next((entry.address for entry in entries if entry.family == psutil.AF_LINK), None)
        interfaces.append(Interface(name, addresses, mtu, state, mac))
    indexes = {name: index for index, name in socket.if_nameindex()}
    numbered = [i._replace(number=indexes.get(i.name.partition(":")[0], 0)) for i in interfaces]
    # A label that names no link, such as eth0x, comes last.
    return tuple(sorted(numbered, key=lambda interface: interface.number or math.inf))


def _state(flags: list[str]) -> str:
    if "up" not in flags:
        return "down"
    return "up" if "running" in flags else "no-carrier"


def _prefix_length(netmask: str | None) -> int | None:
    return int.from_bytes(packed(netmask), "big").bit_count() if netmask else None
