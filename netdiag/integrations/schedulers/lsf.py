"""IBM's LSF, with or without jsrun."""

from collections.abc import Iterator

from netdiag.core.errors import BadInput
from netdiag.engine.cluster.hosts import Cluster, Host, merged, parse_host_list, parse_slots
from netdiag.engine.cluster.variables import host_file_in, parsed_from
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import checked_host
from netdiag.integrations.mpi import is_under_mpi
from netdiag.integrations.scheduler import Scheduler


class Lsf(Scheduler):
    """Reads hosts and slots from `LSB_MCPU_HOSTS`, `LSB_HOSTS` or `LSB_DJOB_RANKFILE`."""

    name = "lsf"
    title = "LSF"
    order = 50

    def read(self, system: System) -> Cluster | None:
        if words := (system.setting_if_known("LSB_MCPU_HOSTS") or "").split():
            source = "LSB_MCPU_HOSTS"
            hosts = merged(_hosts_with_slots(source, words))
        elif text := system.setting_if_known("LSB_HOSTS"):
            source = "LSB_HOSTS"
            hosts = parsed_from(source, text, parse_host_list)
        elif hosts := host_file_in(system, "LSB_DJOB_RANKFILE"):
            source = "LSB_DJOB_RANKFILE"
        else:
            return None
        notes: tuple[str, ...] = ()
        uses_jsrun = bool(system.setting_if_known("JSM_NAMESPACE_RANK", "CSM_ALLOCATION_ID"))
        if uses_jsrun and len(hosts) > 1:
            notes = (f"{hosts[0].name} is left out: under jsrun it only launches.",)
            hosts = hosts[1:]
        return Cluster(
            f"LSF ({source})",
            hosts,
            job_id=system.setting_if_known("LSB_JOBID") or "",
            runs_alone=not is_under_mpi(system) and not system.setting_if_known("LSF_PM_TASKID"),
            notes=notes,
        )


def _hosts_with_slots(source: str, words: list[str]) -> Iterator[Host]:
    """Read words such as `n1 4 n2 8`, in which each host is followed by its slots."""
    if len(words) % 2:
        raise BadInput(f"{source} does not hold pairs of a host and its slots.")
    for name, slots in zip(words[::2], words[1::2], strict=True):
        yield Host(parsed_from(source, name, checked_host), parsed_from(source, slots, parse_slots))
