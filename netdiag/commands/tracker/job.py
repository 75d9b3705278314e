"""The job as the tracker sees it: who waits, who holds which rank, and when it starts again.

    gathering --all have joined--> running --all have shut down--> finished
        |  ^                          |
        |  +--an error, or a restart--+
        +--the timeout--> timed-out

Nothing here does I/O or reads a clock. Methods take the time, and leave what is to be done in
`actions`. Commands that do not fit the job are refused, and change nothing.
"""

from collections import Counter
from typing import Literal, NamedTuple

from netdiag.core.events import Event
from netdiag.engine.protocols import rabit

SortBy = Literal["host", "task"]
TrackerPhase = Literal["gathering", "running", "finished", "timed-out", "stopped"]

# After a restart, the survivors usually notice by themselves and come back within this time. An
# abort ends their process, so it is kept for those that are stuck.
RESTART_GRACE_SECONDS = 1.0


class Worker(NamedTuple):
    address: str
    task_id: str
    port: int
    error_port: int

    def fields(self) -> dict[str, object]:
        return {"address": self.address, "task_id": self.task_id}


class SendBytes(NamedTuple):
    connection: int
    data: bytes


class Close(NamedTuple):
    connection: int


class Abort(NamedTuple):
    worker: Worker


Action = SendBytes | Close | Abort | Event


class Job:
    def __init__(self, size: int, sortby: SortBy, timeout: float, now: float) -> None:
        self.size = size
        self.phase: TrackerPhase = "gathering"
        self.round = 0  # This counts the rings that have formed.
        self.waiting: dict[int, Worker] = {}  # The keys are the workers' connections.
        self.members: list[Worker] = []  # These workers formed the last ring, in rank order.
        self.active: set[int] = set()  # These ranks have neither left nor been aborted.
        self.actions: list[Action] = []
        self._sortby = sortby
        self._timeout = timeout
        self._world_size_message = rabit.world_size_message(size)
        # This holds only the task ids that belong to exactly one member.
        self._rank_of_task: dict[str, int] = {}
        self._give_up_at = now + timeout if timeout else None
        self._abort_at: float | None = None

    @property
    def is_over(self) -> bool:
        return self.phase not in ("gathering", "running")

    def is_member(self, address: str, hello: rabit.Hello) -> bool:
        if hello.world_size != self.size or not 0 <= hello.rank < len(self.members):
            return False
        member = self.members[hello.rank]
        return (member.address, member.task_id) == (address, hello.task_id)

    def join(self, connection: int, worker: Worker, now: float) -> str | None:
        """Let the worker wait for the next ring, or return the reason why it is refused."""
        rank = self._rank_of_task.get(worker.task_id)
        if self.phase == "running":
            if rank is not None:
                self._gather_again(f"rank {rank} started again", now, RESTART_GRACE_SECONDS)
            elif len(self._rank_of_task) == len(self.active) == self.size:
                return "is one worker too many: the job is running, and has no such task id"
            # Otherwise the worker may have restarted, or be a stray. It waits, and a new ring forms
            # only if a full set of workers joins.
        if rank is not None:
            # The earlier process with this task id is gone, and needs no abort.
            self.active.discard(rank)
        self.waiting[connection] = worker
        self.actions.append(SendBytes(connection, self._world_size_message))
        self._tell("joined", **worker.fields(), joined=len(self.waiting), workers=self.size)
        if len(self.waiting) == self.size:
            self._form_ring()
        return None

    def leave(self, connection: int) -> None:
        if worker := self.waiting.pop(connection, None):
            self._tell("left", **worker.fields(), joined=len(self.waiting), workers=self.size)

    def shut_down(self, rank: int) -> None:
        if rank not in self.active:
            return
        self.active.remove(rank)
        if self.phase == "running":
            self._tell(
                "shutdown", rank=rank, **self.members[rank].fields(), running=len(self.active)
            )
            if not self.active:
                self._end("finished")

    def fail(self, rank: int, failure: rabit.WorkerError, now: float) -> None:
        # The failed worker gets no abort, so that it can report the error to its user.
        self.active.discard(rank)
        self._tell("error", rank=rank, **self.members[rank].fields(), **failure._asdict())
        if self.phase == "running":
            self._gather_again(f"rank {rank} reported an error", now, grace=0)

    def print(self, rank: int, message: str) -> None:
        self._tell("print", rank=rank, message=message)

    def next_wake(self) -> float | None:
        if self._abort_at is None:
            return self._give_up_at
        if self._give_up_at is None:
            return self._abort_at
        return min(self._abort_at, self._give_up_at)

    def tick(self, now: float) -> None:
        if self._abort_at is not None and now >= self._abort_at:
            self._abort_active()
        if self._give_up_at is not None and now >= self._give_up_at:
            self._end("timed-out")

    def stop(self, *, abort: bool) -> None:
        if self.is_over:
            return
        if abort:
            self._abort_active()
            self.actions += map(Abort, self.waiting.values())
        self._end("stopped")

    def _form_ring(self) -> None:
        self._abort_active()
        ring = self._waiting_in_rank_order()
        self.members = [worker for _, worker in ring]
        for rank, (connection, _) in enumerate(ring):
            next_rank = (rank + 1) % self.size
            next_worker = self.members[next_rank]
            message = rabit.next_worker_message(next_worker.address, next_worker.port, next_rank)
            self.actions += (SendBytes(connection, message), Close(connection))
        task_id_counts = Counter(worker.task_id for worker in self.members)
        self._rank_of_task = {
            worker.task_id: rank
            for rank, worker in enumerate(self.members)
            if worker.task_id and task_id_counts[worker.task_id] == 1
        }
        self.waiting = {}
        self.active = set(range(self.size))
        self.phase = "running"
        self._give_up_at = None
        self.round += 1
        self._tell(
            "started", round=self.round, members=[worker.fields() for worker in self.members]
        )

    def _waiting_in_rank_order(self) -> list[tuple[int, Worker]]:
        """Each waiting worker with its connection."""

        # Like XGBoost's own tracker, this compares text, so 10.0.0.10 comes before 10.0.0.9.
        def sort_key(item: tuple[int, Worker]) -> tuple[str, ...]:
            _, worker = item
            if self._sortby == "host":
                return (worker.address, worker.task_id)
            return (worker.task_id,)

        return sorted(self.waiting.items(), key=sort_key)

    def _gather_again(self, reason: str, now: float, grace: float) -> None:
        self.phase = "gathering"
        self._give_up_at = now + self._timeout if self._timeout else None
        self._abort_at = now + grace
        self._tell("restarting", reason=reason)
        if not grace:
            self._abort_active()

    def _abort_active(self) -> None:
        self._abort_at = None
        if not self.active:
            return
        # A dead worker's port may have gone to a new worker, which must not get its abort.
        ports_in_use = {
            (worker.address, port)
            for worker in self.waiting.values()
            for port in (worker.port, worker.error_port)
        }
        for rank in sorted(self.active):
            member = self.members[rank]
            if (member.address, member.error_port) not in ports_in_use:
                self.actions.append(Abort(member))
        self.active = set()

    def _end(self, phase: TrackerPhase) -> None:
        # `waiting` stays as it is, because the roll call reads it.
        self.phase = phase
        self._give_up_at = self._abort_at = None
        self._tell(phase)

    def _tell(self, kind: str, **fields: object) -> None:
        self.actions.append(Event(kind, fields))
