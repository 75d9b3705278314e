"""Real NCCL judges preflight: it must stop the jobs that fail, and start those that run."""

import shlex
import sys
import venv

import pytest

from tests.jobs.kinds import output_of, start
from tests.lab.needs import need_tool
from tests.lab.network import NETDIAG, ROOT, until
from tests.lab.routed import firewall
from tests.lab.services import start_sshd
from tests.nccl import link_choice
from tests.nccl.cluster import (
    add_dead_end,
    add_network,
    gpu_nodes,
    nccl_outcome,
    plain_nccl,
    set_speed,
    use_version,
)
from tests.nccl.layouts import Card
from tests.rdma.trees import device, install_for_nccl

pytestmark = pytest.mark.full
PREFLIGHT = [*NETDIAG, "preflight", "--timeout=60"]
# The stand-in for RDMA carries no data, so these jobs only connect.
ONLY_CONNECTS = {"COLLECTIVES": 0, "NCCL_RUNTIME_CONNECT": 0}
IB, ROCE = device("mlx5_0"), device("mlx5_0", layer="Ethernet")


def storage(nodes):
    for node in nodes:
        add_dead_end(node, "stor0", f"10.7.0.{node.name[1]}/24")


def slow_storage(nodes):
    storage(nodes)
    for node in nodes:
        set_speed(node, "stor0", 1)


def containers(nodes, count=1):
    for node in nodes:
        for number in range(count):
            add_dead_end(node, f"veth{number}")


def containers_beside_25_gigabits(nodes):
    containers(nodes)
    for node in nodes:
        set_speed(node, "eth0", 25)


def docker_network(nodes):
    for node in nodes:
        add_dead_end(node, "br-0123456789ab", "172.18.0.1/16")


def link_local_ib0(nodes, numbers):
    nodes[0].lab.hub.ip("link add to-ib0 up type bridge")
    for node, number in zip(nodes, numbers, strict=True):
        port = f"{node.name}-ib0"
        node.ip(
            f"link add ib0 index {number} up type veth peer name {port} netns {node.lab.hub.pid}"
        )
        node.lab.hub.ip(f"link set {port} up master to-ib0")
    until(lambda: all("fe80" in node.sh("ip address show ib0") for node in nodes))


def rdma(*trees):
    def change(nodes):
        for node, tree in zip(nodes, trees, strict=True):
            install_for_nccl(node, tree)
        return ONLY_CONNECTS

    return change


def blocked_pair(nodes):
    for one, other in ((1, 3), (3, 1)):
        firewall(nodes[one], "input", f"ip saddr 10.0.0.{other + 1} drop")
    return {"NCCL_RUNTIME_CONNECT": 0}


def no_device_of_that_name(nodes):
    storage(nodes)
    return rdma(IB, IB)(nodes) | {"NCCL_IB_HCA": "nosuch"}


# Each row has the number of nodes, and a change that may return variables for the job.
HEALTHY = {
    "plain": (3, lambda nodes: None),
    "a second network that works": (2, lambda nodes: add_network(nodes, "data0", "10.6.0")),
    "a slower storage network": (2, slow_storage),
    "containers beside 25 Gbit/s": (2, containers_beside_25_gigabits),
    "a link-local ib0 with one number": (2, lambda nodes: link_local_ib0(nodes, [50, 50])),
    "InfiniBand": (2, rdma(IB, IB)),
    "InfiniBand beside storage": (2, lambda nodes: storage(nodes) or rdma(IB, IB)(nodes)),
}
# These rows also have the error.
BROKEN = {
    "a storage network": (3, storage, "node-unreachable"),
    "a container": (2, containers, "framework-address-unusable"),
    "many containers": (2, lambda nodes: containers(nodes, 12), "framework-address-unusable"),
    "a Docker network": (2, docker_network, "framework-address-unusable"),
    "a link-local ib0 with two numbers": (
        2,
        lambda nodes: link_local_ib0(nodes, [50, 51]),
        "framework-address-unusable",
    ),
    "sockets after all, beside storage": (2, no_device_of_that_name, "node-unreachable"),
    "a pair that is no neighbour": (4, blocked_pair, "node-unreachable"),
    "two versions": (3, lambda nodes: use_version(nodes[1], "old"), "nccl-versions-differ"),
    "one node's ports are down": (
        2,
        rdma(IB, device("mlx5_0", state="1: DOWN")),
        "nccl-transports-differ",
    ),
    "InfiniBand beside RoCE": (2, rdma(IB, ROCE), "nccl-transports-differ"),
    "IB is forced": (2, lambda nodes: {"NCCL_NET": "IB"}, "nccl-net-unavailable"),
    "an empty transport is forced": (2, lambda nodes: {"NCCL_NET": ""}, "nccl-net-unavailable"),
}
WITH_THE_OLD_TOO = ["plain", "containers beside 25 Gbit/s", "a storage network", "InfiniBand"]
FIXABLE = ["a storage network", "a container"]


def rows(table):
    old = [(name, "old") for name in table if name in WITH_THE_OLD_TOO]
    return [*((name, "current") for name in table), *old]


def build(lab, size, change, version="current"):
    nodes = gpu_nodes(lab, size, version)
    return nodes, plain_nccl(size, **{"COLLECTIVES": 2, **(change(nodes) or {})})


def clear(nodes):
    for node in nodes:
        node.kill_all()
    until(lambda: not any(node.processes() for node in nodes))


@pytest.mark.parametrize(("name", "version"), rows(HEALTHY))
def test_a_job_that_runs_is_started_without_a_word(lab, name, version):
    nodes, job = build(lab, *HEALTHY[name], version)
    processes = start(job, nodes, *PREFLIGHT, "--ignore=memlock-limit-low", "--")

    assert nccl_outcome(processes, 60) == "ran", output_of(processes[0])
    assert all(process.err.startswith("preflight passed: ") for process in processes)
    assert ("mlx5_0:1 connects" in processes[0].err) == name.startswith("InfiniBand")


@pytest.mark.parametrize(("name", "version"), rows(BROKEN))
def test_a_job_that_fails_is_stopped(lab, name, version):
    size, change, error = BROKEN[name]
    nodes, job = build(lab, size, change, version)
    assert nccl_outcome(start(job, nodes), 4) != "ran"
    clear(nodes)

    for process in start(job, nodes, *PREFLIGHT, "--"):
        assert process.finished(90).returncode == 1, process.err
        errors = [line for line in process.err.splitlines() if line.startswith("error: ")]
        assert [line.endswith(f"[{error}]") for line in errors] == [True], process.err
    if name in FIXABLE and version == "current":
        processes = start(job, nodes, *PREFLIGHT, "--fix", "--")
        assert nccl_outcome(processes, 60) == "ran", output_of(processes[0])
        assert "NCCL_SOCKET_IFNAME==eth0" in processes[0].err


@pytest.mark.parametrize("flags", [[], ["--fix"]])
def test_an_interface_that_only_sends_and_receives_would_use_is_a_warning(lab, flags):
    nodes, job = build(lab, 2, lambda nodes: storage(nodes[1:]))
    processes = start(job, nodes, *PREFLIGHT, *flags, "--")

    assert nccl_outcome(processes, 60) == "ran"
    text = processes[1].err
    assert ("the job hangs if it does" in text, "--fix set" in text) == (not flags, bool(flags))
    assert "will run anyway" not in text


def test_the_fix_keeps_the_interfaces_that_work(lab):
    nodes, job = build(
        lab, 2, lambda nodes: add_network(nodes, "data0", "10.6.0") or storage(nodes)
    )
    processes = start(job, nodes, *PREFLIGHT, "--fix", "--")

    assert nccl_outcome(processes, 60) == "ran"
    assert "NCCL_SOCKET_IFNAME==eth0,data0" in processes[0].err


def test_a_redacted_snapshot_hides_the_interface_and_keeps_the_choice(lab):
    (node,) = gpu_nodes(lab, 1)
    add_dead_end(node, "acmestor.3021", "10.7.0.1/24")
    set_speed(node, "acmestor.3021", 1)
    node.netdiag("snapshot", "--redact", "-o", "saved").succeeded()
    predictions = node.report("whoami", "--from=saved")["frameworks"]

    assert "acmestor" not in (node.folder / "saved").read_text()
    assert [p["interfaces"] for p in predictions if p["name"] == "nccl"] == [["eth0"]]


@pytest.mark.parametrize("error", ["nccl-versions-differ", "nccl-net-unavailable"])
def test_in_front_of_mpirun(lab, error):
    n1, n2 = gpu_nodes(lab, 2)
    on_n2 = f"LD_PRELOAD={need_tool('nccl-old/nvidia/nccl/lib')}/libnccl.so.2"
    is_about_versions = error == "nccl-versions-differ"
    ssh = shlex.join(start_sshd(n2, variables=on_n2 if is_about_versions else ""))
    flags = ["--mca", "plm_rsh_agent", ssh, *([] if is_about_versions else ["-x", "NCCL_NET=IB"])]
    done = n1.run(*PREFLIGHT, "--for=nccl", "--", "mpirun", *flags, "-H", "n1,n2", sys.executable)

    assert (done.returncode, done.err.startswith("preflight failed")) == (1, True), done.err
    assert done.err.count(f"[{error}]") == 1


def test_the_version_comes_from_the_jobs_own_python(lab):
    """NCCL before 2.28 takes an interface without carrier. netdiag's Python has a newer one."""
    nodes = gpu_nodes(lab, 2)
    venv.create(environment := lab.folder / "venv")
    (site,) = environment.glob("lib/python3*/site-packages")
    for entry in (ROOT / need_tool("nccl-old")).iterdir():
        (site / entry.name).symlink_to(entry)
    for node in nodes:
        node.ip("link add ib0 up type veth peer name unplugged")
        node.ip(f"address add 10.8.0.{node.name[1]}/24 dev ib0")
    job = plain_nccl(2, COLLECTIVES=1)
    assert nccl_outcome(start(job, nodes, *PREFLIGHT, "--"), 60) == "ran"
    clear(nodes)

    job = job._replace(commands=[[environment / "bin/python", job.commands[0][1]]] * 2)
    assert nccl_outcome(start(job, nodes), 4) != "ran"
    clear(nodes)
    for process in start(job, nodes, *PREFLIGHT, "--"):
        assert (process.finished(90).returncode, "no carrier" in process.err) == (1, True)


@pytest.mark.parametrize(
    ("command", "variables", "is_stopped"),
    [
        ([sys.executable, "-c", "0"], {"LD_PRELOAD": "{old}/libnccl.so.2"}, True),
        ([sys.executable, "-c", "0"], {"LD_LIBRARY_PATH": "{old}"}, False),
        (["uv", "run", "python"], {"LD_LIBRARY_PATH": "{old}"}, False),
    ],
)
def test_only_a_version_that_the_job_is_sure_to_load_stops_it(lab, command, variables, is_stopped):
    n1, n2 = gpu_nodes(lab, 2)
    folder = need_tool("nccl-old/nvidia/nccl/lib")
    settings = [f"{name}={value.format(old=folder)}" for name, value in variables.items()]
    line = [*PREFLIGHT, "--for=nccl", "--hosts=n1,n2", "--port=29500", "--", "env"]
    processes = [n1.start(*line, *command), n2.start(*line, *settings, *command)]

    assert [p.finished().err.startswith("preflight failed") for p in processes] == [is_stopped] * 2
    assert ("[nccl-versions-differ]" in processes[0].err) == (is_stopped or command[0] == "uv")


@pytest.mark.parametrize("seed", [0, 71, 128, 204, 272])
def test_interfaces_that_share_a_full_link_to_the_gpu(lab, seed):
    verdicts = link_choice.verdicts(lab, link_choice.drawn(seed))

    assert not any(map(link_choice.is_wrong, verdicts.values())), verdicts


HARDWARE = {
    "equal": ([Card(10), Card(10)], ["sure", "sure"]),
    "the second is faster": ([Card(1, 0), Card(10)], ["unused", "sure"]),
    "40 and 10": ([Card(40, 0), Card(10, 0)], ["possible", "possible"]),
    "100 and 25": ([Card(100, 0), Card(25, 0)], ["sure", "unused"]),
    "40 and 25": ([Card(40, 0), Card(25, 0)], ["sure", "sure"]),
    "equal, and one on the GPU's switch": ([Card(25, 0, True), Card(25, 0)], ["sure", "sure"]),
    "equal, on the other CPU": ([Card(25, 0), Card(25, 1)], ["sure", "unused"]),
    "faster, on the other CPU": ([Card(10, 0), Card(25, 1)], ["unused", "sure"]),
}


@pytest.mark.parametrize(
    ("version", "compute", "generation"), [("current", 9, 4), ("old", 8, 4), ("current", 8, None)]
)
@pytest.mark.parametrize(("cards", "expected"), HARDWARE.values(), ids=HARDWARE)
def test_the_choice_of_interfaces(lab, cards, expected, version, compute, generation):
    verdicts = link_choice.verdicts(lab, link_choice.Hardware(cards, version, compute, generation))

    assert not any(map(link_choice.is_wrong, verdicts.values())), verdicts
    if generation:
        assert [said for said, _ in verdicts.values()] == expected
