"""Preflight in front of real elastic torchrun, XGBoost and Slurm."""

import sys

import pytest

from tests.jobs import JOBS
from tests.lab.needs import need_module
from tests.lab.network import LOCALHOST, NETDIAG, until
from tests.lab.services import start_slurm, wait_for_port

pytestmark = pytest.mark.full
PREFLIGHT, WORKER = [*NETDIAG, "preflight"], JOBS / "torch_worker.py"


@pytest.fixture(autouse=True)
def _frameworks():
    need_module("torch"), need_module("xgboost")


def test_an_elastic_job_starts_at_its_minimum_and_a_restarted_node_rejoins(lab, tmp_path):
    n1, n2 = lab.nodes(2)
    flags = "--nnodes=1:3 --max-restarts=9 --rdzv-backend=c10d --rdzv-endpoint=n1 --rdzv-id=j"
    flags += " --rdzv-conf=last_call_timeout=3,keep_alive_interval=1"
    command = [*PREFLIGHT, "--", "torchrun", *flags.split(), WORKER, tmp_path / "gate"]
    env = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "PATIENCE": "20"}
    first, second = (node.start(*command, env=env) for node in (n1, n2))
    assert "2 nodes met" in second.wait_for("running 2", 120).err

    n2.kill_all()
    again = n2.start(*command, env=env).wait_for("running 2", 180)
    (tmp_path / "gate").touch()
    assert "not run: the checks between nodes: the job's store already listens" in again.err
    assert "result 2" in first.succeeded(120).out


def test_another_jobs_store_is_a_warning_because_torchrun_shares_it(lab, tmp_path):
    (node,) = lab.nodes(1)
    flags = ["--rdzv-backend=c10d", "--rdzv-endpoint=n1"]
    node.start("torchrun", *flags, "--rdzv-id=a", WORKER, tmp_path / "never")
    wait_for_port(node, "n1:29400")
    agents = [
        node.start(*PREFLIGHT, "--", "torchrun", *flags, "--nnodes=2", "--rdzv-id=b", WORKER)
        for _ in "12"
    ]
    assert all("[store-of-another-job]" in agent.succeeded(120).err for agent in agents)


@pytest.mark.parametrize("flag", ["--standalone", "--master_addr="])
@pytest.mark.parametrize("own_name", ["127.0.1.1 n1", ""])
def test_one_node_holds_no_meeting_and_fails_only_if_torchrun_would(lab, own_name, flag):
    (node,) = lab.nodes(1)
    node.write("hosts", [*LOCALHOST, own_name])
    command = [*PREFLIGHT, "--", "torchrun", flag, WORKER]
    done = node.run(*command, seconds=120)
    if own_name:
        assert (done.err.split("\n")[0], done.returncode) == (
            "preflight passed on this node, the only one of its job.",
            0,
        )
    else:
        assert "[framework-finds-no-address]" in done.err
        assert (
            node.start(*command, env={"NETDIAG_SKIP": "1"}).wait_for("cannot be retrieved", 90).out
            == ""
        )


def test_fix_rescues_an_xgboost_job(lab):
    nodes = lab.nodes(2)
    nodes[0].write("hosts", [*LOCALHOST, "127.0.1.1 n1", "10.0.0.2 n2"])
    script = f"""
    cd {JOBS}
    [ $(hostname) = n2 ] || python stock_tracker.py --workers 2 --host 0.0.0.0 --port 9091 &
    python -m netdiag probe --wait 60 $DMLC_TRACKER_URI:9091 >&2
    python xgboost_worker.py $DMLC_TRACKER_URI 9091 $(hostname)
    """
    env = {"DMLC_TRACKER_URI": "n1", "DMLC_TRACKER_PORT": "9091", "DMLC_NUM_WORKER": "2"}

    def run(*flags):
        return [node.start(*PREFLIGHT, *flags, "--", "sh", "-c", script, env=env) for node in nodes]

    assert all("on n1, XGBoost uses 127.0.0.1" in process.finished().err for process in run())
    assert all("result" in process.succeeded(120).out for process in run("--fix"))
    unfixed = [
        node.start(
            *PREFLIGHT,
            "--warn-only",
            "--",
            "sh",
            "-c",
            script.replace("9091", "9092"),
            env=env | {"DMLC_TRACKER_PORT": "9092"},
        )
        for node in nodes
    ]
    until(
        lambda: (
            "Failed to connect" in unfixed[1].err
            or "Connection refused" in unfixed[1].err + unfixed[1].out
        ),
        120,
    )
    assert "result" not in unfixed[1].out


@pytest.mark.parametrize("tasks", [1, 2])
def test_under_srun(lab, tasks):
    nodes = lab.nodes(2)
    start_slurm(nodes)
    job = f"RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS exec {sys.executable} {WORKER}"
    srun = [
        "srun",
        "-N2",
        f"--ntasks-per-node={tasks}",
        *PREFLIGHT,
        "--for=gloo",
        "--",
        "sh",
        "-c",
        job,
    ]
    env = {"MASTER_ADDR": "n1", "MASTER_PORT": "29500"}
    done = nodes[0].run(*srun, env=env, seconds=150).succeeded()
    assert done.err.count("preflight passed: 2 nodes met") == 1
    assert done.out.count(f"result {2 * tasks}") == 2 * tasks

    for node, other in zip(nodes, (2, 1), strict=True):
        node.write("hosts", [*LOCALHOST, f"127.0.1.1 {node.name}", f"10.0.0.{other} n{other}"])
    broken = nodes[0].run(*srun, env=env)
    assert (broken.returncode, broken.err.count("[framework-address-unusable]")) == (1, 1)
