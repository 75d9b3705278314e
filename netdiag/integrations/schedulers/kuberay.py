"""KubeRay (its `setContainerEnvVars`), which tells each worker the head's service."""

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import number_in, parsed_from
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import checked_host
from netdiag.integrations.scheduler import Scheduler

DEFAULT_PORT = 6379


class KubeRay(Scheduler):
    """Reads the head from `FQ_RAY_IP` and `RAY_PORT`. It gives no size or rank."""

    name = "kuberay"
    title = "KubeRay"
    order = 64
    workloads = (
        Workload("RayCluster", "rayclusters.ray.io", ("raycluster",), label="ray.io/cluster"),
    )

    def read(self, system: System) -> Cluster | None:
        if not (head := system.setting_if_known("FQ_RAY_IP")):
            return None
        master = parsed_from("FQ_RAY_IP", head, checked_host)
        port = number_in(system, "RAY_PORT") or DEFAULT_PORT
        return Cluster("KubeRay (FQ_RAY_IP)", master=master, port=port)
