"""Kubernetes' LeaderWorkerSet (its `AddLWSVariables`)."""

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import number_in, parsed_from
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import checked_host
from netdiag.integrations.scheduler import Scheduler

LEADER = "LWS_LEADER_ADDRESS"


class LeaderWorkerSet(Scheduler):
    """Reads the leader, the group's size and the rank from `LWS_*`."""

    name = "leader-worker-set"
    title = "LeaderWorkerSet"
    order = 62
    workloads = (
        Workload(
            "LeaderWorkerSet",
            "leaderworkersets.leaderworkerset.x-k8s.io",
            ("leaderworkerset", "lws"),
            label="leaderworkerset.sigs.k8s.io/name",
            group_label="leaderworkerset.sigs.k8s.io/group-index",
        ),
    )

    def read(self, system: System) -> Cluster | None:
        if not (leader := system.setting_if_known(LEADER)):
            return None
        master = None
        if not system.setting_if_known("MASTER_ADDR"):
            master = parsed_from(LEADER, leader, checked_host)
        size = number_in(system, "LWS_GROUP_SIZE")
        return Cluster(
            f"LeaderWorkerSet ({LEADER})",
            master=master,
            nodes=size,
            rank=number_in(system, "LWS_WORKER_INDEX"),
            # The leader may run another command than its workers, so it does not count.
            nodes_running_command=size - 1 if size else 0,
        )
