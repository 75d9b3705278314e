"""What `launch` prints: the workers' output by rank, and its own notes on stderr."""

import sys
import threading
from collections.abc import Iterator
from contextlib import suppress

from netdiag.commands.launch.group import Fault
from netdiag.commands.launch.supervisor import LaunchResult
from netdiag.core.credentials import masked_log_line
from netdiag.core.events import Event
from netdiag.core.findings import Finding
from netdiag.core.text import counted
from netdiag.engine.resolution.ranges import named
from netdiag.report.discovery import change_lines, trouble_lines
from netdiag.report.files import make_folder
from netdiag.report.output import Row, print_rows, write_all
from netdiag.report.results import finding_rows
from netdiag.report.tracker import event_lines, print_worker_text


def fault_words(fault: Fault) -> str:
    who = fault.host if fault.rank is None else f"rank {fault.rank} on {fault.host}"
    return f"{who} {fault.what}"


class LaunchDisplay:
    """Threads call it. A closed or full stream loses output, and never the job."""

    def __init__(self, log_folder: str | None) -> None:
        self._lock = threading.Lock()
        self._log_folder = log_folder
        if log_folder is not None:
            make_folder(log_folder)

    def output(self, rank: int, is_stderr: bool, lines: bytes) -> None:
        if not lines:
            return
        tag = b"[%d] " % rank
        with self._lock, suppress(OSError):
            write_all(2 if is_stderr else 1, tag + lines[:-1].replace(b"\n", b"\n" + tag) + b"\n")
        if self._log_folder is not None:
            with suppress(OSError), open(f"{self._log_folder}/rank-{rank}.log", "ab") as log:
                log.write(lines)

    def events(self, events: list[Event]) -> None:
        rows = [row for event in events for row in _rows(event)]
        if any(event.kind == "print" for event in events):
            with self._lock:
                print_worker_text(events, to_stderr=False)
        self._show(rows)

    def ending(self, ending: LaunchResult) -> None:
        fault = ending.first_fault
        rows = [
            Row(
                f"the job failed: {ending.reason}"
                if ending.status
                else "every worker has finished",
                "launch: ",
            )
        ]
        if fault:
            rows.append(
                Row(
                    f"first, {fault_words(fault)}" + "; its last output:" * bool(fault.last_output),
                    "launch: ",
                )
            )
            rows += [
                Row(masked_log_line(line), "    ", verbatim=True) for line in fault.last_output
            ]
        self._show(rows)

    def _show(self, rows: list[Row]) -> None:
        # Without the lock for long: a stalled stdout must not keep the heartbeats from going out.
        is_locked = bool(rows) and self._lock.acquire(timeout=0.5)
        with suppress(OSError):
            print_rows(rows, sys.stderr)
        if is_locked:
            self._lock.release()


def _rows(event: Event) -> Iterator[Row]:
    fields, lines = event.fields, trouble_lines(event)
    if event.kind == "starting":
        again = f" (restart {fields['restarts']})" if fields["restarts"] else ""
        lines = [
            f"starting {counted(fields['workers'], 'worker')} on {named(fields['hosts'], 6)}{again}"
        ]
    elif event.kind == "failed":
        fault = Fault(*(fields[key] for key in Fault._fields))
        lines = [f"{fault_words(fault)}; leaving {fault.host} out for {fields['cooldown']:g} s"]
        lines += fault.last_output if fault.rank is None else ()
    elif event.kind == "hosts-changed":
        lines = ["the hosts have changed"]
    elif event.kind == "short":
        lines = [f"waiting: {fields['reason']}"]
    elif event.kind == "hosts":
        lines = [f"discovery: {' '.join(change_lines(event)[:12]) or 'no hosts'}"]
    elif event.kind == "error":
        lines = [line for _, line in event_lines([event])]
    elif event.kind == "finding":
        yield from finding_rows(Finding(**fields))
    yield from (Row(line, "launch: ") for line in lines)
