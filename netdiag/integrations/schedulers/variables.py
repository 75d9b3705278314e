"""torch's plain variables, such as MASTER_ADDR and WORLD_SIZE, whoever has set them."""

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import number_if_valid, number_in
from netdiag.engine.host.system import System
from netdiag.facts.settings import USUAL_MASTER_PORT
from netdiag.integrations.base import Variables
from netdiag.integrations.scheduler import Master, Scheduler


class PlainVariables(Scheduler):
    """Reads `MASTER_ADDR`, `WORLD_SIZE` and `RANK`, or `NNODES` and `NODE_RANK`."""

    name = "variables"
    title = ""
    order = 2000
    tested_with = "torch 2.13"
    reads_the_jobs_variables = True
    variables = Variables(hosts=("MASTER_ADDR",), other=("MASTER_PORT",))

    def master(self, system: System) -> Master | None:
        if not (host := system.setting_if_known("MASTER_ADDR")):
            return None
        return Master(
            "MASTER_ADDR", host, number_if_valid(system, "MASTER_PORT"), USUAL_MASTER_PORT
        )

    def read(self, system: System) -> Cluster | None:
        if not system.setting_if_known("MASTER_ADDR"):
            return None
        nodes = number_in(system, "NNODES", "NUM_NODES")
        node_rank = number_in(system, "NODE_RANK", "GROUP_RANK")
        local_world_size = number_in(system, "LOCAL_WORLD_SIZE")
        world_size = number_in(system, "WORLD_SIZE")
        process_rank = number_in(system, "RANK")
        local_rank = number_in(system, "LOCAL_RANK") if local_world_size else None

        counts_processes = nodes is None and bool(world_size) and not local_world_size
        notes: tuple[str, ...] = ()
        if counts_processes:
            notes = ("WORLD_SIZE counts processes, and each is taken for a node.",)
        per_node = local_world_size or 1
        if not nodes:
            nodes = None if world_size is None else world_size // per_node
        if node_rank is None and process_rank is not None:
            node_rank = process_rank // per_node
        return Cluster(
            "MASTER_ADDR and WORLD_SIZE" if world_size else "MASTER_ADDR",
            nodes=nodes,
            rank=node_rank,
            local_task=local_rank or 0,
            local_tasks=per_node,
            # torch reads WORLD_SIZE. NNODES is only a habit of scripts.
            is_size_stated=bool(world_size),
            counts_processes=counts_processes,
            notes=notes,
        )
