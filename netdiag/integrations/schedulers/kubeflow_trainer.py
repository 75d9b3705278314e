"""Kubeflow Trainer v2's jobs that get no PET_MASTER_ADDR (its plugins' `EnforceMLPolicy`)."""

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import number_if_valid, number_in, parsed_from
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.integrations.scheduler import Scheduler
from netdiag.integrations.schedulers.jobset import first_pod

COORDINATOR = "JAX_COORDINATOR_ADDRESS"


class KubeflowTrainer(Scheduler):
    """Reads `JAX_*` for a JAX job, and `PET_NNODES` and `PET_NODE_RANK` for a torchtune job."""

    name, order = "kubeflow-trainer", 66

    def read(self, system: System) -> Cluster | None:
        text, nodes = system.setting_if_known(COORDINATOR), number_in(system, "JAX_NUM_PROCESSES")
        if text and nodes:
            _, master, port = parsed_from(COORDINATOR, text, parse_endpoint)
            rank = number_in(system, "JAX_PROCESS_ID")
            source = f"Kubeflow Trainer ({COORDINATOR})"
            return Cluster(
                source,
                master=master,
                port=port,
                nodes=nodes,
                rank=rank,
                counts_processes=True,
                is_size_stated=True,
            )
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
            copies=nodes or 0,
        )
