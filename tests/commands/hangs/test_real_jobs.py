"""Each cause as a real hung job, beside its healthy look-alike. Nothing here has privileges."""

import os
import shlex
import signal
import sys

import pytest

from tests.commands.hangs.looking import (
    NEW_CONNECTIONS,
    WORKER,
    assert_healthy,
    merged,
    says,
    start_torch,
    why_until,
)
from tests.jobs import JOBS, kinds
from tests.lab.needs import need_module, need_program
from tests.lab.network import LOCALHOST, NETDIAG, UNPRIVILEGED, until
from tests.lab.routed import firewall
from tests.lab.services import start_sshd

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def _torch():
    need_module("torch")


def torchrun(node, size, endpoint="n1:29400", **options):
    line = f"torchrun --nnodes={size} --rdzv-backend=c10d --rdzv-endpoint={endpoint} {WORKER}"
    return node.start(*UNPRIVILEGED, *line.split(), **options)


def take_step(nodes, jobs, step):
    for node in nodes:
        (node.folder / "next").write_text(step)
        (node.folder / "next").replace(node.folder / "step")
    until(lambda: any(job.out.endswith(f"step {step}\n") for job in jobs))


def test_a_job_through_health_and_the_hangs_of_its_processes(lab):
    nodes = n1, n2, n3 = lab.nodes(3)
    jobs = [job.wait_for("step reduce", 180) for job in start_torch(nodes)]
    assert_healthy(report := n1.report("why"), merged(nodes))
    assert report["answer"] == "The Gloo job is not hung: data is moving between its nodes."

    take_step([n2], jobs[1:2], "sleep")
    assert_healthy(report := why_until(n1, says("has been idle")))
    assert "the network is probably not the cause" in report["answer"]
    report = until(lambda: (r := merged(nodes))["cause"]["hosts"] and r)
    assert (report["cause"]["hosts"], report.severities) == (
        ["n2"],
        {"rank-outside-collective": "info"},
    )
    take_step([n2], jobs[1:2], "compute")
    assert_healthy(n2.report("why"))
    take_step([n2], jobs[1:2], "reduce")

    os.kill(jobs[2].pid, signal.SIGSTOP)
    assert n3.report("why").alarms == {"process-stopped": "error"}
    assert_healthy(n1.report("why"))
    report = merged(nodes)
    assert report["cause"] == {"kind": "process-stopped", "hosts": ["n3"], "ports": []}
    n3.sh(report.finding("process-stopped")["fix"])
    assert_healthy(why_until(n1, says("data is moving")))

    firewall(n2, "input", "iifname eth0 meta length > 1000 drop")
    report = until(lambda: (r := merged(nodes)).alarms and r)
    assert report.alarms == {"data-unacknowledged": "error"}
    assert report["cause"]["hosts"] == ["n2", "10.0.0.2"]


def test_a_node_that_never_came_is_named_from_any_node_and_may_still_come(lab):
    nodes = n1, n2, n3 = lab.nodes(3)
    hosts = {"SLURM_JOB_NODELIST": "n[1-3]"}
    agent, _ = [torchrun(node, 3, env=hosts) for node in (n1, n2)]

    for node in (n1, n2):
        report = why_until(node, says("for n3: 2 of 3 nodes have joined"))
        assert report["cause"] == {"kind": "peer-missing", "hosts": ["n3"], "ports": []}
        assert (report.severities, report.exit_code) == ({"waiting-for-nodes": "info"}, 0)
    assert n3.report("why").exit_code == 3
    assert n1.netdiag("hosts", "--master", "--pid", agent.pid).out == "n1\n"
    assert "n3" in n1.netdiag("hosts", "--pid", agent.pid).out

    torchrun(n3, 3, env=hosts).wait_for("running", 180)
    assert_healthy(*(why_until(node, says("data is moving")) for node in nodes[:2]))


def test_nobody_starts_the_store_when_the_record_comes_late(lab):
    n1, n2 = lab.nodes(2)
    dns = lab.name_servers({"10.0.0.53": "answers"}, {})
    n1.write("hosts", [*LOCALHOST, "10.0.0.1 n1.job.svc.test n1"])
    for node in (n1, n2):
        node.write("resolv.conf", ["nameserver 10.0.0.53", "search svc.test", "options ndots:5"])
    for agent in [torchrun(node, 2, "n1.job:29400") for node in (n1, n2)]:
        agent.wait_for("cannot be retrieved", 120)

    report = why_until(n2, says("the name n1.job does not resolve"))
    assert (report["cause"]["kind"], report["cause"]["hosts"]) == ("name-unresolved", ["n1.job"])
    dns.publish({"n1.job.svc.test": ["10.0.0.1"]})
    assert why_until(n2, says("refused")).alarms == {}
    for report in (why_until(n1, says("Nobody has started")), merged([n1, n2])):
        assert report.finding("server-not-started")["fix"].endswith("PET_RDZV_CONF=is_host=1")
        assert report.exit_code == 1


def test_a_firewall_drops_gloos_port_and_why_gathers_the_views(lab):
    nodes = n1, n2 = lab.nodes(2)
    ssh = shlex.join(start_sshd(n2))
    firewall(n1, "input", f"{NEW_CONNECTIONS} tcp dport != 29500 drop")
    start_torch(nodes)

    report = why_until(n2, says("gets no answer"))
    assert report["answer"].startswith("rank 1 has tried for ")
    assert (report["cause"]["kind"], report["cause"]["hosts"]) == (
        "peer-unreachable",
        ["n1", "10.0.0.1"],
    )
    assert n1.report("why").alarms == {}
    report = n1.report("why", "--hosts=n1,n2", "--ssh", ssh, prefix=())
    assert "n1 listens on that port" in str(report.finding("connection-unanswered")["evidence"])


def test_the_jobs_port_is_rejected(lab):
    nodes = n1, n2 = lab.nodes(2)
    n1.sysctl({"net.ipv4.icmp_ratelimit": 0})  # Or the job's own attempts use up the answers.
    firewall(n1, "input", "tcp dport 29500 iifname eth0 reject with icmpx admin-prohibited")
    start_torch(nodes)

    assert why_until(n2, says("rejected by a firewall"))["cause"]["ports"] == [29500]
    assert why_until(n1, says("1 of 2 nodes"))["cause"]["hosts"] == ["n2"]


@pytest.mark.parametrize(
    ("address", "kind"), [("127.0.1.1", "loopback-announced"), ("172.17.0.1", "peer-unreachable")]
)
@pytest.mark.parametrize("waiting_rank", [0, 1])
def test_peers_announce_loopback_or_a_bridge(lab, address, kind, waiting_rank):
    nodes = lab.nodes(2)
    waiting, dialling = nodes[waiting_rank], nodes[1 - waiting_rank]
    # Of two equal addresses, the higher port dials. These ranges compare alike in both byte orders.
    waiting.sysctl({"net.ipv4.ip_local_port_range": "40960 41087"})
    dialling.sysctl({"net.ipv4.ip_local_port_range": "41088 41215"})
    for node in nodes:
        node.ip(
            "link add docker0 up type veth peer name end",
            "link set end up",
            "address add 172.17.0.1/16 dev docker0",
        )
        node.write("hosts", [*LOCALHOST, f"{address} {node.name}"])
    jobs = start_torch(nodes, master="10.0.0.1")
    # The rank that dials gives up at once, and the other waits for it.
    until(lambda: any(job.poll() for job in jobs), 120)
    assert jobs[waiting_rank].poll() is None, [job.err[-500:] for job in jobs]

    report = why_until(waiting, lambda report: report["cause"]["kind"] == kind, seconds=10)
    assert "GLOO_SOCKET_IFNAME=eth0" in report.finding("framework-address-unusable")["fix"]


def test_xgboost_waits_for_a_worker_and_then_runs(lab):
    need_module("xgboost")
    nodes = n1, n2 = lab.nodes(2)
    variables = {"DMLC_TRACKER_URI": "n1", "DMLC_TRACKER_PORT": "9091", "DMLC_NUM_WORKER": "2"}
    flags = ["--workers=2", "--host=10.0.0.1", "--port=9091"]
    n1.start(*UNPRIVILEGED, sys.executable, JOBS / "stock_tracker.py", *flags).wait_for("9091", 120)

    def worker(node):
        command = [sys.executable, JOBS / "xgboost_worker.py", "n1", 9091, node.name, "gate"]
        return node.start(*UNPRIVILEGED, *command, env=variables)

    worker(n1)
    assert why_until(n1, says("1 of 2 nodes"))["cause"]["kind"] == "peer-missing"
    worker(n2).wait_for("running", 120)
    assert_healthy(*(why_until(node, says("data is moving")) for node in nodes))


def test_jax_cannot_reach_its_coordinator_and_then_can(lab):
    need_module("jax")
    nodes = n1, n2 = lab.nodes(2)
    job = kinds.jax(2, lab.folder)
    firewall(n1, "input", f"iifname eth0 tcp dport {job.port} drop")
    processes = kinds.start(job, nodes, *UNPRIVILEGED)

    assert why_until(n2, says("gets no answer"))["cause"]["ports"] == [job.port]
    assert n1.report("why").alarms == {}
    n1.sh("nft flush ruleset")
    assert kinds.outcome_of(processes) == "ran"


def test_open_mpi_runs_and_then_loses_a_host(lab):
    n1, n2 = lab.nodes(2)
    ssh = shlex.join(start_sshd(n2))
    n1.sh(f"{need_program('mpicc')} -o {lab.folder}/ring {JOBS / 'mpi_ring.c'}")
    flags = ["--allow-run-as-root", "--mca", "plm_rsh_agent", ssh, "--mca", "btl", "tcp,self"]
    n1.start(*UNPRIVILEGED, "mpirun", *flags, "-H", "n1,n2", lab.folder / "ring").wait_for(
        "running", 90
    )

    assert_healthy(why_until(n1, says("data is moving")))
    firewall(n2, "input", "iifname eth0 meta length > 1000 drop")
    report = why_until(n1, says("gets no acknowledgement"))
    assert report["answer"].startswith("rank 0 has been resending data to n2 (10.0.0.2:")


def test_watch_says_once_why_and_that_the_job_recovered(lab):
    nodes = n1, n2 = lab.nodes(2)
    firewall(n1, "input", f"{NEW_CONNECTIONS} tcp dport != 29500 drop")
    first, second = start_torch(nodes, prefix=[*NETDIAG, "watch", "--"])

    second.wait_for("netdiag watch: rank 1 has tried for", 150)
    n1.sh("nft flush ruleset")
    second.wait_for("The job has recovered", 120)
    assert second.err.count("[connection-unanswered]") == 1
    assert second.err.count("has tried for") == 1
    assert "error" not in first.err
    assert n2.report("why").alarms == {}
