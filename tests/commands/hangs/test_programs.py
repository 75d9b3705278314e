"""`why` and `watch` on plain programs, which need no framework."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.commands.hangs.looking import assert_healthy, saves_in, says, why_until
from tests.lab.needs import need_program, need_root
from tests.lab.network import NETDIAG, ROOT, UNPRIVILEGED, until
from tests.lab.routed import firewall, listen

CONNECT = [
    sys.executable,
    "-c",
    "import socket, time; s = socket.create_connection(('n2', 7000)); time.sleep(99)",
]


def blocked(lab):
    n1, n2 = lab.nodes(2)
    listen(n2, 7000)
    firewall(n2, "input", "tcp dport 7000 drop")
    return n1, n2


@pytest.mark.full
def test_any_program_with_a_stuck_connection(lab):
    n1, n2 = blocked(lab)
    assert n1.report("why").exit_code == 3
    stuck = n1.start(
        *UNPRIVILEGED, *CONNECT, "--password=hunter2", env={"TOKEN": "hunter2", "RANK": "0"}
    )

    report = why_until(
        n1, says("to connect to n2 (10.0.0.2:7000), and gets no answer."), "--save=view"
    )
    assert (report.alarms, report.exit_code) == ({"connection-unanswered": "error"}, 1)
    assert "hunter2" not in (n1.folder / "view").read_text()
    assert n2.report("why", "--from", n1.folder / "view")["cause"] == report["cause"]
    assert n2.report("why").exit_code == 3
    assert n2.report("why", stuck.pid)["cause"]["ports"] == [7000]
    n2.sh("nft flush ruleset")
    until(lambda: not n1.report("why", stuck.pid).alarms)
    assert_healthy(n1.report("why", stuck.pid))


def test_another_users_job_is_not_called_healthy(lab):
    need_root()
    (node,) = lab.nodes(1)
    other = node.start(
        "setpriv", "--reuid=65534", "sh", "-c", "echo ready; exec sleep 60"
    ).wait_for("ready")

    report = node.report("why", other.pid)
    assert (report.exit_code, report["findings"]) == (3, [])
    assert "only its own user" in report["not_run"][0]["reason"]


@pytest.mark.full
def test_a_process_that_waits_inside_the_kernel(lab):
    (node,) = lab.nodes(1)
    # Until its child ends, vfork waits as a read from a dead file server does.
    source = "#include <unistd.h>\nint main() { if (!vfork()) { sleep(60); _exit(0); } }"
    (node.folder / "wait.c").write_text(source)
    node.sh(f"{need_program('gcc')} -o wait wait.c")

    report = why_until(
        node, says("waits inside the kernel"), node.start(*UNPRIVILEGED, "./wait").pid
    )
    assert report.severities == {"process-stopped": "info"}


@pytest.mark.parametrize(
    ("script", "alarms"),
    [
        ("sh -c 'echo ready; kill -STOP $$'; true", {"process-stopped": "error"}),
        ("sh -c 'echo ready; kill -STOP $$' & sleep 60; true", {}),
    ],
    ids=["awaited", "in the background"],
)
@pytest.mark.full
def test_a_stopped_child_is_blamed_only_if_its_parent_waits_for_it(lab, script, alarms):
    (node,) = lab.nodes(1)
    job = node.start(*UNPRIVILEGED, "sh", "-c", script).wait_for("ready")
    assert why_until(node, says("is stopped"), job.pid).alarms == alarms


def test_whoami_takes_the_variables_of_a_process(lab):
    (node,) = lab.nodes(1)
    variables = {"MASTER_ADDR": "n1", "GLOO_SOCKET_IFNAME": "ib0"}
    job = node.start(
        *UNPRIVILEGED, "sh", "-c", "echo ready; exec sleep 60", env=variables
    ).wait_for("ready")

    assert node.report("whoami", "--pid", job.pid).alarms == {"interface-setting-wrong": "error"}
    assert node.report("whoami").alarms == {}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["why", "view.json"], "needs --from"),
        (["why", "--job=1", "2"], "cannot go with"),
        (["why", "--job=1", "--hosts=n1"], "cannot go with"),
        (["why", "--job="], "--job is empty"),
        (["why", "--job=1", "-n", "ml", "--via=ssh"], "only with --via kubectl"),
        (["why", "--job=deployment/a", "-n", "ml"], "does not know the kind"),
        (["why", "--job=--all", "-n", "ml"], "cannot be the name"),
        (["explain", "--job=1", "log"], "cannot go with"),
        (["why", "999999999"], "no process 999999999"),
        (["why", "--from", "/dev/null"], "not whole JSON"),
        (["why", "1", "--hosts=n1"], "cannot go with"),
        (["watch"], "No command"),
        (["watch", "--terminate=0", "true"], "--terminate must be"),
    ],
)
def test_wrong_usage(netdiag, arguments, words):
    done = netdiag(*arguments)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_the_stored_views_open(netdiag):
    report = json.loads(
        netdiag("why", "--json", "--from", ROOT / "fixtures/views/version-1.json").stdout
    )
    assert report["cause"]["hosts"] == ["n1", "10.0.0.1"]


def watchers_on(node):
    return [
        p for p in node.processes() if p.status() != psutil.STATUS_ZOMBIE and "watch" in p.cmdline()
    ]


def test_a_watched_job_keeps_its_pid_streams_and_exit_code(lab):
    (node,) = lab.nodes(1)
    script = "echo $$; read line; echo $line; echo oops >&2; wait; exit 7"
    job = node.start(*NETDIAG, "watch", "--", "sh", "-c", script, stdin=subprocess.PIPE).wait_for(
        "\n"
    )

    assert (len(watchers_on(node)), psutil.Process(job.pid).children()) == (1, [])
    job.communicate(b"typed\n")
    assert (job.returncode, job.out, job.err) == (7, f"{job.pid}\ntyped\n", "oops\n")
    until(lambda: not watchers_on(node), what="the watcher to end with the job")


def test_the_watchers_death_harms_nothing(lab):
    (node,) = lab.nodes(1)
    command = ["preflight", "--watch", "--", "sh", "-c", "echo ready; read line; echo $line"]
    job = node.start(*NETDIAG, *command, stdin=subprocess.PIPE).wait_for("ready")

    (watcher,) = [process for process in node.processes() if process.pid != job.pid]
    os.kill(watcher.pid, signal.SIGKILL)
    job.communicate(b"done\n")
    assert (job.returncode, job.out) == (0, "ready\ndone\n")


@pytest.mark.full
def test_terminate_under_job_control_lets_a_stopped_worker_save(lab):
    """The kernel hangs up on a group that loses its shell while one of its processes is stopped."""
    (node,) = lab.nodes(1)
    # The helpers give the shell time to die before the last signal, and each job is one more try.
    worker = f"for n in $(seq 50); do sleep 200 & done; {saves_in(1)}"
    watch = [*NETDIAG, "watch", "--terminate=1", "--", "sh", "-c", 'sh -c "$0"; true', worker]
    command = ["bash", "-c", 'set -m; "$@"; exit $?', "bash", *watch]
    shells = [node.start(*command, start_new_session=True) for _ in range(4)]

    assert {shell.finished(90).returncode for shell in shells} == {128 + signal.SIGTERM}
    until(lambda: not node.processes())
    assert [shell.out for shell in shells] == ["ready\nsaved\n"] * 4


@pytest.mark.full
def test_terminate_ends_a_stuck_job_and_spares_an_idle_one(lab):
    n1, _ = blocked(lab)
    watch = [*UNPRIVILEGED, *NETDIAG, "watch", "--terminate=1", "--"]
    idle, stuck = (
        n1.start(*watch, "sleep", "99"),
        n1.start(*watch, "sh", "-c", '"$@"; true', "sh", *CONNECT),
    )

    assert stuck.finished(90).returncode == -signal.SIGTERM
    assert "--terminate ends it now" in stuck.err
    assert (idle.poll(), idle.err) == (None, "")
    assert not any(
        "7000" in " ".join(p.cmdline()) and "watch" not in p.cmdline() for p in n1.processes()
    )
