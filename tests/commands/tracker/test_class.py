"""netdiag.RabitTracker over loopback, with simulated workers."""

import os
import socket

import pytest

from netdiag import RabitTracker, TrackerError
from tests.commands.tracker.wire import FakeWorker, finish, ring


def port_of(tracker):
    return tracker.worker_args()["dmlc_tracker_port"]


def test_a_job_beside_silent_connections_prints_and_finishes(capsys):
    with RabitTracker(2, "127.0.0.1", sortby="task") as tracker:
        silent = [socket.create_connection(("127.0.0.1", port_of(tracker))) for _ in range(20)]
        workers = ring(port_of(tracker), "b", "a")
        workers[0].command(cmd=4, msg="[0]\tloss:1\x1b[2J" + "." * 100_000 + "\n")
        finish(workers)
        tracker.wait_for(30)

    assert [worker.rank for worker in workers] == [1, 0]
    assert capsys.readouterr().out == "[0]\tloss:1\\x1b[2J" + "." * 100_000 + "\n"
    assert all(link.recv(8) for link in silent)


def test_an_error_reaches_the_peer_and_the_job_can_start_again(caplog):
    with RabitTracker(2, "127.0.0.1") as tracker:
        failing, peer = ring(port_of(tracker), "a", "b")
        failing.command(cmd=3, msg="out of memory", code=1)
        assert peer.abort_signal() == 1
        finish(ring(port_of(tracker), "a", "b"))
        tracker.wait_for(30)
    assert "rank 0 at 127.0.0.1 (task a) failed: out of memory" in caplog.text


def test_the_life_cycle_is_xgboosts():
    open_before = len(os.listdir("/dev/fd"))
    tracker = RabitTracker(1, "127.1", 0, "task", 0)
    tracker.wait_for()
    tracker.start()
    port = port_of(tracker)

    assert tracker.worker_args() == {"dmlc_tracker_uri": "127.0.0.1", "dmlc_tracker_port": port}
    with pytest.raises(ValueError, match="started"):
        tracker.start()
    with pytest.raises(ValueError, match="0 of 1 have joined"):
        tracker.wait_for(0.05)
    tracker.free()
    tracker.free()
    assert len(os.listdir("/dev/fd")) <= open_before
    with RabitTracker(1, "127.0.0.1", port) as again:
        again.start()


@pytest.mark.parametrize("expect", ["127.0.0.1,127.0.0.1", "127.0.0.1:2"])
def test_a_timeout_names_the_missing_and_releases_the_waiting(expect):
    with RabitTracker(3, "127.0.0.1", timeout=2, expect=expect) as tracker:
        worker = FakeWorker(port_of(tracker), "a").join()
        with pytest.raises(
            TrackerError, match=r"only 1 of 3 workers came in 2 s; 1 of 2 on 127\.0\.0\.1"
        ):
            tracker.wait_for()
    with pytest.raises(EOFError):
        worker.ranked()


def test_allow_keeps_others_out():
    with RabitTracker(1, "127.0.0.1", allow=["127.0.8.0/24"]) as tracker:
        with pytest.raises((EOFError, ConnectionError)):
            FakeWorker(port_of(tracker), "outsider").join()
        finish([FakeWorker(port_of(tracker), "a", "127.0.8.1").join().ranked()])
        tracker.wait_for(30)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"n_workers": 0}, "number of workers"),
        ({"sortby": "rank"}, "'host' or 'task'"),
        ({"port": 70000}, "outside 0-65535"),
        ({"host_ip": "[::1"}, "never closed"),
        ({"allow": "10.0.0.0/33"}, "not a network"),
        ({"allow": []}, "not a network"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(TrackerError, match=cause):
        RabitTracker(**{"n_workers": 1, "host_ip": "127.0.0.1", **arguments})


def test_a_port_in_use_names_its_holder():
    with (
        socket.create_server(("127.0.0.1", 0)) as holder,
        pytest.raises(TrackerError, match=f"pid {os.getpid()}"),
    ):
        RabitTracker(1, "127.0.0.1", holder.getsockname()[1])


def test_a_port_in_time_wait_is_told_from_a_held_one():
    with socket.socket() as earlier:  # without SO_REUSEADDR, like XGBoost's tracker
        earlier.bind(("127.0.0.1", 0))
        earlier.listen()
        with socket.create_connection(address := earlier.getsockname()) as client:
            earlier.accept()[0].close()
            client.recv(1)
    with pytest.raises(TrackerError, match="TIME_WAIT"):
        RabitTracker(1, *address)
