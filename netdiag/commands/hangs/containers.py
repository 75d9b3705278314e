"""Find this host's containers that have a network namespace of their own."""

import os
from collections.abc import Collection

from netdiag.commands.hangs.jobs import ProcessTable
from netdiag.engine.host.answers import Process
from netdiag.engine.host.container import ContainerSystem

MAX_CONTAINERS = 256


def container_tables(host: ProcessTable, chosen: Collection[int]) -> list[ProcessTable]:
    """A table for each container that this host has started, or that has a chosen process."""
    system = host.system
    members_by_network: dict[str, list[Process]] = {}
    for process in host.by_pid.values():
        if system.shares_network(process.pid) is False:
            network = system.namespace(process.pid, "net")
            if isinstance(network, str) and network:
                members_by_network.setdefault(network, []).append(process)
    tables = []
    for members in members_by_network.values():
        oldest = max(members, key=lambda process: process.age)
        pids = [process.pid for process in members]
        if _was_started_from_here(host, oldest) or any(pid in chosen for pid in pids):
            tables.append(ProcessTable(ContainerSystem(system, oldest.pid), pids))
        if len(tables) == MAX_CONTAINERS:
            break
    return tables


def _was_started_from_here(host: ProcessTable, process: Process) -> bool:
    """Whether the process is in a container of this host, and not in a neighbour of this one.

    A pod with hostPID, for example, sees the processes of all other pods on its node.
    """
    system = host.system
    if system.namespace(process.pid, "uts") == system.namespace(os.getpid(), "uts"):
        return True
    return any(system.shares_network(pid) is True for pid in host.ancestors(process.pid))
