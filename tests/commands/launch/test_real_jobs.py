"""Real XGBoost, torch and Julia, over real sshd and Slurm."""

import json
import shlex
import sys

import pytest

from tests.jobs import COOKIE, JOBS
from tests.lab.needs import need_module, need_tool
from tests.lab.network import NETDIAG, until
from tests.lab.services import start_slurm, start_sshd

pytestmark = pytest.mark.full
LAUNCH = [*NETDIAG, "launch"]
XGBOOST = (
    f"exec {sys.executable} {JOBS / 'xgboost_worker.py'} $DMLC_TRACKER_URI $DMLC_TRACKER_PORT "
    '$DMLC_TASK_ID "$@"'
)
FLAKY = """
import itertools
class Source:
    polls = itertools.count()
    def find_available_hosts_and_slots(self):
        if next(self.polls) % 3 == 1:
            import absent
        return dict.fromkeys(open("listed").read().split(), 1)
"""


def with_sshd(lab, count):
    first, *others = lab.nodes(count)
    ssh, *_ = [start_sshd(node) for node in others]
    return first, others, ["--ssh", shlex.join(ssh)]


def workers_on(node):
    return [process for process in node.processes() if process.info["name"] != "sshd"]


def test_xgboost_loses_a_host_gains_one_and_finishes(lab, tmp_path):
    need_module("xgboost")
    n1, (n2, n3, n4), ssh = with_sshd(lab, 4)
    (n1.folder / "flaky.py").write_text(FLAKY)
    (listed := n1.folder / "listed").write_text("n3 n2 n1")
    script = f"echo rank $RANK of $WORLD_SIZE on $(hostname); {XGBOOST}"
    flags = [
        "--discover",
        "flaky:Source",
        "--interval",
        0.2,
        "--min-np",
        2,
        "--cooldown",
        900,
        "--host-timeout",
        6,
    ]
    job = n1.start(*LAUNCH, *ssh, *flags, "--", "sh", "-c", script, "sh", tmp_path / "gate")
    until(lambda: job.out.count("running") == 3, 120)

    n2.ip("link set eth0 down")  # it says no goodbye
    until(lambda: job.out.count("running") == 5, 120)
    listed.write_text("n4 n3 n2 n1")
    until(lambda: job.out.count("running") == 8, 120)
    (tmp_path / "gate").touch()

    assert job.succeeded(120).out.count("result") == 3
    assert all(f"rank {r} of 3 on {name}" in job.out for r, name in enumerate(["n3", "n1", "n4"]))
    assert "n2 was silent for 6 s" in job.err
    assert "ModuleNotFoundError" in job.err
    until(lambda: not any(map(workers_on, (n2, n3, n4))))


def test_a_killed_launcher_leaves_nothing_on_other_hosts(lab):
    n1, (n2,), ssh = with_sshd(lab, 2)
    script = "(setsid sleep 600 &); trap '' TERM; echo \"$0\"; sleep 600"
    job = n1.start(*LAUNCH, *ssh, "--hosts", "n2:2", "--", "sh", "-c", script, "$(touch x); up")
    job.wait_for("[1] $(touch x); up").kill()
    until(lambda: not workers_on(n2) and not n1.processes())


def test_a_fixed_job_under_slurm(lab):
    need_module("torch"), need_module("xgboost")
    nodes = lab.nodes(2)
    start_slurm(nodes)
    script = f"hostname; {sys.executable} {JOBS / 'torch_worker.py'} && {XGBOOST}"
    done = (
        nodes[0]
        .run("salloc", "-N2", "--ntasks-per-node=2", *LAUNCH, "sh", "-c", script, seconds=200)
        .succeeded()
    )

    assert all(
        f"[{rank}] n{rank // 2 + 1}\n" in done.out and f"[{rank}] result {rank} " in done.out
        for rank in range(4)
    )
    assert done.out.count("result 4\n") == 4


def announced(host, process, count):
    until(lambda: process.out.count("\n") >= count, 180)
    report = host.report("hosts", "--announcements", process.out_path)
    return report, [
        f"julia_worker:{worker['port']}#{worker['address']}" for worker in report["workers"]
    ]


def test_julia_workers_on_one_pipe_are_all_recovered(lab):
    julia, (node,) = need_tool("julia/bin/julia"), lab.nodes(1)
    # They wait for the cookie, so releasing it to all at once makes them announce together.
    one = (
        f"(until [ -e go ]; do sleep 0.01; done; echo {COOKIE}) | {julia} --worker --bind-to "
        "127.0.0.1"
    )
    workers = node.start(
        "sh", "-c", f"(for n in $(seq 12); do {one} & done; sleep 8; touch go; wait) | cat"
    )
    report, lines = announced(node, workers, 12)
    code = (
        "import psutil; print([c.laddr.port for c in psutil.net_connections() if c.status == "
        "'LISTEN'])"
    )
    assert sorted(worker["port"] for worker in report["workers"]) == sorted(
        json.loads(node.python(code))
    )
    assert len(lines) == 12


@pytest.mark.parametrize("way", ["launch", "wrap"])
def test_a_julia_master_uses_workers_started_through_netdiag(lab, way):
    julia = need_tool("julia/bin/julia")
    n1, (n2,), ssh = with_sshd(lab, 2)
    if way == "launch":
        workers = n1.start(*LAUNCH, *ssh, "--hosts", "n1,n2:2", "--", julia, f"--worker={COOKIE}")
    else:
        one = f"echo {COOKIE} | {sys.executable} -m netdiag wrap {julia} --worker"
        workers = n2.start("sh", "-c", f"(for n in 1 2 3; do {one} & done; wait) | cat")
    report, lines = announced(n1, workers, 3)

    assert report["findings"] == []
    assert "answers 3" in n1.run(julia, JOBS / "master.jl", *lines, seconds=180).succeeded().out
