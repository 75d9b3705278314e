import pytest

from netdiag import BadInput
from netdiag.integrations.schedulers.catalog import read_scheduler
from netdiag.integrations.schedulers.sagemaker import SAGEMAKER_FILE
from tests.lab.pretend import PretendSystem

SRUN = (
    "SLURM_JOB_NODELIST=n[1-4] SLURM_STEP_NODELIST=n[2-4] SLURM_STEP_ID=0 "
    "SLURM_TASKS_PER_NODE=2(x2),1"
)


def read(variables, files=None):
    env = dict(pair.replace("~", " ").split("=", 1) for pair in variables.split())
    return read_scheduler(PretendSystem(env, files, hostname="n2"))


@pytest.mark.parametrize(
    ("variables", "files", "hosts", "expected"),
    [
        (
            f"{SRUN} SLURM_NODEID=1 SLURM_LOCALID=1",
            {},
            "n2:2 n3:2 n4:1",
            {"master": "n2", "rank": 1, "local_task": 1, "local_tasks": 2, "runs_alone": False},
        ),
        (
            "SLURM_JOB_NODELIST=n[1-2] SLURM_NODEID=0",
            {},
            "n1:1 n2:1",
            {"rank": 0, "runs_alone": True},
        ),
        (
            "SLURM_NODELIST=n[1-2] SLURM_STEP_ID=4294967290",
            {},
            "n1:1 n2:1",
            {"rank": 1, "runs_alone": True},
        ),
        *(
            (
                f"SLURM_JOB_NODELIST=n[1-2] SLURM_TASKS_PER_NODE=2(x2) SLURM_NNODES=2 {step}",
                {},
                "n1:2 n2:2",
                {"runs_alone": True},
            )
            for step in (
                "SLURM_STEP_ID=-5",  # a batch script, from Slurm 26.05
                "SLURM_STEP_ID=4294967290 SLURM_STEP_NODELIST=n1 SLURM_STEP_TASKS_PER_NODE=1",
                "SLURM_STEP_ID=0 SLURM_STEP_NODELIST=n1 SLURMD_NODENAME=n1",  # the submitter's
                "SLURM_STEP_ID=0 SLURM_STEP_NODELIST=n[3-4] SLURMD_NODENAME=n1",
            )
        ),
        ("SLURM_HET_SIZE=2 SLURM_JOB_NODELIST_HET_GROUP_0=n1", {}, "n1:1", {"runs_alone": True}),
        (
            f"{SRUN} MASTER_ADDR=n3-ib MASTER_PORT=1234",
            {},
            "n2:2 n3:2 n4:1",
            {"master": "n3-ib", "port": 1234},
        ),
        ("VC_SH_0_HOSTS=a.j,b.j VC_TASK_INDEX=1", {}, "a.j:1 b.j:1", {"master": "a.j", "rank": 1}),
        (
            "VC_AGENT_HOSTS=n1,n2 VC_MASTER_HOSTS=m VC_TASK_INDEX=1",
            {},
            "m:1 n1:1 n2:1",
            {"master": "m", "rank": 2},
        ),
        (
            "VC_A_HOSTS=a VC_B_HOSTS=b.j MASTER_ADDR=b.j",
            {},
            "b.j:1 a:1",
            {"master": "b.j", "rank": None},
        ),
        ("", {"/etc/volcano/worker.host": "n1\nn2"}, "n1:1 n2:1", {"rank": 1}),
        (
            'SM_HOSTS=["algo-2","algo-10"] SM_CURRENT_HOST=algo-10',
            {},
            "algo-2:1 algo-10:1",
            {"rank": 1},
        ),
        (
            "",
            {SAGEMAKER_FILE: '{"current_host": "b", "hosts": ["a", "b"]}'},
            "a:1 b:1",
            {"rank": 1},
        ),
        (
            "PBS_NODEFILE=/f PBS_NODENUM=0 PBS_TASKNUM=1",
            {"/f": "a\na\nb\n"},
            "a:2 b:1",
            {"rank": 0, "runs_alone": True},
        ),
        (
            "PBS_NODEFILE=/f PBS_NODENUM=1 PBS_TASKNUM=7",
            {},
            "",
            {"rank": 1, "master": None, "runs_alone": False},
        ),
        ("LSB_MCPU_HOSTS=a~2~n2~1~", {}, "a:2 n2:1", {"rank": 1}),
        (
            "LSB_HOSTS=batch~n2~n2 JSM_NAMESPACE_RANK=0",
            {},
            "n2:2",
            {"master": "n2", "runs_alone": False},
        ),
        ("LSB_DJOB_RANKFILE=/f", {"/f": "a\nb\nb\n"}, "a:1 b:2", {"rank": None}),
        (
            "PET_MASTER_ADDR=m PET_MASTER_PORT=23456 PET_NNODES=2 PET_NODE_RANK=1 WORLD_SIZE=16 "
            "MASTER_ADDR=m",
            {},
            "",
            {"master": "m", "port": 23456, "nodes": 2, "rank": 1},
        ),
        (
            "PET_RDZV_ENDPOINT=w0:29400 PET_NNODES=2:4",
            {},
            "",
            {"master": "w0", "nodes": None, "rank": None},
        ),
        ("JOB_COMPLETION_INDEX=3", {}, "", {"master": None, "nodes": None, "rank": 3}),
        (
            "JOB_COMPLETION_INDEX=3 MASTER_ADDR=j-0.s WORLD_SIZE=4",
            {},
            "",
            {"master": "j-0.s", "nodes": 4, "rank": 3},
        ),
        (
            "MASTER_ADDR=m WORLD_SIZE=16 RANK=9 LOCAL_WORLD_SIZE=8 LOCAL_RANK=1",
            {},
            "",
            {"nodes": 2, "rank": 1, "local_task": 1},
        ),
    ],
)
def test_sources(variables, files, hosts, expected):
    cluster = read(variables, files)
    assert [f"{host.name}:{host.slots}" for host in cluster.hosts] == hosts.split()
    assert {key: getattr(cluster, key) for key in expected} == expected


def test_no_source():
    assert read("SLURM_JOB_NODELIST= WORLD_SIZE=2") is None


@pytest.mark.parametrize(
    "variables",
    [
        "SLURM_JOB_NODELIST=n[1-",
        "SM_HOSTS=[1]",
        "SM_HOSTS={",
        "LSB_MCPU_HOSTS=a",
        "JOB_COMPLETION_INDEX=x",
        "MASTER_ADDR=[::1",
    ],
)
def test_a_bad_variable_is_named(variables):
    with pytest.raises(BadInput, match=variables.partition("=")[0]):
        read(variables)
