"""What is stated may stop a job. What is inferred may only warn, and hold it for 30 s."""

import json
import random
import shlex

import pytest

from netdiag.checks.job.allocation import check_scheduled
from netdiag.checks.nodes.links import UNREACHABLE
from netdiag.checks.nodes.roster import MISSING
from netdiag.commands.one_host.job import JobFlags
from netdiag.commands.preflight.patience import timeout_for
from netdiag.commands.preflight.plan import make_plan
from netdiag.commands.preflight.request import Request
from netdiag.commands.preflight.timing import SECONDS_TO_EXPLAIN
from netdiag.core.deadline import Deadline
from netdiag.core.evidence import LONGEST_WAIT_ON_A_GUESS, Assumption, assumption_in, weighed
from netdiag.engine.resolution.endpoints import parse_endpoint
from tests.commands.preflight.simulation import Network, World
from tests.integrations.jobs import fields_of
from tests.lab.pretend import PretendSystem

STEP = "SLURM_STEP_ID=0 SLURM_JOB_ID=7 SLURM_NTASKS=3 SLURMD_NODENAME=n2 SLURM_STEP_NODELIST=n[1-3]"
STEP += " SLURM_NODELIST=n[1-3]"
TORCH = "MASTER_ADDR=n1 MASTER_PORT=29500"
C10D = "torchrun --nnodes=3 --rdzv-backend=c10d --rdzv-endpoint=n1:29400"
VOLCANO = "VC_MASTER_HOSTS=n1.j VC_WORKER_HOSTS=n3.j VC_BOARD_HOSTS=n2.j"
JOBSET_HOSTS = "# Kubernetes-managed hosts file.\n10.0.0.2 {0}.js.ml.svc.cluster.local {0}\n"
GROUP = "import torch.distributed as dist\ndist.init_process_group()\n"
FILES = {
    "t.py": GROUP,
    "reads.py": f"{GROUP}print(os.environ['WORLD_SIZE'], f'on MASTER_ADDR={{a}}')",
    "sets.py": f"os.environ['GLOO_SOCKET_IFNAME'] = 'eth0'\n{GROUP}",
    "imports.py": "import sets",
    "pkg/mod.py": "os.environ.setdefault('GLOO_SOCKET_IFNAME', 'eth0')",
    "dotenv.py": "load_dotenv()",
    "moves.py": f"os.environ['MASTER_PORT'] = '1234'\n{GROUP}",
    "url.py": "dist.init_process_group(init_method='tcp://n3:1')",
    "nccl.py": "dist.init_process_group('nccl')",
    "run.sh": "export GLOO_SOCKET_IFNAME=eth0\npython t.py\n",
    "jax.py": "def main():\n jax.distributed.initialize()\nif __name__ == '__main__':\n main()",
    "jax_if.py": "import jax\nif args.many:\n jax.distributed.initialize()",
    "jax_uncalled.py": "import jax.distributed\ndef setup():\n jax.distributed.initialize()",
    "jax_returns.py": "def f():\n if alone: return\n jax.distributed.initialize()\nf()",
    "bare": "n1\nn3\n",
    "slots": "n1 slots=1\nn3 slots=1\n",
}


def plan_for(variables, command, hostname="n2", files=(), **flags):
    environment = dict(pair.split("=", 1) for pair in variables.split())
    system = PretendSystem(environment, FILES | dict(files), hostname)
    return make_plan(system, shlex.split(command), JobFlags(**flags), Deadline(0))


@pytest.mark.parametrize(
    ("variables", "command", "flags", "assumed"),
    [
        (STEP, f"{C10D} t.py", {}, ""),
        (STEP, "./train", {}, "size endpoint"),
        (STEP, "", {}, ""),  # With no command, it is a test that the user asked for.
        (STEP, "./train", {"nodes": 3}, ""),
        (STEP, "./train", {"frameworks": ("gloo",)}, ""),
        (f"{STEP} {TORCH}", "python t.py", {}, "size"),
        (f"{STEP} {TORCH} WORLD_SIZE=3 RANK=1", "python reads.py", {}, ""),
        (f"{STEP} {TORCH} WORLD_SIZE=24", "python t.py", {}, "size"),
        (f"{TORCH} NNODES=3 NODE_RANK=1", "python t.py", {}, "size"),
        (f"{TORCH} WORLD_SIZE=3 RANK=1", "python moves.py", {}, "size endpoint port"),
        (f"{TORCH} WORLD_SIZE=3 RANK=1", "python url.py", {"nodes": 3}, "endpoint port"),
        (f"{TORCH} WORLD_SIZE=3 RANK=1", "bash run.sh", {}, "address"),
        (f"{TORCH} WORLD_SIZE=3 RANK=1", "env MASTER_ADDR=n3 python t.py", {}, ""),
        (f"{TORCH} WORLD_SIZE=3", "docker run image", {}, "size endpoint port address host"),
        ("", f"{C10D} sets.py", {}, "address"),
        ("", f"{C10D} --no-python sh -c 'echo $GLOO_SOCKET_IFNAME'", {}, ""),
        ("", f"{C10D} imports.py", {}, "address"),
        ("", f"{C10D} -m pkg.mod", {}, "address"),
        ("", f"{C10D} dotenv.py", {}, "address"),
        ("", f"{C10D} --no-python run.sh", {}, "address"),
        ("", f"{C10D} nccl.py", {}, "framework"),
        ("", f"{C10D} t.py --backend xla", {}, "framework"),
        ("", f"{C10D} t.py --backend=gloo", {}, ""),
        ("", f"env GLOO_SOCKET_IFNAME=eth0 {C10D} t.py", {}, ""),
        ("", f"nsys profile -e GLOO_SOCKET_IFNAME=eth0 {C10D} t.py", {}, "address"),
        ("", f"uv run {C10D} t.py", {}, ""),
        ("", f"apptainer exec x.sif {C10D} t.py", {}, "address host"),
        ("", f"conda run -n e {C10D} t.py", {}, "address host"),
        (STEP, "python jax.py", {}, ""),
        *(
            (STEP, f"python jax_{how}.py", {}, "size endpoint port framework")
            for how in ("if", "uncalled", "returns")
        ),
        (STEP, "mpirun --hostfile slots -np 2 x", {}, ""),
        ("", "mpirun --hostfile bare x", {}, ""),
        ("", "mpirun --hostfile bare -np 2 x", {}, "size"),
        ("", "mpirun --hostfile bare -np 2 --map-by node x", {}, ""),
        ("", "mpirun --hostfile bare -np 16 --map-by ppr:8:node x", {}, ""),
        ("", "mpiexec -f bare -n 2 x", {}, ""),
        ("", "mpirun -H n1,n3 python sets.py", {"frameworks": ("gloo",)}, "address"),
    ],
)
def test_what_is_assumed(variables, command, flags, assumed):
    assumptions = plan_for(variables, command, **flags).assumptions
    assert " ".join(value for one in assumptions for value in one.about) == assumed


def test_a_jobsets_master_stays_a_guess_until_it_is_named():
    pod = {
        "hostname": "js-workers-0-1",
        "files": {"/etc/hosts": JOBSET_HOSTS.format("js-workers-0-1")},
    }
    guessed = plan_for("JOB_COMPLETION_INDEX=1", "x", nodes=3, port=29500, **pod)
    named = plan_for("JOB_COMPLETION_INDEX=1", "x", nodes=3, endpoint=parse_endpoint("a:1"), **pod)

    (assumption,) = guessed.assumptions
    assert "js-workers-0-0.js, going by a JobSet" in assumption.claim
    assert ("--endpoint" in assumption.remedy, named.assumptions) == (True, ())


@pytest.mark.parametrize(
    ("kind", "about", "severity"),
    [
        (MISSING, ("size",), "warning"),
        (MISSING, ("address", "host"), "error"),
        (UNREACHABLE, ("address",), "warning"),
        (UNREACHABLE, ("endpoint",), "error"),
        (UNREACHABLE, (), "warning"),
    ],
)
def test_only_an_assumption_that_a_fault_rests_on_softens_it(kind, about, severity):
    finding = weighed(kind.found("error", "", [], ""), [Assumption("a", "--b states that", about)])
    said = "netdiag assumed that a; --b states that" if severity == "warning" else None
    assert (finding.severity, assumption_in(finding)) == (severity, said)


@pytest.mark.parametrize(
    ("variables", "command", "expected"),
    [
        (
            f"{VOLCANO} {TORCH} WORLD_SIZE=2",
            "x",
            {"no_meeting": "this pod's task, board, has no rank in the job"},
        ),
        (
            f"{VOLCANO.replace('n2', 'n4')} {TORCH} WORLD_SIZE=2",
            "x",
            {"no_meeting": "this pod has no RANK, so it is in none of the job's tasks"},
        ),
        (f"{VOLCANO} {TORCH} WORLD_SIZE=16 LOCAL_WORLD_SIZE=8", "x", {"max_nodes": 2}),
        (
            f"VC_A_HOSTS=n1,n2 VC_B_HOSTS=n3 {TORCH} WORLD_SIZE=2 RANK=1",
            "x",
            {"max_nodes": 2, "hosts": (), "no_meeting": None},
        ),
        (
            f"VC_A_HOSTS=n1,n3 VC_B_HOSTS=n2 {TORCH} WORLD_SIZE=2",
            "x",
            {
                "no_meeting": "the job has fewer nodes than Volcano (VC_A_HOSTS and VC_B_HOSTS), "
                "and this one has no rank"
            },
        ),
        (
            "VC_MPIMASTER_HOSTS=m VC_MPIWORKER_HOSTS=n1,n2 OMPI_COMM_WORLD_RANK=1",
            "x",
            {"hosts": ("n1", "n2")},
        ),
        (
            'SM_HOSTS=["n1","n2","n3"] SM_CURRENT_INSTANCE_GROUP_HOSTS=["n1","n2"] '
            "SM_IS_HETERO=true",
            "x",
            {"hosts": ("n1", "n2")},
        ),
        ("PBS_NODEFILE=bare PBS_NODENUM=0 PMI_RANK=1", "x", {"listed_as": None}),
        ("PBS_NODEFILE=bare PBS_NODENUM=0 PBS_TASKNUM=2", "x", {"listed_as": "n1"}),
        (STEP, "conda run -n torchrun python t.py", {"launcher": "", "max_nodes": 3}),
        (STEP, C10D.replace("=3", "=4") + " t.py", {"is_too_small": True}),
        (
            STEP,
            C10D.replace("=3", "=4").replace("n1:", "other:") + " t.py",
            {"is_too_small": False},
        ),
        (f"{STEP} SLURM_HET_SIZE=2", C10D.replace("=3", "=4") + " t.py", {"is_too_small": False}),
        (STEP, C10D.replace("=3", "=4:8") + " t.py", {"is_too_small": False}),
        ("SLURM_JOB_NODELIST=n1", f"{C10D} t.py", {"is_too_small": False}),
        ("", "mpiexec -hosts n1,n2,n3 -ppn 2 -n 4 x", {"remote": None}),
        (
            "",
            "tune run --nproc_per_node 2 --master_port 29500 r --config x",
            {"is_standalone": True},
        ),
        ("", "tune run --nnodes 2 --rdzv_endpoint n1:1 r", {"max_nodes": 2}),
        (
            "PET_NNODES=2 PET_NODE_RANK=1 PET_MASTER_ADDR=n1",
            "accelerate launch --multi_gpu t.py",
            {"max_nodes": 2, "rank": 1, "host": "n1", "assumptions": ()},
        ),
        ("", "vllm serve m --headless -dp 2 -dpl 1 -dpa nosuch", {"max_nodes": 0}),
        ("", "vllm serve m -dpb=ray", {"max_nodes": 0}),
        ("", "sglang serve --nnode 2 --dist-init n1:5000", {"max_nodes": 2, "port": 5000}),
        (
            "",
            "sglang serve --use-ray --nnodes 2 --dist-init-addr n1:5",
            {"max_nodes": 0, "host": None},
        ),
    ],
)
def test_who_is_waited_for(variables, command, expected):
    plan = plan_for(variables, command)
    facts = fields_of(plan.job) | plan._asdict()
    assert {name: facts[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("variables", "command", "hosts", "passed"),
    [
        ("", "mpirun --hostfile slots -H n3:2 x", ["n3"], ()),
        ("A=1", "mpirun -H n1,n3 -x B=2 x", ["n1", "n3"], ("B=2",)),
        ("A=1", "mpiexec -hosts n1,n3 -genv B 2 -env C=3 x", ["n1", "n3"], ("A=1", "B=2", "C=3")),
        ("A=1 B=2", "mpiexec.hydra -host n1,n3 -genvlist B x", ["n1", "n3"], ("B=2",)),
        ("A=1", "mpiexec -hosts n1,n3 -genvnone x", ["n1", "n3"], ()),
    ],
)
def test_the_hosts_and_variables_of_mpirun(variables, command, hosts, passed):
    remote = plan_for(variables, command).job.command.remote
    assert ([host.name for host in remote.hosts], remote.variables) == (hosts, passed)


def test_mpirun_with_a_blank_remote_shell_has_no_hosts_to_check():
    assert plan_for("", "mpirun -H n1,n3 -launcher-exec ' ' x").job.command.remote is None


@pytest.mark.parametrize(
    ("variables", "command", "warns", "gap"),
    [
        (STEP, "torchrun t.py", True, "needed"),
        (STEP, "torchrun --standalone t.py", False, "noted"),
        (STEP, "conda run -n e torchrun --nnodes=1 t.py", False, "noted"),
        (STEP, C10D.replace("=3", "=2") + " t.py", True, None),
        (STEP, C10D.replace("=3", "=2:3") + " t.py", False, None),
        ("SLURM_JOB_NODELIST=n[1-3]", "torchrun t.py", False, None),
        ("JOB_COMPLETION_INDEX=0", "torchrun t.py", False, "needed"),
        ("JOB_COMPLETION_INDEX=1", "torchrun t.py", True, "needed"),
        (VOLCANO, "torchrun t.py", False, None),
    ],
)
def test_a_command_that_reads_as_fewer_nodes_than_were_started(variables, command, warns, gap):
    findings, not_run = check_scheduled(plan_for(variables, command).job)
    assert [finding.id for finding in findings] == ["job-uses-fewer-nodes"] * warns
    assert ["needed" if one.needed else "noted" for one in not_run] == ([gap] if gap else [])


def misleading_setting(draw, size):
    """A healthy job on n1 to nSIZE, where something suggests other hosts or another port."""
    listed = [f"n{number}" for number in range(1, size + draw.choice([1, 1, 2, 4]))]
    if draw.random() < 0.3:
        draw.shuffle(listed)
    master, names = draw.choice(listed), ",".join(listed)
    variables = draw.choice(
        [
            f"SLURM_STEP_ID=0 SLURM_JOB_ID=7 SLURM_STEP_NODELIST={names}",
            f"VC_SHARD_HOSTS={names}",
            f"SM_HOSTS={json.dumps(listed, separators=(',', ':'))}",
            f"LSB_HOSTS={names} LSF_PM_TASKID=1",
            f"LWS_LEADER_ADDRESS={master} LWS_GROUP_SIZE={len(listed)}",
            f"MASTER_ADDR={master} NNODES={len(listed)}",
        ]
    )
    variables += draw.choice(["", "", f" MASTER_ADDR=n1 MASTER_PORT={draw.randint(1, 9999)}"])
    command = draw.choice(["./train", "python t.py", "python jax_if.py", "bash run.sh"])
    if draw.random() < 0.3:  # The variables are wrong, and the job sets its own.
        variables = f"MASTER_ADDR={master} MASTER_PORT=1 WORLD_SIZE={len(listed)} RANK=0"
        command = draw.choice(["python moves.py", "python url.py", "apptainer exec x python t.py"])
    return variables, command


def test_no_corrupted_guess_stops_a_healthy_job_or_holds_it_for_long():
    endings = set()
    for seed in range(200):
        draw = random.Random(seed)
        size, timeout = draw.randint(2, 4), draw.choice([None, None, 12, 3600])
        setting = misleading_setting(draw, size)
        plan = plan_for(*setting, hostname="n1")
        world = World(
            plan.job.min_nodes,
            plan.job.max_nodes,
            arrivals=dict.fromkeys(range(1, size + 1), 0),
            config=plan.meeting_config(Request(timeout=timeout)),
            timeout=timeout_for(plan.job, plan.assumptions, timeout, has_command=True)
            - SECONDS_TO_EXPLAIN,
            has_leader=plan.job.host == "n1" and draw.random() < 0.8,
            # The job does not use the address that was guessed, or does not talk at all.
            firewalled=draw.choice([None, 1, size]),
        )
        network = Network(world, seed)
        for process in network.run():
            endings.add((type(process.ending).__name__, process.status))
            assert process.status != "failed", (seed, setting)
            waited = network.last_wait if world.has_leader else process.ended + SECONDS_TO_EXPLAIN
            assert waited <= LONGEST_WAIT_ON_A_GUESS, (seed, setting)
    assert endings >= {
        ("PreflightVerdict", "ok"),
        ("PreflightVerdict", "inconclusive"),
        ("Blocked", "inconclusive"),
    }
