import json
import os
import socket
import threading

import pytest

from netdiag import BadInput
from netdiag.core.deadline import Deadline
from netdiag.core.limits import MAX_FILE_BYTES
from netdiag.engine.host import tcp_info
from netdiag.engine.host.answers import FileText, Unknown
from netdiag.engine.host.live import LiveSystem, read_file
from netdiag.engine.host.netlink import dump
from netdiag.engine.host.replay import ReplayedSystem, record_of
from netdiag.engine.host.threads import DaemonPool


def questions(system, path):
    return [
        system.hostname(),
        system.libc(),
        system.variable("PATH"),
        system.variable("NETDIAG_NEVER_SET"),
        system.file(str(path)),
        system.file(f"{path}.missing"),
        system.lookup("127.1"),
        system.route("127.0.0.1"),
        system.udp_source("127.0.0.1"),
        system.can_send_from("127.0.0.1"),
        system.interfaces(),
    ]


def test_a_record_replays_every_answer_after_the_machine_has_changed(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"caf\xe9\r\n")
    live = LiveSystem(Deadline(10))
    answers = questions(live, path)
    path.unlink()
    replayed = ReplayedSystem(json.loads(json.dumps(record_of(live))))

    assert repr(questions(replayed, path)) == repr(questions(live, path)) == repr(answers)
    assert isinstance(replayed.lookup("localhost"), Unknown)


@pytest.mark.parametrize(
    "entry",
    [
        {},
        {"ask": ["no_such_question"], "answer": 1},
        {"ask": ["hostname"], "answer": 1},
        {"ask": ["lookup", "n"], "answer": {"addresses": "10.0.0.1"}},
    ],
)
def test_a_damaged_record_is_refused(entry):
    with pytest.raises(BadInput, match="damaged"):
        ReplayedSystem([entry])


def test_odd_files_neither_hang_nor_raise(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with open(tmp_path / "huge", "wb") as huge:
        huge.truncate(MAX_FILE_BYTES + 1)

    assert read_file(str(tmp_path / "fifo")) == FileText("")
    assert read_file(str(tmp_path)) == FileText(error="Is a directory")
    assert "16 MiB" in read_file(str(tmp_path / "huge")).reason
    assert "16 MiB" in read_file("/dev/zero").reason


def test_the_pool_is_bounded_and_hands_errors_back():
    pool, gate, threads = DaemonPool(3), threading.Event(), set()

    def work():
        threads.add(threading.current_thread())
        return gate.wait(30)

    jobs = [pool.submit(work) for _ in range(20)]
    failing = pool.submit(lambda: 1 / 0)
    gate.set()

    assert all(job.result() for job in jobs)
    assert len(threads) <= 3
    assert all(thread.daemon for thread in threads)
    with pytest.raises(ZeroDivisionError):
        failing.result()


def test_netlink_and_psutil_list_the_same_interfaces(lab):
    (node,) = lab.nodes(1)
    node.ip(
        "address add 10.9.0.1/16 dev eth0 label eth0:1",
        "address add 10.8.0.1 peer 10.8.0.2 dev eth0",
        "link add spare mtu 9000 type veth peer name end",
    )
    code = "from netdiag.engine.host.interfaces import *\n"
    code += "print(get_interfaces(), interfaces_by_psutil(), sep='\\n')"
    by_netlink, by_psutil = node.python(code).splitlines()

    assert by_netlink == by_psutil
    assert "eth0:1" in by_netlink


def test_a_dump_that_the_kernel_cannot_give_is_an_error_and_not_empty():
    no_such_protocol = 200
    request = tcp_info.REQUEST.pack(socket.AF_INET, no_such_protocol, 0, 0xFFF)
    kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, tcp_info.NETLINK_SOCK_DIAG)
    with kernel, pytest.raises(FileNotFoundError):
        list(dump(kernel, tcp_info.SOCK_DIAG_BY_FAMILY, request))
