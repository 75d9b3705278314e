"""Kubernetes' LeaderWorkerSet (its `AddLWSVariables`)."""

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import number_in, parsed_from
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import checked_host
from netdiag.integrations.scheduler import Scheduler

LEADER = "LWS_LEADER_ADDRESS"


class LeaderWorkerSet(Scheduler):
    """Reads the leader, the group's size and the rank from `LWS_*`."""

    name, title, order = "leader-worker-set", "LeaderWorkerSet", 62

    def read(self, system: System) -> Cluster | None:
        if not (leader := system.setting_if_known(LEADER)):
            return None
        return Cluster(
            f"LeaderWorkerSet ({LEADER})",
            master=None
            if system.setting_if_known("MASTER_ADDR")
            else parsed_from(LEADER, leader, checked_host),
            nodes=number_in(system, "LWS_GROUP_SIZE"),
            rank=number_in(system, "LWS_WORKER_INDEX"),
            copies=(number_in(system, "LWS_GROUP_SIZE") or 1) - 1,  # The leader may run another.
        )
