"""torch's plain variables, such as MASTER_ADDR and WORLD_SIZE, whoever has set them."""

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import number_if_valid, number_in
from netdiag.engine.host.system import System
from netdiag.facts.settings import USUAL_MASTER_PORT
from netdiag.integrations.base import Variables
from netdiag.integrations.scheduler import Master, Scheduler


class PlainVariables(Scheduler):
    """Reads `MASTER_ADDR`, `WORLD_SIZE` and `RANK`, or `NNODES` and `NODE_RANK`."""

    name, title, order = "variables", "", 2000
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
        nodes, rank = (
            number_in(system, "NNODES", "NUM_NODES"),
            number_in(system, "NODE_RANK", "GROUP_RANK"),
        )
        per_node = number_in(system, "LOCAL_WORLD_SIZE")
        processes, process = number_in(system, "WORLD_SIZE"), number_in(system, "RANK")
        is_assumed = nodes is None and processes and not per_node
        return Cluster(
            "MASTER_ADDR and WORLD_SIZE" if processes else "MASTER_ADDR",
            nodes=nodes or (processes and processes // (per_node or 1)),
            rank=process // (per_node or 1) if rank is None and process is not None else rank,
            local_task=(number_in(system, "LOCAL_RANK") or 0) if per_node else 0,
            local_tasks=per_node or 1,
            # torch reads WORLD_SIZE. NNODES is only a habit of scripts.
            is_size_stated=bool(processes),
            counts_processes=bool(is_assumed),
            notes=("WORLD_SIZE counts processes, and each is taken for a node.",)
            if is_assumed
            else (),
        )
