"""One attempt at the job: a tracker, an agent on each host, and their workers."""

import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from netdiag.commands.launch.agent import HEARTBEAT_SECONDS
from netdiag.commands.launch.link import AGENT, AgentLink, Exit, OnOutput
from netdiag.commands.remote.transport import Transport
from netdiag.commands.tracker.opening import Opening
from netdiag.commands.tracker.server import Settings, TrackerServer
from netdiag.core.deadline import Deadline
from netdiag.core.events import Event, OnEvents
from netdiag.core.open_files import raise_file_limit
from netdiag.engine.cluster.hosts import Host
from netdiag.facts.settings import LAUNCH_PORT_VARIABLE

GRACE_SECONDS = 3.0  # between SIGTERM and SIGKILL
LINES_OF_LAST_OUTPUT = 10


class Task(NamedTuple):
    command: Sequence[str]
    variables: dict[str, str]
    transport: Transport
    host_timeout: float


class Fault(NamedTuple):
    host: str
    rank: int | None  # None where the host itself failed
    what: str
    last_output: tuple[str, ...] = ()
    status: int = 1


class Group:
    def __init__(
        self,
        task: Task,
        hosts: Sequence[Host],
        opening: Opening,
        on_output: OnOutput,
        on_events: OnEvents,
    ) -> None:
        self.task, self.hosts, self.opening = task, hosts, opening
        self.size = sum(host.slots for host in hosts)
        self.running = set(range(self.size))
        self.has_started = False
        self._on_output, self._on_events = on_output, on_events
        self._links: list[AgentLink] = []
        self._exits: queue.SimpleQueue[Exit] = queue.SimpleQueue()
        self._heartbeat = Deadline(0)
        self._reported: int | None = None  # the rank that first told the tracker of an error
        self._tracker = TrackerServer(
            opening.listener,
            Settings(self.size, "task"),
            opening.spare_connections,
            self._on_tracker,
        )
        self._tracking = threading.Thread(target=self._tracker.run, daemon=True)
        self._tracking.start()

    def connect(self, is_here: Callable[[str], bool]) -> Fault | None:
        raise_file_limit(2 * self.size + 3 * len(self.hosts) + self.opening.spare_connections)
        task = {
            "command": self.task.command,
            "variables": self.task.variables,
            "directory": os.getcwd(),
            "tracker": self.opening.address,
            "patience": self.task.host_timeout,
            "grace": GRACE_SECONDS,
        }
        rank = 0
        for host in self.hosts:
            command = self.task.transport.command(host, is_here(host.name), AGENT)
            try:
                self._links.append(
                    AgentLink(host, rank, command, task, self._on_output, self._exits.put)
                )
            except OSError as error:
                return Fault(
                    host.name,
                    None,
                    f"could not be reached: cannot run {command[0]}: {error.strerror}",
                )
            rank += host.slots
        return None

    def step(self, restarts: int) -> Fault | None:
        """Do what is due, wait a moment, and return the first fault if there is one."""
        if not self.has_started and all(link.way for link in self._links):
            self._start_workers(restarts)
        if self.has_started and self._heartbeat.passed():
            self._heartbeat = Deadline(min(HEARTBEAT_SECONDS, self.task.host_timeout / 3))
            for link in self._links:
                link.send(0)
                if link.silence() > self.task.host_timeout + HEARTBEAT_SECONDS:
                    return self._fault(link, None, f"was silent for {self.task.host_timeout:g} s")
        for link in () if self.has_started else self._links:
            if not link.way and link.silence() > self.task.host_timeout:
                return self._fault(link, None, f"did not answer in {self.task.host_timeout:g} s")
        try:
            link, rank, status = self._exits.get(timeout=0.1 if self.has_started else 0.005)
        except queue.Empty:
            return None
        if rank is None:
            return self._fault(link, None, "was lost" if link.way else "could not be reached")
        self.running.discard(rank)
        return self._worker_fault(link, rank, status) if status else None

    def end(self) -> None:
        for link in self._links:
            link.hang_up()
        deadline = Deadline(GRACE_SECONDS + 3)
        for link in self._links:
            link.close(deadline.left())
        self._tracker.stop(abort=False)
        self._tracking.join()

    def _start_workers(self, restarts: int) -> None:
        self.has_started = True
        master = self._links[0].way or {}
        common = {name.upper(): value for name, value in self.opening.worker_args().items()} | {
            "DMLC_NUM_WORKER": self.size,
            "DMLC_NUM_ATTEMPT": restarts,
            "WORLD_SIZE": self.size,
            "MASTER_ADDR": master["address"],
            "MASTER_PORT": master["port"],
            LAUNCH_PORT_VARIABLE: master["port"],
        }
        for position, link in enumerate(self._links):
            settings = []
            for local_rank in range(link.host.slots):
                rank = link.first_rank + local_rank
                own = {
                    "RANK": rank,
                    "LOCAL_RANK": local_rank,
                    "LOCAL_WORLD_SIZE": link.host.slots,
                    "GROUP_RANK": position,
                }
                # The tracker orders task ids as text, so the padding makes its ranks equal ours.
                own_id = {"DMLC_TASK_ID": f"{rank:0{len(str(self.size - 1))}}"}
                settings.append(
                    {name: str(value) for name, value in {**common, **own, **own_id}.items()}
                )
            link.send(settings)

    def _on_tracker(self, events: list[Event]) -> None:
        errors = [event.fields["rank"] for event in events if event.kind == "error"]
        if errors and self._reported is None:
            self._reported = errors[0]
        self._on_events([event for event in events if event.kind in ("print", "error", "finding")])

    def _worker_fault(self, link: AgentLink, rank: int, status: int) -> Fault:
        time.sleep(0.1 if status == 255 else 0)  # an abort can outrun the tracker's news
        if self._reported not in (None, rank):
            culprit = next(
                other
                for other in reversed(self._links)
                if other.first_rank <= (self._reported or 0)
            )
            return self._fault(culprit, self._reported, "reported an error to the tracker")
        if status > 0:
            return self._fault(link, rank, f"exited with status {status}")._replace(status=status)
        name = signal.strsignal(-status) or "unknown"
        return self._fault(link, rank, f"was killed by signal {-status} ({name})")._replace(
            status=128 - status
        )

    def _fault(self, link: AgentLink, rank: int | None, what: str) -> Fault:
        lines = link.tails.get(rank, b"").decode(errors="replace").strip().splitlines()
        return Fault(link.host.name, rank, what, tuple(lines[-LINES_OF_LAST_OUTPUT:]))
