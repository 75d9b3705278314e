import itertools
import json
import re

import pytest

from netdiag.commands.one_host.endpoints import diagnose_endpoints
from netdiag.commands.one_host.frameworks import for_frameworks
from netdiag.commands.one_host.whoami import diagnose_host
from netdiag.commands.snapshots.origin import open_origin
from netdiag.commands.snapshots.pasted_system import PastedSystem
from netdiag.commands.snapshots.script import script_for
from netdiag.commands.snapshots.transcript import parse_transcript
from netdiag.engine.host.answers import Interface, InterfaceAddress
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.endpoints import parse_endpoints
from netdiag.engine.resolution.verdicts import judge
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import all_frameworks
from tests.checks.scenarios import ENDPOINT, PEER, POD
from tests.lab.needs import need_program
from tests.lab.network import ROOT
from tests.lab.worlds import WORLDS

PATH = ROOT / "fixtures/transcripts/volcano.md"
REPORT = PATH.read_text()
PROMPT = f"(base) root@{POD}:/app# "
SPELLINGS = {
    "as it is": REPORT,
    "busybox": REPORT.replace(PROMPT, "/ # "),
    "bare root prompt": REPORT.replace(PROMPT, "# "),
    "no prompt": REPORT.replace(PROMPT, ""),
    "red hat": REPORT.replace(PROMPT, "[me@pod ~]$ "),
    "kubectl": REPORT.replace(PROMPT, "me@laptop ~ % kubectl -n ml exec -it pod -- "),
    "colours": REPORT.replace(
        PROMPT, f"\x1b]0;title\x07\x1b[01;32mroot@{POD}\x1b[00m:\x1b[01;34m/app\x1b[00m# "
    ),
    "quoted": re.sub("(?m)^", "> ", REPORT),
    "indented": re.sub("(?m)^", "    ", REPORT.replace("```", "")),
    "a block for each": re.sub(rf"{re.escape(PROMPT)}(.*)\n", "```\n\n`\\1`:\n\n```text\n", REPORT),
    "fences as in a chat": REPORT.replace("```\n(", "```(").replace("\n```", "```"),
    "a blank command": REPORT + "$ '\t'\n",
    "hostname only in the prompt": REPORT.replace(f"hostname\n{POD}\n", "ls\n"),
    "CRLF and UTF-16": REPORT.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_the_volcano_report(tmp_path, name):
    text = SPELLINGS[name]
    (path := tmp_path / "report").write_bytes(text if isinstance(text, bytes) else text.encode())
    origin = open_origin(str(path))
    config = read_config(origin.system)
    own, peer = (judge(origin.system, config, name) for name in (ENDPOINT, PEER))

    assert (own.verdict, own.meant_for_this_host, peer.meant_for_this_host) == (
        "unknown",
        True,
        False,
    )
    assert (origin.endpoints, own.own.entry.line.number) == ((ENDPOINT,), 4)


def test_it_says_what_it_found_and_what_to_ask_for(netdiag):
    done = netdiag("check-endpoint", "--from", PATH, "--json")
    source = json.loads(done.stdout)["from"]

    assert (done.returncode, source["found"][:3]) == (
        3,
        ["hostname", "cat /etc/hosts", "cat /etc/resolv.conf"],
    )
    assert source["ask_for"] == ["ip addr", "ip route", f"getent ahosts {ENDPOINT}"]
    for command in ("whoami", "resolve", "route", "check-endpoint --job --for torchrun"):
        done = netdiag(*command.split(), "--from", PATH, "--json")
        report = json.loads(done.stdout)
        assert (done.returncode, report["status"]) == (3, "inconclusive"), report
        assert {finding["severity"] for finding in report["findings"]} <= {"info"}


@pytest.mark.parametrize("said", ["{}: Name or service not known", "bad address '{}'"])
def test_a_failed_ping_shows_that_the_name_does_not_resolve(netdiag, said):
    more = f"$ ping -c1 {ENDPOINT}\nping: {said.format(ENDPOINT)}\n$ ip a\nsh: ip: not found\n"
    report = json.loads(
        netdiag("check-endpoint", "--from", "-", "--json", input=REPORT + more).stdout
    )

    assert [finding["id"] for finding in report["findings"]] == ["own-name-not-in-dns"]
    assert report["from"]["ask_for"] == ["hostname -I"]


@pytest.mark.full
def test_the_script_looks_up_the_jobs_hosts_by_itself(visit):
    pod = visit("volcano-record-absent", env={"VC_SH_0_HOSTS": f"{ENDPOINT},{PEER}"})
    pod.sh("python -m netdiag snapshot --script | sh > transcript")

    assert "own-name-not-in-dns" in pod.report("check-endpoint", "--from", "transcript").alarms
    assert "whether DNS does is unknown" in pod.netdiag("whoami", "--from", "transcript").out


def alarms_in(text, endpoints):
    system = PastedSystem(parse_transcript(text))
    listed = for_frameworks(
        system, diagnose_endpoints(system, endpoints), [], JobSpec(tuple(all_frameworks()))
    )
    findings = (
        *diagnose_host(system, JobSpec(tuple(all_frameworks()))).results.findings,
        *listed.results.findings,
    )
    return {finding.id for finding in findings if finding.severity != "info"}


@pytest.mark.parametrize("name", WORLDS)
def test_leaving_commands_out_of_a_transcript_raises_no_new_alarm(visit, name):
    host, written = visit(name), [case["endpoint"] for case in WORLDS[name]["endpoints"]]
    endpoints = parse_endpoints(written)
    whole = host.run("sh", "-c", script_for(endpoints)).out
    sections, known = re.split(r"(?m)^(?=\$ )", whole), alarms_in(whole, endpoints)
    if "own-name-not-in-dns" in known:
        known.add("name-unresolved")  # as true, but it says less
    kinds = ("cat /etc/hosts", "cat /etc/resolv", "ip addr", "ip route", "getent")
    for size in range(1, len(kinds) + 1):
        for left_out in itertools.combinations(kinds, size):
            text = "".join(part for part in sections if not part[2:].startswith(left_out))
            assert alarms_in(text, endpoints) <= known, left_out


@pytest.mark.parametrize(
    "text",
    [
        "$ ip a\n3: eth0@if9: <BROADCAST,UP,LOWER_UP> mtu 9001 state UP\n    inet 10.1.2.3/24 "
        "scope global eth0\n",
        "$ ifconfig\neth0: flags=4163<UP,BROADCAST,RUNNING>  mtu 9001\n  inet 10.1.2.3  netmask "
        "255.255.255.0\n",
        "eth0      Link encap:Ethernet\n  inet addr:10.1.2.3  Bcast:0.0.0.0  "
        "Mask:255.255.255.0\n  UP RUNNING  MTU:9001\n",
    ],
)
def test_interfaces(text):
    assert parse_transcript(text).interfaces == [
        Interface("eth0", (InterfaceAddress("10.1.2.3", 24),), 9001, "up")
    ]


@pytest.mark.parametrize("shell", ["busybox", "dash"])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name == "volcano-record-stale" else pytest.mark.full)
        for name in WORLDS
    ],
)
def test_the_script_gives_the_live_verdicts_where_it_holds_the_facts(visit, name, shell):
    host, cases = visit(name), WORLDS[name]["endpoints"]
    endpoints = [case["endpoint"] for case in cases]
    host.netdiag("snapshot", "--script", *endpoints, "-o", "script").succeeded()
    program, path = need_program(shell), host.env["PATH"]
    if shell == "busybox":  # and nothing else
        host.sh(f"mkdir bin; {program} --install -s bin")
        program, path = "bin/sh", "bin"
    host.sh(f"PATH={path} {program} script > transcript")
    found = host.report("check-endpoint", "--from", "transcript", *endpoints)["endpoints"]

    for entry, case in zip(found, cases, strict=True):
        assert entry["verdict"] in (case["verdict"], "unknown"), entry
        assert (
            entry["verdict"] == "unknown"
            or entry["meant_for_this_host"] == case["meant_for_this_host"]
        )
    assert shell == "busybox" or "unknown" not in [entry["verdict"] for entry in found]
