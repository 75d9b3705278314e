"""`python -m benchmarks.nccl_safety`: does `why` harm an NCCL job, and how long does it take?

It runs 200 times, beside jobs that start, run, wait for a late rank and wait for a stopped one.
Each job has three communicators, and must afterwards still run.
"""

import signal
import statistics
import sys
import tempfile
import time

from tests.jobs.kinds import start
from tests.lab.network import UNPRIVILEGED, Lab
from tests.nccl.cluster import gpu_nodes, nccl_outcome, plain_nccl, steer

VERSIONS = ["current"] * 7 + ["old"] * 3
RUNS_IN_EACH_PHASE = 5
LIMITS = {"starting": 3, "running": 3, "late": 3, "stopped": 8}


def one_job(lab, version, seconds_by_phase):
    """Return whether the job has survived."""
    nodes = gpu_nodes(lab, 3, version)

    def look(phase):
        for run in range(RUNS_IN_EACH_PHASE):
            began = time.monotonic()
            report = nodes[run % 2].report("why")
            assert report["jobs"] or phase == "starting", report
            seconds_by_phase[phase].append(time.monotonic() - began)

    # The last rank is held back, so that the others spin while they make their communicator.
    steer(nodes[2], "sleep")
    workers = start(plain_nccl(3, MORE_GROUPS=2, HELD_BEFORE_INIT=1), nodes, *UNPRIVILEGED)
    nodes[2].start("sh", "-c", "sleep 6.5; echo reduce >step.new; mv step.new step")
    look("starting")
    assert nccl_outcome(workers, 60, until="running") == "ran"
    look("running")
    steer(nodes[2], "sleep")
    time.sleep(3)
    look("late")
    workers[2].send_signal(signal.SIGSTOP)
    look("stopped")
    workers[2].send_signal(signal.SIGCONT)
    steer(nodes[2], "reduce")
    time.sleep(1)
    is_moving = "data is moving" in nodes[0].report("why")["answer"]
    return is_moving and all(worker.poll() is None for worker in workers)


def main():
    seconds_by_phase = {phase: [] for phase in LIMITS}
    survivors = 0
    for version in VERSIONS:
        with tempfile.TemporaryDirectory() as folder, Lab(folder) as lab:
            survivors += one_job(lab, version, seconds_by_phase)
    print(f"{survivors} of {len(VERSIONS)} jobs ran on.\n")
    print("| the job | runs | median | slowest | limit |\n|---|---|---|---|---|")
    for phase, seconds in seconds_by_phase.items():
        cells = (f"{value:.1f} s" for value in (statistics.median(seconds), max(seconds)))
        print(f"| {phase} | {len(seconds)} | {' | '.join(cells)} | {LIMITS[phase]} s |")
    is_slow = any(max(seconds_by_phase[phase]) > limit for phase, limit in LIMITS.items())
    return is_slow or survivors < len(VERSIONS)


if __name__ == "__main__":
    sys.exit(main())
