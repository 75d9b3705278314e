"""Slow and lossy links, made with tbf and nft."""

import pytest

from tests.commands.fleet import shaping
from tests.commands.fleet.shaping import blamed, run_fleet, shaped_nodes
from tests.lab.network import NETDIAG
from tests.lab.routed import firewall

pytestmark = pytest.mark.full


@pytest.mark.parametrize("fault", shaping.FAULTS, ids=lambda fault: fault.__name__)
def test_just_the_faulty_nodes_are_blamed(lab, fault):
    nodes = shaped_nodes(lab, 4)
    expected = fault(nodes)

    report = run_fleet(nodes, "--bandwidth")
    assert blamed(report) == expected, report
    assert {node["name"] for node in report["nodes"] if node["verdict"] == "bad"} == set(expected)
    assert ("link-slow" in report.alarms) == (fault is shaping.one_bad_link)
    assert [row["name"] for row in report["throughput"]] == ["n1", "n2", "n3", "n4"]


def test_a_floor_fails_a_fleet_that_is_slow_throughout(lab):
    nodes = shaped_nodes(lab, 2)

    assert run_fleet(nodes, "--min-bandwidth=1Gbit", "--save=kept").alarms == {"node-slow": "error"}
    text = lab.hub.netdiag("fleet", "--from=kept", "--min-bandwidth=10Mbit").succeeded().out
    assert "TCP throughput" in text
    assert text.count("#" * 20) == 2


def test_where_the_cpu_is_the_limit_nobody_is_blamed(lab):
    report = run_fleet(lab.nodes(3), "--min-bandwidth=9000Gbit")

    assert all(row["cpu_was_the_limit"] for row in report["throughput"]), report
    assert (report.alarms, report.exit_code) == ({}, 3)


def preflight(nodes, *flags):
    command = [*NETDIAG, "preflight", "--hosts=n[1-4]", *flags, "--", "echo", "started"]
    return [process.succeeded(180) for process in [node.start(*command) for node in nodes]]


def test_preflight_warns_of_a_slow_node_and_starts_the_job(lab):
    shaping.one_slow_node(nodes := shaped_nodes(lab, 4))

    for done in preflight(nodes, "--bandwidth"):
        assert "preflight passed with 1 warning: on n1, TCP throughput is at most" in done.err
        assert done.out == "started\n"


def test_clear_loss_shows_in_the_ordinary_dials(lab):
    nodes = shaped_nodes(lab, 4)
    shaping.lose(nodes[2], 15, "tcp dport != 29399-29400 tcp sport != 29399-29400")

    done, *_ = preflight(nodes, "--mesh", "-v")
    assert "packets are lost on the way to or from n3, which" in done.err
    assert "[packet-loss]" in done.err
    assert "r had to send packets again" in done.err


def test_one_burst_of_resent_packets_is_not_loss(lab):
    nodes = lab.nodes(2)
    one_byte = "meta length 53 tcp dport != 29399-29400 tcp sport != 29399-29400"
    firewall(nodes[1], "input", f"iifname eth0 {one_byte} numgen inc mod 9999 < 10 counter drop")

    command = [*NETDIAG, "preflight", "--hosts=n[1-2]", "--", "true"]
    for process in [node.start(*command) for node in nodes]:
        assert "preflight passed: 2 nodes met" in process.succeeded().err
    assert "counter packets 10 " in nodes[1].sh("nft list ruleset")


@pytest.mark.full
@pytest.mark.parametrize(("size", "measure"), [(200, "packet loss"), (104, "throughput")])
def test_an_old_kernels_missing_counters_blame_no_host(lab, size, measure):
    """Its answer for tcp_info is cut short, as that of Linux 4.18 or 3.10 is."""
    nodes = shaped_nodes(lab, 3)
    (site := lab.folder / "site").mkdir()
    (site / "sitecustomize.py").write_text(
        "import socket\n"
        "ask = socket.socket.getsockopt\n"
        "def cut(link, level, option, *size):\n"
        "    if size and option == socket.TCP_INFO and socket.gethostname() == 'n3':\n"
        f"        size = [{size}]\n"
        "    return ask(link, level, option, *size)\n"
        "socket.socket.getsockopt = cut\n"
    )
    lab.hub.env["PYTHONPATH"] += f":{site}"
    report = run_fleet(nodes, "--bandwidth")

    assert blamed(report) == {}
    assert [gap["check"] for gap in report["not_run"]] == [f"measuring {measure} from n3"]
