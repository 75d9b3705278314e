"""Real JAX, Lightning, Ray and DeepSpeed jobs judge preflight's verdicts."""

import pytest

from tests.jobs import JOBS, kinds
from tests.jobs.kinds import outcome_of, output_of, start
from tests.lab.needs import need_module
from tests.lab.network import LOCALHOST, NETDIAG
from tests.lab.routed import firewall
from tests.lab.services import start_slurm, start_sshd

pytestmark = pytest.mark.full
PREFLIGHT = [*NETDIAG, "preflight", "--timeout=15"]
FAULTS = {
    "none": None,
    "own name on loopback": "framework-address-unusable",
    "a dropped job port": "leader-unreachable",
    "a firewall on other ports": "node-unreachable",
    "an unknown name": "name-unresolved",
}


def cluster_with(lab, fault, port):
    nodes = n1, n2 = lab.nodes(2)
    if fault == "own name on loopback":
        n1.write("hosts", [*LOCALHOST, "127.0.1.1 n1", "10.0.0.2 n2"])
        n2.write("hosts", [*LOCALHOST, "127.0.1.1 n2", "10.0.0.1 n1"])
    elif fault == "a dropped job port":
        firewall(n1, "input", f"iifname eth0 tcp dport {port} drop")
    elif fault == "a firewall on other ports":
        for node in nodes:
            firewall(
                node, "input", f"iifname eth0 tcp flags syn / syn,ack tcp dport != {port} drop"
            )
    elif fault == "an unknown name":
        n2.write("hosts", [*LOCALHOST, "10.0.0.2 n2"])
        lab.name_servers({"10.0.0.53": "answers"}, {})
        n2.write("resolv.conf", ["nameserver 10.0.0.53"])
    return nodes


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", ["jax", "lightning"])
def test_a_job_without_a_launcher(lab, name, fault):
    need_module(name)
    job = getattr(kinds, name)(2, lab.folder)
    nodes = cluster_with(lab, fault, job.port)
    processes = start(job, nodes, *PREFLIGHT, "--")
    if fault == "none":
        assert outcome_of(processes) == "ran", list(map(output_of, processes))
        assert processes[1].err.startswith("preflight passed: 2 nodes met")
        assert "not run" not in processes[1].err
        return
    assert [process.finished().returncode for process in processes] == [1, 1]
    assert f"[{FAULTS[fault]}]" in processes[1].err
    if (name, fault) == ("lightning", "own name on loopback"):
        assert outcome_of(start(job, nodes, *PREFLIGHT, "--fix", "--")) == "ran"
    assert outcome_of(start(job, nodes)) != "ran"


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_jaxs_own_port_under_the_real_launchers(lab, launcher):
    need_module("jax")
    nodes = lab.nodes(2)
    if launcher == "srun":
        start_slurm(nodes)
        before = ["srun", "-N2"]
    else:
        agent = ["--mca", "plm_rsh_agent", " ".join(start_sshd(nodes[1])), "-x", "PYTHONPATH"]
        before = ["mpirun", "--allow-run-as-root", "--bind-to", "none", *agent, "-H", "n1,n2"]
    shows = "import subprocess; subprocess.run(['ss', '-Hltn'])"
    (script := lab.folder / "job.py").write_text((JOBS / "jax_worker.py").read_text() + shows)
    done = nodes[0].run(*before, *NETDIAG, "preflight", "--json", NETDIAG[0], script, seconds=150)
    port = done.succeeded().err.partition('"endpoint": "')[2].partition('"')[0].rpartition(":")[2]

    assert (done.err.count('"pairs_tested": 2'), done.out.count("result 2")) == (2, 2)
    assert f":{port} " in done.out


ON_BOTH_NODES = """
import ray, sys
ray.init("n1:6379")
print("result", ray.get(ray.remote(resources={"far": 1})(lambda: 2).remote(), timeout=20))
"""


@pytest.mark.parametrize("fault", FAULTS)
def test_a_ray_head_and_a_worker(lab, fault):
    need_module("ray")
    nodes = n1, n2 = cluster_with(lab, fault, 6379)
    for node in nodes:
        node.env["RAY_AUTH_MODE"] = "disabled"
    small = ["--num-cpus=1", "--object-store-memory=80000000", "--disable-usage-stats"]
    head = ["ray", "start", "--head", "--include-dashboard=false", *small]
    worker = ["ray", "start", "--address=n1:6379", '--resources={"far": 1}', *small]
    n1.run(*PREFLIGHT, "--", *head, seconds=150).succeeded()
    joined = n2.run(*PREFLIGHT, "--", *worker, seconds=150)

    if fault in ("a dropped job port", "an unknown name"):
        assert (joined.returncode, "preflight failed" in joined.err) == (1, True), joined.err
        n2.start(*worker)
    else:
        assert "preflight has not checked the other nodes: a Ray worker joins" in joined.err
    task = n1.start(NETDIAG[0], "-c", ON_BOTH_NODES).finished(150)
    assert ("result 2" in task.out) == (fault in ("none", "own name on loopback")), task.err
    if fault == "none":
        assert n2.report("probe", "--identify", "n1:6379")["probes"][0]["service"] == "grpc"
        assert "[port-in-use]" in n1.run(*PREFLIGHT, "--", *head).err


@pytest.mark.parametrize("fault", ["none", "own name on loopback"])
def test_deepspeed_without_ssh(lab, fault):
    need_module("deepspeed")
    nodes = cluster_with(lab, fault, 29500)
    (hostfile := lab.folder / "hostfile").write_text("n1 slots=1\nn2 slots=1\n")
    line = f"deepspeed -H {hostfile} --no_ssh --no_local_rank --master_addr n1 --node_rank {{}}"
    line += f" {kinds.TORCH_WORKER}"
    job = kinds.Job(29500, [line.format(rank).split() for rank in (0, 1)], [{}, {}])
    if fault != "none":
        stopped = start(job, nodes, *PREFLIGHT, "--")
        assert f"[{FAULTS[fault]}]" in stopped[1].finished().err
        assert outcome_of(start(job, nodes)) != "ran"
        for node in nodes:
            node.kill_all()
    processes = start(job, nodes, *PREFLIGHT, "--fix", "--")
    assert outcome_of(processes) == "ran", list(map(output_of, processes))
    assert processes[0].err.startswith("preflight passed: 2 nodes met")


def test_two_containers_with_one_hostname_and_one_process_id(lab):
    need_module("torch")
    (node,) = lab.nodes(1)
    job, container = kinds.c10d(2, lab.folder), ["unshare", "--pid", "--fork", "--kill-child"]

    for process in start(job, [node, node], *container, *PREFLIGHT, "--"):
        assert process.finished().returncode == 1
        assert "[torchrun-nodes-share-an-id]" in process.err
    assert outcome_of(start(job, [node, node], *PREFLIGHT, "--")) == "ran"
    assert outcome_of(start(job, [node, node], *container)) == "hung"
