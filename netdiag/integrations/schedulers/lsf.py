"""IBM's LSF, with or without jsrun."""

from netdiag.core.errors import BadInput
from netdiag.engine.cluster.hosts import Cluster, Host, merged, parse_host_list, parse_slots
from netdiag.engine.cluster.variables import host_file_in, parsed_from
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import checked_host
from netdiag.integrations.mpi import is_under_mpi
from netdiag.integrations.scheduler import Scheduler


class Lsf(Scheduler):
    """Reads hosts and slots from `LSB_MCPU_HOSTS`, `LSB_HOSTS` or `LSB_DJOB_RANKFILE`."""

    name, title, order = "lsf", "LSF", 50

    def read(self, system: System) -> Cluster | None:
        if pairs := (system.setting_if_known("LSB_MCPU_HOSTS") or "").split():
            if len(pairs) % 2:
                raise BadInput("LSB_MCPU_HOSTS does not hold pairs of a host and its slots.")
            source = "LSB_MCPU_HOSTS"
            hosts = merged(
                Host(
                    parsed_from(source, name, checked_host), parsed_from(source, slots, parse_slots)
                )
                for name, slots in zip(pairs[::2], pairs[1::2], strict=True)
            )
        elif text := system.setting_if_known("LSB_HOSTS"):
            source, hosts = "LSB_HOSTS", parsed_from("LSB_HOSTS", text, parse_host_list)
        elif hosts := host_file_in(system, "LSB_DJOB_RANKFILE"):
            source = "LSB_DJOB_RANKFILE"
        else:
            return None
        notes: tuple[str, ...] = ()
        if system.setting_if_known("JSM_NAMESPACE_RANK", "CSM_ALLOCATION_ID") and len(hosts) > 1:
            notes, hosts = (
                (f"{hosts[0].name} is left out: under jsrun it only launches.",),
                hosts[1:],
            )
        return Cluster(
            f"LSF ({source})",
            hosts,
            job_id=system.setting_if_known("LSB_JOBID") or "",
            runs_alone=not is_under_mpi(system) and not system.setting_if_known("LSF_PM_TASKID"),
            notes=notes,
        )
