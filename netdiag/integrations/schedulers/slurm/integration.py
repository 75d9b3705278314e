"""What Slurm declares."""

import re

from netdiag.engine.cluster.hosts import Cluster, Host
from netdiag.engine.cluster.programs import RunProgram
from netdiag.engine.cluster.variables import number_if_valid
from netdiag.engine.host.answers import FileText
from netdiag.engine.host.system import System, known
from netdiag.facts.scheduled_job import ScheduledJob
from netdiag.integrations.base import Variables
from netdiag.integrations.scheduler import Scheduler
from netdiag.integrations.schedulers.slurm.output import END_OF_AN_ATTEMPT
from netdiag.integrations.schedulers.slurm.queue import find_job
from netdiag.integrations.schedulers.slurm.variables import (
    gpus_of_a_node,
    is_under_srun,
    read_slurm,
)

# These options run one task with all of the job's share of the node. Without --export=ALL, srun
# would inherit `sbatch --export=NONE`.
SRUN_OPTIONS = (
    "--nodes=1",
    "--ntasks=1",
    "--ntasks-per-node=1",
    "--overlap",
    "--whole",
    "--cpu-bind=none",
    "--export=ALL",
    "--quiet",
)
# srun reads these variables as options. They concern the job's own tasks, or would garble the
# agent's messages.
NOT_FOR_SRUN = (
    "SLURM_GPUS",
    "SLURM_GPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_TRES",
    "SLURM_GPU_BIND",
    "SLURM_TRES_BIND",
    "SLURM_LABELIO",
)
# A step that joins a job from outside claims none of its memory or GPUs, and sets up no MPI.
JOIN_OPTIONS = ("--mem=0", "--gres=none", "--mpi=none", "--job-name=netdiag")
# These describe the caller's own job or habits. The ones that are kept say where Slurm is.
NOT_FOR_ANOTHER_JOB = "(SRUN_|SLURM_(?!CONF|JWT|CLUSTERS)).*"


class Slurm(Scheduler):
    """Reads hosts, slots and rank from `SLURM_STEP_NODELIST`, or else the job's list."""

    name = "slurm"
    title = "Slurm"
    order = 10
    transport = "srun"
    client = "scontrol"
    end_of_attempt = END_OF_AN_ATTEMPT
    default_log_name = r"slurm-([0-9]{1,10})(?:_[0-9]+)?\.(?:out|err)(?:\.\w+)?"
    variables = Variables(rank=("SLURM_PROCID",))
    tested_with = "Slurm 22.05"

    def read(self, system: System) -> Cluster | None:
        return read_slurm(system)

    def is_best_transport(self, system: System) -> bool:
        return bool(system.setting("SLURM_JOB_ID")) and not is_under_srun(system)

    def command_prefix(self, system: System, host: Host) -> list[str]:
        command = _srun(NOT_FOR_SRUN, host.name)
        if gpus := gpus_of_a_node(system, host.name):
            command.append(f"--gpus-per-node={gpus}")
        return command

    def find_job(self, name: str, run: RunProgram) -> ScheduledJob:
        return find_job(name, run)

    def join_prefix(self, system: System, job: ScheduledJob, host: str) -> list[str]:
        unset = known(system.variable_names(NOT_FOR_ANOTHER_JOB))
        job_id, _, component = job.hosts[host].partition("+")
        command = [*_srun(unset, host), f"--jobid={job_id}", *JOIN_OPTIONS]
        if component:
            command.append(f"--het-group={component}")
        return command

    def user_prefix(self, job_id: str, host: str) -> list[str]:
        # Slurm knows a node by its short hostname, whatever else it calls it.
        node, _, _ = host.partition(".")
        one_task = ("-N1", "-n1", "-w", node)
        return ["srun", f"--jobid={job_id}", "--overlap", "--gres=none", *one_task]

    def job_of_process(self, system: System, pid: int) -> str:
        for entry in known(system.environment(pid)):
            if match := re.fullmatch("SLURM_JOB_ID=([0-9]{1,10})", entry):
                return match[1]
        # pam_slurm_adopt puts a login through ssh into the job's cgroup, without its variables.
        cgroups = system.file(f"/proc/{pid}/cgroup")
        text = cgroups.text if isinstance(cgroups, FileText) else ""
        match = re.search(r"slurm.*/job_([0-9]{1,10})(/|$)", text, re.M)
        return match[1] if match else ""

    def gathers(self, system: System, descriptor: int) -> bool:
        task = number_if_valid(system, "SLURM_TASK_PID")
        if not task:
            return False
        # The task's own streams are pipes to srun, unless `--output` gives each task a file.
        own = _pipe_at(system, f"/proc/self/fd/{descriptor}")
        return bool(own) and own in (_pipe_at(system, f"/proc/{task}/fd/{n}") for n in (1, 2))


def _pipe_at(system: System, link: str) -> str:
    target = system.real_path(link)
    match = re.search(r"/(pipe:\[[0-9]+\])$", target) if isinstance(target, str) else None
    return match[1] if match else ""


def _srun(unset: tuple[str, ...], host: str) -> list[str]:
    command = ["env"]
    for variable in unset:
        command += ["-u", variable]
    return [*command, "srun", *SRUN_OPTIONS, f"--nodelist={host}"]
