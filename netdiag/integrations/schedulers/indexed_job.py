"""A Kubernetes Job in indexed mode, alone or in a JobSet."""

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import number_in
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System
from netdiag.integrations.scheduler import Scheduler
from netdiag.integrations.schedulers.variables import PlainVariables


class IndexedJob(Scheduler):
    """Reads the rank from `JOB_COMPLETION_INDEX`, unless `NODE_RANK` or `RANK` is set."""

    name = "indexed-job"
    title = ""
    order = 70
    workloads = (Workload("Job", "jobs.batch", ("job",)),)

    def read(self, system: System) -> Cluster | None:
        if (index := number_in(system, "JOB_COMPLETION_INDEX")) is None:
            return None
        source = "a Kubernetes indexed job (JOB_COMPLETION_INDEX)"
        cluster = PlainVariables().read(system)
        if not cluster:
            cluster = Cluster(source, rank=number_in(system, "NODE_RANK"))
        # A pod is not told how many others there are, so its index gives only a lower bound.
        cluster = cluster._replace(
            source=source, nodes_running_command=index + 1, may_run_on_more_nodes=True
        )
        if cluster.rank is not None:
            return cluster
        # In a JobSet, the index starts again in each Job.
        return cluster._replace(rank=index, may_share_rank=True)
