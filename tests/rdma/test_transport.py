"""NCCL's choice of transport, on pretend devices. tests/nccl checks it against the library."""

import json
import threading
import time

import pytest

from netdiag.engine.host.answers import FileText, Gid
from netdiag.engine.host.rdma import read_rdma_devices
from netdiag.engine.host.system import System
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.nccl.integration import Nccl
from netdiag.integrations.frameworks.nccl.transport import admits, searched_gid
from tests.commands.fleet.shaping import blamed, run_fleet
from tests.lab.network import NETDIAG, ROOT
from tests.rdma.trees import device, install, write

IB, ROCE, DOWN = (
    device("mlx5_0"),
    device("mlx5_0", layer="Ethernet"),
    device("mlx5_1", 1, state="1: DOWN"),
)
EFA = device("rdmap16s27", layer="Unknown", driver="efa")
PLUGIN = "libnccl-net.so"
FALLS_BACK, BAD_GID = "nccl-falls-back-to-sockets", "nccl-gid-index-unusable"


class Host(System):
    def __init__(
        self,
        root,
        libraries=("libibverbs.so.1",),
        nccl="2.27.7",
        memlock=None,
        shm=1 << 30,
        **variables,
    ):
        super().__init__()
        self._answers = {
            "rdma_devices": lambda: read_rdma_devices(str(root)),
            "has_library": libraries.__contains__,
            "library_version": lambda *_: None,
            "package_version": lambda _: nccl,
            "locked_memory_limit": lambda: memlock,
            "shared_memory_size": lambda: shm,
            "variable": variables.get,
            "file": lambda _: FileText(),
            "directory": lambda _: (),
            "home_in_passwd": lambda: None,
        }

    def _find_out(self, question, patience):
        return self._answers[question[0]](*question[1:])


CASES = {
    "no hardware": ({}, {"libraries": (), "memlock": 65536}, "Socket", []),
    "InfiniBand, with a spare port down": (IB | DOWN, {}, "IB", []),
    "no device file": (device("mlx5_0", has_file=False), {}, "Socket", [FALLS_BACK]),
    "no libibverbs": (IB, {"libraries": ()}, "Socket", [FALLS_BACK]),
    "no subnet manager": (device("mlx5_0", state="2: INIT"), {}, "Socket", [FALLS_BACK]),
    "all ports down": (DOWN, {}, "Socket", ["rdma-ports-down"]),
    "the setting matches nothing": (IB, {"NCCL_IB_HCA": "mlx4"}, "Socket", [FALLS_BACK]),
    "the user excludes the device": (IB | DOWN, {"NCCL_IB_HCA": "^mlx5_0"}, "Socket", []),
    "the user turns it off": (IB, {"NCCL_IB_DISABLE": "1", "libraries": ()}, "Socket", []),
    "a zero does not turn it off": (IB, {"NCCL_IB_DISABLE": "0"}, "IB", []),
    "the user asks for sockets": (DOWN, {"NCCL_NET": "socket"}, "Socket", []),
    "EFA without its plugin": (EFA, {}, "Socket", [FALLS_BACK]),
    "EFA with it": (EFA, {"libraries": (PLUGIN, "libfabric.so.1")}, "Libfabric", []),
    "EFA with another vendor's": (EFA, {"libraries": (PLUGIN,)}, "unknown", [FALLS_BACK]),
    "a plugin, and no RDMA device": ({}, {"libraries": (PLUGIN,)}, "unknown", []),
    "a plugin by name, and an unplugged port": (
        DOWN,
        {"libraries": (PLUGIN,), "NCCL_NET": "AWS Libfabric"},
        "unknown",
        [],
    ),
    "a plugin, and all ports down": (
        DOWN,
        {"libraries": (PLUGIN,)},
        "unknown",
        ["rdma-ports-down"],
    ),
    "RCCL's plugin": ({}, {"libraries": ("librccl-net.so",), "NCCL_NET": "OFI"}, "unknown", []),
    "a plugin inside the program": (
        {},
        {"NCCL_NET": "Mine", "NCCL_NET_PLUGIN": "STATIC_PLUGIN"},
        "unknown",
        [],
    ),
    "a plugin that is turned off": (
        {},
        {"libraries": (PLUGIN,), "NCCL_NET_PLUGIN": "none"},
        "Socket",
        [],
    ),
    "IB is forced, and there": (IB, {"NCCL_NET": "ib"}, "IB", []),
    "EFA with it by name": (
        EFA,
        {"libraries": ("libnccl-net-ofi.so",), "NCCL_NET_PLUGIN": "ofi"},
        "Libfabric",
        [],
    ),
    "RoCE": (ROCE, {}, "IB", []),
    "an empty GID": (ROCE, {"NCCL_IB_GID_INDEX": "5"}, "IB", [BAD_GID]),
    "a link-local GID": (ROCE, {"NCCL_IB_GID_INDEX": "1"}, "IB", [BAD_GID]),
    "an old NCCL's default GID": (ROCE, {"nccl": "2.18.1"}, "IB", [BAD_GID]),
    "InfiniBand ignores the GID": (IB, {"NCCL_IB_GID_INDEX": "5"}, "IB", []),
    "Docker's memlock limit": (IB, {"memlock": 8 << 20}, "IB", ["memlock-limit-low"]),
    "a small /dev/shm and an old NCCL": (
        IB,
        {"shm": 64 << 20, "nccl": "2.21.5"},
        "IB",
        ["shared-memory-small"],
    ),
    "a small /dev/shm and a new NCCL": (IB, {"shm": 64 << 20}, "IB", []),
}


@pytest.mark.parametrize(("files", "settings", "transport", "warnings"), CASES.values(), ids=CASES)
def test_transport_and_warnings(tmp_path, files, settings, transport, warnings):
    write(tmp_path, files)
    reading = Nccl().read_host(Host(tmp_path, **settings), JobSpec())

    assert reading.facts["transport"] == transport
    assert [(f.id, f.severity) for f in reading.results.findings] == [
        (id_, "warning") for id_ in warnings
    ]


@pytest.mark.parametrize(
    ("files", "settings"),
    [
        ({}, {"NCCL_NET": "IB"}),
        ({}, {"NCCL_NET": ""}),
        (IB, {"NCCL_NET": "IB", "NCCL_IB_DISABLE": "1"}),
        (EFA, {"NCCL_NET": "IB", "libraries": ("libnccl-net-ofi.so", PLUGIN)}),
        (IB, {"NCCL_NET": "gIB"}),
        (device("mlx5_0", has_file=False), {"NCCL_NET": "IB"}),
    ],
)
def test_a_forced_transport_that_is_not_there(tmp_path, files, settings):
    write(tmp_path, files)
    reading = Nccl().read_host(Host(tmp_path, **settings), JobSpec())

    assert [(f.id, f.severity) for f in reading.results.findings] == [
        ("nccl-net-unavailable", "error")
    ]


def test_in_a_pod_with_one_device_the_setting_is_blamed(tmp_path):
    write(tmp_path, device("mlx5_0", has_file=False) | device("mlx5_3", 3))
    (finding,) = Nccl().read_host(Host(tmp_path, NCCL_IB_HCA="mlx5_0"), JobSpec()).results.findings

    assert "NCCL_IB_HCA is 'mlx5_0'" in finding.summary
    assert "unset NCCL_IB_HCA" in finding.fix
    assert Nccl().read_host(Host(tmp_path), JobSpec()).results.findings == ()


@pytest.mark.parametrize(
    ("setting", "admitted"),
    [
        ("", "mlx5_1:1 mlx5_1:2 mlx5_10:1"),
        ("mlx5_1", "mlx5_1:1 mlx5_1:2 mlx5_10:1"),
        ("=mlx5_1", "mlx5_1:1 mlx5_1:2"),
        ("^=mlx5_1:2", "mlx5_1:1 mlx5_10:1"),
        ("mlx5_10,mlx5_1:2:0", "mlx5_1:2 mlx5_10:1"),
    ],
)
def test_the_list_of_devices(setting, admitted):
    ports = [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1)]
    assert [
        f"{name}:{port}" for name, port in ports if admits(setting, name, port)
    ] == admitted.split()


@pytest.mark.parametrize(
    ("settings", "index"),
    [
        ({}, 3),
        ({"NCCL_IB_ROCE_VERSION_NUM": "1"}, 2),
        ({"NCCL_IB_ADDR_RANGE": "10.9.0.0/16"}, 5),
        ({"NCCL_IB_ADDR_RANGE": "nonsense"}, 3),
        ({"NCCL_IB_ADDR_RANGE": "11.0.0.0/8"}, 0),
        ({"NCCL_IB_ADDR_FAMILY": "AF_INET6"}, 7),
    ],
)
def test_the_search_for_a_gid(settings, index):
    addresses = ["fe80::1", "::ffff:10.1.0.1", "::ffff:10.9.0.1", "fd00::1"]
    gids = [Gid(2 * at + v - 1, address, v) for at, address in enumerate(addresses) for v in (1, 2)]
    assert searched_gid(gids, settings.get) == index


def test_the_recorded_soft_roce_device(tmp_path):
    """tests/rdma/soft_roce.py made this record, in which the real verbs tools judge."""
    from tests.rdma.soft_roce import check

    assert check(json.loads((ROOT / "fixtures/rdma/soft-roce.json").read_text()), tmp_path) == []


def test_whoami_and_its_snapshots(lab):
    (node,) = lab.nodes(1)
    install(node, ROCE)
    (site := node.folder / "nvidia_nccl_cu13-2.21.5.dist-info").mkdir()
    (site / "METADATA").write_text("Name: nvidia-nccl-cu13\nVersion: 2.21.5\n")
    node.env |= {"NCCL_IB_GID_INDEX": "5", "NCCL_IB_HCA": "=mlx5_0:1"}
    node.sh("mount -o remount,size=64m /dev/shm")
    limited = [
        "prlimit",
        "--memlock=65536",
        "setpriv",
        "--securebits=+noroot",
        "--bounding-set=-all",
    ]

    live = node.report("whoami", "--for=nccl", prefix=limited)
    assert live.alarms == dict.fromkeys(
        [BAD_GID, "memlock-limit-low", "shared-memory-small"], "warning"
    )
    assert live["nccl"]["ports"] == [
        {
            "device": "mlx5_0",
            "port": 1,
            "link_layer": "Ethernet",
            "rate": "400 Gb/sec",
            "gid_index": 5,
        }
    ]
    assert node.report("whoami", prefix=limited).alarms == {}
    for flags in ([], ["--redact"]):
        node.netdiag("snapshot", "-o", "saved", *flags, prefix=limited).succeeded()
        replayed = node.report("whoami", "--for=nccl", "--from=saved")
        assert (replayed.alarms, replayed["nccl"]) == (live.alarms, live["nccl"])
    assert "10.52.8.13" not in (node.folder / "saved").read_text()


@pytest.mark.full
def test_the_node_that_differs_and_the_counter_that_grows(lab):
    nodes = lab.nodes(5)
    own = [IB, device("mlx5_0", rate=200), IB, device("mlx5_0", has_file=False), IB]
    roots = [install(node, files, DOWN) for node, files in zip(nodes, own, strict=True)]
    lab.hub.env["LD_LIBRARY_PATH"] = nodes[0].env["LD_LIBRARY_PATH"]
    counter, is_done = (
        roots[4] / "sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error",
        threading.Event(),
    )

    def count_up():
        while not is_done.wait(0.2):
            counter.with_suffix(".new").write_text(f"{time.monotonic() * 10:.0f}")
            counter.with_suffix(".new").replace(counter)

    threading.Thread(target=count_up, daemon=True).start()
    report = run_fleet(nodes, "--for=nccl", "--ignore=memlock-limit-low")
    is_done.set()
    assert blamed(report) == {
        "n2": ["rdma-differs"],
        "n4": ["rdma-differs", FALLS_BACK],
        "n5": ["rdma-errors-growing"],
    }


@pytest.mark.full
@pytest.mark.parametrize(("first", "is_fatal"), [(DOWN, False), (IB, True)])
def test_ports_that_are_down_matter_only_where_others_are_up(lab, first, is_fatal):
    nodes = lab.nodes(3)
    for node, files in zip(nodes, [first, first, DOWN], strict=True):
        install(node, files)
    command = [*NETDIAG, "preflight", "--hosts=n[1-3]", "--for=nccl", "--ignore=memlock-limit-low"]

    for process in [node.start(*command) for node in nodes]:
        text = process.finished().out
        said = ("[rdma-ports-down]" in text, "[nccl-transports-differ]" in text, process.returncode)
        assert said == (is_fatal, is_fatal, int(is_fatal)), text
