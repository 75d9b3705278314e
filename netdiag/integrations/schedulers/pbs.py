"""PBS and Torque, which write the job's hosts to a file."""

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import host_file_in, number_in
from netdiag.engine.host.system import System
from netdiag.integrations.mpi import is_under_mpi
from netdiag.integrations.scheduler import Scheduler


class Pbs(Scheduler):
    """Reads hosts, slots and rank from `PBS_NODEFILE`."""

    name, title, order = "pbs", "PBS", 40

    def read(self, system: System) -> Cluster | None:
        if not (path := system.setting_if_known("PBS_NODEFILE")):
            return None
        hosts = host_file_in(system, "PBS_NODEFILE")
        return Cluster(
            "PBS (PBS_NODEFILE)",
            hosts,
            # Over ssh, MPICH copies the first node's variables to every rank.
            rank=None if is_under_mpi(system) else number_in(system, "PBS_NODENUM"),
            job_id=system.setting_if_known("PBS_JOBID") or "",
            runs_alone=not is_under_mpi(system)
            and system.setting_if_known("PBS_TASKNUM") in (None, "1"),
            notes=()
            if hosts
            else (f"{path} is missing or empty; PBS writes it on the first node only.",),
        )
