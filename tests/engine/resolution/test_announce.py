import pytest

ANNOUNCE = "import netdiag, sys; print(netdiag.address_to_announce(peer=sys.argv[1] or None))"
TWO = {"eth0": ["10.1.0.5/24"], "eth1": ["10.2.0.5/24"]}
POLICY = ["route add default via 10.2.0.1 table 9", "rule add to 10.0.0.0/8 lookup 9"]


@pytest.mark.parametrize(
    ("setup", "address"),
    [
        pytest.param({"interfaces": TWO, "gateway": "10.1.0.1"}, "10.1.0.5", id="default route"),
        pytest.param(
            {"interfaces": TWO, "gateway": "10.1.0.1", "ip": POLICY}, "10.2.0.5", id="policy rule"
        ),
        pytest.param(
            {"interfaces": TWO, "files": {"hosts": ["10.2.0.5 n1"]}}, "10.2.0.5", id="hostname"
        ),
        pytest.param(
            {"interfaces": TWO, "files": {"hosts": ["10.9.9.9 n1"]}},
            "10.1.0.5",
            id="stale hostname",
        ),
        pytest.param(
            {"interfaces": {"docker0": ["172.17.0.1/16"], **TWO}}, "10.1.0.5", id="docker0 first"
        ),
        pytest.param(
            {"interfaces": {"lo": ["10.200.0.1/32"], **TWO}}, "10.1.0.5", id="virtual address on lo"
        ),
        pytest.param(
            {"interfaces": TWO, "ip": ["link set eth0 down"]}, "10.2.0.5", id="first link down"
        ),
        pytest.param(
            {"interfaces": {"eth0": ["10.1.0.5/8"]}, "gateway": "10.1.0.1"}, "10.1.0.5", id="10/8"
        ),
        pytest.param(
            {"interfaces": {"eth0": ["fd00::5/64"]}, "gateway": "fd00::1"},
            "fd00::5",
            id="IPv6 only",
        ),
        pytest.param({"interfaces": {"eth0": ["169.254.3.3/16"]}}, None, id="link-local only"),
        pytest.param({}, None, id="loopback only"),
    ],
)
@pytest.mark.full
def test_address_to_announce(lab, setup, address):
    host = lab.host("n1", **setup)
    done = host.netdiag("whoami", "--address")

    assert (done.out, done.returncode) == ((f"{address}\n", 0) if address else ("", 1))
    assert ("no-usable-address" in done.err) == (address is None)
    assert host.python(ANNOUNCE, "") == f"{address}\n"


def test_a_peer_decides_the_address_and_route_agrees(lab):
    host = lab.host("n1", TWO, files={"hosts": ["10.2.0.9 peer"]})

    assert (
        host.python(ANNOUNCE, "peer:1")
        == host.netdiag("route", "--address", "peer").out
        == "10.2.0.5\n"
    )
    for unreachable in ("10.3.0.9", "nobody"):
        assert host.python(ANNOUNCE, unreachable) == "None\n"
        done = host.netdiag("route", "--address", unreachable)
        assert (done.out, done.returncode) == ("", 1)


def test_route_follows_policy_rules_and_sends_nothing(lab):
    host = lab.host(
        "n1", TWO, gateway="10.1.0.1", ip=POLICY, sysctls={"net.ipv6.conf.default.disable_ipv6": 1}
    )
    report = host.report("route")

    chosen = {
        "source_address": "10.2.0.5",
        "interface": "eth1",
        "gateway": "10.2.0.1",
        "error": None,
    }
    assert report["routes"][0] == {"destination": "10.255.255.255", **chosen}
    assert report["routes"][1]["source_address"] is None
    assert "10.1.0.5" in report.finding("route-sources-differ")["summary"]
    assert host.sh("cat /sys/class/net/eth?/statistics/tx_packets").split() == ["0", "0"]
