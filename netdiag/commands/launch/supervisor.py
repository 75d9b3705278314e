"""Keep the job going: start a group, and start it again when a worker fails or the hosts change."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from netdiag.commands.launch.group import Fault, Group, Task
from netdiag.commands.launch.link import OnOutput
from netdiag.commands.launch.roster import Roster
from netdiag.commands.tracker.opening import Opening, open_tracker
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline
from netdiag.core.events import Event, OnEvents
from netdiag.engine.cluster.hosts import Host, total_slots
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import choose_address
from netdiag.engine.resolution.endpoints import Endpoint


class HostSupply(NamedTuple):
    """Where the hosts come from: a fixed list, or a watched source."""

    hosts: Callable[[], Sequence[Host]]
    is_here: Callable[[str], bool]
    trouble: Callable[[], str | None]


class LaunchResult(NamedTuple):
    status: int
    reason: str | None = None
    first_fault: Fault | None = None  # This is the first fault of the last attempt that failed.


class Supervisor:
    def __init__(
        self,
        task: Task,
        supply: HostSupply,
        roster: Roster,
        on_output: OnOutput,
        on_events: OnEvents,
    ) -> None:
        self._task = task
        self._supply = supply
        self._roster = roster
        self._on_output = on_output
        self._on_events = on_events
        self._signal: int | None = None

    def interrupt(self, number: int) -> None:
        self._signal = number

    def run(self, max_restarts: int, wait: float) -> LaunchResult:
        restarts = 0
        fault = None
        while not self._signal:
            hosts = self._await_hosts(Deadline(wait))
            if hosts is None:
                break
            if isinstance(hosts, str):
                shortage = hosts
                return LaunchResult(1, f"after {wait:g} s, {shortage}", fault)
            opening = self._open_tracker(hosts)
            group = Group(self._task, hosts, opening, self._on_output, self._on_events)
            try:
                outcome = self._attempt(group, restarts, may_restart=restarts < max_restarts)
            finally:
                group.end()
            if outcome is None:
                if self._signal:
                    break
                return LaunchResult(0)
            if isinstance(outcome, Fault):
                fault = outcome
                cooldown = self._roster.failed(fault.host, time.monotonic())
                if self._counts_as_restart(group, cooldown):
                    if restarts >= max_restarts:
                        reason = f"{restarts} of {max_restarts} restarts are used"
                        return LaunchResult(fault.status, reason, fault)
                    restarts += 1
                self._tell("failed", **fault._asdict(), cooldown=cooldown)
            else:
                restarts += 1
                self._tell("hosts-changed")
        return LaunchResult(128 + (self._signal or 0), "it was interrupted")

    def _counts_as_restart(self, failed_group: Group, cooldown: float) -> bool:
        """False if no worker ran, and the job can go on while the failed host cools down."""
        if failed_group.has_started or not cooldown:
            return True
        return not self._roster.is_enough(self._assignment())

    def _assignment(self) -> list[Host]:
        return self._roster.assignment(self._supply.hosts(), time.monotonic())

    def _await_hosts(self, deadline: Deadline) -> list[Host] | str | None:
        """Wait for enough hosts and return them.

        At the deadline, return a text that says why they are too few. After a signal, return None.
        """
        next_notice = Deadline(1)
        while not self._signal:
            hosts = self._assignment()
            if self._roster.is_enough(hosts):
                return hosts
            shortage = self._roster.shortage(self._supply.hosts(), time.monotonic())
            if trouble := self._supply.trouble():
                shortage += f"; discovery fails with {trouble}"
            if deadline.passed():
                return shortage
            if next_notice.passed():
                next_notice = Deadline(30)
                self._tell("short", reason=shortage)
            time.sleep(0.05)
        return None

    def _open_tracker(self, hosts: list[Host]) -> Opening:
        system = self._task.transport.system.afresh(Deadline(DEFAULT_TIMEOUT))
        address = self._tracker_address(system, hosts)
        workers = total_slots(hosts)
        return open_tracker(system, Endpoint(address, address), port=0, workers=workers)

    def _tracker_address(self, system: System, hosts: list[Host]) -> str:
        if self._task.transport.via == "local":
            return "127.0.0.1"
        remote_names = [host.name for host in hosts if not self._supply.is_here(host.name)]
        if not remote_names:
            return "127.0.0.1"
        # The name may be an ssh alias that does not resolve. The default choice is used then.
        chosen = choose_address(system, remote_names[0]) or choose_address(system)
        return chosen.address if chosen else "127.0.0.1"

    def _attempt(self, group: Group, restarts: int, may_restart: bool) -> Fault | list[Host] | None:
        """Run the group, and return its first fault or the hosts that should replace its hosts.

        Return None if all its workers have finished, or after a signal.
        """
        self._tell(
            "starting",
            hosts=[host.name for host in group.hosts],
            workers=group.size,
            restarts=restarts,
        )
        fault = group.connect(self._supply.is_here)
        next_host_check = Deadline(0)
        self._roster.started(group.hosts)
        while fault is None and group.running and not self._signal:
            fault = group.step(restarts)
            # Once a worker has finished, the job is ending, and more hosts would only repeat it.
            is_ending = fault is not None or len(group.running) < group.size
            if may_restart and not is_ending and next_host_check.passed():
                next_host_check = Deadline(0.2)
                hosts = self._assignment()
                if hosts != group.hosts:
                    return hosts
        return None if self._signal else fault

    def _tell(self, kind: str, **fields: object) -> None:
        self._on_events([Event(kind, fields, time.time())])
