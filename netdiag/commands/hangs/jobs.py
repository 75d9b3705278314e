"""Find the distributed jobs among the processes of this network namespace."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from netdiag.commands.one_host.job import JobFlags, read_job
from netdiag.commands.own_command import RUN_NETDIAG
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline
from netdiag.core.errors import BadInput
from netdiag.engine.cluster.variables import number_if_valid
from netdiag.engine.host.answers import Process, ProcessDetails, TcpConnection, Unknown
from netdiag.engine.host.system import System, Undecided, known
from netdiag.facts.spec import JobSpec
from netdiag.integrations.catalog import rank_variables
from netdiag.integrations.frameworks.catalog import with_backends
from netdiag.integrations.frameworks.scripts import frameworks_in
from netdiag.integrations.launchers.catalog import launcher_programs, read_local_task

# Reading a job costs a millisecond, so a process without such a variable is passed over.
SIGN_OF_A_JOB = re.compile(r"\w*(RANK|PROCID|_ADDR|_ADDRESS|_URI|_HOSTS|_INDEX|_NODELIST)=")
OBSERVERS = ("why", "watch", "fleet", "preflight")


class RunningJob(NamedTuple):
    spec: JobSpec
    system: System  # with the job's own variables
    processes: list[Process]  # the first is the launcher, if there is one
    launcher: Process | None = None
    ranks: dict[int, int | None] = {}  # noqa: RUF012 (by pid, for the workers; never changed)


class ProcessTable:
    """The processes of one moment, with their TCP sockets."""

    def __init__(self, system: System, pids: Iterable[int] | None = None) -> None:
        self.system = system
        found = (system.process(pid) for pid in (process_ids(system) if pids is None else pids))
        self.by_pid = {p.pid: p for p in found if isinstance(p, Process) and p.state != "Z"}
        self.children: dict[int, list[Process]] = {}
        for process in self.by_pid.values():
            self.children.setdefault(process.parent, []).append(process)
        self.by_inode = {one.inode: one for one in known(system.tcp_connections()) if one.inode}

    def family(self, root: Process) -> list[Process]:
        found = [root]
        for process in found:
            found += self.children.get(process.pid, ())
        return [process for process in found if process.pid != os.getpid()]

    def details(self, pid: int) -> ProcessDetails:
        found = self.system.process_details(pid)
        return found if isinstance(found, ProcessDetails) else ProcessDetails()

    def connections(self, pid: int) -> list[TcpConnection]:
        inodes = known(self.system.socket_inodes(pid))
        return [self.by_inode[inode] for inode in inodes if inode in self.by_inode]


def process_ids(system: System) -> list[int]:
    return [int(name) for name in known(system.directory("/proc")) if name.isdigit()]


def system_of(machine: System, pid: int) -> System:
    """This host, with that process's variables in place of ours."""
    entries = (entry.partition("=") for entry in known(machine.environment(pid)))
    variables: dict[str, str | None] = dict.fromkeys(known(machine.variable_names(".*")))
    variables.update((name, value) for name, _, value in entries)
    return machine.afresh(Deadline(DEFAULT_TIMEOUT), variables)


def without_interpreter(command: Sequence[str]) -> Sequence[str]:
    """`python -u -m a.b x` and `python /bin/a x` are both the program `a`."""
    if command and re.fullmatch(r"python[\d.]*", os.path.basename(command[0])):
        words = command[1:]
        while words and words[0].startswith("-") and words[0] != "-c":
            words = words[1:]
        return words
    return command


@cache
def _launcher_programs() -> set[str]:
    return {words[0] for words in launcher_programs()}


def job_of(machine: System, pid: int) -> tuple[JobSpec, System]:
    """The job that a process is a part of, by its command line and variables."""
    system, command = system_of(machine, pid), known(machine.command_line(pid))
    words = without_interpreter(command)
    if words and os.path.basename(words[0]) in _launcher_programs():
        return read_job(system, words, JobFlags()), system
    # Through /proc, so that the script is also found from another container.
    scripts = [
        f"/proc/{pid}/{'root' if word.startswith('/') else 'cwd/'}{word}"
        for word in words[:1]
        if word.endswith(".py")
    ]
    used = frameworks_in(system, scripts)
    job = read_job(system, scripts or ["-"], JobFlags(frameworks=used))
    return job._replace(frameworks=with_backends(system, job.frameworks)), system


def find_jobs(table: ProcessTable, chosen: Collection[int] = ()) -> list[RunningJob]:
    """With `chosen`, those that have such a process, or run below one."""
    machine, taken = table.system, set[int]()
    nearby = [
        process
        for process in table.by_pid.values()
        if process.pid != os.getpid() and machine.shares_network(process.pid) is True
    ]
    nearby = _without_preflights(machine, nearby)
    jobs = []
    for job in _launched_jobs(table, nearby):
        if job.processes[0].pid not in taken:  # or it is a launcher inside a launcher
            jobs.append(job)
            taken.update(process.pid for process in job.processes)
    jobs += _jobs_without_launcher(table, [p for p in nearby if p.pid not in taken], bool(jobs))
    if not chosen:
        return jobs
    below = {
        p.pid for pid in chosen if pid in table.by_pid for p in table.family(table.by_pid[pid])
    }
    return [job for job in jobs if any(process.pid in below for process in job.processes)]


def _without_preflights(machine: System, processes: list[Process]) -> list[Process]:
    """A launcher that waits for its preflight has not begun, and preflight says what it awaits."""
    checking = set[int]()
    for process in processes:
        words = known(machine.command_line(process.pid))
        if "preflight" in words and any(RUN_NETDIAG in word for word in words):
            checking |= {process.pid, process.parent}
    return [process for process in processes if process.pid not in checking]


def _launched_jobs(table: ProcessTable, nearby: list[Process]) -> Iterator[RunningJob]:
    for process in sorted(nearby, key=lambda one: -one.age):
        words = without_interpreter(known(table.system.command_line(process.pid)))
        if words and os.path.basename(words[0]) in _launcher_programs():
            with suppress(BadInput, Undecided):
                spec, system = job_of(table.system, process.pid)
                if spec.command.launcher:
                    family = table.family(process)
                    yield RunningJob(spec, system, family, process, _ranks(table, spec, family[1:]))


def _rank_of(machine: System, pid: int) -> int | None:
    system = system_of(machine, pid)
    ranks = (number_if_valid(system, name) for name in rank_variables())
    return next((rank for rank in ranks if rank is not None), None)


def _ranks(table: ProcessTable, job: JobSpec, processes: list[Process]) -> dict[int, int | None]:
    """A rank's shell and data loaders have its variables too. The worker has the sockets."""

    def has_sockets(process: Process) -> bool:
        connections = table.connections(process.pid)
        return any(one.state != "SYN_SENT" or one.peer_port == job.port for one in connections)

    best: dict[int | None, Process] = {}
    for process in sorted(processes, key=lambda one: not has_sockets(one)):
        best.setdefault(_rank_of(table.system, process.pid), process)
    return {process.pid: rank for rank, process in best.items()}


def _is_sign_of_a_job(entry: str) -> bool:
    return bool(SIGN_OF_A_JOB.match(entry)) or entry.partition("=")[0] in rank_variables()


def _jobs_without_launcher(
    table: ProcessTable, nearby: list[Process], has_launcher: bool
) -> Iterator[RunningJob]:
    machine, groups = table.system, dict[object, RunningJob]()
    read: dict[object, tuple[JobSpec, System]] = {}
    for process in sorted(nearby, key=lambda one: -one.age):
        command = known(machine.command_line(process.pid))
        words, sockets = without_interpreter(command), table.connections(process.pid)
        is_observer = words[1:2] and words[0].endswith("netdiag") and words[1] in OBSERVERS
        is_script = bool(words) and (words[0].endswith(".py") or "-m" in command[1:3])
        if is_observer or not (sockets or is_script):
            continue
        environment = known(machine.environment(process.pid))
        signs = tuple(filter(_is_sign_of_a_job, environment))
        if not (signs or (is_script and sockets)):
            continue
        with suppress(BadInput, Undecided):
            if (key := (signs, *words[:1])) not in read:
                read[key] = job_of(machine, process.pid)
            spec, system = read[key]
            uses_port = any(spec.port in (one.port, one.peer_port) for one in sockets)
            is_task = bool(sockets and read_local_task(system))
            # In a pod, every process has the job's variables, even sshd and TensorBoard.
            if uses_port or (not has_launcher and (is_task or (is_script and spec.frameworks))):
                place = (
                    (spec.host, spec.port)
                    if spec.host
                    else spec.allocation.task.launch_id or process.parent
                )
                group = groups.setdefault(place, RunningJob(spec, system, []))
                if process not in group.processes:
                    group.processes.extend(table.family(process))
    return (job._replace(ranks=_ranks(table, job.spec, job.processes)) for job in groups.values())


def plain_program(table: ProcessTable, process: Process, *, with_children: bool) -> RunningJob:
    family = table.family(process) if with_children else [process]
    return RunningJob(JobSpec(), system_of(table.system, process.pid), family)


def unreadable(machine: System, job: RunningJob) -> list[Process]:
    return [p for p in job.processes if isinstance(machine.socket_inodes(p.pid), Unknown)]
