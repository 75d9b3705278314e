"""Between two samples: what each process did, whether the job advanced, and whom it waits for."""

import re
from collections.abc import Iterable

from netdiag.commands.hangs.jobs import ProcessTable, RunningJob
from netdiag.engine.host.answers import Process, ProcessDetails, TcpConnection
from netdiag.facts.views import Activity
from netdiag.integrations.frameworks.catalog import all_frameworks

BUSY_SHARE = 0.08  # of a core. A launcher that polls its store uses a hundredth.
# This is an estimate of what lies above keep-alives between two ranks, and below real steps.
BYTES_A_SECOND_BETWEEN_RANKS = 512
# A log, or a report to a metrics server, stays below this. A checkpoint or a download does not.
BYTES_A_SECOND_OF_BULK = 32 * 1024
BYTES_A_SECOND_OF_A_CHECKPOINT = 1 << 20
# These are the kernel functions in which a thread sleeps.
WAITS_FOR_A_CHILD = re.compile("do_wait|pipe_read")
WAITS_FOR_A_FILE_SERVER = re.compile("request_wait_answer|fuse_|nfs|rpc_wait")


def activity_of(
    earlier: Process, now: Process, earlier_details: ProcessDetails, details: ProcessDetails
) -> Activity:
    has_run = details.context_switches != earlier_details.context_switches
    if details.is_frozen:
        return "frozen"
    if {earlier.state, now.state} <= {"T", "t"} and not has_run:  # a profiler stops it briefly
        return "stopped"
    if now.state == "D" or WAITS_FOR_A_FILE_SERVER.search(details.waits_in):
        return "uninterruptible" if earlier.state == now.state and not has_run else "busy"
    is_busy = now.cpu_seconds - earlier.cpu_seconds > BUSY_SHARE * (now.age - earlier.age)
    return "busy" if is_busy or earlier.state == now.state == "R" else "idle"


class SamplePair:
    """Two samples of the same processes."""

    def __init__(self, before: ProcessTable, after: ProcessTable) -> None:
        self.before, self.after = before, after

    def seconds(self, pid: int) -> float:
        return self.after.by_pid[pid].age - self.before.by_pid[pid].age

    def activity(self, pid: int) -> Activity:
        before, after = self.before, self.after
        return activity_of(
            before.by_pid[pid], after.by_pid[pid], before.details(pid), after.details(pid)
        )

    def has_run(self, pid: int) -> bool:
        """Whether its main thread has woken up at all."""
        return self.before.details(pid).context_switches != self.after.details(pid).context_switches

    def bytes_moved(self, connection: TcpConnection) -> int:
        earlier = self.before.by_inode.get(connection.inode, connection)
        return connection.bytes_moved - earlier.bytes_moved

    def is_progress(
        self, pid: int, to_ranks: Iterable[TcpConnection], to_others: Iterable[TcpConnection]
    ) -> bool:
        """CPU time is no proof, since MPI and NCCL spin while they wait."""
        seconds = self.seconds(pid)
        if any(self.bytes_moved(one) > BYTES_A_SECOND_BETWEEN_RANKS * seconds for one in to_ranks):
            return True
        before, after = self.before.details(pid), self.after.details(pid)
        in_files = max(
            after.main_thread_bytes - before.main_thread_bytes,
            after.stored_bytes - before.stored_bytes,
        )
        return in_files + sum(map(self.bytes_moved, to_others)) > BYTES_A_SECOND_OF_BULK * seconds

    def writes_a_checkpoint(self, pid: int) -> bool:
        """For a helper, which may as well be a monitor that reads /proc and keeps a log."""
        stored = self.after.details(pid).stored_bytes - self.before.details(pid).stored_bytes
        return stored > BYTES_A_SECOND_OF_A_CHECKPOINT * self.seconds(pid)


def needed_processes(job: RunningJob, table: ProcessTable) -> set[int]:
    """The launcher, the workers, their data loaders, and a child for which one is seen to wait."""
    loaders = {name for one in all_frameworks().values() for name in one.threads.data_loaders}
    workers = [pid for pid, rank in job.ranks.items() if rank is not None or table.connections(pid)]
    needed = [job.processes[0].pid] if job.launcher or not workers else []
    needed += workers
    for pid in needed:
        children = table.children.get(pid, [])
        waits_in = table.details(pid).waits_in
        if len(children) == 1 and WAITS_FOR_A_CHILD.search(waits_in):
            needed.append(children[0].pid)
        elif "nanosleep" not in waits_in:
            needed += (child.pid for child in children if child.name in loaders)
    return set(needed)
