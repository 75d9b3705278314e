"""Preflight never says "passed" of what it has not checked, and one fault hides no other."""

import pytest

from tests.commands.preflight.faults import ONLY_THE_JOBS_PORT
from tests.lab.network import LOCALHOST, NETDIAG, Report
from tests.lab.routed import firewall, listen
from tests.lab.services import start_sshd

PREFLIGHT = [*NETDIAG, "preflight"]
ECHO = ["--", "echo", "started"]


def test_a_command_that_hides_its_nodes(lab):
    (node,) = lab.nodes(1)
    behind, alone = node.netdiag("preflight", *ECHO), node.netdiag("preflight")

    assert behind.err.split("\n")[0] == (
        "preflight has not checked the other nodes: no other nodes are known; to check them, give "
        "--hosts, or --nodes with --endpoint. The job starts anyway."
    )
    assert (behind.out, alone.returncode) == ("started\n", 0)
    assert alone.out.startswith("preflight passed on this node. It has not checked the other nodes")


def test_a_meeting_says_no_less_than_each_node_alone_and_what_it_left_out(lab):
    nodes = lab.nodes(2)
    for node, other in zip(nodes, (2, 1), strict=True):
        node.env |= {"SLURM_STEP_ID": "0", "SLURM_STEP_NODELIST": "n[1-2]"}
        node.write("hosts", [*LOCALHOST, f"127.0.1.1 {node.name}", f"10.0.0.{other} n{other}"])
    met, _ = [Report(p.finished()) for p in [n.start(*PREFLIGHT, "--json") for n in nodes]]
    alone = nodes[1].report("preflight", "--local")

    assert met["nodes"] == 2
    warned = [{f["id"] for f in r["findings"] if f["severity"] != "info"} for r in (met, alone)]
    assert warned[0] == warned[1] != set()
    assert "the test of the job's own port" in [gap["check"] for gap in met["not_run"]]


@pytest.mark.full
@pytest.mark.parametrize(
    ("rule", "words", "out"),
    [
        ("tcp dport 6379 drop", "preflight failed", ""),
        ("tcp dport 6379 reject", "preflight failed", ""),
        ("meta l4proto tcp drop", "its host does not answer, and may be starting", "started\n"),
        ("tcp dport 1 drop", "preflight has not checked the other nodes", "started\n"),
    ],
)
def test_a_named_endpoint_is_probed_without_a_meeting(lab, rule, words, out):
    n1, n2 = lab.nodes(2)
    listen(n1, 6379)
    firewall(n1, "input", rule)
    flags = ["--for=ray", "--endpoint=n1:6379"]
    behind, alone = n2.start(*PREFLIGHT, *flags, *ECHO), n2.start(*PREFLIGHT, *flags)

    assert (behind.finished().out, words in behind.err) == (out, True), behind.err
    assert alone.finished().returncode == ("dport 1 " not in rule)


@pytest.mark.full
def test_preflight_as_the_worker_of_launch(lab):
    n1, n2 = lab.nodes(2)
    ssh = " ".join(start_sshd(n2))
    launch = ["launch", "--hosts=n1,n2", "--ssh", ssh, "-x", "PYTHONPATH", "--"]
    healthy = n1.run(*NETDIAG, *launch, *PREFLIGHT, "--mesh").succeeded()
    firewall(n2, "input", "tcp flags syn / syn,ack tcp dport != 22 drop")
    broken = n1.run(*NETDIAG, *launch, *PREFLIGHT, "--mesh")

    assert healthy.out.count("preflight passed: 2 nodes met") == 2, healthy.out
    assert (broken.returncode, "n1 cannot connect to n2" in broken.out) == (1, True)


@pytest.mark.full
def test_an_absent_host_hides_no_other_fault(lab):
    nodes = lab.nodes(4)[:3]
    firewall(nodes[1], "input", ONLY_THE_JOBS_PORT)
    nodes[2].env["GLOO_SOCKET_IFNAME"] = "ib0"
    flags = ["--hosts=n[1-4]", "--port=29400", "--for=gloo,julia", "--timeout=6", "--json"]
    for process in [node.start(*PREFLIGHT, *flags) for node in nodes]:
        assert Report(process.finished()).alarms == {
            "nodes-missing": "error",
            "interface-setting-wrong": "error",
            "node-unreachable": "error",
        }


def test_the_first_line_owns_up_to_ignore_and_warn_only(lab):
    (node,) = lab.nodes(1, env={"GLOO_SOCKET_IFNAME": "nope"})
    first_lines = [
        node.netdiag("preflight", "--for=gloo", "--hosts=n1", flag, *ECHO).err.split("\n")[0]
        for flag in ("--ignore=interface-setting-wrong", "--warn-only")
    ]
    assert first_lines[0].endswith("--ignore left out 1 finding.")
    assert first_lines[1].startswith("preflight failed")
    assert first_lines[1].endswith("The job starts anyway.")


@pytest.mark.full
def test_a_leader_whose_slow_lookups_make_it_miss_its_own_meeting(lab):
    n1, _ = nodes = lab.nodes(2)
    n1.write("hosts", [*LOCALHOST, "10.0.0.2 n2"])
    (stand_in := lab.folder / "torchrun").write_text("#!/bin/sh\necho started\n")
    stand_in.chmod(0o755)
    job = [stand_in, "--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=n1:29400", "train.py"]
    processes = [node.start(*PREFLIGHT, "--timeout=8", "--", *job) for node in nodes]

    assert [(p.finished().returncode, p.out) for p in processes] == [(1, "")] * 2, processes[0].err
    assert "n1 does not resolve" in processes[0].err
