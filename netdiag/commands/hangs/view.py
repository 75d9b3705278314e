"""Turn two samples of this host's processes and sockets into its view of the jobs."""

import os
import time
from collections.abc import Collection, Iterator

from netdiag.commands.hangs.job_sample import JobSample
from netdiag.commands.hangs.job_view import job_view
from netdiag.commands.hangs.jobs import (
    ProcessTable,
    RunningJob,
    find_jobs,
    plain_program,
    unreadable,
)
from netdiag.commands.hangs.progress import SamplePair
from netdiag.commands.hangs.stalls import is_stalled
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.findings import NotRun
from netdiag.core.text import listed
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System
from netdiag.engine.resolution.locality import addresses_for_peers
from netdiag.facts.views import NodeView

SECONDS_BETWEEN_SAMPLES = 1.0
# A read from a slow disk can take seconds, so a process that waits for one is watched for longer.
SECONDS_FOR_A_SLOW_DISK = 4.0
MAX_PLAIN_PROGRAMS = 16


def look(machine: System, deadline: Deadline, pids: Collection[int] = ()) -> NodeView:
    before = ProcessTable(machine.afresh(deadline))
    for pid in pids:
        check_pid(before.system, pid)
    jobs = jobs_to_look_at(before, pids)
    processes = [process for job in jobs for process in job.processes]
    # A system keeps its answers, so asking now makes these details a part of the first sample.
    for process in processes:
        before.system.process_details(process.pid)
    for seconds in (SECONDS_BETWEEN_SAMPLES, SECONDS_FOR_A_SLOW_DISK):
        time.sleep(min(seconds, deadline.left() / 2) if jobs else 0)
        after = ProcessTable(machine.afresh(deadline), (process.pid for process in processes))
        view = view_of(jobs, before, after, deadline)
        if not any(m.activity == "uninterruptible" for job in view.jobs for m in job.members):
            break
    return view


def check_pid(system: System, pid: int) -> None:
    if system.process(pid) is None:
        raise BadInput(f"There is no process {pid} here.")
    if system.shares_network(pid) is False:
        raise BadInput(
            f"The process {pid} is in another network namespace. Run netdiag in its container, "
            "for example through `kubectl debug --target`."
        )


def jobs_to_look_at(table: ProcessTable, pids: Collection[int]) -> list[RunningJob]:
    """The distributed jobs, or else the chosen processes, or else any with a stuck connection."""
    if jobs := find_jobs(table, pids):
        return jobs
    if pids:
        chosen = (table.by_pid[pid] for pid in pids if pid in table.by_pid)
        return [plain_program(table, process, with_children=True) for process in chosen]
    if not any(map(is_stalled, table.by_inode.values())):
        return []
    stuck = [p for p in table.by_pid.values() if any(map(is_stalled, table.connections(p.pid)))]
    return [plain_program(table, p, with_children=False) for p in stuck[:MAX_PLAIN_PROGRAMS]]


def view_of(
    jobs: list[RunningJob],
    before: ProcessTable,
    after: ProcessTable,
    deadline: Deadline,
    *,
    with_host_checks: bool = True,
    met: Collection[int] = (),
) -> NodeView:
    system = after.system
    samples = [JobSample(job, SamplePair(before, after), met) for job in jobs]
    views = system.side_by_side(
        lambda sample: job_view(sample, deadline, with_host_checks=with_host_checks),
        [sample for sample in samples if sample.members],
    )
    hostname = system.hostname()
    return NodeView(
        hostname if isinstance(hostname, str) else "?",
        addresses_for_peers(system) if with_host_checks else (),
        tuple(views),
        tuple(_not_run(jobs, before)),
    )


def _not_run(jobs: list[RunningJob], table: ProcessTable) -> Iterator[NotRun]:
    system = table.system
    connections = system.tcp_connections()
    if isinstance(connections, Unknown):
        yield NotRun("reading the TCP connections", connections.reason, needed=True)
    unreadable_pids = [str(process.pid) for job in jobs for process in unreadable(system, job)]
    if unreadable_pids:
        check = f"reading the variables and sockets of process {listed(unreadable_pids)}"
        yield NotRun(check, "only its own user may; run netdiag as that user", needed=True)
    elif not jobs and _may_hide_another_users_job(table):
        yield NotRun("reading other users' processes", "run netdiag as the job's user")


def _may_hide_another_users_job(table: ProcessTable) -> bool:
    """Whether another user has a socket, and netdiag cannot list the sockets of some process."""
    if all(connection.user == os.geteuid() for connection in table.by_inode.values()):
        return False
    return any(isinstance(table.system.socket_inodes(pid), Unknown) for pid in table.by_pid)
