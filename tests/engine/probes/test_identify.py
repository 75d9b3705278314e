"""Recognising listeners on loopback, among them hostile ones."""

import json
import socket
import threading
from contextlib import suppress

import pytest

from netdiag import BadInput, RabitTracker
from netdiag.core.deadline import Deadline
from netdiag.engine.probes.identify import identify
from netdiag.engine.probes.targets import parse_targets
from netdiag.engine.protocols import rabit


@pytest.fixture
def serve():
    """Run `behaviour(link)` for each connection, and return the port."""
    listener = socket.create_server(("127.0.0.1", 0))

    def handle(behaviour, link):
        with suppress(OSError), link:
            behaviour(link)

    def accept(behaviour):
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=handle, args=(behaviour, listener.accept()[0]), daemon=True
                ).start()

    def start(behaviour):
        threading.Thread(target=accept, args=[behaviour], daemon=True).start()
        return listener.getsockname()[1]

    yield start
    listener.shutdown(socket.SHUT_RDWR)
    listener.close()


def answers(page):
    return lambda link: link.recv(99) and link.sendall(page)


def endless(link):
    while True:
        link.sendall(b"\x1b]0;x\x07[red]" * 100)


@pytest.mark.parametrize(
    ("behaviour", "service", "words"),
    [
        (lambda link: None, None, "accepts and then closes"),
        (lambda link: link.recv(99) and link.recv(99), None, "stays silent"),
        (lambda link: link.sendall(link.recv(99)), None, "it answered"),
        (lambda link: link.sendall(b"220 mail ready\r\n"), None, "220 mail ready"),
        (lambda link: link.sendall(b"Not allowed at this time\r\n"), "ssh", "locked"),
        (answers(b"HTTP/1.1 404 Not Found\r\nServer: nginx\r\n\r\n"), "http", "nginx"),
        (answers(b"HTTP/1.1 200 OK\r\nserver: envoy\r\n\r\n"), "http", "200 OK"),
        (answers(b"HTTP/1.1 503 Unavailable\r\nserver: envoy\r\n\r\n"), "proxy", "503"),
        (answers(b"HTTP/1.1 400 Bad Request\r\nVia: 1.1 cache\r\n\r\n"), "proxy", "400"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_behaviours(serve, behaviour, service, words):
    found = identify("127.0.0.1", serve(behaviour), 0.0, Deadline(30))
    assert (found.service, found.complete) == (service, True)
    assert words in found.detail


def test_a_tracker_is_sent_nothing(serve):
    heard, done = [], threading.Event()

    def greet(link):
        link.sendall(rabit.MAGIC)
        heard.append(link.recv(99))
        done.set()

    assert identify("127.0.0.1", serve(greet), 0.0, Deadline(30)).service == "rabit"
    assert done.wait(30)
    assert heard == [b""]


def test_expect_passes_on_our_tracker_and_fails_on_the_wrong_service(netdiag):
    with RabitTracker(1, "127.0.0.1") as tracker:
        endpoint = f"127.0.0.1:{tracker.worker_args()['dmlc_tracker_port']}"
        right = netdiag("probe", endpoint, "--expect", "tracker")
        wrong = netdiag("probe", endpoint, "--expect", "tcpstore", "--json")

    assert (right.returncode, right.stdout.split("\n")[0]) == (
        0,
        f"{endpoint} is open, and is an XGBoost tracker.",
    )
    (finding,) = json.loads(wrong.stdout)["findings"]
    assert (wrong.returncode, finding["id"]) == (1, "wrong-service")
    assert "held by another process" in finding["summary"]


def test_endless_hostile_bytes_cost_a_bounded_read_and_are_escaped(serve, netdiag):
    done = netdiag("probe", "--identify", f"127.0.0.1:{serve(endless)}")
    assert "\\x1b]0;x\\x07[red]" in done.stdout
    assert "\x1b" not in done.stdout
    assert len(done.stdout) < 1000


@pytest.mark.parametrize(
    ("arguments", "ports", "expected"),
    [
        (["a:1,2", "b", "3-4"], [], "a:1 a:2 b:3 b:4"),
        (["n[1-2]", "c:9"], ["5,6"], "n1:5 n1:6 n2:5 n2:6 c:9"),
        (["[::1]:7-8", "tcp://a:1", "tcp://a:1"], [], "::1:7 ::1:8 a:1"),
    ],
)
def test_targets(arguments, ports, expected):
    assert [f"{t.host}:{t.port}" for t in parse_targets(arguments, ports)] == expected.split()


@pytest.mark.parametrize(
    ("arguments", "ports", "cause"),
    [
        (["a"], [], "has no port"),
        (["29500"], [], "no host before it"),
        (["a:0"], [], "upwards from 1"),
        (["a:9-1"], [], "upwards from 1"),
        (["a"], [""], "port is missing"),
        (["a"], ["1-99999"], "outside 0-65535"),
        (["n[1-9]:1-65535"], [], "limit is 65,536"),
    ],
)
def test_bad_targets(arguments, ports, cause):
    with pytest.raises(BadInput, match=cause):
        parse_targets(arguments, ports)
