"""Volcano, whose svc plugin lists the hosts of each task."""

from netdiag.core.text import listed
from netdiag.engine.cluster.host_files import parse_host_file
from netdiag.engine.cluster.hosts import Cluster, Host, merged, parse_host_list
from netdiag.engine.cluster.variables import number_if_valid, number_in, parsed_from
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System, known
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.own_names import first_label
from netdiag.integrations.base import Variables
from netdiag.integrations.mpi import is_under_mpi
from netdiag.integrations.scheduler import Scheduler

VOLCANO_FOLDER = "/etc/volcano"
# Tasks with these names come before the others, unless one of those has the master.
LEADING_TASKS = ("master", "chief", "mpimaster", "launcher", "head", "ps")
# In an MPI job, tasks with these names only run mpirun.
LAUNCHING_TASKS = ("master", "mpimaster", "launcher")

Tasks = dict[str, tuple[Host, ...]]


class Volcano(Scheduler):
    """Reads hosts and rank from `VC_*_HOSTS`, or else `/etc/volcano`."""

    name = "volcano"
    title = "Volcano"
    order = 20
    workloads = (
        Workload(
            "Job",
            "jobs.batch.volcano.sh",
            ("vcjob", "vj"),
            label="volcano.sh/job-name",
            phase_field="status.state.phase",
        ),
    )
    variables = Variables(hosts=("VC_*_HOSTS",))

    def read(self, system: System) -> Cluster | None:
        all_tasks, is_from_variables = _tasks(system)
        if not any(all_tasks.values()):
            return None
        own_task = _task_of(read_config(system).hostname, all_tasks)
        tasks = _members_among(system, all_tasks, own_task)
        source = VOLCANO_FOLDER
        if is_from_variables:
            source = listed(f"VC_{task.upper()}_HOSTS" for task in tasks)
        order = _task_order(system, tasks)
        hosts = merged(host for task in order for host in tasks[task])
        note = f"Volcano gives its tasks no order, so netdiag's is {', '.join(order)}."
        # The index starts again in each task.
        rank = number_in(system, "VC_TASK_INDEX", "VK_TASK_INDEX") if len(tasks) == 1 else None
        why_no_member = ""
        if own_task and own_task not in tasks:
            rank = None
            why_no_member = f"this pod's task, {own_task}, has no rank in the job"
        elif not own_task and len(tasks) < len(all_tasks) and _lacks_a_rank(system):
            why_no_member = "this pod has no RANK, so it is in none of the job's tasks"
        return Cluster(
            f"Volcano ({source})",
            hosts,
            rank=rank,
            notes=(note,) if len(tasks) > 1 else (),
            nodes_running_command=len(all_tasks.get(own_task, ())),
            why_no_member=why_no_member,
        )


def _tasks(system: System) -> tuple[Tasks, bool]:
    """The hosts of each task, and whether they come from the variables."""
    tasks: Tasks = {}
    for name in known(system.variable_names("VC_.+_HOSTS")):
        if text := system.setting_if_known(name):
            task = name.removeprefix("VC_").removesuffix("_HOSTS").lower()
            tasks[task] = parsed_from(name, text, parse_host_list)
    if tasks:
        return tasks, True
    for name in known(system.directory(VOLCANO_FOLDER)):
        if name.endswith(".host"):
            path = f"{VOLCANO_FOLDER}/{name}"
            tasks[name.removesuffix(".host")] = parse_host_file(system.text_of(path), path)
    return tasks, False


def _task_order(system: System, tasks: Tasks) -> list[str]:
    """Sort the tasks: first the one with MASTER_ADDR, then the leading ones, then by name."""
    master = first_label(system.setting_if_known("MASTER_ADDR") or "")

    def precedence(task: str) -> tuple[bool, bool, str]:
        has_master = any(first_label(host.name) == master for host in tasks[task])
        return not has_master, task not in LEADING_TASKS, task

    return sorted(tasks, key=precedence)


def _lacks_a_rank(system: System) -> bool:
    """Whether Volcano's PyTorch plugin has given this pod no RANK.

    That is the only sign for a pod on its node's network, whose hostname is in no task's list.
    """
    has_plugin = bool(system.setting_if_known("MASTER_ADDR")) and not is_under_mpi(system)
    return has_plugin and not system.setting_if_known("RANK")


def _task_of(hostname: str, tasks: Tasks) -> str:
    for task, hosts in tasks.items():
        if any(first_label(host.name) == first_label(hostname) for host in hosts):
            return task
    return ""


def _members_among(system: System, tasks: Tasks, own_task: str) -> Tasks:
    """The tasks that have ranks. Volcano lists every task, but its plugins rank only some."""
    if is_under_mpi(system):
        ranked = {
            task: hosts
            for task, hosts in tasks.items()
            if task == own_task or task not in LAUNCHING_TASKS
        }
        return ranked if any(ranked.values()) else tasks
    members = {task: hosts for task, hosts in tasks.items() if task in ("master", "worker")}
    pods = sum(len(hosts) for hosts in members.values())
    per_pod = number_if_valid(system, "LOCAL_WORLD_SIZE") or 1
    # If these two tasks make up WORLD_SIZE, no other task has a rank.
    if members and pods * per_pod == number_if_valid(system, "WORLD_SIZE"):
        return members
    return tasks
