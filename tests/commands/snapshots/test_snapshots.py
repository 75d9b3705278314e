import json
import re

import pytest

from netdiag import BadInput
from netdiag.commands.snapshots.meetings import read_meeting
from netdiag.core.codec import decode, encode
from netdiag.core.limits import MAX_SNAPSHOT_BYTES
from tests.checks.scenarios import ENDPOINT, SCENARIOS, node
from tests.lab.network import NETDIAG, ROOT, Report
from tests.lab.worlds import WORLDS, build

VERSION_1 = ROOT / "fixtures/snapshots/version-1.json"
COMPARE = """
import sys
from netdiag.core.deadline import Deadline
from netdiag.commands.one_host.endpoints import diagnose_endpoints
from netdiag.commands.one_host.route import diagnose_route
from netdiag.commands.one_host.whoami import diagnose_host
from netdiag.integrations.frameworks.catalog import all_frameworks
from netdiag.facts.spec import JobSpec
from netdiag.engine.host.live import LiveSystem
from netdiag.engine.host.replay import ReplayedSystem
from netdiag.commands.snapshots.redaction import redacted
from netdiag.commands.snapshots.snapshot import parse_snapshot, snapshot_text, take_snapshot
from netdiag.engine.resolution.endpoints import parse_endpoints

def results(system, texts):
    endpoints = diagnose_endpoints(system, parse_endpoints(texts))
    job = JobSpec(tuple(all_frameworks()))
    found = [diagnose_host(system, job), endpoints, diagnose_route(system, None)]
    verdicts = [(v.verdict, v.meant_for_this_host) for v in endpoints.verdicts()]
    return verdicts, [finding for one in found for finding in one.results.findings]

def replayed(snapshot):
    read = parse_snapshot(snapshot_text(snapshot), "file")
    return results(ReplayedSystem(read.answers), read.endpoints)

system = LiveSystem(Deadline(30))
snapshot = take_snapshot(system, parse_endpoints(sys.argv[1:]))
live, hidden = results(system, sys.argv[1:]), redacted(snapshot)
assert replayed(snapshot) == live
verdicts, findings = replayed(hidden)
assert (verdicts, [f[:2] for f in findings]) == (live[0], [f[:2] for f in live[1]]), findings
print(snapshot_text(hidden))
"""
CASES = {
    name: (spec, [case["endpoint"] for case in spec["endpoints"]]) for name, spec in WORLDS.items()
}
CASES["names in side files"] = (
    node(
        host_conf=["multi on", "trim .proxy.corp"], nsswitch_conf=["hosts: files dns # proxy.corp"]
    ),
    ["cn043"],
)
for name, scenario in SCENARIOS.items():
    words = [
        word for word in scenario.command.split()[1:] if word not in ("--expect", "local", "remote")
    ]
    CASES[name] = scenario.world, words or ["localhost"]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.full
def test_snapshots_and_redacted_ones_give_the_live_findings(lab, name):
    spec, endpoints = CASES[name]
    host = build(lab, spec)
    secrets = {"https_proxy": "http://me:SECRET@proxy.corp:3128", "AWS_SECRET": "SECRET"}
    text = host.python(COMPARE, *endpoints, env=secrets)

    addresses = [a.partition("/")[0] for own in spec["interfaces"].values() for a in own]
    originals = [
        *addresses,
        *spec.get("name_servers", ()),
        *spec.get("records", ()),
        "SECRET",
        "proxy.corp",
        str(host.folder),
    ]
    originals += [spec["hostname"]] * (spec["hostname"] != "localhost")
    assert [
        word
        for word in originals
        if re.search(rf"(?<![\w:])(?<!\d\.){re.escape(word)}(?![\w:])", text)
    ] == []


@pytest.mark.full
def test_the_commands_answer_from_the_file_alone(lab, visit):
    pod, elsewhere = visit("volcano-record-absent"), lab.host("elsewhere")
    pod.netdiag("snapshot", ENDPOINT, "-o", file := lab.folder / "pod.json").succeeded()
    for command in (["whoami"], ["check-endpoint", ENDPOINT], ["resolve", ENDPOINT], ["route"]):
        live, replayed = pod.report(*command), elsewhere.report(*command, "--from", file)
        assert (replayed.severities, replayed.exit_code) == (live.severities, live.exit_code)

    unasked = elsewhere.report(
        "check-endpoint", "--from", file, "other.job", "10.9.9.9", "192.168.15.246"
    )
    assert ([e["verdict"] for e in unasked["endpoints"]], unasked.exit_code) == (
        ["unknown", "unknown", "local"],
        3,
    )


def test_version_1_opens(netdiag):
    report = json.loads(netdiag("check-endpoint", "--from", VERSION_1, "--json").stdout)
    assert [finding["id"] for finding in report["findings"]] == ["own-name-not-in-dns"]
    assert (
        json.loads(netdiag("whoami", "--from", VERSION_1, "--json").stdout)["address"]
        == "192.168.15.246"
    )


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: text[:3000], "cut short"),
        (lambda text: text.replace('"netdiag_snapshot": 1', '"netdiag_snapshot": 2'), "newer than"),
        (lambda text: text.replace('"192.168.15.246"]', '"POD"]'), "damaged entry"),
        (lambda text: text + " " * MAX_SNAPSHOT_BYTES, "limit of 64 MiB"),
        (lambda text: "{}", "has no `netdiag_snapshot`"),
        (lambda text: "hello", "is no snapshot"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_reason(netdiag, damage, reason):
    done = netdiag("whoami", "--from", "-", input=damage(VERSION_1.read_text()))
    assert (done.returncode, reason in done.stderr) == (2, True), done.stderr


@pytest.mark.full
def test_a_saved_preflight_is_compared_again(lab):
    nodes, folder = lab.nodes(2), lab.folder / "saved"
    nodes[1].env["GLOO_SOCKET_IFNAME"] = "ib0"
    command = [
        *NETDIAG,
        "preflight",
        "--hosts",
        "n1,n2",
        "--for",
        "gloo",
        "--json",
        "--save",
        folder,
    ]
    live, _ = [Report(process.finished()) for process in [node.start(*command) for node in nodes]]
    again = lab.hub.report("preflight", "--from", folder)

    assert (again, again.exit_code) == (live, 1)
    assert json.loads((folder / "verdict.json").read_text()) == live
    assert lab.hub.report("whoami", "--from", folder / "node-n2-10.0.0.2.json")["hostname"] == "n2"


def test_an_address_that_was_edited_into_a_short_form_is_refused(netdiag):
    text = VERSION_1.read_text().replace('"127.0.0.1"', '"127.1"')
    assert "damaged entry" in netdiag("whoami", "--from", "-", input=text).stderr


MEETING_1 = ROOT / "fixtures/meetings/version-1"


def test_a_meeting_of_format_1_opens_whole(netdiag):
    report = json.loads(netdiag("preflight", "--from", MEETING_1, "--mesh", "--json").stdout)
    stored = json.loads((MEETING_1 / "meeting.json").read_text())

    def is_within(old, new):
        if isinstance(old, dict):
            return all(key in new and is_within(old[key], new[key]) for key in old)
        return all(map(is_within, old, new)) if isinstance(old, list) else old == new

    for saved in stored["nodes"]:  # The version of torch now stands in each prediction.
        version = saved.pop("torch")
        for prediction in saved["predictions"]:
            prediction["version"] = version
    assert is_within(stored, {"netdiag_meeting": 1, **encode(read_meeting(str(MEETING_1)))})
    assert [finding["id"] for finding in report["findings"]] == [
        "framework-address-unusable",
        "master-addr-unusable",
    ]


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ('"host": "127.0.1.1"', '"host": "n2"'),
        ('"name": "gloo"', '"name": "mercury"'),
        ('"target": 1', '"target": 3'),
        ('"min_nodes": 3', f'"min_nodes": {10**12}'),
        ('"waited": ', '"waited": NaN, "was": '),
    ],
)
def test_a_meeting_that_was_edited_is_refused(tmp_path, good, bad):
    text = (MEETING_1 / "meeting.json").read_text()
    (tmp_path / "meeting.json").write_text(text.replace(good, bad))
    with pytest.raises(BadInput, match="damaged"):
        read_meeting(str(tmp_path))


@pytest.mark.parametrize("lacking", ["_IFNAME", "nccl.conf", "MASTER_PORT"])
def test_an_answer_that_the_snapshot_lacks_does_not_read_as_unset(lab, netdiag, lacking):
    whole = json.loads(lab.nodes(1)[0].netdiag("snapshot").out)
    cut = whole | {"answers": [a for a in whole["answers"] if lacking not in a["ask"][-1]]}
    before, after = (
        netdiag("whoami", "--for=gloo,nccl", "--from=-", "--json", input=json.dumps(snapshot))
        for snapshot in (whole, cut)
    )
    assert (before.returncode, after.returncode) == (0, 3)
    assert lacking in json.dumps(json.loads(after.stdout)["not_run"])


@pytest.mark.parametrize("value", [None, 1, "a", ["a"]])
def test_each_arm_of_a_union_is_decoded(value):
    assert encode(decode(int | str | tuple[str, ...] | None, value)) == value
