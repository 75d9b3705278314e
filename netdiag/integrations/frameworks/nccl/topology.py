"""The speeds and places of a host's interfaces and GPUs, as NCCL's `graph/xml.cc` finds them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from netdiag.engine.host.answers import FileText, PciDevice, Unknown
from netdiag.engine.host.pci import BUS_ID
from netdiag.engine.host.system import System, Undecided, known
from netdiag.facts.prediction import LocalAddress
from netdiag.integrations.frameworks.nccl.settings import Settings, number_of
from netdiag.integrations.frameworks.torch_backend import NVIDIA_GPUS

USUAL_TOPOLOGY_FILE = "/var/run/nvidia-topologyd/virtualTopology.xml"
NVSWITCHES = "/proc/driver/nvidia-nvswitch/devices"
# NCCL takes this speed for an interface that reports none, such as a bridge or virtio.
DEFAULT_MEGABITS = 10_000
# All bandwidths are in GB/s. NCCL assumes PCIe 3.0 with 16 lanes where sysfs does not say.
DEFAULT_GPU_BANDWIDTH = 12.0
# NCCL's figure for one lane, by the link's GT/s in whole numbers.
LANE_BANDWIDTH = {2: 0.1875, 5: 0.375, 8: 0.75, 16: 1.5, 32: 3.0, 64: 6.0}
# A ring that crosses between two CPUs without NVLink may get no more than this.
BANDWIDTH_BETWEEN_CPUS = 5.0


class Nic(NamedTuple):
    link: LocalAddress
    bandwidth: float
    # This names the CPU socket. NCCL puts a virtual interface, which has None, beside the GPU.
    place: str | None = None
    pci_bandwidth: float = math.inf
    # It is behind a PCIe switch, which a GPU may share.
    is_behind_switch: bool = False


class Topology(NamedTuple):
    nics: tuple[Nic, ...]
    # The job's GPUs may be at any of these places, and may take in any of these bandwidths.
    gpu_places: frozenset[str]
    gpu_bandwidths: frozenset[float]


def read_topology(settings: Settings, links: Sequence[LocalAddress]) -> Topology:
    """Raises Undecided."""
    system = settings.system
    if isinstance(gpus := system.pci_devices(NVIDIA_GPUS), Unknown):
        raise Undecided(gpus.reason)
    nics = tuple(_nic(system, link) for link in links)
    bandwidths = {_bandwidth_of(gpu) for gpu in gpus} or {DEFAULT_GPU_BANDWIDTH}
    if len(gpus) > 1 and not known(system.directory(NVSWITCHES)):
        bandwidths.add(BANDWIDTH_BETWEEN_CPUS)
    places = frozenset(str(gpu.numa_node) for gpu in gpus) or _places_of(nics)
    topology = Topology(nics, places, frozenset(bandwidths))
    file = system.file(settings.get("NCCL_TOPO_FILE") or USUAL_TOPOLOGY_FILE)
    if isinstance(file, FileText) and file.missing:
        return topology
    return _overruled_by(file.text if isinstance(file, FileText) else "", topology)


def _nic(system: System, link: LocalAddress) -> Nic:
    folder = f"/sys/class/net/{link.interface}"
    megabits = number_of(system.text_of(f"{folder}/speed"), 0)
    numa_node = system.text_of(f"{folder}/device/numa_node").strip()
    transfer_rate = system.text_of(f"{folder}/device/max_link_speed").partition(".")[0]
    lanes = number_of(system.text_of(f"{folder}/device/max_link_width"), 0)
    pci_bandwidth = LANE_BANDWIDTH.get(number_of(transfer_rate, 0), 0) * lanes or math.inf
    is_behind_switch = bool(numa_node) and _is_behind_switch(system, f"{folder}/device")
    return Nic(link, _in_gigabytes(megabits), numa_node or None, pci_bandwidth, is_behind_switch)


def _is_behind_switch(system: System, device: str) -> bool:
    """Without a switch, the device's path has only its root port and the device itself."""
    path = system.real_path(device)
    return isinstance(path, str) and len(BUS_ID.findall(path)) > 2


def _in_gigabytes(megabits: int) -> float:
    return (megabits if megabits > 0 else DEFAULT_MEGABITS) / 8000


def _bandwidth_of(gpu: PciDevice) -> float:
    return LANE_BANDWIDTH.get(int(gpu.transfer_rate), 0) * gpu.lanes or DEFAULT_GPU_BANDWIDTH


def _places_of(nics: Sequence[Nic]) -> frozenset[str]:
    return frozenset(nic.place or "" for nic in nics)


def _overruled_by(xml: str, topology: Topology) -> Topology:
    """The topology with the speeds and places that a file such as NCCL_TOPO_FILE gives."""
    from xml.etree import ElementTree

    try:
        cpus = ElementTree.fromstring(xml).findall("cpu")
    except (ElementTree.ParseError, ValueError, LookupError):
        raise Undecided("netdiag cannot read NCCL's topology file") from None
    if not cpus:
        return topology
    places = [cpu.get("numaid", "") for cpu in cpus]
    nics = []
    for nic in topology.nics:
        # NCCL puts a virtual interface at the file's first CPU. The file may move a real one by
        # its bus id, so that one could be anywhere.
        nic = nic._replace(place=places[0] if nic.place is None else nic.link.interface)
        for place, cpu in zip(places, cpus, strict=True):
            for net in cpu.iter("net"):
                if net.get("name") == nic.link.interface:
                    nic = nic._replace(place=place)
                    if speed := net.get("speed"):
                        nic = nic._replace(bandwidth=_in_gigabytes(number_of(speed, 0)))
        nics.append(nic)
    gpu_places = {place for place, cpu in zip(places, cpus, strict=True) if cpu.findall(".//gpu")}
    if not gpu_places or not _places_of(nics) <= set(places):
        gpu_places |= {*places, *_places_of(nics), "elsewhere"}
    return topology._replace(nics=tuple(nics), gpu_places=frozenset(gpu_places))
