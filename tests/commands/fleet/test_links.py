"""`fleet --since`, PCIe links and `--prometheus`."""

import json
import os

import pytest

from netdiag.checks.nodes.link_history import check_since
from netdiag.checks.nodes.pcie import check_pcie
from netdiag.commands.fleet.run import Survey
from netdiag.commands.fleet.saved import FILE, FORMAT
from netdiag.engine.host.answers import LinkCounter, LinkHardware, LinkState
from netdiag.engine.host.links import read_link_hardware
from netdiag.facts.links import HostLinks, LinkReading
from netdiag.facts.node_facts import PeerResults
from tests.commands.fleet.shaping import blamed, run_fleet, through_nsenter
from tests.lab.needs import need_tool
from tests.lab.network import ROOT
from tests.lab.routed import firewall
from tests.lab.services import wait_for_port
from tests.nccl.cluster import add_dead_end, add_network, flap, set_speed
from tests.rdma.trees import device, install, write

HOUR = 3600


def port(is_up=True, downs=5, number=0, gigabits=400, kind="card", **errors):
    counters = {"symbol_error": 50, "port_rcv_errors": 0, "local_ack_timeout_err": 9} | errors
    return LinkReading(
        "mlx5_0:1",
        LinkState(is_up, downs, number),
        LinkHardware(kind, gigabits),
        tuple(LinkCounter(*item) for item in counters.items()),
    )


# Each row has the port in two runs, the seconds between them, and the finding.
CHANGES = {
    "nothing": (port(), port(), HOUR, None),
    "a flap, with its errors": (port(), port(downs=6, symbol_error=9000), HOUR, "link-flapping"),
    "a counter was reset": (port(), port(downs=1, symbol_error=0), HOUR, None),
    "the driver was reloaded": (port(downs=1), port(downs=2, number=9), HOUR, None),
    "it has come up": (port(is_up=False), port(downs=6), HOUR, None),
    "it has gone down": (port(), port(is_up=False, downs=6), HOUR, "link-down"),
    "it has vanished": (port(), None, HOUR, "link-down"),
    "a pod has taken the function": (port(kind="function"), None, HOUR, None),
    "half the lanes": (port(), port(gigabits=200), HOUR, "link-slower"),
    "its speed is unknown": (port(), port(gigabits=0), HOUR, None),
    "symbol errors within the standard": (port(), port(symbol_error=900), 24 * HOUR, None),
    "symbol errors above it": (port(), port(symbol_error=900), HOUR, "link-errors-grew"),
    "damaged packets": (port(), port(port_rcv_errors=40), HOUR, "link-errors-grew"),
    "a job was killed": (port(), port(local_ack_timeout_err=60), 20, None),
    "steady loss": (port(), port(local_ack_timeout_err=9000), HOUR, "link-errors-grew"),
}


def findings_between(before, after, seconds, machine="boot 1"):
    now = HostLinks("n1", machine, seconds, (after,) if after else ())
    blames = check_since([HostLinks("n1", "boot 1", 0, (before,))], [now])
    return [(blame.finding.id, blame.finding.severity, blame.nodes) for blame in blames]


@pytest.mark.parametrize(("before", "after", "seconds", "finding"), CHANGES.values(), ids=CHANGES)
def test_what_counts_as_a_change(before, after, seconds, finding):
    expected = [(finding, "warning", ("n1",))] if finding else []
    assert findings_between(before, after, seconds) == expected
    survives_a_reboot = finding in ("link-down", "link-slower")
    assert findings_between(before, after, seconds, "boot 2") == (
        expected if survives_a_reboot else []
    )


@pytest.mark.full
def test_real_changes_between_two_runs(lab):
    n1, n2, _, n4, n5 = nodes = lab.nodes(5)
    add_network(nodes, "data0", "10.6.0")
    add_dead_end(n1, "veth12ab")
    counter = n5.folder / "crc"
    counter.write_text("0\n")
    n5.sh(f"mount --bind {counter} /sys/class/net/eth0/statistics/rx_crc_errors")
    rolling = ["--since", lab.folder / "kept", "--save", lab.folder / "kept"]
    first = run_fleet(nodes, *rolling)
    assert (first.exit_code, "run this command again" in first["not_run"][0]["reason"]) == (0, True)
    saved_first = lab.hub.netdiag("fleet", "--from", lab.folder / "kept")
    assert "it takes a second run to show a link that flaps" in saved_first.out.splitlines()[0]

    n1.ip("link delete veth12ab")
    flap(n2), flap(n2)
    lab.hub.ip("link set n3-data0 down")
    set_speed(n4, "eth0", 1)
    counter.write_text("700\n")
    report = run_fleet(nodes, *rolling, "--ignore=node-differs")

    assert blamed(report) == {
        "n2": ["link-flapping"],
        "n3": ["link-down"],
        "n4": ["link-slower"],
        "n5": ["link-errors-grew"],
    }
    assert report.finding("link-flapping")["evidence"][0].startswith(
        "eth0 on n2 went down twice in"
    )
    assert "keep jobs off n2." in " ".join(report.finding("link-flapping")["fix"].split("\n# "))
    assert report.finding("link-down")["summary"].startswith("data0 on n3 ")
    assert (report.exit_code, set(report.alarms.values())) == (0, {"warning"})
    again = lab.hub.netdiag("fleet", "--from", lab.folder / "kept", "--strict", "--bad")
    assert again.out == "n[2-5]\n"
    assert run_fleet(nodes, *rolling).alarms == {}


def saved(folder, time, *links):
    survey = Survey(("n1",), PeerResults(()), links=(HostLinks("n1", "m", time, links),), time=time)
    folder.mkdir()
    (folder / FILE).write_text(FORMAT.text_of(survey))
    return folder


def test_two_saved_runs_and_folders_that_will_not_do(netdiag, tmp_path):
    old, new = saved(tmp_path / "old", 1, port()), saved(tmp_path / "new", HOUR, port(downs=8))

    assert "went down 3 times in 60 min" in netdiag("fleet", "--from", new, "--since", old).stdout
    for since, words in ((new, "Swap the two folders"), ("nowhere", "Cannot read nowhere")):
        refused = netdiag("fleet", "--from", old, "--since", since)
        assert (refused.returncode, words in refused.stderr) == (2, True)
    released = ROOT / "fixtures/fleets/slow-node"
    report = json.loads(netdiag("fleet", "--json", "--from", new, "--since", released).stdout)
    assert {"check": "the comparison with the earlier run", "needed": True}.items() <= next(
        gap for gap in report["not_run"] if "comparison" in gap["check"]
    ).items()


def pci_tree(*devices):
    """Each device has its current and its greatest speed and width, from the CPU down."""
    files, folder = {}, "sys/devices/pci0000:00"
    for bus, (speed, width, top_speed, top_width) in enumerate(devices):
        folder += f"/0000:{bus:02x}:00.0"
        files |= {
            f"{folder}/current_link_speed": f"{speed} GT/s PCIe" if speed else "Unknown",
            f"{folder}/current_link_width": width,
            f"{folder}/max_link_speed": f"{top_speed} GT/s PCIe",
            f"{folder}/max_link_width": top_width,
        }
    return files, folder


def add_card(root, *devices):
    files, folder = pci_tree(*devices)
    write(root, files)
    link = root / "sys/class/infiniband/mlx5_0/device"
    for file in link.glob("*"):
        file.rename(root / folder / file.name)
    if link.exists():
        link.rmdir()
    link.parent.mkdir(parents=True, exist_ok=True)
    os.symlink(root / folder, link)


GEN5, HALF = (32.0, 16, 32.0, 16), (32.0, 8, 32.0, 16)
SLOTS = {
    "as fast as both allow": ([GEN5, GEN5], []),
    "a new card in an old slot": ([(16.0, 16, 16.0, 16), (16.0, 16, 32.0, 16)], []),
    "an old card behind a new switch": ([GEN5, GEN5, (8.0, 8, 32.0, 16), (8.0, 8, 8.0, 8)], []),
    "half the lanes": ([HALF, HALF], ["0000:01:00.0"]),
    "the slowest speed": ([(2.5, 16, 32.0, 16)] * 2, ["0000:01:00.0"]),
    "a narrow link above the switch": ([HALF, HALF, GEN5, GEN5], ["0000:01:00.0"]),
    "a virtual machine shows no slot": ([HALF], []),
    "a virtual function has no link": ([GEN5, (None, 0, 32.0, 16)], []),
}


@pytest.mark.parametrize(("devices", "degraded"), SLOTS.values(), ids=SLOTS)
def test_which_pcie_links_are_degraded(tmp_path, devices, degraded):
    add_card(tmp_path, *devices)
    link = port()._replace(hardware=read_link_hardware("mlx5_0:1", str(tmp_path)))
    blames = check_pcie([HostLinks("n1", "m", 0, (link,))])
    assert [blame.finding.fix.split()[-1] for blame in blames] == degraded


@pytest.mark.full
def test_fleet_names_the_card_with_a_narrow_link(lab):
    nodes = lab.nodes(2)
    for node, slot in zip(nodes, (GEN5, HALF), strict=True):
        add_card(install(node, device("mlx5_0")), slot, slot)
    report = run_fleet(nodes, "--for=gloo")

    assert blamed(report) == {"n2": ["pcie-link-degraded"]}
    assert "mlx5_0:1 on n2" in report.finding("pcie-link-degraded")["summary"]


def test_a_hosts_name_stays_text_in_the_metrics(netdiag, tmp_path):
    name = 'a"b\\c\nd'
    (tmp_path / FILE).write_text(FORMAT.text_of(Survey((name,), PeerResults(()))))
    netdiag("fleet", "--from", tmp_path, "--prometheus", "out.prom")

    lines = (tmp_path / "out.prom").read_text().splitlines()
    assert r'netdiag_fleet_verdict{host="a\"b\\c\\nd",verdict="unchecked"} 1' in lines


@pytest.mark.full
def test_node_exporter_reads_the_metrics(lab):
    nodes = lab.nodes(3)
    firewall(nodes[1], "input", "tcp flags syn / syn,ack reject with tcp reset")
    (folder := lab.folder / "metrics").mkdir()
    flags = [*through_nsenter(nodes), "--prometheus", folder / "netdiag.prom"]
    assert lab.hub.netdiag("fleet", *flags, prefix=()).returncode == 1
    lab.hub.start(
        need_tool("node-exporter/usr/bin/prometheus-node-exporter"),
        *("--web.listen-address=127.0.0.1:9100", "--collector.disable-defaults"),
        *("--collector.textfile", f"--collector.textfile.directory={folder}"),
    )
    wait_for_port(lab.hub, "127.0.0.1:9100")
    fetch = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:9100/metrics').read().decode())"
    lines = lab.hub.python(fetch).splitlines()

    assert "node_textfile_scrape_error 0" in lines
    assert [line for line in lines if line.startswith("netdiag") and line.endswith(" 1")] == [
        'netdiag_fleet_finding{host="n2",id="node-unreachable",severity="error"} 1',
        'netdiag_fleet_verdict{host="n1",verdict="good"} 1',
        'netdiag_fleet_verdict{host="n2",verdict="bad"} 1',
        'netdiag_fleet_verdict{host="n3",verdict="good"} 1',
    ]
    assert any(line.startswith("netdiag_fleet_last_run_timestamp_seconds ") for line in lines)
