"""netdiag as process 1, in a namespace of process ids. `tests/kubernetes` has a real pod."""

import os
import pty
import signal
import sys

import psutil
import pytest

from tests.commands.hangs.looking import saves_in
from tests.lab.network import NETDIAG, until

CONTAINER = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
PREFIXES = [["watch", "--"], ["preflight", "--watch", "--"]]
REAPS_ALL = """
import os, sys
if not os.fork():
    sys.exit()
try:
    while True:
        os.wait()
except ChildProcessError:
    sys.exit(7)
"""


def process_one(container):
    return psutil.Process(container.pid).children()[0]


@pytest.mark.parametrize("prefix", PREFIXES, ids=" ".join)
def test_a_job_that_waits_for_all_its_children_ends(lab, prefix):
    (node,) = lab.nodes(1)
    assert node.run(*CONTAINER, *NETDIAG, *prefix, sys.executable, "-c", REAPS_ALL).returncode == 7


@pytest.mark.full
@pytest.mark.parametrize("prefix", PREFIXES, ids=" ".join)
def test_signals_reach_the_job_once_and_its_death_gives_the_exit_code(lab, prefix):
    (node,) = lab.nodes(1)
    script = "trap 'echo got' USR1; kill -USR1 0; echo ready; while :; do sleep 0.1; done"
    job = node.start(*CONTAINER, *NETDIAG, *prefix, "sh", "-c", script, start_new_session=True)
    job.wait_for("ready")

    process_one(job).send_signal(signal.SIGUSR1)
    job.wait_for("ready\ngot\n")
    process_one(job).send_signal(signal.SIGTERM)
    assert (job.finished().returncode, job.out) == (128 + signal.SIGTERM, "got\nready\ngot\n")


@pytest.mark.full
def test_the_job_has_the_terminal(lab):
    (node,) = lab.nodes(1)
    keyboard, terminal = pty.openpty()
    script = "trap 'exit 5' INT; read line; echo $line; read line"
    command = [*CONTAINER, "setsid", "--ctty", *NETDIAG, "watch", "--", "sh", "-c", script]
    job = node.start(*command, stdin=terminal)

    os.write(keyboard, b"typed\n")
    job.wait_for("typed")
    os.write(keyboard, b"\x03")
    assert job.finished().returncode == 5


@pytest.mark.full
def test_sigterm_ends_a_preflight_that_waits(lab):
    node = lab.nodes(2)[0]
    command = [*NETDIAG, "preflight", "--hosts=n1,n2", "--", "true"]
    job = node.start(*CONTAINER, *command).wait_for("waiting for")

    process_one(job).terminate()
    assert job.finished(10).returncode == 128 + signal.SIGTERM


@pytest.mark.full
def test_terminate_leaves_a_worker_its_time_to_save(lab):
    (node,) = lab.nodes(1)
    worker = saves_in(2)
    command = [*NETDIAG, "watch", "--terminate=1", "--", "sh", "-c", 'sh -c "$0"; true', worker]
    job = node.start(*CONTAINER, *command)

    assert (job.finished(90).returncode, job.out) == (128 + signal.SIGTERM, "ready\nsaved\n")
    until(lambda: not node.processes())


@pytest.mark.full
@pytest.mark.parametrize("has_saved", [False, True], ids=["while it saves", "after it has saved"])
def test_an_init_that_gets_the_cpu_late_waits_for_the_worker_and_no_longer(lab, has_saved):
    """It then finds the watcher's request and the job's death at once."""
    (node,) = lab.nodes(1)
    worker = saves_in(4)
    command = [*NETDIAG, "watch", "--terminate=1", "--", "sh", "-c", 'sh -c "$0"; true', worker]
    # In the session of the tests, a stopped init would get SIGHUP if their shell ended meanwhile.
    job = node.start(*CONTAINER, *command, start_new_session=True).wait_for("ready")
    init = process_one(job)

    def states():
        assert job.poll() is None, f"the container ended with {job.returncode}:\n{job.err}"
        return {child.status() for child in init.children()}

    init.suspend()
    until(lambda: psutil.STATUS_ZOMBIE in states(), 90)
    if has_saved:
        until(lambda: states() == {psutil.STATUS_ZOMBIE})
    init.resume()

    assert (job.finished().returncode, job.out) == (128 + signal.SIGTERM, "ready\nsaved\n")
