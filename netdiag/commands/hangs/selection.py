"""Choose the jobs to look at, among those of this host and of its containers."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from netdiag.commands.hangs.containers import container_tables
from netdiag.commands.hangs.jobs import (
    ProcessTable,
    RunningJob,
    find_jobs,
    jobs_below,
    plain_program,
)
from netdiag.commands.hangs.preflights import waiting_preflights
from netdiag.commands.hangs.stalls import is_stalled
from netdiag.core.errors import BadInput
from netdiag.facts.scheduled_job import JobProcesses
from netdiag.facts.spec import ServerKind
from netdiag.facts.views import PortHolder

MAX_PLAIN_PROGRAMS = 16


class Network(NamedTuple):
    """The processes of one network namespace, and the jobs among them that are looked at."""

    table: ProcessTable
    jobs: list[RunningJob]


class Selection(NamedTuple):
    # The host's own network comes first.
    networks: list[Network]
    port_holders: tuple[PortHolder, ...]


def select_jobs(host: ProcessTable, pids: Collection[int], only: JobProcesses | None) -> Selection:
    """All jobs, or those of these processes, or those of one of the scheduler's jobs."""
    for pid in pids:
        if host.system.process(pid) is None:
            raise BadInput(f"There is no process {pid} here.")
    tables = [host, *container_tables(host, pids)]
    found = [Network(table, [*find_jobs(table), *waiting_preflights(table)]) for table in tables]
    port_holders = tuple(_port_holders(found[0]))
    if pids:
        found = [Network(table, jobs_below(host, jobs, pids)) for table, jobs in found]
    networks = _belonging_to(found, only)
    if not any(network.jobs for network in networks):
        programs = [Network(table, plain_programs(table, pids)) for table in tables]
        networks = _belonging_to(programs, only)
    return Selection(networks, port_holders)


def plain_programs(table: ProcessTable, pids: Collection[int]) -> list[RunningJob]:
    """The chosen processes, or without a choice, any that have a stuck connection."""
    if pids:
        here = (pid for pid in pids if table.system.shares_network(pid) is not False)
        chosen = (table.by_pid[pid] for pid in here if pid in table.by_pid)
        return [plain_program(table, process, with_children=True) for process in chosen]
    if not any(map(is_stalled, table.by_inode.values())):
        return []
    stuck = [p for p in table.by_pid.values() if any(map(is_stalled, table.connections(p.pid)))]
    return [plain_program(table, p, with_children=False) for p in stuck[:MAX_PLAIN_PROGRAMS]]


def _belonging_to(networks: list[Network], only: JobProcesses | None) -> list[Network]:
    if only is None:
        return networks
    is_any_marked = any(job.owner.id in only.ids for _, jobs in networks for job in jobs)

    def belongs(job: RunningJob) -> bool:
        if job.owner.id or is_any_marked:
            return job.owner.id in only.ids
        # A rank that was started through ssh or Docker shows no job. An older one is a leftover.
        return bool(job.spec.frameworks or job.ranks) and job.processes[0].age <= only.seconds_run

    return [Network(table, list(filter(belongs, jobs))) for table, jobs in networks]


def _port_holders(network: Network) -> Iterator[PortHolder]:
    for job in network.jobs:
        spec = job.spec
        port = spec.port or spec.server.guessed_port
        if not port or spec.server.kind is ServerKind.STANDING:
            continue
        for process in job.processes:
            connections = network.table.connections(process.pid)
            if any(c.state == "LISTEN" and c.port == port for c in connections):
                name = spec.command.launcher if process == job.launcher else process.name
                allocation = spec.allocation.scheduler_id
                run_id = spec.server.run_id or ""
                yield PortHolder(name, process.pid, port, job.owner, allocation, run_id)
                break
