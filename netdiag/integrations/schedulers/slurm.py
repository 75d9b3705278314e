"""A Slurm job, from the variables that its `src/common/env.c` sets."""

import re
from functools import lru_cache

from netdiag.core.limits import MAX_ENDPOINTS
from netdiag.engine.cluster.hosts import Cluster, Host, parse_host_list
from netdiag.engine.cluster.variables import number_in, parsed_from
from netdiag.engine.host.system import System, once_per_system
from netdiag.integrations.base import Variables
from netdiag.integrations.scheduler import Scheduler

# salloc gives a heterogeneous job only the lists of its groups.
JOB_LISTS = ("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURM_JOB_NODELIST_HET_GROUP_0")
STEP_LIST = "SLURM_STEP_NODELIST"
# The step's list is asked for twice, and is usually the job's too.
_parse_list = lru_cache(maxsize=2)(parse_host_list)
# One task with all of the node's share. srun would inherit `sbatch --export=NONE`.
SRUN_OPTIONS = (
    *("--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--overlap", "--whole"),
    *("--cpu-bind=none", "--export=ALL", "--quiet"),
)
# srun reads these as options. They concern the job's own tasks, or would garble the agent's talk.
NOT_FOR_SRUN = (
    *("GPUS", "GPUS_PER_TASK", "TRES_PER_TASK", "NTASKS_PER_GPU", "NTASKS_PER_TRES"),
    *("GPU_BIND", "TRES_BIND", "LABELIO"),
)


class Slurm(Scheduler):
    """Reads hosts, slots and rank from `SLURM_STEP_NODELIST`, or else the job's list."""

    name, title, order, transport = "slurm", "Slurm", 10, "srun"
    variables = Variables(rank=("SLURM_PROCID",))
    tested_with = "Slurm 22.05"

    def read(self, system: System) -> Cluster | None:
        return read_slurm(system)

    def is_best_transport(self, system: System) -> bool:
        return bool(system.setting("SLURM_JOB_ID")) and not is_under_srun(system)

    def command_prefix(self, system: System, host: Host) -> list[str]:
        unset = [word for name in NOT_FOR_SRUN for word in ("-u", f"SLURM_{name}")]
        gpus = gpus_of_a_node(system, host.name)
        asked = [f"--nodelist={host.name}", *([f"--gpus-per-node={gpus}"] if gpus else [])]
        return ["env", *unset, "srun", *SRUN_OPTIONS, *asked]


def _hosts(system: System, variable: str) -> tuple[Host, ...]:
    return parsed_from(variable, system.setting_if_known(variable) or "", _parse_list)


def is_under_srun(system: System) -> bool:
    # The batch, extern and interactive steps have ids near 2**32, or from Slurm 26.05 below 0.
    if not re.fullmatch(
        "[0-9]{1,9}", system.setting_if_known("SLURM_STEP_ID", "SLURM_STEPID") or ""
    ):
        return False
    if not system.setting_if_known(STEP_LIST):
        return True
    # A batch script that was submitted from a step inherits that step's variables.
    names = [host.name for host in _hosts(system, STEP_LIST)]
    if system.setting_if_known("SLURMD_NODENAME") not in (None, *names):
        return False
    if number_in(system, "SLURM_NNODES") in (None, len(names)):
        return True
    # `srun --preserve-env` leaves the job's size there too, but its task is no batch script.
    pid = number_in(system, "SLURM_TASK_PID")
    if pid and (task := system.text_if_known(f"/proc/{pid}/cmdline")):
        return "slurm_script" not in task
    return number_in(system, "SLURM_STEP_NUM_NODES") == len(names)


@once_per_system
def read_slurm(system: System) -> Cluster | None:
    # mpirun's ranks inherit the step of its daemons, which leaves out mpirun's own node.
    under_mpirun = bool(system.setting_if_known("OMPI_COMM_WORLD_RANK"))
    in_step = not under_mpirun and is_under_srun(system)
    lists = (STEP_LIST, *JOB_LISTS) if in_step else JOB_LISTS
    variable = next((name for name in lists if system.setting_if_known(name)), None)
    if variable is None:
        return None
    hosts = _hosts(system, variable)
    tasks = ("SLURM_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE_HET_GROUP_0")
    slots = _counts(system.setting_if_known(*["SLURM_STEP_TASKS_PER_NODE"] * in_step, *tasks) or "")
    if len(slots) == len(hosts):
        hosts = tuple(host._replace(slots=count) for host, count in zip(hosts, slots, strict=True))
    # A heterogeneous step sorts its list, but numbers its nodes in the order of its groups.
    own_name = system.setting_if_known("SLURMD_NODENAME")
    rank = next((position for position, host in enumerate(hosts) if host.name == own_name), None)
    if rank is None and not under_mpirun:
        rank = number_in(system, "SLURM_NODEID")
    identity = (
        system.setting_if_known("SLURM_JOB_ID"),
        system.setting_if_known("SLURM_RESTART_COUNT"),
    )
    # Not the step: some scripts start each node of one job with an srun of its own.
    job = Cluster(f"Slurm ({variable})", hosts, rank=rank, job_id=".".join(filter(None, identity)))
    whole = next((name for name in JOB_LISTS if system.setting_if_known(name)), variable)
    is_heterogeneous = bool(system.setting_if_known("SLURM_HET_SIZE"))
    job = job._replace(allocation=len(_hosts(system, whole)), has_other_groups=is_heterogeneous)
    if under_mpirun:
        return job
    if in_step:
        tasks_here = hosts[rank].slots if rank is not None and rank < len(hosts) else 1
        task = number_in(system, "SLURM_LOCALID") or 0
        copies = 0 if is_heterogeneous else len(hosts)
        return job._replace(local_task=task, local_tasks=tasks_here, copies=copies)
    notes = ["This is not under srun, so it runs on one node only."]
    if is_heterogeneous:
        notes.append("The job is heterogeneous, and these are the hosts of its first group.")
    return job._replace(runs_alone=True, notes=tuple(notes))


def _counts(text: str) -> list[int]:
    """`2(x3),1` is 2, 2, 2, 1."""
    counts: list[int] = []
    for count, times in re.findall(r"([0-9]{1,6})(?:\(x([0-9]{1,6})\))?", text):
        counts += [int(count)] * int(times or 1)
        if len(counts) > MAX_ENDPOINTS:
            return []
    return counts


def gpus_of_a_node(system: System, name: str) -> int | None:
    """Where the job asked for them in all, or by the task. Other requests fit any step."""

    def count(variable: str) -> int:  # as in `2` or `a100:2`
        found = re.search(r"(?:^|:)([0-9]{1,6})$", system.setting_if_known(variable) or "")
        return int(found[1]) if found else 0

    in_all, by_task = count("SLURM_GPUS"), count("SLURM_GPUS_PER_TASK")
    if system.setting_if_known("SLURM_GPUS_PER_NODE") or not (in_all or by_task):
        return None
    hosts = job.hosts if (job := read_slurm(system)) else ()
    tasks = sum(host.slots for host in hosts if host.name == name)
    return by_task * tasks or in_all // max(len(hosts), 1) or None
