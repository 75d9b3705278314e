"""Real jobs and programs on which a model of netdiag's is wrong, or cannot see enough."""

import shlex
import subprocess
import sys
from functools import partial

import pytest

from tests.jobs import JOBS
from tests.jobs.kinds import under_slurm
from tests.lab.needs import need_module, need_tool
from tests.lab.network import LOCALHOST, NETDIAG
from tests.lab.routed import listen, translate
from tests.lab.services import start_slurm, start_sshd

pytestmark = pytest.mark.full
PREFLIGHT, ECHO = [*NETDIAG, "preflight"], ["--", "echo", "started"]
C10D = ["--rdzv-backend=c10d", "--rdzv-endpoint=n1:29400"]
CLUSTER_DNS = [
    "nameserver 10.0.0.53",
    "search ml.svc.cluster.local svc.cluster.local",
    "options ndots:5",
]


@pytest.fixture
def stand_in(tmp_path):
    """It has torchrun's name, and only shows that it was started."""
    (program := tmp_path / "torchrun").write_text("#!/bin/sh\necho started\n")
    program.chmod(0o755)
    return program


def answer_of(process):
    return next(line for line in process.err.split("\n") if line.startswith("preflight "))


def own_names_on_loopback(nodes):
    for node in nodes:
        others = (f"10.0.0.{other.name[1:]} {other.name}" for other in nodes if other is not node)
        node.write("hosts", [*LOCALHOST, f"127.0.1.1 {node.name}", *others])


def as_pod(node, name, domain=""):
    node.sh(f"hostname {name}")
    names = f"{name}.{domain} {name}" if domain else name
    own = f"10.0.0.{node.name[1:]} {names}"
    node.write("hosts", ["# Kubernetes-managed hosts file.", *LOCALHOST, own])
    node.write("resolv.conf", CLUSTER_DNS)


def test_a_script_that_sets_its_own_interface_runs(lab):
    need_module("torch")
    own_names_on_loopback(nodes := lab.nodes(2))
    setting = "import os\nos.environ['GLOO_SOCKET_IFNAME'] = 'eth0'\n"
    (script := lab.folder / "t.py").write_text(setting + (JOBS / "torch_worker.py").read_text())
    for process in [
        n.start(*PREFLIGHT, "--", "torchrun", "--nnodes=2", *C10D, script) for n in nodes
    ]:
        assert "result 2" in process.succeeded(150).out
        assert "because netdiag assumed that the job does not set GLOO_SOCKET" in answer_of(process)


def test_shards_do_not_wait_for_one_that_is_queued(lab):
    nodes = lab.nodes(3, env={"VC_SHARD_HOSTS": "n1,n2,n3"})
    for process in [node.start(*PREFLIGHT, "--timeout=900", *ECHO) for node in nodes[:2]]:
        assert process.succeeded(90).out == "started\n"
        assert "going by Volcano (VC_SHARD_HOSTS); --nodes states that" in process.err


def test_a_node_joins_before_its_slow_lookups(lab, stand_in):
    nodes = _, _, n3 = lab.nodes(3)
    lab.name_servers({"10.0.0.53": "silent"}, {})
    n3.write("hosts", [*LOCALHOST, "10.0.0.1 n1", "10.0.0.2 n2"])
    n3.write("resolv.conf", ["nameserver 10.0.0.53"])
    command = [*PREFLIGHT, "--timeout=12", "--", stand_in, "--nnodes=3", *C10D, "t.py"]
    for process in [node.start(*command) for node in nodes]:
        assert (process.succeeded(90).out, "never came" in process.err) == ("started\n", False)


def test_a_dead_name_server_that_the_job_never_asks_is_no_warning(lab):
    nodes = lab.nodes(2)
    for node in nodes:
        node.write("resolv.conf", ["nameserver 10.0.0.254"])
    for process in [node.start(*PREFLIGHT, "--hosts=n1,n2", *ECHO) for node in nodes]:
        assert answer_of(process.succeeded()).startswith("preflight passed: 2 nodes met")


def test_an_xgboost_worker_without_the_prefix_survives(lab):
    need_module("xgboost")
    variables = {"DMLC_TRACKER_URI": "n1", "DMLC_TRACKER_PORT": "9091", "DMLC_NUM_WORKER": "2"}
    n1, n2 = lab.nodes(2, env=variables)
    worker = shlex.join([sys.executable, str(JOBS / "xgboost_worker.py"), "n1", "9091"])
    tracker = shlex.join([*NETDIAG, "tracker", "--workers=2", "--host=10.0.0.1", "--port=9091"])
    leader = n1.start(*PREFLIGHT, "--", "sh", "-c", f"{tracker} & {worker} a")
    leader.wait_for("waiting for")

    assert "result" in n2.run("sh", "-c", f"{worker} b", seconds=120).succeeded().out
    assert "maybe a worker without preflight" in answer_of(leader.succeeded(120))


def test_kubeflows_pods_have_a_service_each_and_need_no_subdomain(lab, stand_in):
    variables = {"PET_NNODES": "2:2", "PET_RDZV_BACKEND": "c10d"}
    nodes = lab.nodes(2, env=variables | {"PET_RDZV_ENDPOINT": "job-worker-0:23456"})
    dns = lab.name_servers({"10.0.0.53": "answers"}, {})
    for index, node in enumerate(nodes):
        as_pod(node, f"job-worker-{index}")
    processes = [node.start(*PREFLIGHT, "--", stand_in, "t.py") for node in nodes]
    processes[1].wait_for("waiting for")
    dns.publish({f"job-worker-{n}.ml.svc.cluster.local": [f"10.0.0.{n + 1}"] for n in (0, 1)})

    for process in processes:
        assert (
            answer_of(process.succeeded()) == "preflight passed: 2 nodes met, 2 of 2 pairs tested."
        )
        assert "subdomain" not in process.err


@pytest.mark.parametrize(("conf", "out"), [("", ""), ("is_host=1", "started\n")])
def test_a_cluster_ip_stops_all_pods_unless_the_first_starts_the_store(lab, stand_in, conf, out):
    first, second = pods = lab.nodes(2)
    name = "bert.ml.svc.cluster.local"
    records = {name: ["10.0.0.99"], "99.0.0.10.in-addr.arpa": [f"PTR {name}"]}
    records[f"bert-0.{name}"] = ["10.0.0.1"]
    lab.name_servers({"10.0.0.53": "answers"}, records)
    for index, pod in enumerate(pods):
        as_pod(pod, f"bert-{index}", name)
        translate(pod, "output", "ip daddr 10.0.0.99 tcp dport 29400 dnat to 10.0.0.1")
    command = [*PREFLIGHT, "--", stand_in, "--nnodes=2", C10D[0], "--rdzv-endpoint=bert:29400"]
    early = second.start(*command, "t.py").wait_for("that is a cluster IP")

    for process in (first.start(*command, f"--rdzv-conf={conf}", "t.py"), early):
        assert process.finished().out == out, process.err
        assert ("a Service with a cluster IP" in process.err) == (not out)


def test_a_leftover_store_on_the_port_stops_every_node(lab, stand_in):
    need_module("torch")
    nodes = n1, _ = lab.nodes(2)
    store = "import time, torch; s = torch.distributed.TCPStore('n1', 29500, is_master=True)"
    n1.start(sys.executable, "-c", f"{store}; print('ready', flush=True); time.sleep(99)").wait_for(
        "ready"
    )
    flags = ["--nnodes=2", "--master-addr=n1"]
    for process in [
        node.start(*PREFLIGHT, "--", stand_in, *flags, f"--node-rank={rank}", "t.py")
        for rank, node in enumerate(nodes)
    ]:
        assert (process.finished().returncode, "[port-in-use]" in process.err) == (1, True)


def test_a_leftover_listener_stops_every_node_of_a_job_without_a_launcher(lab):
    nodes = lab.nodes(2, env={"MASTER_ADDR": "n1", "MASTER_PORT": "29500", "WORLD_SIZE": "2"})
    listen(nodes[0], 29500)
    for process in [n.start(*PREFLIGHT, *ECHO, env={"RANK": str(r)}) for r, n in enumerate(nodes)]:
        assert (process.finished().out, "[port-in-use]" in process.err) == ("", True)


def test_a_job_that_is_larger_or_smaller_than_its_slurm_step(lab, stand_in):
    start_slurm(nodes := lab.nodes(2))

    def step(*flags):
        return nodes[0].run("srun", "-N2", *PREFLIGHT, "--", stand_in, *flags, "t.py")

    larger, smaller = step("--nnodes=3", *C10D), step()
    assert larger.out == ""
    assert larger.err.count("this Slurm job has only 2 nodes [nodes-missing]") == 1
    assert smaller.out == "started\n" * 2
    assert answer_of(smaller).startswith("preflight has not checked the other nodes: the command")
    assert smaller.err.count("[job-uses-fewer-nodes]") == 1

    elastic = step("--nnodes=2:8", *C10D)
    assert (elastic.out, elastic.err.count("2 nodes met")) == ("started\n" * 2, 1), elastic.err


def test_a_step_whose_leader_writes_to_another_log_prints_the_verdict_itself(lab, stand_in):
    start_slurm(nodes := lab.nodes(2))
    command = [*PREFLIGHT, "--nodes=2", "--", stand_in, "--nnodes=2", *C10D, "t.py"]
    steps = [nodes[0].start("srun", "-w", node.name, *command) for node in nodes]
    for step in steps:
        assert step.succeeded().err.count("passed: 2 nodes met") == 1, step.err


def test_a_standalone_launch_that_waits_for_two_nodes_is_refused(lab, stand_in):
    (node,) = lab.nodes(1, env=under_slurm(1, 0))
    (tune := stand_in.with_name("tune")).symlink_to(stand_in)
    for command in ([stand_in, "--standalone"], [tune, "run", "--master_addr=n1"]):
        done = node.run(*PREFLIGHT, "--", *command, "--nnodes=2", "t.py")
        assert (done.out, "[torchrun-mistakes-this-host]" in done.err) == ("", True), done.err


def test_in_front_of_mpirun_it_fixes_and_saves(lab):
    own_names_on_loopback(nodes := lab.nodes(2))
    ssh = shlex.join(start_sshd(nodes[1]))
    mpirun = ["mpirun", "--allow-run-as-root", "--mca", "plm_rsh_agent", ssh, "-H", "n1,n2"]
    job = ["--for=gloo", "--", *mpirun, "printenv", "GLOO_SOCKET_IFNAME"]

    stopped = nodes[0].run(*PREFLIGHT, "--save=kept", *job)
    assert (stopped.returncode, "[framework-address-unusable]" in stopped.err) == (1, True)
    assert nodes[0].netdiag("preflight", "--from=kept").out == stopped.err
    assert nodes[0].run(*PREFLIGHT, "--fix", *job).succeeded().out == "eth0\n" * 2


def test_mpich_passes_all_variables_on_even_those_of_pbs(lab):
    own_names_on_loopback(nodes := lab.nodes(2))
    (ssh := lab.folder / "ssh").write_text(
        f'#!/bin/sh\nexec {shlex.join(start_sshd(nodes[1]))} "$@"'
    )
    ssh.chmod(0o755)
    mpiexec = [
        need_tool("mpich/bin/mpiexec"),
        "-launcher-exec",
        ssh,
        "-iface",
        "eth0",
        "-host",
        "n1,n2",
    ]
    setting = {"GLOO_SOCKET_IFNAME": "eth0"}
    (listing := lab.folder / "nodes").write_text("n1\nn2\n")
    pbs = {
        "PBS_NODEFILE": str(listing),
        "PBS_NODENUM": "0",
        "MASTER_ADDR": "n1",
        "MASTER_PORT": "29500",
    }

    # With its input at an end, mpiexec itself can die of SIGPIPE when the job is this short.
    run = partial(nodes[0].run, stdin=subprocess.PIPE)
    in_front = run(*PREFLIGHT, "--for=gloo", "--", *mpiexec, "printenv", *setting, env=setting)
    assert in_front.succeeded().out == "eth0\n" * 2
    behind = run(*mpiexec, "-launcher", "ssh", *PREFLIGHT, *ECHO, env=setting | pbs)
    assert behind.succeeded().err.count("preflight passed: 2 nodes met") == 2, behind.err


def test_under_gvisor(lab, stand_in):
    (node,) = lab.nodes(1)
    job = "import socket, time; s = socket.create_server(('', 29501)); time.sleep(60)"
    (launcher := lab.folder / "bin/torchrun").parent.mkdir()
    launcher.write_text(job)
    netdiag, flags = shlex.join(NETDIAG), "--nproc-per-node 2 --master-port 29501 t.py"
    script = (
        f"{netdiag} preflight -- {stand_in} {flags} && {netdiag} check-endpoint localhost:1 >&2\n"
        f"{sys.executable} {launcher} {flags} & sleep 2; {netdiag} why $!; kill $!"
    )
    sandbox = [
        need_tool("runsc/usr/bin/runsc"),
        "--network=none",
        "--ignore-cgroups",
        "--root=/run/g",
    ]
    done = node.run(*sandbox, "do", "--cwd=/", "sh", "-c", script, seconds=180)

    assert (done.out.split("\n")[0], "localhost is this host" in done.err) == ("started", True), (
        done.err
    )
    assert "another network namespace" not in done.err
    assert "not hung" not in done.out
