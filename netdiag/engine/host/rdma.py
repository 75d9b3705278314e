"""RDMA devices, as sysfs shows them to any user, and a process's limits for using them."""

import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress

from netdiag.engine.host.addresses import strict_address
from netdiag.engine.host.answers import Gid, RdmaCounter, RdmaDevice, RdmaPort, Unknown

# Those that show a fault. Waits and discards also grow under ordinary congestion.
ERROR_COUNTERS = (
    *("counters/symbol_error", "counters/link_error_recovery", "counters/link_downed"),
    *("counters/port_rcv_errors", "counters/local_link_integrity_errors"),
    *("hw_counters/local_ack_timeout_err", "hw_counters/packet_seq_err"),
    "hw_counters/implied_nak_seq_err",
)
# Each value is the counter's unit in bytes. The last two are EFA's.
DATA_COUNTERS = {
    "counters/port_xmit_data": 4,
    "counters/port_rcv_data": 4,
    "hw_counters/tx_bytes": 1,
    "hw_counters/rx_bytes": 1,
}
CAP_IPC_LOCK = 14


def _text(path: str) -> str:
    """Empty where the read fails, as it does for an unused GID and in some containers."""
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read(4096).strip()
    return ""


def _names(folder: str) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(folder), key=lambda name: (len(name), name))
    return []


def _numbers(folder: str) -> list[str]:
    return [name for name in _names(folder) if re.fullmatch("[0-9]{1,5}", name)]


def read_rdma_devices(root: str = "") -> tuple[RdmaDevice, ...]:
    verbs, devices = f"{root}/sys/class/infiniband_verbs", f"{root}/sys/class/infiniband"
    nodes = {_text(f"{verbs}/{node}/ibdev"): node for node in _names(verbs)}
    present = [name for name in _names(f"{root}/dev/infiniband") if name.startswith("uverbs")]

    def device(name: str) -> RdmaDevice:
        driver = re.search(r"^DRIVER=(\w+)", _text(f"{devices}/{name}/device/uevent"), re.M)
        ports = f"{devices}/{name}/ports"
        return RdmaDevice(
            name=name,
            has_device_file=nodes[name] in present if name in nodes else bool(present),
            driver=driver[1] if driver else "",
            ports=tuple(_port(f"{ports}/{number}", int(number)) for number in _numbers(ports)),
        )

    return tuple(map(device, _names(devices)))


def _port(folder: str, number: int) -> RdmaPort:
    state, layer = _text(f"{folder}/state").rpartition(" ")[2], _text(f"{folder}/link_layer")
    gids = _gids(folder) if (state, layer) == ("ACTIVE", "Ethernet") else ()
    return RdmaPort(number, state, layer, _text(f"{folder}/rate").partition(" (")[0], tuple(gids))


def _gids(folder: str) -> Iterator[Gid]:
    for index in _numbers(f"{folder}/gids"):
        address = strict_address(_text(f"{folder}/gids/{index}") or "::")
        if address and ":" in address and address not in ("::", "fe80::"):  # both mean unused
            kind = _text(f"{folder}/gid_attrs/types/{index}")
            version = None
            if kind:
                version = 2 if kind.endswith("v2") else 1
            yield Gid(int(index), address, version, _text(f"{folder}/gid_attrs/ndevs/{index}"))


def read_rdma_counters(root: str = "") -> tuple[RdmaCounter, ...]:
    devices = f"{root}/sys/class/infiniband"
    values = (
        (f"{device}:{port}", name, _text(f"{devices}/{device}/ports/{port}/{name}"))
        for device in _names(devices)
        for port in _numbers(f"{devices}/{device}/ports")
        for name in ERROR_COUNTERS
    )
    return tuple(
        RdmaCounter(port, name.partition("/")[2], int(text))
        for port, name, text in values
        if re.fullmatch("[0-9]{1,20}", text)
    )


def read_rdma_bytes() -> int | Unknown:
    """How much all RDMA ports have sent and received, for any job."""
    devices = "/sys/class/infiniband"
    readings = [
        (_text(f"{devices}/{device}/ports/{port}/{name}"), unit)
        for device in _names(devices)
        for port in _numbers(f"{devices}/{device}/ports")
        for name, unit in DATA_COUNTERS.items()
    ]
    amounts = [int(text) * unit for text, unit in readings if re.fullmatch("[0-9]{1,20}", text)]
    return sum(amounts) if amounts else Unknown("sysfs shows no counters of the RDMA ports")


def locked_memory_limit() -> int | None:
    """In bytes. None where there is none, or where the process may exceed it."""
    capabilities = re.search(r"^CapEff:\s+(\w+)", _text("/proc/self/status"), re.M)
    soft = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    is_exempt = capabilities and int(capabilities[1], 16) >> CAP_IPC_LOCK & 1
    return None if is_exempt or soft == resource.RLIM_INFINITY else soft


def shared_memory_size() -> int | Unknown:
    try:
        status = os.statvfs("/dev/shm")
    except OSError as error:
        return Unknown(f"/dev/shm cannot be read ({error.strerror})")
    return status.f_blocks * status.f_frsize
