"""Which network NCCL would carry its data over, modelled on its `plugin/net.cc` and `net_ib/`."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from netdiag.engine.host.addresses import (
    is_in_network,
    is_ipv6,
    is_link_local,
    strict_address,
    unmapped,
)
from netdiag.engine.host.answers import Gid, RdmaDevice, RdmaPort

Setting = Callable[[str], str | None]
SOCKET, IB, LIBFABRIC = "Socket", "IB", "Libfabric"
MAX_PORTS = 32
SEARCHES_GIDS = (2, 21)


class UsedPort(NamedTuple):
    device: str
    port: RdmaPort
    gid_index: int = 0

    @property
    def name(self) -> str:
        return f"{self.device}:{self.port.number}"

    @property
    def gid(self) -> Gid | None:
        return next((gid for gid in self.port.gids if gid.index == self.gid_index), None)


class NcclTransport(NamedTuple):
    name: str
    reason: str
    ports: tuple[UsedPort, ...] = ()
    obstacle: str = ""  # what keeps it from RDMA, where the user has not chosen that


NO_DEVICE_FILE = NcclTransport(
    SOCKET, "/dev/infiniband has no file for the devices", obstacle="device-file"
)


def number_of(text: str | None, default: int) -> int:
    """As `strtoll` reads it."""
    found = re.match(r"\s*([-+]?)(0[xX][0-9a-fA-F]{1,15}|0[0-7]{0,15}|[0-9]{1,15})", text or "")
    if not found:
        return default
    digits = found[2]
    return int(found[1] + digits, 16 if "x" in digits.lower() else 8 if digits[0] == "0" else 10)


def admits(setting: str, device: str, port: int) -> bool:
    """NCCL_IB_HCA. A leading `^` and then `=` govern the whole list."""
    is_negated, rest = setting.startswith("^"), setting.removeprefix("^")
    items = [item.split(":") for item in rest.removeprefix("=").split(",") if item.split(":")[0]]
    is_listed = not items or any(
        (device == name if rest.startswith("=") else device.startswith(name))
        and number_of(numbers[0] if numbers else None, -1) in (-1, port)
        for name, *numbers in items
    )
    return is_listed != is_negated


def searched_gid(gids: Sequence[Gid], setting: Setting) -> int:
    """It holds index 0 and goes up the table, as `ncclUpdateGidIndex` does."""
    wants_ipv6 = setting("NCCL_IB_ADDR_FAMILY") == "AF_INET6"
    version, network = (
        number_of(setting("NCCL_IB_ROCE_VERSION_NUM"), 2),
        setting("NCCL_IB_ADDR_RANGE"),
    )
    if not (network and "/" in network and strict_address(network.partition("/")[0])):
        network = None  # a malformed range is ignored
    held = next((gid for gid in gids if gid.index == 0), Gid(0, "::"))

    def is_usable(gid: Gid) -> bool:
        return gid.address != "::" and not is_link_local(gid.address)

    for gid in gids:
        address = unmapped(gid.address)
        is_wanted = is_ipv6(address) == wants_ipv6 and (
            not network or is_in_network(address, network)
        )
        is_held_wrong = is_ipv6(unmapped(held.address)) != wants_ipv6
        is_better = (
            is_usable(gid)
            and gid.version == version
            and (held.version != version or not is_usable(held))
        )
        if gid.index and is_wanted and (is_held_wrong or is_better):
            held = gid
    return held.index


def _gid_index(port: RdmaPort, setting: Setting, version: tuple[int, int]) -> int:
    if port.link_layer != "Ethernet":
        return 0
    given = number_of(setting("NCCL_IB_GID_INDEX"), -1 if version >= SEARCHES_GIDS else 0)
    return given if given >= 0 else searched_gid(port.gids, setting)


def is_efa(device: RdmaDevice) -> bool:
    layers = {port.link_layer for port in device.ports}
    is_named_so = device.name.startswith(("efa", "rdmap")) and not layers & {
        "InfiniBand",
        "Ethernet",
    }
    return device.driver == "efa" or is_named_so


def plugin_libraries(setting: Setting) -> list[str]:
    wanted = setting("NCCL_NET_PLUGIN") or "libnccl-net.so"
    names = [] if wanted.lower() == "none" else filter(None, wanted.split(","))
    return [form for name in names for form in (name, f"libnccl-net-{name}.so")]


def choose_transport(
    devices: Sequence[RdmaDevice],
    setting: Setting,
    has_library: Callable[[str], bool],
    version: tuple[int, int],
) -> NcclTransport:
    if not devices:
        return NcclTransport(SOCKET, "this host has no RDMA device")
    if (setting("NCCL_NET") or "").lower() == SOCKET.lower():
        return NcclTransport(SOCKET, "NCCL_NET says so")
    if efa := [device for device in devices if is_efa(device)]:
        return _over_efa(efa, setting, has_library)
    if number_of(setting("NCCL_IB_DISABLE"), 0):
        return NcclTransport(SOCKET, "NCCL_IB_DISABLE says so")
    wanted = setting("NCCL_IB_HCA") or ""
    ports = [(d, p) for d in devices for p in d.ports if p.link_layer in ("InfiniBand", "Ethernet")]
    admitted = [(d, p) for d, p in ports if admits(wanted, d.name, p.number)]
    active = [(d, p) for d, p in admitted if p.state == "ACTIVE"]
    if not ports:
        return NcclTransport(SOCKET, "no RDMA device here is InfiniBand or RoCE")
    if not active and wanted.startswith("^") and len(admitted) < len(ports):
        return NcclTransport(SOCKET, "NCCL_IB_HCA excludes the active ports")
    if not admitted:
        return NcclTransport(
            SOCKET, f"NCCL_IB_HCA is '{wanted}', which matches no device", obstacle="setting"
        )
    if not active:
        is_unplugged = all(port.state == "DOWN" for _, port in admitted)
        return NcclTransport(
            SOCKET, "no RDMA port is active", obstacle="down" if is_unplugged else "inactive"
        )
    used = [
        UsedPort(d.name, p, _gid_index(p, setting, version)) for d, p in active if d.has_device_file
    ]
    if not used:
        return NO_DEVICE_FILE
    if not (has_library("libibverbs.so.1") or has_library("libibverbs.so")):
        return NcclTransport(SOCKET, "libibverbs is not installed", obstacle="verbs")
    return NcclTransport(IB, "RDMA ports are active", tuple(used[:MAX_PORTS]))


def _over_efa(
    devices: list[RdmaDevice], setting: Setting, has_library: Callable[[str], bool]
) -> NcclTransport:
    ports = tuple(UsedPort(d.name, port) for d in devices if d.has_device_file for port in d.ports)
    if not (plugins := plugin_libraries(setting)):
        return NcclTransport(SOCKET, "NCCL_NET_PLUGIN says so")
    if not ports:
        return NO_DEVICE_FILE
    if not any(map(has_library, plugins)):
        return NcclTransport(
            SOCKET, f"EFA needs a plugin, and {plugins[0]} is not found", obstacle="plugin"
        )
    return NcclTransport(LIBFABRIC, "EFA and its plugin are there", ports)
