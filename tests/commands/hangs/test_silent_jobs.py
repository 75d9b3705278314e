"""Real Gloo jobs in which nothing is in flight: a host has died, or a rank has strayed."""

import os
import sys
import time

import pytest

from tests.commands.hangs.looking import (
    IMPATIENT_WATCH,
    NEW_CONNECTIONS,
    answer,
    assert_healthy,
    merged,
    says,
    start_torch,
    why,
)
from tests.lab.needs import need_module
from tests.lab.network import until
from tests.lab.routed import firewall
from tests.nccl.cluster import set_link, steer

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def _torch():
    need_module("torch")


def held_up(nodes, late, prefix=()):
    workers = start_torch(nodes, prefix=prefix)
    for worker in workers:
        worker.wait_for("step reduce", 120)
    time.sleep(1)
    steer(late, "sleep")
    workers[nodes.index(late)].wait_for("step sleep")
    return workers


def test_a_host_that_dies_while_nothing_is_in_flight(lab):
    n1, n2 = nodes = lab.nodes(2)
    workers = held_up(nodes, n1)
    time.sleep(3)
    assert "probably not the cause" in n2.report("why")["answer"]

    set_link(n1, "down")
    report = answer(why(n2), says("n1 no longer answers"))
    assert (report["cause"]["kind"], list(report.alarms)) == (
        "peer-unreachable",
        ["peer-host-gone"],
    )
    assert answer(why(n2), lambda report: report.exit_code == 1)["cause"]["hosts"][0] == "n1"
    assert workers[1].poll() is None


def test_a_host_that_only_drops_the_probe_is_not_called_dead(lab):
    n1, n2 = nodes = lab.nodes(2)
    firewall(n2, "input", f"{NEW_CONNECTIONS} drop")
    firewall(n1, "input", "tcp dport 9 drop")
    held_up(nodes, n2)

    assert_healthy(answer(why(n1), says("not known whether that host is still there")))
    assert_healthy(answer(why(n2), says("probably not the cause")))


def with_pipes(lab, count):
    nodes = lab.nodes(count)
    for node in nodes:
        node.env["TORCH_NCCL_DEBUG_INFO_PIPE_FILE"] = "pipe_"
        node.env["TORCH_FR_DUMP_TEMP_FILE"] = str(node.folder / "trace_")
    return nodes


def test_the_pipes_give_the_rank_and_its_line_of_source(lab):
    _, n2, _ = nodes = with_pipes(lab, 3)
    workers = held_up(nodes, n2)

    report = answer(lambda: merged(nodes), says("is late"))
    finding = report.finding("rank-outside-collective")
    assert report["answer"].startswith("rank 1 on n2 is late")
    assert "rank 1 last began all-reduce" in finding["evidence"][1]
    assert "stepping_worker.py:" in finding["evidence"][1]
    assert f"py-spy dump --pid {workers[1].pid}" in finding["fix"]

    steer(n2, "reduce")
    until(lambda: "data is moving" in n2.report("why")["answer"])
    steer(n2, "broadcast")
    report = answer(lambda: merged(nodes), says("called broadcast"))
    assert (report["cause"]["hosts"], report.alarms) == (["n2"], {"collectives-differ": "error"})


def test_an_earlier_jobs_dump_is_neither_trusted_nor_overwritten(lab):
    n1, n2 = nodes = with_pipes(lab, 2)
    (old := n1.folder / "trace_0").write_text("precious")
    os.utime(old, (1, 1))
    held_up(nodes, n2)

    report = answer(why(n1), lambda report: report["not_run"])
    assert "would overwrite" in report["not_run"][0]["reason"]
    assert old.read_text() == "precious"


def test_watch_says_whom_a_blocked_rank_waits_for(lab):
    nodes = lab.nodes(2)
    watch = [sys.executable, "-c", IMPATIENT_WATCH, "watch", "--terminate=1", "--"]
    waiting, late = held_up(nodes, nodes[1], watch)

    waiting.wait_for("Rank 0 is blocked, as in a collective, and seems to wait for a rank on n2")
    assert ("netdiag" in late.err, waiting.poll(), late.poll()) == (False, None, None)
