"""Kubeflow's training operator, which sets torchrun's variables."""

import re

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import number_in, parsed_from
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.integrations.scheduler import Scheduler


class Kubeflow(Scheduler):
    """Reads the master, the number of nodes and the rank from `PET_*`."""

    name, title, order = "kubeflow", "Kubeflow", 60

    def read(self, system: System) -> Cluster | None:
        name = (
            "PET_RDZV_ENDPOINT"
            if system.setting_if_known("PET_RDZV_ENDPOINT")
            else "PET_MASTER_ADDR"
        )
        if not (text := system.setting_if_known(name)):
            return None
        endpoint = parsed_from(name, text, parse_endpoint)
        # WORLD_SIZE counts processes there, so it is not the number of nodes.
        size = (system.setting_if_known("PET_NNODES") or "").split(":")
        is_elastic = len(set(size)) > 1
        nodes = int(size[0]) if not is_elastic and re.fullmatch("[0-9]{1,9}", size[0]) else None
        return Cluster(
            f"Kubeflow's training operator ({name})",
            master=endpoint.host,
            port=endpoint.port or number_in(system, "PET_MASTER_PORT"),
            nodes=nodes,
            copies=nodes or 0,
            rank=number_in(system, "PET_NODE_RANK"),
            is_size_stated=True,
            is_master_stated=True,
            notes=(f"The job is elastic, with {' to '.join(size)} nodes.",) if is_elastic else (),
        )
