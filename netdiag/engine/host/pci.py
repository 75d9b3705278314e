"""The places and links of PCI devices, as sysfs shows them to any user."""

import os
import re
from contextlib import suppress

from netdiag.engine.host.answers import PciDevice


def read_pci_devices(folder: str) -> tuple[PciDevice, ...]:
    """The devices whose bus ids the folder lists."""
    with suppress(OSError):
        return tuple(_device(bus_id.lower()) for bus_id in sorted(os.listdir(folder)))
    return ()


def _device(bus_id: str) -> PciDevice:
    device = f"/sys/bus/pci/devices/{bus_id}"
    ends = (device, f"{device}/..")
    return PciDevice(
        numa_node=int(_number_in(f"{device}/numa_node", -1)),
        transfer_rate=min(_number_in(f"{end}/max_link_speed", 0) for end in ends),
        lanes=int(min(_number_in(f"{end}/max_link_width", 0) for end in ends)),
    )


def _number_in(path: str, default: float) -> float:
    with suppress(OSError), open(path, "rb") as file:
        if match := re.match(rb"[0-9]{1,4}(\.[0-9])?", file.read(16)):
            return float(match[0])
    return default
