"""Real XGBoost workers, on hosts of their own."""

import re
import sys

import pytest

from tests.jobs import JOBS
from tests.lab.needs import need_module, need_tool
from tests.lab.network import NETDIAG, ROOT

pytestmark = pytest.mark.full
OURS, STOCK = [*NETDIAG, "tracker"], [sys.executable, JOBS / "stock_tracker.py"]
# Neither order is the order of arrival, and as text 10 comes before 9.
TASKS = {"9": 0, "10": 1, "b": 2, "a": 2}


@pytest.fixture(autouse=True)
def _xgboost():
    need_module("xgboost")


def start_tracker(node, command, host, workers, *flags):
    flags = ["--workers", workers, "--host", host, "--port", 9091, *flags]
    return node.start(*command, *flags).wait_for("dmlc_tracker_port")


def start_worker(node, host, task_id, *gate, python=sys.executable):
    return node.start(python, JOBS / "xgboost_worker.py", host, 9091, task_id, *gate)


def results(workers):
    return [re.search("result (.*)", worker.succeeded(180).out)[1].split() for worker in workers]


@pytest.mark.parametrize("sortby", ["host", "task"])
@pytest.mark.parametrize("host", ["10.0.0.1", "fd00::1"])
def test_the_model_and_the_ranks_are_the_stock_trackers(lab, host, sortby):
    first, *nodes = lab.nodes([1, 9, 10, 2])
    first.sysctl({"net.ipv4.tcp_max_tw_buckets": 0})  # the stock tracker leaves its port blocked
    outcomes = []
    for command in (STOCK, OURS):
        tracker = start_tracker(first, command, host, len(TASKS), "--sortby", sortby)
        outcomes.append(results([start_worker(nodes[i], host, id_) for id_, i in TASKS.items()]))
        assert "[7]\ttrain-rmse" in tracker.succeeded().out + tracker.err

    assert outcomes[0] == outcomes[1]
    assert sorted(rank for rank, _ in outcomes[1]) == ["0", "1", "2", "3"]
    assert len({digest for _, digest in outcomes[1]}) == 1


@pytest.mark.parametrize("release", ["xgboost-oldest", "xgboost-newest"])
def test_other_releases_train(lab, release):
    python, nodes = need_tool(f"{release}/bin/python"), lab.nodes(2)
    tracker = start_tracker(nodes[0], OURS, "n1", 2)
    first, second = results([start_worker(n, "10.0.0.1", n.name, python=python) for n in nodes])

    assert (first[0], second[0], first[1]) == ("0", "1", second[1])
    assert "[7]\ttrain-rmse" in tracker.succeeded().err


@pytest.mark.parametrize("task_ids", [["a", "b", "c"], ["", "", ""]], ids=["named", "nameless"])
def test_after_a_kill_all_start_again_on_the_same_tracker(lab, tmp_path, task_ids):
    nodes = lab.nodes(3)
    tracker = start_tracker(nodes[0], OURS, "n1", 3)

    def start_all(*gate):
        return [
            start_worker(n, "10.0.0.1", id_, *gate) for n, id_ in zip(nodes, task_ids, strict=True)
        ]

    victim, *survivors = [worker.wait_for("running") for worker in start_all(tmp_path / "never")]
    victim.kill()
    assert all(worker.finished().returncode for worker in survivors)

    assert len({digest for _, digest in results(start_all())}) == 1
    assert tracker.succeeded().err.count("the job runs with 3 workers") == 2


def test_a_real_error_and_a_signal_each_abort_real_workers(lab):
    (node,) = lab.nodes(1)
    tracker = start_tracker(node, OURS, "n1", 2)
    code = """
import sys, time
from xgboost import collective
collective.init(dmlc_tracker_uri="10.0.0.1", dmlc_tracker_port=9091, dmlc_task_id=sys.argv[1])
collective.signal_error() if sys.argv[1] == "fails" else time.sleep(600)
"""
    node.start(sys.executable, "-c", code, "fails")
    assert node.run(sys.executable, "-c", code, "sleeps").returncode == 255

    waiting = node.start(sys.executable, "-c", code, "waits")
    tracker.wait_for("(task waits) joined").terminate()
    assert waiting.finished().returncode != 0
    assert "Another worker is running into error" in waiting.out + waiting.err


def documented(heading):
    text = (ROOT / "docs/tracker.md").read_text().partition(f"## {heading}")[2]
    return re.search("```python\n(.*?)```", text, re.S)[1]


def test_the_documented_class(lab):
    train = """
import subprocess, sys
def run_workers(arguments):
    command = [sys.executable, sys.argv[1], *map(str, arguments.values())]
    workers = [subprocess.Popen([*command, task_id]) for task_id in "ab"]
    assert [worker.wait() for worker in workers] == [0, 0]
"""
    output = lab.nodes(1)[0].python(train + documented("In Python"), JOBS / "xgboost_worker.py")
    assert "[7]\ttrain-rmse" in output


def test_a_dask_cluster_trains_by_the_documented_recipe(lab):
    need_module("distributed")
    first, *others = lab.nodes(3)
    first.start("dask", "scheduler", "--no-dashboard", "--host", "10.0.0.1")
    for node in others:
        node.start("dask", "worker", "tcp://n1:8786", "--nthreads", 1, "--no-dashboard")
    code = f"""
import dask.array, distributed, logging, xgboost.dask
client = distributed.Client("tcp://n1:8786", timeout=90)
client.wait_for_workers(2)
client.run_on_scheduler(lambda: logging.getLogger("netdiag").addHandler(logging.FileHandler("log")))
client.run_on_scheduler(lambda: logging.getLogger("netdiag").setLevel("INFO"))
{documented("Under Dask")}
features = dask.array.random.random((800, 4), chunks=(100, 4)).persist()
distributed.wait(features), client.rebalance()
data = xgboost.dask.DaskDMatrix(client, features, features[:, 0])
# This address is another host's, so XGBoost must fall back on the scheduler's.
config = xgboost.collective.Config(tracker_host_ip="10.0.0.3")
print(xgboost.dask.train(client, {{}}, data, 5, coll_cfg=config)["booster"].num_boosted_rounds())
"""
    assert first.python(code, seconds=240) == "5\n"
    assert "the job runs with 2 workers" in (first.folder / "log").read_text()
