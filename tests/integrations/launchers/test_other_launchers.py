"""The job that each launch line and each scheduler's variables come to."""

import shlex

import pytest

from netdiag import BadInput
from netdiag.commands.one_host.job import JobFlags, read_job
from tests.jobs.kinds import under_slurm
from tests.lab.pretend import PretendSystem

FILES = {
    "hosts": "a slots=8\nb slots=8\nc slots=8\n",
    "jax.py": "import jax\njax.distributed.initialize()\n",
    "one_device.py": "import torch, jax\n# dist.init_process_group()\n",
    "fit.py": "\ufeffimport lightning as L\r\nL.Trainer(num_nodes=2)\r\n",
    "app/main.py": "from app.setup import start\n",
    "app/setup.py": "import torch\ntorch.distributed.init_process_group(backend='nccl')\n",
    "/etc/hosts": "10.0.0.5 set-workers-1-0.set.ml.svc.cluster.local n2\n",
}
SRUN = " ".join(f"{name}={value}" for name, value in under_slurm(2, 1).items())
MPIRUN = (
    "OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=2 OMPI_COMM_WORLD_SIZE=4 "
    "OMPI_MCA_orte_hnp_uri=1531576320.0;tcp://10.96.0.1,10.148.0.1:34911"
)


def job_of(variables, command):
    system = PretendSystem(dict(pair.split("=", 1) for pair in variables.split()), FILES)
    return read_job(system, shlex.split(command), JobFlags())


@pytest.mark.parametrize(
    ("variables", "command", "frameworks", "endpoint", "size", "rank"),
    [
        (SRUN, "python jax.py", "jax", "n1:62674", 2, None),
        (
            f"{SRUN} JAX_COORDINATOR_PORT=7",
            "bash -c 'cd . && python jax.py'",
            "jax",
            "n1:7",
            2,
            None,
        ),
        (MPIRUN, "python jax.py", "jax", "10.96.0.1:62624", 4, None),
        (SRUN, "python -u fit.py", "lightning gloo", "n1:16234", 2, None),
        (f"{SRUN} MASTER_ADDR=m MASTER_PORT=7", "python fit.py", "lightning gloo", "m:7", 2, None),
        (SRUN, "python -m app.main", "nccl", "n1:None", 2, None),
        (SRUN, "python one_device.py", "", "n1:None", 2, None),
        ("", "python jax.py", "", "None:None", 0, None),
        (
            "",
            "deepspeed -H hosts --no_ssh --node_rank=1 --master_addr m t.py",
            "torchrun gloo",
            "m:29500",
            3,
            1,
        ),
        (
            "",
            "deepspeed -H hosts -e c@b:0 --no_ssh --master_addr m t.py",
            "torchrun gloo",
            "m:29500",
            2,
            0,
        ),
        ("", "ray start --address=head:7 --block", "ray", "head:7", 0, None),
        ("", "ray start --head", "ray", "None:6379", 0, None),
        (
            "",
            "vllm serve m -tp 8 --nnodes 2 -r 1 --master-addr=h --headless",
            "vllm gloo",
            "h:29501",
            2,
            1,
        ),
        (
            "",
            "python -m sglang.launch_server --nnodes 2 --dist-init-addr [fd00::1]:7",
            "sglang gloo",
            "fd00::1:7",
            2,
            0,
        ),
        (
            "PET_NNODES=2 PET_NODE_RANK=1",
            "tune run --rdzv_endpoint=x:7 recipe",
            "torchrun gloo",
            "x:7",
            2,
            1,
        ),
        (
            "LWS_LEADER_ADDRESS=l.s.ns LWS_GROUP_SIZE=4 LWS_WORKER_INDEX=3",
            "x",
            "",
            "l.s.ns:None",
            4,
            3,
        ),
        (
            "JAX_COORDINATOR_ADDRESS=x:7 JAX_NUM_PROCESSES=2 JAX_PROCESS_ID=1",
            "x",
            "jax",
            "x:7",
            2,
            1,
        ),
        ("FQ_RAY_IP=c-head-svc.ns.svc", "x", "ray", "c-head-svc.ns.svc:6379", 0, None),
        ("JOB_COMPLETION_INDEX=0", "x", "", "set-workers-0-0.set:None", 0, None),
        ("PET_NNODES=2 PET_NODE_RANK=1", "x", "", "set-workers-0-0.set:None", 2, 1),
    ],
)
def test_jobs(variables, command, frameworks, endpoint, size, rank):
    job = job_of(variables, command)
    found = " ".join(job.frameworks), f"{job.host}:{job.port}", job.max_nodes, job.rank
    assert found == (frameworks, endpoint, size, rank)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("vllm serve m --nnodes two", "not a number"),
        ("vllm serve m --config c.yaml", "does not read"),
        ("python -m sglang.launch_server --nnodes 2", "no --dist-init-addr"),
        ("deepspeed -H hosts --no_ssh --node_rank 1 t.py", "no --master_addr"),
        ("ray start --address", "has no value"),
        (
            "accelerate launch --use_deepspeed --num_machines 2 --deepspeed_multinode_launcher "
            "nossh t.py",
            "no main_process_ip",
        ),
    ],
)
def test_a_line_that_cannot_be_read_says_why(command, reason):
    with pytest.raises(BadInput, match=reason):
        job_of("", command)
