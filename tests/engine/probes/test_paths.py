"""Hops, the path MTU, raw SYNs and duplicate addresses."""

import pytest

from tests.lab.routed import ROUTER, SERVER, firewall, listen, routed

pytestmark = pytest.mark.parametrize("version", [4, pytest.param(6, marks=pytest.mark.full)])
NO_TOO_BIG = ["icmp type destination-unreachable drop", "icmpv6 type packet-too-big drop"]


def probe(client, version, port, *flags, **options):
    report = client.report("probe", SERVER[version], port, *flags, **options)
    return report, report["probes"][0]


def test_a_narrow_link_that_says_so_is_no_fault(lab, version):
    client, router, server = routed(lab)
    listener = listen(server, 1)
    router.ip("link set right mtu 1400")
    report, found = probe(client, version, 1, "--path")

    assert (found["hops"], found["path_mtu"]) == ([ROUTER[version], SERVER[version]], 1400)
    assert (report["findings"], report.exit_code, listener.out) == ([], 0, "ready\n")


@pytest.mark.parametrize("udp", ["passes", "is filtered"])
def test_a_black_hole_is_found_and_its_fix_cures_it(lab, version, udp):
    client, router, server = routed(lab)
    listen(server, 1)
    router.ip("link set right mtu 1376")
    firewall(router, "output", *NO_TOO_BIG)
    if udp == "is filtered":
        firewall(server, "input", "meta l4proto udp drop")
        client.sh("echo 0 0 > /proc/sys/net/ipv4/ping_group_range")
    report, found = probe(client, version, 1, "--path", "--timeout", 30)

    assert (report.alarms, found["state"], found["path_mtu"]) == (
        {"mtu-black-hole": "error"},
        "open",
        1376,
    )
    client.sh(report.finding("mtu-black-hole")["fix"])
    assert probe(client, version, 1, "--path", "--timeout", 30)[0].exit_code == 0


def test_where_packets_stop_and_an_mtu_that_cannot_be_measured(lab, version):
    client, router, _ = routed(lab)
    firewall(router, "forward", "drop")
    report, found = probe(client, version, 1, "--path", "--timeout", 5)

    assert (found["hops"], found["path_mtu"]) == ([ROUTER[version]], None)
    assert f"after hop 1, {ROUTER[version]}" in report.finding("port-dropped")["summary"]
    assert "path MTU" in report["not_run"][0]["check"]


def test_a_raw_syn_shows_who_answered_and_follows_policy_rules(lab, version):
    client, router, server = routed(lab)
    listener = listen(server, 1, 2)
    firewall(router, "forward", "tcp dport 2 reject with tcp reset")
    for default in ("0.0.0.0/0 via 10.1.0.1", "::/0 via fd00:1::1"):
        client.ip(f"route del {default}", f"route add {default} table 9")
    client.sh("ip rule add lookup 9; ip -6 rule add lookup 9")
    report, _ = probe(client, version, "1-3", "--syn", prefix=[])

    assert [p["syn"] for p in report["probes"]] == [
        {"flags": "SA", "ttl": 63, "mss": 1460 if version == 4 else 1440},
        {"flags": "RA", "ttl": 64, "mss": None},
        {"flags": "RA", "ttl": 63, "mss": None},
    ]
    assert ":2 comes from the gateway" in report.finding("answered-by-gateway")["summary"]
    assert listener.out == "ready\n"
    assert list(client.folder.glob(".*")) == []  # scapy's caches, in the home directory


@pytest.mark.full
def test_two_machines_with_one_address(lab, version):
    n1, n2, n3 = lab.nodes(3)
    second, third = (f"10.0.0.{n}" if version == 4 else f"fd00::{n}" for n in (2, 3))
    listen(n2, 1), listen(n3, 1)
    assert n1.report("probe", "--arp", second, 1, prefix=[]).exit_code == 0
    assert n2.report("probe", "--arp", "--strict", second, 1, prefix=[]).exit_code == 0

    n3.ip(f"address add {second}/{24 if version == 4 else 64} dev eth0")
    report = n1.report("probe", "--arp", second, third, "-p", 1, prefix=[])
    assert report.alarms == {"duplicate-address": "warning"}
    assert [len(p["mac_addresses"]) for p in report["probes"]] == [2, 1]
    assert n2.report("probe", "--arp", second, 1, prefix=[]).alarms == {
        "duplicate-address": "error"
    }

    unprivileged = n1.report("probe", "--syn", "--arp", third, 1)
    assert ["CAP_NET_RAW" in check["reason"] for check in unprivileged["not_run"]] == [True, True]
    assert unprivileged.exit_code == 3
