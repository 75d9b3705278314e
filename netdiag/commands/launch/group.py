"""One attempt at the job: a tracker, an agent on each host, and their workers."""

import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from netdiag.commands.launch.agent import HEARTBEAT_SECONDS
from netdiag.commands.launch.link import AGENT_COMMAND, AgentLink, Exit, OnOutput
from netdiag.commands.remote.transport import Transport
from netdiag.commands.tracker.opening import Opening
from netdiag.commands.tracker.server import Settings, TrackerServer
from netdiag.core.deadline import Deadline
from netdiag.core.events import Event, OnEvents
from netdiag.core.open_files import raise_file_limit
from netdiag.engine.cluster.hosts import Host, total_slots
from netdiag.facts.settings import LAUNCH_PORT_VARIABLE

GRACE_SECONDS = 3.0  # A worker has this long between SIGTERM and SIGKILL.
LINES_OF_LAST_OUTPUT = 10


class Task(NamedTuple):
    command: Sequence[str]
    variables: dict[str, str]
    transport: Transport
    host_timeout: float


class Fault(NamedTuple):
    host: str
    rank: int | None  # The rank is None if the host itself failed.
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
        self.task = task
        self.hosts = hosts
        self.opening = opening
        self.size = total_slots(hosts)
        self.running = set(range(self.size))
        self.has_started = False
        self._on_output = on_output
        self._on_events = on_events
        self._links: list[AgentLink] = []
        self._exits: queue.SimpleQueue[Exit] = queue.SimpleQueue()
        self._next_heartbeat = Deadline(0)
        # This is the rank that first told the tracker of an error.
        self._first_error_rank: int | None = None
        self._tracker = TrackerServer(
            opening.listener,
            Settings(self.size, sortby="task"),
            opening.spare_connections,
            self._on_tracker,
        )
        self._tracker_thread = threading.Thread(target=self._tracker.run, daemon=True)
        self._tracker_thread.start()

    def connect(self, is_here: Callable[[str], bool]) -> Fault | None:
        """Start an agent for each host. Return a fault if the command for one cannot be run."""
        raise_file_limit(2 * self.size + 3 * len(self.hosts) + self.opening.spare_connections)
        task = {
            "command": self.task.command,
            "variables": self.task.variables,
            "directory": os.getcwd(),
            "tracker": self.opening.address,
            "patience": self.task.host_timeout,
            "grace": GRACE_SECONDS,
        }
        first_rank = 0
        for host in self.hosts:
            command = self.task.transport.command(host, is_here(host.name), AGENT_COMMAND)
            try:
                link = AgentLink(host, first_rank, command, task, self._on_output, self._exits.put)
            except OSError as error:
                what = f"could not be reached: cannot run {command[0]}: {error.strerror}"
                return Fault(host.name, None, what)
            self._links.append(link)
            first_rank += host.slots
        return None

    def step(self, restarts: int) -> Fault | None:
        """Do what is due, wait a moment, and return the first fault if there is one."""
        if not self.has_started and all(link.is_ready for link in self._links):
            self._start_workers(restarts)
        fault = self._exchange_heartbeats() if self.has_started else self._find_late_agent()
        if fault:
            return fault
        return self._wait_for_exit()

    def end(self) -> None:
        for link in self._links:
            link.hang_up()
        deadline = Deadline(GRACE_SECONDS + 3)
        for link in self._links:
            link.close(deadline.left())
        self._tracker.stop(abort=False)
        self._tracker_thread.join()

    def _exchange_heartbeats(self) -> Fault | None:
        """Send the heartbeats if they are due, and return a fault if an agent has gone silent."""
        if not self._next_heartbeat.passed():
            return None
        self._next_heartbeat = Deadline(min(HEARTBEAT_SECONDS, self.task.host_timeout / 3))
        for link in self._links:
            link.send(0)  # The agent takes any line as a heartbeat.
            if link.silence() > self.task.host_timeout + HEARTBEAT_SECONDS:
                return self._fault(link, None, f"was silent for {self.task.host_timeout:g} s")
        return None

    def _find_late_agent(self) -> Fault | None:
        for link in self._links:
            if not link.is_ready and link.silence() > self.task.host_timeout:
                return self._fault(link, None, f"did not answer in {self.task.host_timeout:g} s")
        return None

    def _wait_for_exit(self) -> Fault | None:
        """Wait a moment for a worker or an agent to end, and return a fault if it failed."""
        try:
            link, rank, status = self._exits.get(timeout=0.1 if self.has_started else 0.005)
        except queue.Empty:
            return None
        if rank is None:
            return self._fault(link, None, "was lost" if link.is_ready else "could not be reached")
        self.running.discard(rank)
        return self._worker_fault(link, rank, status) if status else None

    def _start_workers(self, restarts: int) -> None:
        self.has_started = True
        job_variables = self._job_variables(restarts)
        for group_rank, link in enumerate(self._links):
            settings = []
            for local_rank in range(link.host.slots):
                variables = job_variables | self._worker_variables(link, group_rank, local_rank)
                settings.append({name: str(value) for name, value in variables.items()})
            link.send(settings)

    def _job_variables(self, restarts: int) -> dict[str, str | int]:
        master = self._links[0].address_and_port or {}
        tracker_args = {name.upper(): value for name, value in self.opening.worker_args().items()}
        return {
            **tracker_args,
            "DMLC_NUM_WORKER": self.size,
            "DMLC_NUM_ATTEMPT": restarts,
            "WORLD_SIZE": self.size,
            "MASTER_ADDR": master["address"],
            "MASTER_PORT": master["port"],
            LAUNCH_PORT_VARIABLE: master["port"],
        }

    def _worker_variables(
        self, link: AgentLink, group_rank: int, local_rank: int
    ) -> dict[str, str | int]:
        rank = link.first_rank + local_rank
        width = len(str(self.size - 1))
        return {
            "RANK": rank,
            "LOCAL_RANK": local_rank,
            "LOCAL_WORLD_SIZE": link.host.slots,
            "GROUP_RANK": group_rank,
            # The tracker orders task ids as text, so the padding makes its ranks equal ours.
            "DMLC_TASK_ID": str(rank).zfill(width),
        }

    def _on_tracker(self, events: list[Event]) -> None:
        error_ranks = [event.fields["rank"] for event in events if event.kind == "error"]
        if error_ranks and self._first_error_rank is None:
            self._first_error_rank = error_ranks[0]
        self._on_events([event for event in events if event.kind in ("print", "error", "finding")])

    def _worker_fault(self, link: AgentLink, rank: int, status: int) -> Fault:
        # An aborted worker exits with 255, and can do so before the tracker reports the error that
        # caused the abort.
        seconds_for_the_tracker = 0.1 if status == 255 else 0
        time.sleep(seconds_for_the_tracker)
        culprit = self._first_error_rank
        if culprit is not None and culprit != rank:
            return self._fault(self._link_of(culprit), culprit, "reported an error to the tracker")
        if status > 0:
            return self._fault(link, rank, f"exited with status {status}", status)
        signal_number = -status
        name = signal.strsignal(signal_number) or "unknown"
        what = f"was killed by signal {signal_number} ({name})"
        return self._fault(link, rank, what, status=128 + signal_number)

    def _link_of(self, rank: int) -> AgentLink:
        return next(link for link in reversed(self._links) if link.first_rank <= rank)

    def _fault(self, link: AgentLink, rank: int | None, what: str, status: int = 1) -> Fault:
        lines = link.tails.get(rank, b"").decode(errors="replace").strip().splitlines()
        return Fault(link.host.name, rank, what, tuple(lines[-LINES_OF_LAST_OUTPUT:]), status)
