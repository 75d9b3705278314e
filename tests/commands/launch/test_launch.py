"""Workers on this host, and the roster's rules."""

import signal
import sys

import pytest

from netdiag.commands.launch.roster import Roster
from netdiag.core.limits import MAX_LINE_BYTES
from netdiag.engine.cluster.hosts import Host
from tests.lab.network import NETDIAG, until

LAUNCH = [*NETDIAG, "launch"]


@pytest.fixture
def node(lab):
    return lab.nodes(1)[0]


def test_workers_get_their_variables_and_their_lines_stay_whole(node):
    script = (
        'printf "$RANK/$WORLD_SIZE "; sleep 0.2; echo $LOCAL_RANK $DMLC_TASK_ID $MASTER_ADDR $X '
        '"$1"; printf end >&2'
    )
    done = node.netdiag(
        "launch",
        "--np",
        11,
        "-x",
        "X=y",
        "--log-dir",
        "logs",
        "--",
        "sh",
        "-c",
        script,
        "sh",
        "$(a); 'b",
    )

    assert set(done.succeeded().out.splitlines()) == {
        f"[{n}] {n}/11 {n} {n:02} 127.0.0.1 y $(a); 'b" for n in range(11)
    }
    assert "[10] end\n" in done.err
    assert (node.folder / "logs/rank-3.log").read_text().startswith("3/11 3 03")


def test_the_first_failure_is_named_with_its_last_output_after_the_restarts(node):
    script = "[ $RANK = 1 ] || exec sleep 600; echo attempt $DMLC_NUM_ATTEMPT; exit 7"
    done = node.netdiag(
        "launch", "--np", 3, "--max-restarts", 2, "--cooldown", 0, "sh", "-c", script
    )

    assert (done.returncode, done.out.count("attempt"), node.processes()) == (7, 3, [])
    assert done.err.endswith(
        "rank 1 on localhost exited with status 7; its last output:\n    attempt 2\n"
    )


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.full)]
)
def test_no_process_outlives_the_launcher(node, number):
    script = "(setsid sleep 600 &); trap '' TERM; echo up $RANK; sleep 600"
    launcher = node.start(*LAUNCH, "--np", 2, "sh", "-c", script).wait_for("up 0").wait_for("up 1")
    launcher.send_signal(number)

    assert launcher.finished().returncode == (143 if number == signal.SIGTERM else -9)
    until(lambda: not node.processes(), what="the workers to end")


@pytest.mark.full
def test_a_host_without_python_is_named(lab):
    node, _ = lab.nodes(2)
    node.sh("mkdir bin; ln -s /bin/sh bin")
    # This stands in for ssh. It runs the agent's command where no Python can be found.
    login = f"""for last; do :; done; PATH=bin; eval "${{last/'{sys.executable}'/none}}" """
    (node.folder / "ssh").write_text(login)
    done = node.netdiag("launch", "--hosts=n2", "--ssh=bash ssh", "true")

    assert (done.returncode, "This host has no Python 3.8 or later." in done.err) == (1, True)


@pytest.mark.full
def test_an_endless_line_costs_bounded_memory(node):
    worker = "head -c 400000000 /dev/zero"
    script = f"ulimit -d 250000; {sys.executable} -m netdiag launch -- {worker} | wc -c"
    size = int(node.sh(script))
    assert 400_000_000 < size < 400_000_000 + 6 * (400_000_000 // MAX_LINE_BYTES + 1)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--hosts", "n1", "--np", 2, "true"], 2, "1 slot for 2 workers"),
        (["--hosts", "-oProxyCommand=x", "true"], 2, "Cannot read the host"),
        (["--min-np", 3, "--max-np", 2, "true"], 2, "no more than the most"),
        (["no-such-program"], 127, "cannot run no-such-program"),
        (
            ["--hosts", "10.0.0.9", "--ssh", "no-such-ssh", "true"],
            1,
            "10.0.0.9 could not be reached",
        ),
        (
            ["--discover", "./absent", "--wait", 1.5, "true"],
            1,
            "0 of the 1 slots that the job needs are there; discovery fails",
        ),
    ],
)
@pytest.mark.full
def test_what_keeps_it_from_starting(node, arguments, code, words):
    done = node.netdiag("launch", *arguments)
    assert (done.returncode, words in done.err, "Traceback" in done.err) == (code, True, False), (
        done.err
    )


def test_the_oldest_hosts_keep_the_lowest_ranks_and_a_failing_one_cools_down():
    a, b, c = hosts = [Host("a", 2), Host("b", 2), Host("c", 2)]
    roster = Roster(fewest=3, most=5, cooldown=10)
    roster.started([b, a])
    assert roster.assignment(hosts, 0) == [b, a, Host("c", 1)]

    assert [roster.failed("b", 0), roster.failed("b", 0)] == [10, 20]
    assert roster.assignment(hosts, 19) == [a, c]
    assert not roster.is_enough(roster.assignment([a, b], 19))
    roster.started([a, c])
    assert roster.assignment(hosts, 20) == [a, c, Host("b", 1)]


def test_wrap_joins_a_lines_pieces_and_passes_stdin_and_the_status_on(node):
    worker = "read cookie; printf a; sleep 0.3; printf $cookie; sleep 0.3; echo; exit 3"
    one = f"(echo $n | {sys.executable} -m netdiag wrap sh -c '{worker}' || echo status $?)"
    lines = node.sh(f"for n in 1 2 3; do {one} & done | sort").splitlines()
    assert lines == ["a1", "a2", "a3", *["status 3"] * 3]


@pytest.mark.parametrize("clear", ["", pytest.param("env -i", marks=pytest.mark.full)])
def test_no_worker_outlives_a_killed_agent(node, clear):
    script = f"(setsid sleep 600 &); echo up $RANK $PPID; exec {clear} sleep 600"
    launcher = node.start(*LAUNCH, "--np", 2, "sh", "-c", script).wait_for("up 0").wait_for("up 1")
    (agent,) = [p for p in node.processes() if str(p.pid) == launcher.out.split()[-1]]
    agent.kill()

    assert "was lost" in launcher.finished().err
    until(lambda: not node.processes(), what="the workers to end")
