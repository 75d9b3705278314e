"""Each state, from real firewall rules and a real router."""

import sys

import pytest

from tests.lab.network import NETDIAG, UNPRIVILEGED, Report
from tests.lab.routed import CLIENT, NO_RATE_LIMIT, ROUTER, SERVER, firewall, listen, routed

WITHOUT_QUICKACK = (
    "import runpy, socket; del socket.TCP_QUICKACK; runpy.run_module('netdiag', "
    "run_name='__main__')"
)


def states(report):
    return [probe["state"] for probe in report["probes"]]


@pytest.mark.parametrize("prefix", [[], UNPRIVILEGED], ids=["root", "unprivileged"])
@pytest.mark.parametrize("version", [4, pytest.param(6, marks=pytest.mark.full)])
def test_every_state(lab, version, prefix):
    client, router, server = routed(lab)
    listener = listen(server, *range(1, 10))
    server.sysctl(NO_RATE_LIMIT)
    firewall(
        server,
        "input",
        "tcp dport 2 reject with tcp reset",
        "tcp dport 3 reject",
        "tcp dport 4 drop",
        "tcp dport 5 reject with icmpx host-unreachable",
    )
    firewall(
        router, "forward", "tcp dport 6 reject with icmpx admin-prohibited", "tcp dport 7 drop"
    )
    firewall(client, "output", "tcp dport 8 reject")
    client.ip("route add unreachable 10.8.0.0/16", "route add unreachable fd00:8::/64")
    there = f"[{SERVER[6]}]" if version == 6 else SERVER[4]
    nobody, beyond, barred = (
        ("[fd00:1::9]", "[fd00:7::9]", "[fd00:8::9]")
        if version == 6
        else ("10.1.0.9", "10.7.0.9", "10.8.0.9")
    )
    expected = {
        f"{there}:1": ("open", None),
        f"{there}:99": ("closed", None),
        f"{there}:2": ("closed", None),
        f"{there}:3": ("rejected", ("port-unreachable", SERVER[version])),
        f"{there}:4": ("dropped", None),
        f"{there}:5": ("rejected", ("host-unreachable", SERVER[version])),
        f"{there}:6": ("rejected", ("admin-prohibited", ROUTER[version])),
        f"{there}:7": ("dropped", None),
        f"{nobody}:1": ("unreachable", None),
        f"{beyond}:1": ("unreachable", ("net-unreachable", ROUTER[version])),
        f"{barred}:1": ("unreachable", None),
        "nobody:1": ("unresolved", None),
    }
    report = client.report("probe", *expected, f"{there}:8", "--timeout", 2.5, prefix=prefix)
    *probes, outgoing = report["probes"]

    found = {
        p["input"]: (p["state"], p["icmp"] and (p["icmp"]["name"], p["icmp"]["sender"]))
        for p in probes
    }
    assert found == expected
    assert (outgoing["state"], outgoing["detail"][:24]) == ("rejected", "this host's own firewall")
    assert (probes[0]["source_address"], probes[0]["round_trip_seconds"] > 0) == (
        CLIENT[version],
        True,
    )
    assert set(report.alarms) == {
        "port-closed",
        "port-rejected",
        "port-dropped",
        "host-unreachable",
        "name-server-dead",
    }
    assert "(ports 4,7)" in report.finding("port-dropped")["summary"]
    assert (report.exit_code, listener.out) == (1, "ready\n")


def test_a_failed_arp_is_unreachable_also_once_the_kernel_gives_up(lab):
    (node,) = lab.nodes(1)
    node.sysctl({"net.ipv4.neigh.eth0.retrans_time_ms": 50})
    (probe,) = node.report("probe", "10.0.0.9:1")["probes"]
    assert (probe["state"], probe["detail"]) == ("unreachable", "nothing on the link answers ARP")


@pytest.mark.full
def test_many_ports_at_a_low_file_limit_are_all_probed_and_none_is_accepted(lab):
    client, _, server = routed(lab)
    server.ip("route add local 10.2.0.0/24 dev lo", "route add 10.2.0.1 dev right table local")
    server.sysctl({"net.ipv4.conf.all.accept_local": 1})
    listener = listen(server, 1, 2)
    firewall(server, "input", "tcp dport 2 drop")
    prefix = ["prlimit", "--nofile=200", *UNPRIVILEGED]
    report = client.report("probe", "10.2.0.[2-201]", "-p", "2,1", "--timeout", 4, prefix=prefix)

    assert states(report) == ["dropped", "open"] * 200
    assert "10.2.0.[2-201] (port 2)" in report.finding("port-dropped")["summary"]
    assert listener.out == "ready\n"


def test_wait_outlasts_a_missing_name_and_a_closed_port_unseen(lab):
    client, _, server = routed(lab)
    waiting = client.start(*NETDIAG, "probe", "--wait", 600, "late:1").wait_for(
        "waiting for late:1"
    )
    client.write("hosts", [f"{SERVER[4]} late"])
    listener = listen(server, 1)

    assert waiting.succeeded().out.startswith("late:1 is open.\n")
    assert listener.out == "ready\n"
    assert client.report("probe", "--wait", 0.3, "late:2").alarms == {"port-closed": "error"}


@pytest.mark.parametrize(
    ("bound", "probed", "words"),
    [
        ("127.0.0.1@7", "n1:7", "listens on 127.0.0.1 only"),
        ("::@7", "n1:7", "listens on IPv6 only"),
        ("0.0.0.0@7", "[fd00::1]:7", "listens on IPv4 only"),
    ],
)
def test_a_local_port_names_its_process_and_address(lab, bound, probed, words):
    (node,) = lab.nodes(1)
    process = listen(node, bound)
    report = node.report("probe", probed, prefix=[])
    assert f"(pid {process.pid}) {words}" in report.finding("listens-on-other-address")["summary"]


def test_one_open_address_of_a_dual_stack_name_is_no_alarm(lab):
    client, _, server = routed(lab)
    listen(server, "0.0.0.0@1")
    report = client.report("probe", "server:1")

    assert {p["address"]: p["state"] for p in report["probes"]} == {
        SERVER[4]: "open",
        SERVER[6]: "closed",
    }
    assert (report.severities, report.exit_code) == ({"port-closed": "info"}, 0)


def test_without_half_open_it_says_so_and_connects_only_when_allowed(lab):
    (node,) = lab.nodes(1)
    listener = listen(node, 1)
    command = [sys.executable, "-c", WITHOUT_QUICKACK, "probe", "n1:1", "--json"]
    report = Report(node.run(*command))

    assert (states(report), report.exit_code, listener.out) == (["unknown"], 3, "ready\n")
    assert "cannot probe half-open" in report["not_run"][0]["reason"]
    assert states(Report(node.run(*command, "--full-connect"))) == ["open"]
