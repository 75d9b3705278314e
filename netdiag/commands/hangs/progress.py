"""Between two samples: what each process did, whether the job advanced, and whom it waits for."""

import re
from collections.abc import Iterable

from netdiag.commands.hangs.jobs import ProcessTable, RunningJob
from netdiag.engine.host.answers import Process, ProcessDetails, TcpConnection
from netdiag.facts.views import Activity
from netdiag.integrations.frameworks.catalog import all_frameworks

# A busy process uses more than this share of a core. A launcher that polls its store uses 0.01.
BUSY_SHARE = 0.08
# By estimate, keep-alives between two ranks send less than this, and training steps send more.
BYTES_A_SECOND_BETWEEN_RANKS = 512
# A log, or a report to a metrics server, stays below this. A checkpoint or a download does not.
BYTES_A_SECOND_OF_BULK = 32 * 1024
BYTES_A_SECOND_OF_A_CHECKPOINT = 1 << 20
# /proc shows "T" for a process that a signal has stopped, and "t" if a debugger has.
STOPPED_STATES = ("T", "t")
# These are the kernel functions in which a thread sleeps.
WAITS_FOR_A_CHILD = re.compile("do_wait|pipe_read")
WAITS_FOR_A_FILE_SERVER = re.compile("request_wait_answer|fuse_|nfs|rpc_wait")


def activity_of(
    earlier: Process, now: Process, earlier_details: ProcessDetails, details: ProcessDetails
) -> Activity:
    has_run = details.context_switches != earlier_details.context_switches
    if details.is_frozen:
        return "frozen"
    # A profiler stops a process only briefly, and lets it run between the samples.
    if earlier.state in STOPPED_STATES and now.state in STOPPED_STATES and not has_run:
        return "stopped"
    if now.state == "D" or WAITS_FOR_A_FILE_SERVER.search(details.waits_in):
        return "uninterruptible" if earlier.state == now.state and not has_run else "busy"
    is_busy = now.cpu_seconds - earlier.cpu_seconds > BUSY_SHARE * (now.age - earlier.age)
    return "busy" if is_busy or earlier.state == now.state == "R" else "idle"


class SamplePair:
    """Two samples of the same processes."""

    def __init__(self, before: ProcessTable, after: ProcessTable) -> None:
        self.before = before
        self.after = after

    def seconds(self, pid: int) -> float:
        return self.after.by_pid[pid].age - self.before.by_pid[pid].age

    def activity(self, pid: int) -> Activity:
        before, after = self.before, self.after
        return activity_of(
            before.by_pid[pid], after.by_pid[pid], before.details(pid), after.details(pid)
        )

    def has_run(self, pid: int) -> bool:
        """Whether the process's main thread has woken up at all."""
        return self.before.details(pid).context_switches != self.after.details(pid).context_switches

    def bytes_moved(self, connection: TcpConnection) -> int:
        earlier = self.before.by_inode.get(connection.inode, connection)
        return connection.bytes_moved - earlier.bytes_moved

    def is_progress(
        self, pid: int, to_ranks: Iterable[TcpConnection], to_anywhere: Iterable[TcpConnection]
    ) -> bool:
        """Whether the process has moved more data than keep-alives and logs do.

        CPU time is no proof of progress, since MPI and NCCL spin while they wait.
        """
        seconds = self.seconds(pid)
        if any(self.bytes_moved(c) > BYTES_A_SECOND_BETWEEN_RANKS * seconds for c in to_ranks):
            return True
        before, after = self.before.details(pid), self.after.details(pid)
        file_bytes = max(
            after.main_thread_bytes - before.main_thread_bytes,
            after.stored_bytes - before.stored_bytes,
        )
        network_bytes = sum(map(self.bytes_moved, to_anywhere))
        return file_bytes + network_bytes > BYTES_A_SECOND_OF_BULK * seconds

    def writes_a_checkpoint(self, pid: int) -> bool:
        """Whether the process writes to storage as fast as a checkpoint does.

        A process outside `needed_processes` gets this stricter test, since it may be a monitor
        that reads /proc and writes a log.
        """
        stored = self.after.details(pid).stored_bytes - self.before.details(pid).stored_bytes
        return stored > BYTES_A_SECOND_OF_A_CHECKPOINT * self.seconds(pid)


def needed_processes(job: RunningJob, table: ProcessTable) -> set[int]:
    """The launcher, the workers, their data loaders, and a child for which one is seen to wait."""
    loaders = {name for f in all_frameworks().values() for name in f.threads.data_loaders}
    workers = [pid for pid, rank in job.ranks.items() if rank is not None or table.connections(pid)]
    needed = []
    if job.launcher or not workers:
        needed.append(job.processes[0].pid)
    needed += workers
    # The loop also visits the children that it appends.
    for pid in needed:
        children = table.children.get(pid, [])
        waits_in = table.details(pid).waits_in
        if len(children) == 1 and WAITS_FOR_A_CHILD.search(waits_in):
            needed.append(children[0].pid)
        elif "nanosleep" not in waits_in:  # A process that sleeps is not waiting for its loaders.
            needed += (child.pid for child in children if child.name in loaders)
    return set(needed)
