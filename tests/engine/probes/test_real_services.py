"""Real services are recognised, and real jobs survive being probed."""

import sys

import pytest

from tests.jobs import JOBS
from tests.lab.needs import need_module, need_program
from tests.lab.network import NETDIAG, until
from tests.lab.services import start_sshd, wait_for_port

pytestmark = pytest.mark.full
STORE = """
import time, torch.distributed as dist
stores = [dist.TCPStore("n2", 3 + i, is_master=True, use_libuv=bool(i)) for i in (0, 1)]
time.sleep(600)
"""
LISTENING = """
import psutil
print(*{c.laddr.port for c in psutil.net_connections("tcp") if c.status == "LISTEN"})
"""


def test_each_is_recognised(lab):
    need_module("xgboost"), need_module("torch")
    client, server = lab.nodes(2)
    flags = ["--workers", 2, "--host", "10.0.0.2", "--port"]
    server.start(sys.executable, JOBS / "stock_tracker.py", *flags, 1)
    server.start(*NETDIAG, "tracker", *flags, 2)
    server.start(sys.executable, "-c", STORE)
    urls = "http://10.0.0.2:5"
    server.start(
        need_program("etcd"), "--listen-client-urls", urls, "--advertise-client-urls", urls
    )
    server.start(sys.executable, "-m", "http.server", 6)
    start_sshd(server)
    wait_for_port(client, "n2:1-6,22")

    report = client.report("probe", "--identify", "n2:1-6,22")
    services = ["rabit", "rabit", "tcpstore", "tcpstore", "etcd", "http", "ssh"]
    assert [probe["service"] for probe in report["probes"]] == services


def pester(prober, nodes, coordinator, service):
    """Probe every port that the nodes hold, again and again. Returns how many there are."""
    for _ in range(4):
        endpoints = [
            f"{node.name}:{port}" for node in nodes for port in node.python(LISTENING).split()
        ]
        prober.report("probe", *endpoints)
        assert prober.report("probe", coordinator, "--expect", service).exit_code == 0
    return len(endpoints)


@pytest.mark.parametrize(
    "tracker",
    [[*NETDIAG, "tracker"], [sys.executable, JOBS / "stock_tracker.py"]],
    ids=["ours", "stock"],
)
def test_an_xgboost_job_survives(lab, tmp_path, tracker):
    need_module("xgboost")
    n1, n2, prober = lab.nodes(3)
    coordinator = n1.start(*tracker, "--workers", 2, "--host", "10.0.0.1", "--port", 9091)
    coordinator.wait_for("dmlc_tracker_port")

    def worker(node):
        return node.start(
            sys.executable,
            JOBS / "xgboost_worker.py",
            "10.0.0.1",
            9091,
            node.name,
            tmp_path / "gate",
        )

    workers = [worker(n2)]
    until(lambda: len(n2.python(LISTENING).split()) == 2, 90)
    assert pester(prober, [n1, n2], "n1:9091", "rabit") == 3
    workers.append(worker(n1).wait_for("running"))
    assert pester(prober, [n1, n2], "n1:9091", "rabit") >= 3
    (tmp_path / "gate").touch()

    assert len({process.succeeded().out.split()[-1] for process in workers}) == 1
    coordinator.succeeded()


def test_a_torchrun_job_survives(lab, tmp_path):
    need_module("torch")
    n1, n2, prober = lab.nodes(3)
    command = [
        "torchrun",
        "--nnodes=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=n1",
        JOBS / "torch_worker.py",
        tmp_path / "gate",
    ]
    agents = [n1.start(*command)]
    wait_for_port(prober, "n1:29400")
    assert pester(prober, [n1], "n1:29400", "tcpstore") == 1
    agents.append(n2.start(*command).wait_for("running", 120))
    assert pester(prober, [n1, n2], "n1:29400", "tcpstore") >= 4
    (tmp_path / "gate").touch()

    assert all("result 2" in agent.succeeded().out for agent in agents)
