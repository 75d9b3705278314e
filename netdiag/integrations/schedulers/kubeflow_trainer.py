"""Kubeflow Trainer v2's jobs that get no PET_MASTER_ADDR (its plugins' `EnforceMLPolicy`)."""

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import number_if_valid, number_in, parsed_from
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.integrations.scheduler import Scheduler
from netdiag.integrations.schedulers.jobset import NAME_LABEL, first_pod

COORDINATOR = "JAX_COORDINATOR_ADDRESS"


class KubeflowTrainer(Scheduler):
    """Reads `JAX_*` for a JAX job, and `PET_NNODES` and `PET_NODE_RANK` for a torchtune job."""

    name = "kubeflow-trainer"
    order = 66
    workloads = (
        Workload(
            "TrainJob",
            "trainjobs.trainer.kubeflow.org",
            ("trainjob",),
            label=NAME_LABEL,
            container="node",
        ),
    )

    def read(self, system: System) -> Cluster | None:
        return _read_jax_job(system) or _read_torchtune_job(system)


def _read_jax_job(system: System) -> Cluster | None:
    coordinator = system.setting_if_known(COORDINATOR)
    processes = number_in(system, "JAX_NUM_PROCESSES")
    if not coordinator or not processes:
        return None
    endpoint = parsed_from(COORDINATOR, coordinator, parse_endpoint)
    return Cluster(
        f"Kubeflow Trainer ({COORDINATOR})",
        master=endpoint.host,
        port=endpoint.port,
        nodes=processes,
        rank=number_in(system, "JAX_PROCESS_ID"),
        counts_processes=True,
        is_size_stated=True,
    )


def _read_torchtune_job(system: System) -> Cluster | None:
    rank = number_if_valid(system, "PET_NODE_RANK")
    if rank is None or system.setting_if_known("MASTER_ADDR"):
        return None
    nodes = number_if_valid(system, "PET_NNODES")
    return Cluster(
        "Kubeflow Trainer (PET_NODE_RANK)",
        master=first_pod(system),
        nodes=nodes,
        rank=rank,
        is_master_guessed=True,
        nodes_running_command=nodes or 0,
    )
