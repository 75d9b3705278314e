"""Kubeflow's training operator, which sets torchrun's variables."""

import re

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import number_in, parsed_from
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.integrations.scheduler import Scheduler


class Kubeflow(Scheduler):
    """Reads the master, the number of nodes and the rank from `PET_*`."""

    name = "kubeflow"
    title = "Kubeflow"
    order = 60
    workloads = (
        Workload(
            "PyTorchJob",
            "pytorchjobs.kubeflow.org",
            ("pytorchjob",),
            label="training.kubeflow.org/job-name",
            container="pytorch",
            suspend_field="spec.runPolicy.suspend",
        ),
    )

    def read(self, system: System) -> Cluster | None:
        variable = "PET_MASTER_ADDR"
        if system.setting_if_known("PET_RDZV_ENDPOINT"):
            variable = "PET_RDZV_ENDPOINT"
        if not (text := system.setting_if_known(variable)):
            return None
        endpoint = parsed_from(variable, text, parse_endpoint)
        # Kubeflow's WORLD_SIZE counts processes. PET_NNODES counts nodes, as `N` or `MIN:MAX`.
        bounds = (system.setting_if_known("PET_NNODES") or "").split(":")
        is_elastic = len(set(bounds)) > 1
        nodes = None
        notes: tuple[str, ...] = ()
        if is_elastic:
            notes = (f"The job is elastic, with {' to '.join(bounds)} nodes.",)
        elif re.fullmatch("[0-9]{1,9}", bounds[0]):
            nodes = int(bounds[0])
        return Cluster(
            f"Kubeflow's training operator ({variable})",
            master=endpoint.host,
            port=endpoint.port or number_in(system, "PET_MASTER_PORT"),
            nodes=nodes,
            nodes_running_command=nodes or 0,
            rank=number_in(system, "PET_NODE_RANK"),
            is_size_stated=True,
            is_master_stated=True,
            notes=notes,
        )
