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
        self.round = 0  # how many rings have formed
        self.waiting: dict[int, Worker] = {}  # by connection
        self.members: list[Worker] = []  # of the last ring, by rank
        self.active: set[int] = set()  # their ranks that have neither left nor been aborted
        self.actions: list[Action] = []
        self._sortby = sortby
        self._timeout = timeout
        self._world_size_message = rabit.world_size_message(size)
        self._rank_of_task: dict[str, int] = {}  # only ids that tell one worker from the rest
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
        """Returns why the worker is refused, if it is."""
        rank = self._rank_of_task.get(worker.task_id)
        if self.phase == "running":
            if rank is not None:
                self._gather_again(f"rank {rank} started again", now, RESTART_GRACE_SECONDS)
            elif len(self._rank_of_task) == len(self.active) == self.size:
                return "is one worker too many: the job is running, and has no such task id"
            # Otherwise it may be a restart or a stray. It waits, and a full set of them decides.
        if rank is not None:
            self.active.discard(rank)  # its former self is gone, and needs no abort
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
        self.active.discard(rank)  # it knows, and is left to report the error to its user
        self._tell("error", rank=rank, **self.members[rank].fields(), **failure._asdict())
        if self.phase == "running":
            self._gather_again(f"rank {rank} reported an error", now, grace=0)

    def print(self, rank: int, message: str) -> None:
        self._tell("print", rank=rank, message=message)

    def next_wake(self) -> float | None:
        if self._abort_at is None or self._give_up_at is None:
            return self._give_up_at if self._abort_at is None else self._abort_at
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
        # Compared as text, like XGBoost's own tracker: 10.0.0.10 comes before 10.0.0.9.
        first = 0 if self._sortby == "host" else 1
        ring = sorted(self.waiting.items(), key=lambda item: item[1][first:2])
        self.members = [worker for _, worker in ring]
        for rank, (connection, _) in enumerate(ring):
            following = (rank + 1) % self.size
            address, _, port, _ = self.members[following]
            message = rabit.next_worker_message(address, port, following)
            self.actions += (SendBytes(connection, message), Close(connection))
        uses = Counter(worker.task_id for worker in self.members)
        self._rank_of_task = {
            worker.task_id: rank
            for rank, worker in enumerate(self.members)
            if worker.task_id and uses[worker.task_id] == 1
        }
        self.waiting, self.active = {}, set(range(self.size))
        self.phase, self._give_up_at = "running", None
        self.round += 1
        self._tell(
            "started", round=self.round, members=[worker.fields() for worker in self.members]
        )

    def _gather_again(self, reason: str, now: float, grace: float) -> None:
        self.phase = "gathering"
        self._give_up_at = now + self._timeout if self._timeout else None
        self._abort_at = now + grace
        self._tell("restarting", reason=reason)
        if not grace:
            self._abort_active()

    def _abort_active(self) -> None:
        # A dead worker's port may have gone to a new one, which must not get its abort.
        taken = (
            {(w.address, port) for w in self.waiting.values() for port in w[2:]}
            if self.active
            else ()
        )
        members = (self.members[rank] for rank in sorted(self.active))
        self.actions += (Abort(w) for w in members if (w.address, w.error_port) not in taken)
        self.active, self._abort_at = set(), None

    def _end(self, phase: TrackerPhase) -> None:
        """`waiting` stays as it is, for the roll call."""
        self.phase = phase
        self._give_up_at = self._abort_at = None
        self._tell(phase)

    def _tell(self, kind: str, **fields: object) -> None:
        self.actions.append(Event(kind, fields))
