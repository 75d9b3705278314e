"""How a task can tell that an MPI launcher has started it."""

from netdiag.engine.host.system import System

RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "JSM_NAMESPACE_RANK")


def is_under_mpi(system: System) -> bool:
    return bool(system.setting_if_known(*RANK_VARIABLES))
