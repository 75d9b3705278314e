"""Which network NCCL would carry its data over, modelled on its `plugin/net.cc` and `net_ib/`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from netdiag.engine.host.addresses import (
    is_in_network,
    is_ipv6,
    is_link_local,
    strict_address,
    unmapped,
)
from netdiag.engine.host.answers import Gid, RdmaDevice, RdmaPort, Unknown
from netdiag.engine.host.system import Undecided
from netdiag.integrations.frameworks.nccl.settings import Setting, Settings, number_of
from netdiag.integrations.frameworks.nccl.version import Release

SOCKET = "Socket"
IB = "IB"
LIBFABRIC = "Libfabric"
# A plugin that netdiag does not model may carry the data.
UNKNOWN = "unknown"
# NCCL_NET names a transport that NCCL cannot use, and then it tries no other.
NONE = "none"
IB_AND_ROCE_LAYERS = ("InfiniBand", "Ethernet")
MAX_PORTS = 32
# This value of NCCL_NET_PLUGIN means that the plugin is a part of the job's own program.
BUILT_IN_PLUGIN = "STATIC_PLUGIN"
# This says whether the library is installed. A snapshot that does not say gives None.
HasLibrary = Callable[[str], bool | None]
# From this version on, NCCL searches for a GID unless NCCL_IB_GID_INDEX names one.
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
    # This names what keeps NCCL from using RDMA. It is empty if the user has chosen sockets.
    obstacle: str = ""
    # This is the plugin that may take over. The other fields then hold what NCCL does without it.
    plugin: str = ""


NO_DEVICE_FILE = NcclTransport(
    SOCKET, "/dev/infiniband has no file for the devices", obstacle="device-file"
)


def admits(setting: str, device: str, port: int) -> bool:
    """Whether this value of NCCL_IB_HCA lets NCCL use the port.

    The value is a list of `DEVICE[:PORT]`. A leading `^`, `=` or `^=` governs the whole list.
    """
    is_negated = setting.startswith("^")
    rest = setting.removeprefix("^")
    is_exact = rest.startswith("=")
    items = [item for item in rest.removeprefix("=").split(",") if item.partition(":")[0]]

    def names_the_port(item: str) -> bool:
        name, _, port_text = item.partition(":")
        names_the_device = device == name if is_exact else device.startswith(name)
        # -1 stands for every port.
        return names_the_device and number_of(port_text, -1) in (-1, port)

    is_listed = not items or any(names_the_port(item) for item in items)
    return is_listed != is_negated


def searched_gid(gids: Sequence[Gid], setting: Setting) -> int:
    """The index of the GID that NCCL's own search finds.

    Like `ncclUpdateGidIndex`, it starts with index 0 and goes up the table for a better entry.
    """
    wants_ipv6 = setting("NCCL_IB_ADDR_FAMILY") == "AF_INET6"
    roce_version = number_of(setting("NCCL_IB_ROCE_VERSION_NUM"), 2)
    network = _address_range(setting)

    def has_wanted_family(gid: Gid) -> bool:
        return is_ipv6(unmapped(gid.address)) == wants_ipv6

    def is_usable(gid: Gid) -> bool:
        is_routable = gid.address != "::" and not is_link_local(gid.address)
        return is_routable and gid.version == roce_version

    best = next((gid for gid in gids if gid.index == 0), Gid(0, "::"))
    for gid in gids:
        if gid.index == 0 or not has_wanted_family(gid):
            continue
        if network and not is_in_network(unmapped(gid.address), network):
            continue
        if not has_wanted_family(best) or (is_usable(gid) and not is_usable(best)):
            best = gid
    return best.index


def _address_range(setting: Setting) -> str | None:
    """The network in NCCL_IB_ADDR_RANGE. NCCL ignores a malformed one."""
    network = setting("NCCL_IB_ADDR_RANGE") or ""
    address, slash, _ = network.partition("/")
    return network if slash and strict_address(address) else None


def _gid_index(port: RdmaPort, setting: Setting, version: Release) -> int:
    if port.link_layer != "Ethernet":
        return 0
    # A negative index makes NCCL search.
    default = -1 if version >= SEARCHES_GIDS else 0
    index = number_of(setting("NCCL_IB_GID_INDEX"), default)
    return index if index >= 0 else searched_gid(port.gids, setting)


def is_efa(device: RdmaDevice) -> bool:
    if device.driver == "efa":
        return True
    is_ib_or_roce = any(port.link_layer in IB_AND_ROCE_LAYERS for port in device.ports)
    return device.name.startswith(("efa", "rdmap")) and not is_ib_or_roce


def plugin_libraries(setting: Setting) -> list[str]:
    """The file names under which NCCL, or RCCL, looks for a network plugin."""
    wanted = setting("NCCL_NET_PLUGIN")
    if not wanted:
        return ["libnccl-net.so", "librccl-net.so"]
    if wanted.lower() == "none":
        return []
    libraries = []
    for name in filter(None, wanted.split(",")):
        libraries += [name, f"libnccl-net-{name}.so", f"librccl-net-{name}.so"]
    return libraries


def transport_on(settings: Settings) -> NcclTransport:
    """The transport on this host. Raises Undecided."""
    system = settings.system

    def has_library(name: str) -> bool | None:
        if name == BUILT_IN_PLUGIN:
            return True
        is_installed = system.has_library(name)
        if isinstance(is_installed, Unknown) and name.startswith("libibverbs"):
            raise Undecided(is_installed.reason)
        return None if isinstance(is_installed, Unknown) else is_installed

    def setting(name: str) -> str | None:
        # A snapshot may lack these two, and still shows all about NCCL's own transports.
        if name in ("NCCL_NET", "NCCL_NET_PLUGIN") and isinstance(system.variable(name), Unknown):
            return None
        return settings.get(name)

    if isinstance(devices := system.rdma_devices(), Unknown):
        raise Undecided(devices.reason)
    return choose_transport(devices, setting, has_library, settings.version)


def choose_transport(
    devices: Sequence[RdmaDevice],
    setting: Setting,
    has_library: HasLibrary,
    version: Release,
) -> NcclTransport:
    """NCCL tries its plugins, then IB, and then sockets, or only the one that NCCL_NET names."""
    forced = setting("NCCL_NET")
    if forced is not None and forced.lower() == SOCKET.lower():
        return NcclTransport(SOCKET, "NCCL_NET says so")
    if forced is not None and forced.lower() == IB.lower():
        own = _own_transport(devices, setting, has_library, version)
        return own if own.name == IB else own._replace(name=NONE)
    plugin = next(filter(has_library, plugin_libraries(setting)), "")
    if forced is not None and not plugin:
        if None in map(has_library, plugin_libraries(setting)):
            raise Undecided("it is not known whether NCCL has a plugin")
        return NcclTransport(NONE, "NCCL has no such transport, and finds no plugin")
    if efa := [device for device in devices if is_efa(device)]:
        return _over_efa(efa, plugin, setting, has_library)
    if forced is not None:
        return NcclTransport(UNKNOWN, "", plugin=plugin)
    own = _own_transport(devices, setting, has_library, version)
    return own._replace(name=UNKNOWN, plugin=plugin) if plugin else own


def _own_transport(
    devices: Sequence[RdmaDevice],
    setting: Setting,
    has_library: HasLibrary,
    version: Release,
) -> NcclTransport:
    if not devices:
        return NcclTransport(SOCKET, "this host has no RDMA device")
    if number_of(setting("NCCL_IB_DISABLE"), 0):
        return NcclTransport(SOCKET, "NCCL_IB_DISABLE turns RDMA off")
    return _over_verbs(devices, setting, has_library, version)


def _over_verbs(
    devices: Sequence[RdmaDevice],
    setting: Setting,
    has_library: HasLibrary,
    version: Release,
) -> NcclTransport:
    """The transport on a host whose devices NCCL drives through libibverbs."""
    wanted = setting("NCCL_IB_HCA") or ""
    ports = [
        (device, port)
        for device in devices
        for port in device.ports
        if port.link_layer in IB_AND_ROCE_LAYERS
    ]
    admitted = [
        (device, port) for device, port in ports if admits(wanted, device.name, port.number)
    ]
    active = [(device, port) for device, port in admitted if port.state == "ACTIVE"]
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
        UsedPort(device.name, port, _gid_index(port, setting, version))
        for device, port in active
        if device.has_device_file
    ]
    if not used and any(d.has_device_file and port.state == "ACTIVE" for d, port in ports):
        # A pod with SR-IOV sees all the host's devices in sysfs, but has the file of only its own.
        reason = f"NCCL_IB_HCA is '{wanted}', which names no device that this container may open"
        return NcclTransport(SOCKET, reason, obstacle="setting")
    if not used:
        return NO_DEVICE_FILE
    if not (has_library("libibverbs.so.1") or has_library("libibverbs.so")):
        return NcclTransport(SOCKET, "libibverbs is not installed", obstacle="verbs")
    return NcclTransport(IB, "RDMA ports are active", tuple(used[:MAX_PORTS]))


def _over_efa(
    devices: list[RdmaDevice], plugin: str, setting: Setting, has_library: HasLibrary
) -> NcclTransport:
    ports = tuple(UsedPort(d.name, port) for d in devices if d.has_device_file for port in d.ports)
    if not (plugins := plugin_libraries(setting)):
        return NcclTransport(SOCKET, "NCCL_NET_PLUGIN says so")
    if not ports:
        return NO_DEVICE_FILE
    if not plugin:
        reason = f"EFA needs a plugin, and {plugins[0]} is not found"
        return NcclTransport(SOCKET, reason, obstacle="plugin")
    has_libfabric = has_library("libfabric.so.1") is not False
    # Every vendor's plugin may have the default name.
    if "ofi" in plugin or has_library("libnccl-net-ofi.so") or has_libfabric:
        return NcclTransport(LIBFABRIC, "EFA and its plugin are there", ports)
    reason = f"{plugin} does not seem to be EFA's plugin, since libfabric is not found"
    return NcclTransport(UNKNOWN, reason, obstacle="plugin", plugin=plugin)
