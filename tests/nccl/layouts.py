"""Give a host's interfaces and GPU places on a PCI tree, in sysfs or in NCCL's topology file."""

from typing import NamedTuple

from tests.nccl.cluster import GPU
from tests.rdma.trees import write

TRANSFER_RATES = {3: "8.0 GT/s PCIe", 4: "16.0 GT/s PCIe", 5: "32.0 GT/s PCIe"}


class Card(NamedTuple):
    gigabits: float
    # This is its CPU socket, or None for a virtual interface. The GPU is at socket 0.
    socket: int | None = None
    shares_the_gpus_switch: bool = False


def in_sysfs(node, cards, generation=4):
    """`cards` maps the interfaces' names to their cards. All links have this PCIe generation."""
    root = node.folder / "sys"
    for folder in ("class/pci_bus", "bus/pci/devices"):
        (root / folder).mkdir(parents=True)

    link = {"max_link_speed": TRANSFER_RATES[generation], "max_link_width": 16}

    def add_device(bus_id, socket, pci_class, parent=None):
        bus = bus_id[:7]
        port = (parent or root / f"devices/pci{bus}") / f"{bus}:01.0"
        write(port, link)
        write(port / bus_id, link | {"numa_node": socket, "class": pci_class, "vendor": "0x10de"})
        (port / "pci_bus" / bus).mkdir(parents=True)
        (port / bus_id / "subsystem").symlink_to(root / "bus/pci")
        (root / "class/pci_bus" / bus).symlink_to(port / "pci_bus" / bus)
        (root / "bus/pci/devices" / bus_id).symlink_to(port / bus_id)
        return port / bus_id

    switch = None
    if any(card.shares_the_gpus_switch for card in cards.values()):
        switch = add_device("0000:e0:00.0", 0, "0x060400")
    add_device(GPU, 0, "0x030200", switch)
    for number, (name, card) in enumerate(cards.items(), 1):
        write(root, {f"class/net/{name}/speed": round(card.gigabits * 1000)})
        if card.socket is not None:
            parent = switch if card.shares_the_gpus_switch else None
            device = add_device(f"0000:{number:02x}:00.0", card.socket, "0x020000", parent)
            (root / f"class/net/{name}/device").symlink_to(device)
    write(root, {f"node/node{socket}/cpumap": "f" for socket in (0, 1)})
    node.env["STANDIN_PCIE"] = str(generation)
    node.sh(
        f"mount --bind {root}/class /sys/class; mount --bind {root}/bus /sys/bus\n"
        f"mount --bind {root}/node /sys/devices/system/node"
    )


def in_topology_file(node, cards):
    link = 'link_speed="8.0 GT/s PCIe" link_width="16"'
    sockets = {0: [f'<pci busid="{GPU}" class="0x030200" {link}><gpu/></pci>'], 1: []}
    for number, (name, card) in enumerate(cards.items(), 1):
        nic = f'<nic><net name="{name}" speed="{round(card.gigabits * 1000)}"/></nic>'
        if card.socket is not None:
            nic = f'<pci busid="0000:{number:02x}:00.0" class="0x020000" {link}>{nic}</pci>'
        sockets[card.socket or 0].append(nic)
    kind = 'affinity="f" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="85"'
    cpus = (f'<cpu numaid="{at}" {kind}>{"".join(parts)}</cpu>' for at, parts in sockets.items())
    (file := node.folder / "topology.xml").write_text(
        f'<system version="1">{"".join(cpus)}</system>'
    )
    node.env["NCCL_TOPO_FILE"] = str(file)
