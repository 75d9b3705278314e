"""The contract of the diagnostic commands, on real hosts."""

import os
import pty
import re
import signal
import sys

import pytest

from netdiag.core.limits import MAX_FILE_BYTES, MAX_LOOKUPS_IN_FLIGHT
from tests.checks.scenarios import ENDPOINT, PEER, POD_FQDN, node
from tests.lab.network import LOCALHOST, NETDIAG, Report, until
from tests.lab.worlds import WORLDS, build

PUBLISHED = WORLDS["volcano-record-present"]["records"]
# Left to itself, glibc would wait five minutes here.
FOR_EVER = [
    "nameserver 10.100.0.10",
    "search default.svc.cluster.local",
    "options ndots:5 timeout:30 attempts:5",
]


@pytest.mark.parametrize("before", ["volcano-record-absent", "volcano-record-stale"])
def test_wait_ends_when_the_record_arrives(visit, before):
    pod = visit(before)
    waiting = pod.start(*NETDIAG, "check-endpoint", "--json", "--wait", 600, ENDPOINT, PEER)
    waiting.wait_for(f"waiting for {ENDPOINT}")
    pod.dns.publish(PUBLISHED)
    report = Report(waiting.finished())

    assert [entry["verdict"] for entry in report["endpoints"]] == ["local", "remote"]
    assert (report.alarms, report.exit_code) == ({}, 0)


def test_wait_that_runs_out_still_names_the_cause(visit):
    report = visit("volcano-record-absent").report("check-endpoint", "--wait", 0.6, ENDPOINT)
    assert (report.alarms, report.exit_code) == ({"own-name-not-in-dns": "error"}, 1)


@pytest.mark.full
def test_with_every_server_dead_each_command_ends_with_what_it_could_learn(visit):
    pod = visit("volcano-dns-silent", resolv_conf=FOR_EVER)
    many = ",".join(f"pod-{number}.job" for number in range(300))
    commands = [
        ["check-endpoint", many, ENDPOINT, POD_FQDN],
        ["resolve", PEER],
        ["route", PEER],
        ["whoami"],
    ]
    running = [pod.start(*NETDIAG, *command, "--json", "--timeout", 7) for command in commands]
    endpoints, resolved, route, whoami = (Report(process.finished(40)) for process in running)

    last = [(e["verdict"], e["meant_for_this_host"]) for e in endpoints["endpoints"][-3:]]
    assert last == [("unknown", False), ("unknown", True), ("local", True)]
    assert endpoints.alarms == resolved.alarms == route.alarms == {"name-server-dead": "error"}
    assert (resolved["verdict"], resolved["trace"][1]["status"]) == ("unknown", "silent")
    assert (whoami["address"], whoami.alarms) == ("192.168.15.246", {"name-server-dead": "warning"})
    assert "still waiting" in running[0].err


def test_too_short_a_deadline_is_inconclusive_not_an_alarm(visit):
    report = visit("volcano-dns-silent", resolv_conf=FOR_EVER).report(
        "check-endpoint", PEER, "--timeout", 0.5
    )
    assert (report["status"], report.exit_code, report.alarms) == ("inconclusive", 3, {})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_blocked_lookup(visit, number):
    pod = visit("volcano-dns-silent", resolv_conf=FOR_EVER)
    process = pod.start("env", "--default-signal", *NETDIAG, "resolve", PEER, "--timeout", 600)
    until(pod.dns.queries)
    process.send_signal(number)
    assert (process.finished(20).returncode, "Traceback" in process.err) == (-number, False)


def test_strict_and_ignore(visit):
    laptop = visit("debian-loopback-hostname")

    assert laptop.report("whoami", "--strict")["status"] == "failed"
    silenced = laptop.report("whoami", "--strict", "--ignore", "no-route,hostname-is-loopback")
    assert (silenced["findings"], silenced.exit_code) == ([], 0)


def test_a_long_list_is_bounded_in_flight_and_short_on_screen(lab):
    records = {f"n{i}.hpc.example.org": [f"10.21.{i // 250}.{i % 250 + 1}"] for i in range(600)}
    records["n432.hpc.example.org"] = ["10.20.0.42"]
    host = build(lab, node(records=records, name_servers={"10.20.0.2": {"delay": 0.05}}))
    text = host.netdiag("check-endpoint", ",".join(f"n{i}" for i in range(600))).succeeded().out

    assert text.startswith("This host is entry 433 of 600 (index 432).\n")
    assert text.count("\n") < 24
    # Two queries a lookup, and the traces beside them.
    assert (
        20
        < max(query["in_flight"] for query in host.dns.queries())
        <= 2 * MAX_LOOKUPS_IN_FLIGHT + 32
    )


def test_whoami_shows_the_host_on_one_screen_and_all_of_it_with_v(lab):
    links = {"eth0": ["10.20.0.42/24"], **{f"net{i}": [f"10.3.{i}.1/24"] for i in range(12)}}
    host = build(lab, node(interfaces=links, ip=["link set net11 mtu 9000 down"]))
    short, full = (
        host.netdiag("whoami", *flag, env={"COLUMNS": "80"}).out for flag in ([], ["-v"])
    )
    report = host.report("whoami")

    assert short.startswith("This host is cn042 at 10.20.0.42, and knows its own name.\n")
    assert short.count("\n") <= 30
    assert max(map(len, full.split("\n"))) <= 80
    assert "net11 (down, MTU 9000) 10.3.11.1/24" in full
    assert report["search_expansions"] == ["cn042.hpc.example.org", "cn042"]
    assert {interface["name"] for interface in report["interfaces"]} == {"lo", *links}


def test_whoami_lists_only_the_frameworks_that_say_something(lab):
    (host,) = lab.nodes(1)

    def rows(*flags):
        text = host.netdiag("whoami", *flags).out
        return " ".join(re.findall(r"(?m)^  ([a-z, ]+?) +(?:ok|FAILS|NOT USABLE):", text))

    assert (rows("--for=gloo"), "nccl" in rows("--for=gloo", "-v")) == ("gloo", True)
    host.ip("link delete eth0")
    host.write("hosts", [*LOCALHOST, "127.0.1.1 n1"])
    assert (rows(), "nccl" in rows("-v")) == ("", True)
    first_line = host.netdiag("whoami").out.splitlines()[0]
    assert first_line == "This host is n1, but it has no address that others could reach."


def test_the_trace_names_the_servers_behind_systemd_resolved(lab):
    host = build(lab, node(resolv_conf=["nameserver 127.0.0.53"]))
    host.sh(
        "cd /run; mkdir -p systemd/resolve; echo nameserver 10.20.0.2 >systemd/resolve/resolv.conf"
    )
    assert "systemd-resolved, which asks 10.20.0.2" in host.netdiag("resolve", "peer.example").out


def test_resolve_gives_each_step(visit):
    report = visit("statefulset-healthy").report("resolve", "trainer-0.trainer.ml")

    assert [(step["name"], step["where"], step["status"]) for step in report["trace"]] == [
        ("trainer-0.trainer.ml", "/etc/hosts", "not-found"),
        ("trainer-0.trainer.ml.ml.svc.cluster.local", "10.96.0.10", "NXDOMAIN"),
        ("trainer-0.trainer.ml.svc.cluster.local", "10.96.0.10", "NOERROR"),
    ]
    assert report["trace_addresses"] == [report["addresses"][0]["address"]] == ["10.244.1.7"]


def test_files_that_cannot_be_read(visit):
    host = visit("slurm-healthy")
    (host.etc / "hosts").chmod(0)
    assert host.report("whoami").alarms == {"resolver-file-unreadable": "warning"}

    host.write("hosts", b"#" * MAX_FILE_BYTES + b"\n")
    assert host.report("check-endpoint", "cn042").exit_code == 0
    undecided = host.netdiag("check-endpoint", "cn043")
    assert undecided.returncode == 3
    assert (
        "not run: reading /etc/hosts: it is larger than netdiag's limit of 16 MiB" in undecided.out
    )


def test_outside_text_cannot_drive_a_terminal(visit):
    host = visit(
        "slurm-healthy", hosts=[*LOCALHOST, "10.20.0.42 cn042 \x1b]0;x\x07 [blink]me\u202e"]
    )
    screen, terminal = pty.openpty()
    host.run(*NETDIAG, "whoami", stdout=terminal, env={"TERM": "xterm"}).succeeded()
    shown = os.read(screen, 65536).decode()

    assert "\x1b[1mThis host is cn042" in shown
    assert "\\x1b]0;x\\x07 [blink]me\\u202e" in shown


def test_the_library_is_light_and_works_inside_an_event_loop(visit):
    code = f"""
import sys, netdiag
assert not [name for name in sys.modules if name.startswith("netdiag.engine.host")]
assert netdiag.is_this_host("localhost") and netdiag.is_this_host("tcp://{ENDPOINT}:1")
assert not set("typer dns psutil rich asyncio scapy dataclasses".split()) & set(sys.modules)
import asyncio
async def main():
    verdict = netdiag.check_endpoint("{ENDPOINT}:29400")
    steps = netdiag.resolve("{PEER}").trace
    print(verdict.verdict, verdict.meant_for_this_host, verdict.port, len(steps))
asyncio.run(main())
"""
    assert visit("volcano-record-absent").python(code) == "unresolved True 29400 6\n"


def test_a_closed_pipe_is_quiet(visit):
    done = visit("slurm-healthy").run("sh", "-c", f"{sys.executable} -m netdiag whoami -v | true")
    assert done.err == ""
