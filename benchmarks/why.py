"""`why` on a crowded host, and what `watch` costs beside a job. WATCH_SECONDS sets how long."""

import itertools
import os
import sys
import time

import psutil

from benchmarks.measure import Ratio, medians, seconds_in_lab
from tests.commands.hangs.looking import start_torch
from tests.jobs.kinds import start
from tests.lab.network import NETDIAG, Lab
from tests.nccl.cluster import gpu_nodes, plain_nccl, steer

CROWD = """
import os, socket, sys
processes = int(sys.argv[1])
server = socket.create_server(("127.0.0.1", 0))
for number in range(processes):
    links = [socket.create_connection(server.getsockname()) for _ in range(5)]
    links += [server.accept()[0] for _ in range(5)]
    for link in links:
        link.set_inheritable(True)
    os.posix_spawnp("sleep", ["sleep", str(9000 + number)], os.environ)
print("ready", flush=True)
"""


def watch_cost(node, job, beside, is_hung=False):
    (watcher,) = [process for process in node.processes() if process.pid != job.pid]
    time.sleep(15)  # its imports and first looks
    seconds = float(os.environ.get("WATCH_SECONDS", 60))
    cpu, memory = sum(watcher.cpu_times()[:2]), watcher.memory_info().rss / 2**20
    time.sleep(seconds)
    share, later = (sum(watcher.cpu_times()[:2]) - cpu) / seconds, watcher.memory_info().rss / 2**20
    assert watcher.status() != psutil.STATUS_ZOMBIE, job.err
    # Beside a job that has hung for minutes, watch rightly speaks up.
    assert is_hung or "netdiag" not in job.err, job.err
    yield Ratio(f"watch's CPU {beside}", 100 * share, "the limit", 0.5, 1, "% of a core")
    yield Ratio(f"watch's memory {beside}", later, "the limit", 40, 1, "MiB")
    yield Ratio(
        f"watch's memory after {seconds:,.0f} s", later, "at the start", memory, 1.05, "MiB"
    )


def beside_nccl(folder):
    with Lab(folder) as lab:
        nodes = gpu_nodes(lab, 2)
        job, _ = start(plain_nccl(2), nodes, *NETDIAG, "watch", "--")
        job.wait_for("running", 120)
        steer(nodes[1], "sleep")
        costs = watch_cost(nodes[0], job, "beside a hung NCCL job", is_hung=True)
        yield from itertools.islice(costs, 2)


def run(lab):
    n1, n2 = nodes = lab.nodes(2)
    job, _ = start_torch(nodes, prefix=[*NETDIAG, "watch", "--"])
    yield from watch_cost(n1, job.wait_for("running", 120), "beside Gloo")
    yield from beside_nccl(lab.folder / "nccl")

    def why():
        return seconds_in_lab(lambda: [n2.start(*NETDIAG, "why")])

    costs = []
    for more in (500, 1500):
        n2.run(sys.executable, "-c", CROWD, more, seconds=300).succeeded()
        costs += medians(3, why)
    yield Ratio("why, 2,000 processes and 20,000 sockets", costs[1], "the limit", 3, 1)
    yield Ratio(
        "why, 2,000 processes and 20,000 sockets", costs[1], "a quarter of them", costs[0], 4
    )
