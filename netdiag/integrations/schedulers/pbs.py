"""PBS and Torque, which write the job's hosts to a file."""

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import host_file_in, number_in
from netdiag.engine.host.system import System
from netdiag.integrations.mpi import is_under_mpi
from netdiag.integrations.scheduler import Scheduler


class Pbs(Scheduler):
    """Reads hosts, slots and rank from `PBS_NODEFILE`."""

    name = "pbs"
    title = "PBS"
    order = 40

    def read(self, system: System) -> Cluster | None:
        if not (path := system.setting_if_known("PBS_NODEFILE")):
            return None
        hosts = host_file_in(system, "PBS_NODEFILE")
        notes: tuple[str, ...] = ()
        if not hosts:
            notes = (f"{path} is missing or empty; PBS writes it on the first node only.",)
        under_mpi = is_under_mpi(system)
        return Cluster(
            "PBS (PBS_NODEFILE)",
            hosts,
            # Over ssh, MPICH copies the first node's variables to every rank.
            rank=None if under_mpi else number_in(system, "PBS_NODENUM"),
            job_id=system.setting_if_known("PBS_JOBID") or "",
            runs_alone=not under_mpi and system.setting_if_known("PBS_TASKNUM") in (None, "1"),
            notes=notes,
        )
