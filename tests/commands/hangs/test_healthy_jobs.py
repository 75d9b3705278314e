"""Real jobs that look hung and are not. `why` raises no alarm, and --terminate spares them."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.commands.hangs.looking import assert_healthy, merged
from tests.jobs import JOBS
from tests.lab.needs import need_module
from tests.lab.network import NETDIAG, UNPRIVILEGED, until
from tests.lab.routed import firewall

pytestmark = pytest.mark.full
WATCH = [*UNPRIVILEGED, *NETDIAG, "watch", "--terminate=1", "--"]
WORKER = JOBS / "odd_worker.py"
# The watcher looks every 5 to 10 s, and ends a job at the look after it has said "stuck".
SECONDS_TO_BE_ENDED = 35


def plain(rank):
    variables = ["MASTER_ADDR=n1", "MASTER_PORT=29500", "WORLD_SIZE=2", f"RANK={rank}"]
    return ["env", *variables, sys.executable]


def torchrun(rank):
    """With this timeout, a node is overdue after 45 s."""
    flags = f"--nnodes=2 --node-rank={rank} --master-addr=n1 --rdzv-conf=timeout=90"
    return ["torchrun", *flags.split(), "--master-port=29500"]


def start(nodes, habit, launcher):
    need_module("torch")
    jobs = [node.start(*WATCH, *launcher(rank), WORKER, habit) for rank, node in enumerate(nodes)]
    until(lambda: any("in its habit" in job.out for job in jobs), 180)
    return jobs


def assert_spared(nodes, jobs):
    time.sleep(SECONDS_TO_BE_ENDED)
    assert [job.err for job in jobs if "netdiag" in job.err] == []
    for node in nodes:
        (node.folder / "end").touch()
    for job in jobs:
        assert "finished" in job.succeeded().out


@pytest.mark.parametrize(
    ("habit", "launcher", "last"),
    [("final-model", plain, 0), ("final-model", torchrun, 0), ("last-to-finish", plain, 1)],
)
def test_one_rank_writes_the_model_after_the_other_has_finished(lab, habit, launcher, last):
    nodes = lab.nodes(2)
    jobs = start(nodes, habit, launcher)
    jobs[1 - last].wait_for("finished")
    if habit == "last-to-finish":  # The master's pod is gone, and its name with it.
        jobs[0].succeeded()
        nodes[1].write("hosts", ["10.0.0.2 n2"])

    assert_healthy(nodes[last].report("why"))
    assert_spared(nodes, jobs)


@pytest.mark.parametrize("moves_data", [True, False])
def test_threads_and_a_child_dial_a_firewalled_metrics_server(lab, moves_data):
    n1, n2, metrics = lab.nodes([1, 2, 9])
    firewall(metrics, "input", "meta l4proto tcp drop")
    firewall(n1, "input", "tcp dport { 9091, 50051 } drop")
    for node in (n1, n2) if moves_data else ():
        (node.folder / "reduce").touch()
    n1.sysctl({"net.ipv4.ip_local_reserved_ports": 50051})
    jobs = start([n1, n2], "metrics", torchrun)

    until(lambda: "connection-unanswered" in n2.report("why").severities)
    assert_healthy(n2.report("why"), merged([n1, n2]))
    time.sleep(SECONDS_TO_BE_ENDED)
    assert [(job.poll(), "netdiag" in job.err) for job in jobs] == [(None, False)] * 2


def test_a_child_that_the_job_does_not_need_is_stopped(lab):
    nodes = lab.nodes(2)
    jobs = start(nodes, "stopped-child", plain)
    jobs[0].wait_for("in its habit")

    assert_healthy(report := nodes[0].report("why"))
    assert report.severities == {"process-stopped": "info"}
    assert_spared(nodes, jobs)


def test_a_rank_spends_40_seconds_in_the_kernel(lab):
    nodes = lab.nodes(2)
    for node in nodes:
        os.mkfifo(node.folder / "pipe")
    jobs = start(nodes, "in-the-kernel", plain)
    jobs[0].wait_for("in its habit")

    assert_healthy(report := nodes[0].report("why"))
    assert "rank 0 waits inside the kernel" in report["answer"]
    time.sleep(SECONDS_TO_BE_ENDED)
    for node, job in zip(nodes, jobs, strict=True):
        assert (job.poll(), "netdiag" in job.err) == (None, False)
        (node.folder / "pipe").write_text("")
        assert "finished" in job.succeeded().out


def test_a_leader_loads_its_model_before_it_listens(lab):
    """vLLM needs a GPU, so a real torch job goes by its name and flags."""
    need_module("torch")
    nodes = lab.nodes(2)
    for node in nodes:
        (node.folder / "vllm").write_text(
            f"import runpy, sys\nsys.argv[1] = 'late-leader'\nrunpy.run_path('{WORKER}')"
        )
    line = "vllm serve model --nnodes 2 --master-addr n1 --master-port 29500 --node-rank"
    jobs = [n.start(*WATCH, *plain(rank), *line.split(), rank) for rank, n in enumerate(nodes)]
    jobs[0].wait_for("in its habit", 180)

    assert_healthy(nodes[0].report("why"))
    assert merged(nodes).alarms == {}
    time.sleep(SECONDS_TO_BE_ENDED)
    (nodes[0].folder / "end").touch()
    for job in jobs:
        assert ("finished" in job.succeeded(120).out, "netdiag watch" in job.err) == (True, False)


def test_the_time_that_a_script_took_before_its_launcher_is_no_wait(lab):
    need_module("torch")
    node = lab.nodes(2)[0]
    line = " ".join(torchrun(0))
    job = node.start(
        *UNPRIVILEGED, "sh", "-c", f"read go; exec {line} {WORKER}", stdin=subprocess.PIPE
    )
    time.sleep(45)
    job.stdin.close()

    report = until(lambda: (found := node.report("why"))["findings"] and found, 90)
    assert report.severities == {"waiting-for-nodes": "info"}


def test_a_stopped_rank_is_still_ended(lab):
    nodes = lab.nodes(2)
    jobs = start(nodes, "stopped-child", torchrun)
    jobs[0].wait_for("in its habit")
    (rank,) = [p for p in nodes[0].processes() if p.ppid() == jobs[0].pid]

    rank.send_signal(signal.SIGSTOP)
    assert "rank 0 is stopped" in jobs[0].finished(90).err
    assert "--terminate ends it now" in jobs[0].err


@pytest.mark.parametrize(
    ("habit", "finding"), [("monitor", "data-unacknowledged"), ("loader", "connection-unanswered")]
)
def test_a_real_hang_is_still_named_whatever_the_children_do(lab, habit, finding):
    n1, n2, storage = lab.nodes([1, 2, 9])
    firewall(storage, "input", "meta l4proto tcp drop")
    start([n1, n2], habit, plain)
    if habit == "monitor":
        firewall(n2, "input", "iifname eth0 meta l4proto tcp drop")

    assert until(lambda: n1.report("why").alarms, 60) == {finding: "error"}
