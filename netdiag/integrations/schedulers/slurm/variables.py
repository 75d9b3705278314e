"""A Slurm job, from the variables that its `src/common/env.c` sets."""

import re
from functools import lru_cache

from netdiag.core.limits import MAX_ENDPOINTS
from netdiag.engine.cluster.hosts import Cluster, Host, parse_host_list
from netdiag.engine.cluster.variables import number_in, parsed_from
from netdiag.engine.host.system import System, once_per_system

# salloc gives a heterogeneous job only the lists of its groups.
JOB_LISTS = ("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURM_JOB_NODELIST_HET_GROUP_0")
STEP_LIST = "SLURM_STEP_NODELIST"
# The cache saves time, as the step's list is read twice and usually equals the job's.
_parse_list = lru_cache(maxsize=2)(parse_host_list)


def _hosts(system: System, variable: str) -> tuple[Host, ...]:
    return parsed_from(variable, system.setting_if_known(variable) or "", _parse_list)


def is_under_srun(system: System) -> bool:
    # The batch, extern and interactive steps have ids near 2**32, or from Slurm 26.05 below 0.
    step_id = system.setting_if_known("SLURM_STEP_ID", "SLURM_STEPID") or ""
    if not re.fullmatch("[0-9]{1,9}", step_id):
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
    if pid and (command_line := system.text_if_known(f"/proc/{pid}/cmdline")):
        return "slurm_script" not in command_line
    return number_in(system, "SLURM_STEP_NUM_NODES") == len(names)


@once_per_system
def read_slurm(system: System) -> Cluster | None:
    # mpirun's ranks inherit the step of its daemons, which leaves out mpirun's own node.
    under_mpirun = bool(system.setting_if_known("OMPI_COMM_WORLD_RANK"))
    in_step = not under_mpirun and is_under_srun(system)
    lists = (STEP_LIST, *JOB_LISTS) if in_step else JOB_LISTS
    variable = _first_set(system, lists)
    if variable is None:
        return None
    hosts = _with_slots(system, _hosts(system, variable), in_step)
    # A heterogeneous step sorts its list, but numbers its nodes in the order of its groups. So the
    # node's place in the list is preferred to SLURM_NODEID.
    own_name = system.setting_if_known("SLURMD_NODENAME")
    rank = next((position for position, host in enumerate(hosts) if host.name == own_name), None)
    if rank is None and not under_mpirun:
        rank = number_in(system, "SLURM_NODEID")
    job_id = _job_id(system)
    allocation_variable = _first_set(system, JOB_LISTS) or variable
    is_heterogeneous = bool(system.setting_if_known("SLURM_HET_SIZE"))
    job = Cluster(
        f"Slurm ({variable})",
        hosts,
        rank=rank,
        job_id=job_id,
        allocation=len(_hosts(system, allocation_variable)),
        has_other_groups=is_heterogeneous,
    )
    if under_mpirun:
        return job
    if in_step:
        tasks_here = hosts[rank].slots if rank is not None and rank < len(hosts) else 1
        task = number_in(system, "SLURM_LOCALID") or 0
        nodes_running_command = 0 if is_heterogeneous else len(hosts)
        return job._replace(
            local_task=task,
            local_tasks=tasks_here,
            nodes_running_command=nodes_running_command,
            shares_output=not is_heterogeneous,
        )
    notes = ["This is not under srun, so it runs on one node only."]
    if is_heterogeneous:
        notes.append("The job is heterogeneous, and these are the hosts of its first group.")
    return job._replace(runs_alone=True, notes=tuple(notes))


def _first_set(system: System, variables: tuple[str, ...]) -> str | None:
    """The name of the first of these variables that is set and not empty."""
    return next((name for name in variables if system.setting_if_known(name)), None)


def _job_id(system: System) -> str:
    # The id leaves out the step, as some scripts start each node of one job with its own srun.
    parts = (
        system.setting_if_known("SLURM_JOB_ID"),
        system.setting_if_known("SLURM_RESTART_COUNT"),
    )
    return ".".join(part for part in parts if part)


def _with_slots(system: System, hosts: tuple[Host, ...], in_step: bool) -> tuple[Host, ...]:
    """Give each host its number of tasks as slots, if Slurm lists one number for each."""
    variables = ["SLURM_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE_HET_GROUP_0"]
    if in_step:
        variables.insert(0, "SLURM_STEP_TASKS_PER_NODE")
    slots = _expand_counts(system.setting_if_known(*variables) or "")
    if len(slots) != len(hosts):
        return hosts
    return tuple(host._replace(slots=count) for host, count in zip(hosts, slots, strict=True))


def _expand_counts(text: str) -> list[int]:
    """Expand Slurm's list of counts, in which `2(x3),1` means 2, 2, 2, 1."""
    counts: list[int] = []
    for count, times in re.findall(r"([0-9]{1,6})(?:\(x([0-9]{1,6})\))?", text):
        counts += [int(count)] * int(times or 1)
        if len(counts) > MAX_ENDPOINTS:
            return []
    return counts


def gpus_of_a_node(system: System, name: str) -> int | None:
    """The number of GPUs that a step on this node must ask for, or None if it need not ask.

    It must ask if the job requested its GPUs in total or per task. Other requests fit any step.
    """
    total = _gpu_count(system, "SLURM_GPUS")
    per_task = _gpu_count(system, "SLURM_GPUS_PER_TASK")
    if system.setting_if_known("SLURM_GPUS_PER_NODE") or not (total or per_task):
        return None
    job = read_slurm(system)
    hosts = job.hosts if job else ()
    tasks = sum(host.slots for host in hosts if host.name == name)
    if per_task and tasks:
        return per_task * tasks
    per_node = total // max(len(hosts), 1)
    return per_node or None


def _gpu_count(system: System, variable: str) -> int:
    """The count in a value such as `2` or `a100:2`, or 0 if the variable has none."""
    match = re.search(r"(?:^|:)([0-9]{1,6})$", system.setting_if_known(variable) or "")
    return int(match[1]) if match else 0
