"""Keep looking at one job, and say when it is stuck, late or running again."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from netdiag.checks.hangs.judge import HangVerdict, judge
from netdiag.commands.hangs.jobs import ProcessTable, process_ids
from netdiag.commands.hangs.view import jobs_to_look_at, view_of
from netdiag.core import causes
from netdiag.core.deadline import Deadline
from netdiag.engine.host.answers import Process
from netdiag.engine.host.system import System
from netdiag.facts.views import NodeView

SHORTEST_PAUSE, LONGEST_PAUSE = 5.0, 10.0
CPU_SHARE = 0.003  # the pause grows until a look costs no more than this
SECONDS_FOR_A_LOOK = 5.0
SECONDS_STUCK, SECONDS_LATE = 8.0, 15.0  # before anything is said
SECONDS_BEFORE_KILLING = 20.0


class Notice(NamedTuple):
    kind: str  # "stuck", "late", "recovered" or "terminating"
    verdict: HangVerdict
    seconds: float  # for which the job has been in that state


class WatchState:
    """Decides what to say. It has no clock and does no I/O."""

    def __init__(self, terminate_after: float | None) -> None:
        self._terminate_after = terminate_after
        self._state, self._since = "well", 0.0
        self._stuck_since: float | None = None  # once that has been said
        self._has_said_late = False

    def saw(self, verdict: HangVerdict, now: float) -> Notice | None:
        is_alarm = any(finding.severity != "info" for finding in verdict.results.findings)
        is_late = verdict.cause not in (causes.NONE, causes.NOT_NETWORK)
        state = "stuck" if is_alarm else "late" if is_late else "well"
        if is_new := state != self._state:
            self._state, self._since = state, now
        lasted = now - self._since
        if state == "stuck" and self._stuck_since is None and lasted >= SECONDS_STUCK:
            self._stuck_since = self._since
            return Notice("stuck", verdict, lasted)
        if state == "stuck" and self._stuck_since is not None:
            is_due = self._terminate_after is not None and lasted >= self._terminate_after
            return (
                Notice("terminating", verdict, lasted)
                if is_due and not verdict.is_a_guess
                else None
            )
        if state == "late" and not self._has_said_late and lasted >= SECONDS_LATE:
            self._has_said_late = True
            return Notice("late", verdict, lasted)
        # A job that is stuck can look well for a moment, between two of its attempts.
        if state == "well" and self._stuck_since is not None and not is_new:
            stuck_for, self._stuck_since = self._since - self._stuck_since, None
            return Notice("recovered", verdict, stuck_for)
        return None


class History:
    """What only a watcher can know, since the kernel keeps no record of it."""

    def __init__(self) -> None:
        self.met: set[int] = set()  # the workers that have been connected to their peers
        self._awaited, self._since = "", 0.0

    def judged(self, view: NodeView, now: float) -> HangVerdict:
        """With each wait as long as it has been seen to last."""
        self.met = {m.pid for job in view.jobs if job.has_met for m in job.members}
        findings = judge([_having_waited(view, 0)]).results.findings
        awaited = findings[0].id if findings else ""
        if awaited != self._awaited or any(job.is_progressing for job in view.jobs):
            self._awaited, self._since = awaited, now
        return self.timed(view, now)

    def timed(self, view: NodeView, now: float) -> HangVerdict:
        return judge([_having_waited(view, now - self._since)])


def _having_waited(view: NodeView, seconds: float) -> NodeView:
    return view._replace(jobs=tuple(job.having_waited(seconds) for job in view.jobs))


class Watcher:
    def __init__(self, machine: System, pid: int, has_ended: Callable[[float], bool]) -> None:
        """`has_ended` waits for up to so many seconds."""
        self._machine, self._pid, self._has_ended = machine, pid, has_ended
        self._unrelated: set[int] = set()
        self._history = History()

    def run(self, terminate_after: float | None, say: Callable[[Notice], None]) -> None:
        state, pause, before = WatchState(terminate_after), SHORTEST_PAUSE, self._sample()
        while not self._has_ended(pause):
            cpu_before, after = time.process_time(), self._sample()
            root = after.by_pid.get(self._pid)
            if root and root.state != "T":  # or else its user has suspended the whole job
                now = time.monotonic()
                notice = state.saw(self._history.judged(self._view(before, after), now), now)
                if notice and notice.kind == "stuck":
                    full = self._history.timed(
                        self._view(before, after, with_host_checks=True), now
                    )
                    notice = notice._replace(verdict=full) if full.results.findings else notice
                if notice:
                    say(notice)
                if notice and notice.kind == "terminating":
                    self._terminate(after)
                    return
            before, cost = after, time.process_time() - cpu_before
            pause = min(max(cost / CPU_SHARE, SHORTEST_PAUSE), LONGEST_PAUSE)

    def _sample(self) -> ProcessTable:
        """A process that is not the job's never becomes so, and is read only once."""
        system = self._machine.afresh(Deadline(SECONDS_FOR_A_LOOK))
        pids = set(process_ids(system))
        table = ProcessTable(system, sorted(pids - self._unrelated))
        family = table.family(table.by_pid[self._pid]) if self._pid in table.by_pid else []
        self._unrelated = pids - {self._pid, *(process.pid for process in family)}
        table.by_pid = {process.pid: process for process in family}
        for process in family:
            system.process_details(process.pid)
        return table

    def _view(
        self, before: ProcessTable, after: ProcessTable, *, with_host_checks: bool = False
    ) -> NodeView:
        jobs, deadline = jobs_to_look_at(after, [self._pid]), Deadline(SECONDS_FOR_A_LOOK)
        return view_of(
            jobs, before, after, deadline, with_host_checks=with_host_checks, met=self._history.met
        )

    def _terminate(self, table: ProcessTable) -> None:
        """Every process is told, since a shell would not pass the signal on."""
        began = time.monotonic()

        def survivors() -> list[int]:
            system, waited = self._machine.afresh(Deadline(1)), time.monotonic() - began
            pairs = ((old, system.process(pid)) for pid, old in table.by_pid.items())
            # A younger process with the same id is somebody else's.
            return [
                old.pid
                for old, new in pairs
                if isinstance(new, Process) and new.state != "Z" and new.age >= old.age + waited - 1
            ]

        def send(number: int) -> None:
            for pid in survivors():
                with suppress(OSError):
                    os.kill(pid, number)

        # If the job's shell died while a worker was still stopped, the kernel would send SIGHUP to
        # the orphaned group, and the worker would die before it has saved anything.
        send(signal.SIGCONT)
        send(signal.SIGTERM)
        send(signal.SIGCONT)  # A process that reads from the terminal may have stopped again.
        while survivors() and time.monotonic() < began + SECONDS_BEFORE_KILLING:
            time.sleep(0.2)
        send(signal.SIGKILL)
