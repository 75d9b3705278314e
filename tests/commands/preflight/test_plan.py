"""Which meeting a command and its variables lead to."""

import shlex

import pytest

from netdiag.commands.one_host.job import JobFlags
from netdiag.commands.preflight.plan import make_plan
from netdiag.core.deadline import Deadline
from netdiag.engine.cluster.hosts import Cluster, parse_host_list
from tests.integrations.jobs import fields_of
from tests.lab.pretend import PretendSystem

OMPI = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=4"
OMPI += " PMIX_NAMESPACE=a"
IN_SLURM = "SLURM_JOB_NODELIST=n[1-3] SLURM_TASKS_PER_NODE=4(x3) MASTER_ADDR=n1 SLURMD_NODENAME=n2"
DAEMONS = "SLURM_STEP_ID=0 SLURM_STEP_NODELIST=n[2-3] SLURM_NNODES=2 SLURM_NODEID=0 SLURM_LOCALID=0"
C10D = "torchrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=n1"


def plan_for(variables, command, hosts=None):
    system = PretendSystem(dict(pair.split("=", 1) for pair in variables.split()))
    listed = parse_host_list(hosts) if hosts else ()
    given = Cluster("--hosts", listed, listed[0].name, nodes=len(listed), rank=0) if hosts else None
    return make_plan(system, shlex.split(command), JobFlags(given), Deadline(0))


@pytest.mark.parametrize(
    ("variables", "command", "flags", "expected"),
    [
        (
            "SLURM_STEP_ID=0 SLURM_STEP_NODELIST=n[1-2,5] SLURM_NNODES=3 SLURM_NODEID=0 "
            "SLURMD_NODENAME=n5 SLURM_STEP_TASKS_PER_NODE=4(x2),1",
            "python t.py",
            {},
            {"listed_as": "n5", "host": "n1", "local_tasks": 1},
        ),
        (
            f"{IN_SLURM} {DAEMONS} {OMPI} OMPI_COMM_WORLD_SIZE=12",
            "python t.py",
            {},
            {
                "listed_as": "n2",
                "max_nodes": 3,
                "local_task": 1,
                "local_tasks": 4,
                "no_meeting": None,
            },
        ),
        (f"{IN_SLURM} {OMPI} OMPI_COMM_WORLD_SIZE=8", "python t.py", {}, {"max_nodes": 0}),
        (f"{IN_SLURM} {OMPI} OMPI_COMM_WORLD_SIZE=4", "python t.py", {}, {"max_nodes": 1}),
        (f"{OMPI} OMPI_COMM_WORLD_SIZE=8", "x", {"hosts": "n1:4,n2:4"}, {"local_tasks": 4}),
        ("MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2", "x", {"hosts": "n1,n2"}, {"local_task": 1}),
        (
            f"{OMPI} OMPI_COMM_WORLD_SIZE=8 MASTER_ADDR=n1 WORLD_SIZE=8 RANK=5",
            "x",
            {},
            {"max_nodes": 8, "rank": 5, "local_tasks": 1},
        ),
        (
            "JOB_COMPLETION_INDEX=1 DMLC_TRACKER_URI=x DMLC_TRACKER_PORT=29500 DMLC_NUM_WORKER=8",
            "x",
            {},
            {"max_nodes": 0, "should_probe": True},
        ),
        ("JOB_COMPLETION_INDEX=0 MASTER_ADDR=j NNODES=4 NODE_RANK=2", "x", {}, {"rank": 2}),
        ("JOB_COMPLETION_INDEX=0 MASTER_ADDR=j NNODES=4", "x", {}, {"rank": None}),
        (
            "JOB_COMPLETION_INDEX=0 MASTER_ADDR=j WORLD_SIZE=8 LOCAL_WORLD_SIZE=4 LOCAL_RANK=3",
            "x",
            {},
            {"max_nodes": 2, "local_task": 3, "local_tasks": 4},
        ),
        (
            "VC_MASTER_HOSTS=m VC_WORKER_HOSTS=w VC_BOARD_HOSTS=b WORLD_SIZE=2",
            "x",
            {},
            {"hosts": ("m", "w")},
        ),
        (
            "SLURM_JOB_NODELIST=n[1-4] SLURM_NNODES=4 SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=2 "
            "SLURM_STEP_NODELIST=n[1-2] SLURMD_NODENAME=n2",
            "x",
            {},
            {"hosts": ("n1", "n2"), "no_meeting": None},
        ),
        ("", f"{C10D} t.py", {}, {"patience": 600, "port": 29400}),
        ("", f"{C10D} --rdzv-conf=join_timeout=3600 t.py", {}, {"patience": 3600}),
        ("", "torchrun --nnodes=2 --master-addr=n1 t.py", {}, {"patience": 900}),
        ("MASTER_ADDR=n1 NNODES=2", "x", {}, {"patience": None, "port": None}),
    ],
)
def test_plans(variables, command, flags, expected):
    plan = plan_for(variables, command, **flags)
    task = {
        "local_task": plan.job.allocation.task.position,
        "local_tasks": plan.job.allocation.task.on_this_host,
    }
    facts = fields_of(plan.job) | task | plan._asdict()
    assert {name: facts[name] for name in expected} == expected


def test_each_value_knows_where_it_came_from():
    origins = plan_for(f"{IN_SLURM} SLURM_STEP_ID=0", f"{C10D} t.py").job.origins
    assert (origins["host"], origins["listed_as"]) == (
        "torchrun's command",
        "Slurm (SLURM_JOB_NODELIST)",
    )


@pytest.mark.parametrize(
    ("command", "starter"),
    [
        ("deepspeed --hostfile f train.py", "deepspeed"),
        ("deepspeed --no_ssh --node_rank 0 train.py", None),
        ("env A=1 /usr/bin/mpirun.openmpi -H n1,n2 ./x", "mpirun.openmpi"),
        ("uv run horovodrun -np 4 python t.py", "horovodrun"),
        ("bash -lc 'cd /w && srun python t.py | tee log'", "srun"),
        ("python -m netdiag launch -- x", "netdiag launch"),
        ("julia --machine-file hosts t.jl", "julia --machine-file"),
        ("python train.py --launcher mpirun", None),
        ("./train --strategy deepspeed", None),
    ],
)
def test_commands_that_start_the_other_nodes(command, starter):
    job = plan_for("", command).job
    assert (
        job.no_meeting.partition(" starts")[0] if job.command.starts_others else None
    ) == starter
