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
from netdiag.engine.cluster.hosts import Host
from netdiag.engine.resolution.announce import choose_address
from netdiag.engine.resolution.endpoints import Endpoint


class Supply(NamedTuple):
    """Where the hosts come from: a fixed list, or a watched source."""

    hosts: Callable[[], Sequence[Host]]
    is_here: Callable[[str], bool]
    trouble: Callable[[], str | None]


class LaunchResult(NamedTuple):
    status: int
    reason: str | None = None
    first_fault: Fault | None = None  # of the last attempt


class Supervisor:
    def __init__(
        self, task: Task, supply: Supply, roster: Roster, on_output: OnOutput, on_events: OnEvents
    ) -> None:
        self._task, self._supply, self._roster = task, supply, roster
        self._on_output, self._on_events = on_output, on_events
        self._signal: int | None = None

    def interrupt(self, number: int) -> None:
        self._signal = number

    def run(self, max_restarts: int, wait: float) -> LaunchResult:
        restarts, fault = 0, None
        while not self._signal:
            hosts = self._await_hosts(Deadline(wait))
            if hosts is None:
                break
            if isinstance(hosts, str):
                return LaunchResult(1, f"after {wait:g} s, {hosts}", fault)
            group = Group(
                self._task, hosts, self._open_tracker(hosts), self._on_output, self._on_events
            )
            try:
                outcome = self._attempt(group, restarts, may_restart=restarts < max_restarts)
            finally:
                group.end()
            if outcome is None:
                return (
                    LaunchResult(128 + self._signal, "it was interrupted")
                    if self._signal
                    else LaunchResult(0)
                )
            if isinstance(outcome, Fault):
                fault, cooldown = outcome, self._roster.failed(outcome.host, time.monotonic())
                # Nothing ran, so going on without that host is no restart.
                is_free = (
                    cooldown
                    and not group.has_started
                    and self._roster.is_enough(self._assignment())
                )
                if restarts >= max_restarts and not is_free:
                    return LaunchResult(
                        fault.status, f"{restarts} of {max_restarts} restarts are used", fault
                    )
                restarts += not is_free
                self._tell("failed", **fault._asdict(), cooldown=cooldown)
            else:
                restarts += 1
                self._tell("hosts-changed")
        return LaunchResult(128 + (self._signal or 0), "it was interrupted")

    def _assignment(self) -> list[Host]:
        return self._roster.assignment(self._supply.hosts(), time.monotonic())

    def _await_hosts(self, deadline: Deadline) -> list[Host] | str | None:
        """The hosts, or why they are too few, or None after a signal."""
        note = Deadline(1)
        while not self._signal:
            if self._roster.is_enough(hosts := self._assignment()):
                return hosts
            shortage = self._roster.shortage(self._supply.hosts(), time.monotonic())
            if trouble := self._supply.trouble():
                shortage += f"; discovery fails with {trouble}"
            if deadline.passed():
                return shortage
            if note.passed():
                note = Deadline(30)
                self._tell("short", reason=shortage)
            time.sleep(0.05)
        return None

    def _open_tracker(self, hosts: list[Host]) -> Opening:
        system = self._task.transport.system.afresh(Deadline(DEFAULT_TIMEOUT))
        is_local = self._task.transport.via == "local"
        remote = [host.name for host in hosts if not (is_local or self._supply.is_here(host.name))]
        # An ssh alias need not resolve.
        chosen = (choose_address(system, remote[0]) or choose_address(system)) if remote else None
        address = chosen.address if chosen else "127.0.0.1"
        return open_tracker(
            system, Endpoint(address, address), 0, sum(host.slots for host in hosts)
        )

    def _attempt(self, group: Group, restarts: int, may_restart: bool) -> Fault | list[Host] | None:
        """The first fault, or the hosts that should replace these, or None at the end."""
        self._tell(
            "starting",
            hosts=[host.name for host in group.hosts],
            workers=group.size,
            restarts=restarts,
        )
        fault, review = group.connect(self._supply.is_here), Deadline(0)
        self._roster.started(group.hosts)
        while fault is None and group.running and not self._signal:
            fault = group.step(restarts)
            # Once a worker has finished, the job is ending, and more hosts would only repeat it.
            if may_restart and review.passed() and len(group.running) == group.size and not fault:
                review = Deadline(0.2)
                if (hosts := self._assignment()) != group.hosts:
                    return hosts
        return None if self._signal else fault

    def _tell(self, kind: str, **fields: object) -> None:
        self._on_events([Event(kind, fields, time.time())])
