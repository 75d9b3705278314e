"""Verdicts on real hosts, judged by the worlds' answers and by real connections."""

import json
import sys
from pathlib import Path

import pytest

from tests.lab import without
from tests.lab.network import Report
from tests.lab.routed import listen
from tests.lab.worlds import WORLDS

# For each endpoint: the library's answers, which addresses really lead here, and whether a
# replay of the record concludes the same as the live host did.
CROSS_CHECK = """
import json, socket, sys
import netdiag
from netdiag.core.deadline import Deadline
from netdiag.commands.one_host.endpoints import diagnose_endpoints
from netdiag.engine.host.live import LiveSystem
from netdiag.engine.host.replay import ReplayedSystem, record_of
from netdiag.engine.resolution.endpoints import parse_endpoints

listener = socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True)

def arrives(address):
    try:
        socket.create_connection((address, listener.getsockname()[1]), timeout=0.1).close()
    except OSError:
        return False
    return True

endpoints = parse_endpoints(sys.argv[1:])
system = LiveSystem(Deadline(20))
live = diagnose_endpoints(system, endpoints)
replayed = diagnose_endpoints(ReplayedSystem(json.loads(json.dumps(record_of(system)))), endpoints)
assert (replayed.verdicts(), replayed.results) == (live.verdicts(), live.results)
for verdict in live.verdicts():
    for found in verdict.addresses:
        assert found.local == arrives(found.address), found
print(json.dumps(system.side_by_side(netdiag.is_this_host, sys.argv[1:])))
"""


def answers(entries):
    return [(entry["verdict"], entry["meant_for_this_host"]) for entry in entries]


@pytest.mark.parametrize("name", WORLDS)
def test_world(visit, name):
    spec, host = WORLDS[name], visit(name)
    endpoints = [case["endpoint"] for case in spec["endpoints"]]
    cross_check = host.start(sys.executable, "-c", CROSS_CHECK, *endpoints)
    report = host.report("check-endpoint", spec.get("joined_by", " ").join(endpoints))

    assert answers(report["endpoints"]) == answers(spec["endpoints"])
    assert [entry["input"] for entry in report["endpoints"]] == endpoints
    assert "trace-disagrees" not in report.severities
    meant = [case["meant_for_this_host"] for case in spec["endpoints"]]
    assert json.loads(cross_check.succeeded().out) == meant
    if spec.get("quiet"):
        assert (report.alarms, report.exit_code) == ({}, 0)
        assert host.report("whoami").alarms == {}


@pytest.mark.parametrize("lack", ["netlink,psutil", "netlink", "psutil"])
@pytest.mark.parametrize(
    "name",
    [
        "secondary-addresses",
        "local-routes",
        "nonlocal-bind",
        "ipv6-zones",
        "v4-mapped-and-dual-stack",
    ],
)
def test_verdicts_hold_without(visit, name, lack):
    cases = WORLDS[name]["endpoints"]
    arguments = ["check-endpoint", "--json", *(case["endpoint"] for case in cases)]
    report = Report(visit(name).run(sys.executable, Path(without.__file__), lack, *arguments))

    assert answers(report["endpoints"]) == answers(cases)
    assert ("netlink" in lack) == any("netlink" in check["reason"] for check in report["not_run"])
    assert report["status"] != "inconclusive"


@pytest.mark.parametrize("lack", ["netlink", "psutil", "netlink,psutil", "ipv6"])
def test_whoami_goes_on_without(visit, lack):
    host = visit("slurm-healthy")
    report = Report(host.run(sys.executable, Path(without.__file__), lack, "whoami", "--json"))

    assert (report["address"], report.alarms, report.exit_code) == ("10.20.0.42", {}, 0)
    assert (report["interfaces"] is None) == ("netlink" in lack) == bool(report["not_run"])


@pytest.mark.full
@pytest.mark.parametrize("lack", ["netlink", "psutil"])
def test_the_holder_of_a_port_is_named_without(lab, lack):
    (node,) = lab.nodes(1)
    holder = listen(node, 7000)
    tracker = ["tracker", "--workers=1", "--host=127.0.0.1", "--port=7000"]

    assert f"(pid {holder.pid})" in node.run(sys.executable, without.__file__, lack, *tracker).err


def test_odd_routes_and_addresses_are_placed_as_connections_find_them(visit):
    host = visit(
        "ipv6-zones",
        ip=[
            "route add local 198.51.100.0/24 dev lo table 7",
            "rule add to 198.51.100.0/24 lookup 7",
            "route add local 2001:db8:7::/64 dev lo",
            "route add prohibit 10.97.0.0/16",
            "link set eth1 down",
        ],
    )
    expected = {
        "198.51.100.7": False,
        "10.97.0.1": False,
        "10.20.0.255": False,
        "224.0.0.1": False,
        "ff02::1%eth0": False,
        "fe80::42": False,
        "10.22.0.42": True,
        "::": True,
        "::ffff:127.0.0.9": True,
        "127.1": True,
        "0": True,
    }
    found = json.loads(host.python(CROSS_CHECK, *expected))
    assert dict(zip(expected, found, strict=True)) == expected


@pytest.mark.parametrize(
    ("lines", "meant"),
    [
        pytest.param(["10.20.0.42 pool", "10.20.0.43 pool"], False, id="shared by hosts lines"),
        pytest.param(["10.20.0.42 cn042 pool.hpc.example.org"], False, id="an alias for a service"),
        pytest.param(["10.20.0.42 pool.hpc.example.org"], True, id="a name of its own"),
    ],
)
def test_a_mixed_name_is_own_only_where_this_host_alone_bears_it(visit, lines, meant):
    records = {"pool.hpc.example.org": ["10.20.0.42", "10.20.0.43"]}
    host = visit("slurm-healthy", hosts=lines, records=records)
    assert answers(host.report("check-endpoint", "pool")["endpoints"]) == [("mixed", meant)]
