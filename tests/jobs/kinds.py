"""Real jobs with the launch lines that people use, and the judge of whether one has run."""

import shlex
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from tests.jobs import JOBS
from tests.lab.network import NETDIAG

TORCH_WORKER = str(JOBS / "torch_worker.py")
SLURM_JOB_ID = 1234
# A job has hung when all its processes together use less than this share of a core for so long.
IDLE_SHARE, IDLE_SECONDS, LONGEST_JOB = 0.04, 12, 180


class Job(NamedTuple):
    port: int  # where its nodes first meet, on n1
    commands: list  # one for each node
    variables: list


def under_slurm(size, rank):
    """What srun sets, as tests/commands/preflight/test_real_jobs.py shows with the real one."""
    hosts = dict.fromkeys(("JOB_NODELIST", "NODELIST", "STEP_NODELIST"), f"n[1-{size}]")
    counts = dict.fromkeys(("NNODES", "NTASKS", "STEP_NUM_NODES"), size)
    own = {"JOB_ID": SLURM_JOB_ID, "STEP_ID": 0, "PROCID": rank, "NODEID": rank, "LOCALID": 0}
    own["NTASKS_PER_NODE"] = 1
    return {f"SLURM_{name}": str(value) for name, value in (hosts | counts | own).items()}


def c10d_line(size):
    return f"torchrun --nnodes={size} --rdzv-backend=c10d --rdzv-endpoint=n1:29400 {TORCH_WORKER}"


def c10d(size, folder):
    return Job(29400, [c10d_line(size).split()] * size, [{}] * size)


def static(size, folder):
    line = f"torchrun --nnodes={size} --master-addr=n1 --node-rank={{}} {TORCH_WORKER}"
    return Job(29500, [line.format(rank).split() for rank in range(size)], [{}] * size)


def shell_string(size, folder):
    line = f"cd {folder} && N={size} && {c10d_line('$N')} 2>&1 | cat; exit ${{PIPESTATUS[0]}}"
    return Job(29400, [["bash", "-c", line]] * size, [{}] * size)


def script(size, folder):
    (folder / "train.sh").write_text(
        "set -e\nexport MASTER=n1\nARGS=(--nnodes $SLURM_NNODES --node_rank $SLURM_NODEID)\n"
        f'python -m torch.distributed.run "${{ARGS[@]}}" \\\n'
        f"  --master_addr $MASTER {TORCH_WORKER}\n"
    )
    return Job(
        29500, [["bash", folder / "train.sh"]] * size, [under_slurm(size, r) for r in range(size)]
    )


def plain_torch(size, folder):
    master = {"MASTER_ADDR": "n1", "MASTER_PORT": "29500", "WORLD_SIZE": str(size)}
    variables = [under_slurm(size, rank) | master | {"RANK": str(rank)} for rank in range(size)]
    return Job(29500, [[sys.executable, TORCH_WORKER]] * size, variables)


def _by_its_own_rule(name, port, size):
    command = [sys.executable, JOBS / f"{name}_worker.py"]
    return Job(port, [command] * size, [under_slurm(size, rank) for rank in range(size)])


def lightning(size, folder):
    return _by_its_own_rule("lightning", 15000 + SLURM_JOB_ID, size)


def jax(size, folder):
    return _by_its_own_rule("jax", 61440 + SLURM_JOB_ID, size)


def xgboost(size, folder):
    """n1 starts the tracker, and each node waits for its port, as Kubeflow's examples do."""
    wait = shlex.join([*NETDIAG, "probe", "--wait", "40"]) + " $DMLC_TRACKER_URI:9091 >/dev/null"
    tracker = f"python stock_tracker.py --workers {size} --host 0.0.0.0 --port 9091 &"
    lines = (
        f"cd {JOBS}; {tracker * (rank == 0)} {wait}; "
        f"python xgboost_worker.py $DMLC_TRACKER_URI 9091 {rank}"
        for rank in range(size)
    )
    variables = {
        "DMLC_TRACKER_URI": "n1",
        "DMLC_TRACKER_PORT": "9091",
        "DMLC_NUM_WORKER": str(size),
    }
    return Job(9091, [["sh", "-c", line] for line in lines], [variables] * size)


def start(job, nodes, *prefix):
    patience = {"PATIENCE": "40", "PET_RDZV_CONF": "read_timeout=40"}
    return [
        node.start(*prefix, *command, env=patience | variables)
        for node, command, variables in zip(nodes, job.commands, job.variables, strict=True)
    ]


def output_of(process):
    return process.out + process.err


def _total(processes, measure):
    """Over these processes and all that they started."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            root = psutil.Process(process.pid)
            total += sum(map(measure, (root, *root.children(recursive=True))))
    return total


def _cpu_seconds(processes):
    return _total(processes, lambda one: sum(one.cpu_times()[:4]))


def _waits_for_the_machine(processes):
    """On a busy machine, a healthy job may get little CPU time while it queues for core or disk."""
    return _total(
        processes, lambda one: one.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
    )


def outcome_of(processes):
    """Waits until it is "ran", "died" or "hung", and leaves the processes as they are."""
    began = since = time.monotonic()
    used = _cpu_seconds(processes)
    while not any(process.poll() for process in processes):
        if all(process.returncode == 0 for process in processes):
            return "ran" if all("result" in output_of(p) for p in processes) else "died"
        time.sleep(1)
        if abs((now := _cpu_seconds(processes)) - used) > IDLE_SHARE * IDLE_SECONDS:
            used, since = now, time.monotonic()
        is_idle = time.monotonic() > since + IDLE_SECONDS and not _waits_for_the_machine(processes)
        if is_idle or time.monotonic() > began + LONGEST_JOB:
            return "hung"
    return "died"
