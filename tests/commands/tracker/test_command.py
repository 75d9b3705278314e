"""`netdiag tracker`, with simulated workers."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys

import pytest

from netdiag.checks.job.tracker import check_worker_addresses
from tests.checks.scenarios import ENDPOINT
from tests.commands.tracker.wire import FakeWorker, finish, ring
from tests.lab.network import NETDIAG, UNPRIVILEGED, Process, Report, until

JOIN = """
import socket, sys
from tests.commands.tracker.wire import *
link = socket.create_connection((sys.argv[1], 9091))
link.sendall(hello() + message(cmd=1, port=1, error_port=2))
while link.recv(99): pass
"""


@pytest.fixture
def tracker(tmp_path):
    started = []

    def start(*arguments, prefix=(), **options):
        argv = [*prefix, *NETDIAG, "tracker", "--host", "127.0.0.1", *map(str, arguments)]
        started.append(process := Process(argv, tmp_path / "tracker", cwd=tmp_path, **options))
        process.port = int(process.wait_for("dmlc_tracker_port=").out.split("=")[-1])
        return process

    yield start
    for process in started:
        process.kill()


def test_a_job_with_its_env_file_events_and_log(tracker, tmp_path):
    process = tracker("--workers", 2, "--env-file", "env", "--events", "events")
    for _ in range(3):
        socket.create_connection(("127.0.0.1", process.port)).close()
    finish(ring(process.port, "a", "b"))
    events = [json.loads(line) for line in process.succeeded() and (tmp_path / "events").open()]

    assert process.out == f"dmlc_tracker_uri=127.0.0.1\ndmlc_tracker_port={process.port}\n"
    assert (tmp_path / "env").read_text() == process.out.upper()
    kinds = "finding listening dropped joined joined started shutdown shutdown finished"
    assert [event["event"] for event in events] == kinds.split()
    assert (events[0]["id"], events[0]["severity"]) == ("tracker-on-loopback", "info")
    assert "127.0.0.1 (task b) joined: 2 of 2" in process.err


@pytest.mark.parametrize(
    ("number", "size"), [(signal.SIGTERM, 2), (signal.SIGINT, 3)], ids=["running", "gathering"]
)
def test_a_signal_aborts_the_workers(tracker, number, size):
    process = tracker("--workers", size)
    workers = [FakeWorker(process.port, id_).join() for id_ in "ab"]
    process.send_signal(number)

    assert [worker.abort_signal() for worker in workers] == [1, 1]
    assert process.finished().returncode == 128 + number


def test_a_terminal_gets_a_progress_bar(tracker):
    screen, terminal = pty.openpty()
    process = tracker("--workers", 2, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    worker, shown = FakeWorker(process.port, "a").join(), bytearray()
    until(lambda: shown.extend(os.read(screen, 4096)) or b"1/2" in shown)
    assert worker.task_id.encode() + b") joined" in shown


@pytest.mark.parametrize("ending", ["finished", "SIGTERM"])
@pytest.mark.full
def test_logs_that_nobody_reads_stop_nothing(tracker, tmp_path, ending):
    os.mkfifo(tmp_path / "events")
    unread = os.open(tmp_path / "events", os.O_RDONLY | os.O_NONBLOCK)
    process = tracker("--workers", 1, "--events", "events", stderr=subprocess.PIPE)
    (worker,) = ring(process.port, "a")
    for _ in range(20):
        worker.command(cmd=4, msg="x" * 50_000)
    finish([worker]) if ending == "finished" else process.terminate()

    assert process.finished().returncode == (0 if ending == "finished" else 143)
    os.close(unread), process.stderr.close()


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_a_full_or_closed_stderr_changes_neither_stdout_nor_the_exit_code(tracker, redirection):
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    process = tracker(
        "--workers", 1, prefix=["sh", "-c", f'exec "$@" {redirection}', "sh"], env=plain
    )
    finish(ring(process.port, "a"))
    assert len(process.succeeded().out.splitlines()) == 2


def test_the_job_outlives_its_logs_and_a_flood_at_a_low_file_limit(tracker):
    with open("/dev/full", "w") as full:
        process = tracker(
            "--workers",
            40,
            "--events",
            "/dev/full",
            stderr=full,
            prefix=["prlimit", "--nofile=32:100"],
        )
    flood = [socket.create_connection(("127.0.0.1", process.port)) for _ in range(200)]
    finish(ring(process.port, *map(str, range(40))))
    assert process.finished().returncode == 0
    for link in flood:
        link.close()


@pytest.mark.parametrize(
    ("arguments", "finding"),
    [
        (["--host", "cn043"], "tracker-host-not-local"),
        (["--host", "nobody"], "name-unresolved"),
        (["--port", "80"], "cannot-listen"),
        (["--workers", "200000"], "open-file-limit"),
    ],
)
def test_what_keeps_it_from_listening(visit, arguments, finding):
    prefix = ["prlimit", "--nofile=1024", *UNPRIVILEGED]
    report = visit("slurm-healthy").report("tracker", "--workers", 2, *arguments, prefix=prefix)
    assert (report.alarms, report.exit_code) == ({finding: "error"}, 1)


@pytest.mark.parametrize(
    ("world", "host", "address", "alarms"),
    [
        ("slurm-healthy", [], "10.20.0.42", {}),
        ("slurm-healthy", ["--host", "0.0.0.0"], "10.20.0.42", {}),
        ("v4-mapped-and-dual-stack", ["--host", "both"], "10.20.0.42", {}),
        (
            "volcano-record-absent",
            ["--host", ENDPOINT],
            "192.168.15.246",
            {"own-name-not-in-dns": "warning"},
        ),
    ],
)
@pytest.mark.full
def test_the_engine_chooses_the_address(visit, world, host, address, alarms):
    node = visit(world)
    first = node.start(
        *NETDIAG, "tracker", "--workers", 1, "--port", 9091, "--json", *host
    ).wait_for("waiting")
    report, second = (
        Report(first),
        node.report("tracker", "--workers", 1, "--port", 9091, prefix=[]),
    )

    assert (report["dmlc_tracker_uri"], report["dmlc_tracker_port"], report.alarms) == (
        address,
        9091,
        alarms,
    )
    assert f"(pid {first.pid})" in second.finding("port-in-use")["summary"]


def test_a_timeout_names_the_hosts_that_never_came(lab):
    n1, n2, _ = lab.nodes(3)
    arguments = ["--workers", 4, "--port", 9091, "--timeout", 3, "--expect", "n1,n2,n3,n4"]
    process = n1.start(*NETDIAG, "tracker", *arguments).wait_for("waiting")
    for node in (n1, n2):
        node.start(sys.executable, "-c", JOIN, "n1")

    assert process.finished().returncode == 1
    assert "only 2 of 4 workers came in 3 s; n3 and n4 never came [workers-missing]" in process.err
    assert "do not resolve here: n4" in process.err


def test_loopback_beside_a_remote_worker_is_called_out(lab):
    n1, n2 = lab.nodes(2)
    process = n1.start(*NETDIAG, "tracker", "--workers", 2, "--host", "[::]:9091").wait_for(
        "waiting"
    )
    n1.start(sys.executable, "-c", JOIN, "127.0.0.1")
    n2.start(sys.executable, "-c", JOIN, "n1")
    assert (
        "rank 1 came from 127.0.0.1 (loopback)" in process.wait_for("worker-address-unusable").err
    )


@pytest.mark.parametrize(
    ("addresses", "is_usable"),
    [
        (["127.0.0.1", "127.1.0.2"], True),
        (["10.0.0.1", "192.168.0.1"], True),
        (["fd00::1", "fd00::2"], True),
        (["::1", "fd00::2"], False),
        (["10.0.0.1", "fd00::2"], False),
        (["fe80::1", "fe80::2"], False),
    ],
)
def test_which_addresses_make_a_ring(addresses, is_usable):
    assert (list(check_worker_addresses(addresses)) == []) == is_usable


def test_the_class_hands_out_a_wildcard_as_given_and_never_imports_xgboost(lab):
    code = "import netdiag, sys; tracker = netdiag.RabitTracker(1, '0.0.0.0', 9091)\n"
    code += "print(tracker.worker_args(), 'xgboost' in sys.modules)"
    assert (
        lab.nodes(1)[0].python(code)
        == "{'dmlc_tracker_uri': '0.0.0.0', 'dmlc_tracker_port': 9091} False\n"
    )


def test_an_env_file_that_cannot_be_written(netdiag):
    done = netdiag("tracker", "--workers", 1, "--host", "127.0.0.1", "--env-file", "missing/env")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Cannot write missing/env: No such file" in done.stderr
