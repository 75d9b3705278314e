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
    """The printer of a launch's output, which several threads call.

    If a stream is closed or full, output is lost but the job goes on.
    """

    def __init__(self, log_folder: str | None) -> None:
        self._lock = threading.Lock()
        self._log_folder = log_folder
        if log_folder is not None:
            make_folder(log_folder)

    def output(self, rank: int, is_stderr: bool, lines: bytes) -> None:
        if not lines:
            return
        tag = b"[%d] " % rank
        # The last byte is a newline, which must not get a tag after it.
        tagged = tag + lines[:-1].replace(b"\n", b"\n" + tag) + b"\n"
        with self._lock, suppress(OSError):
            write_all(2 if is_stderr else 1, tagged)
        if self._log_folder is not None:
            with suppress(OSError), open(f"{self._log_folder}/rank-{rank}.log", "ab") as log:
                log.write(lines)

    def events(self, events: list[Event]) -> None:
        rows = [row for event in events for row in _event_rows(event)]
        if any(event.kind == "print" for event in events):
            with self._lock:
                print_worker_text(events, to_stderr=False)
        self._show(rows)

    def ending(self, ending: LaunchResult) -> None:
        if ending.status:
            rows = [Row(f"the job failed: {ending.reason}", "launch: ")]
        else:
            rows = [Row("every worker has finished", "launch: ")]
        if fault := ending.first_fault:
            text = f"first, {fault_words(fault)}"
            if fault.last_output:
                text += "; its last output:"
            rows.append(Row(text, "launch: "))
            for line in fault.last_output:
                rows.append(Row(masked_log_line(line), "    ", verbatim=True))
        self._show(rows)

    def _show(self, rows: list[Row]) -> None:
        is_locked = False
        if rows:
            # A stalled stdout holds the lock, and must not keep the heartbeats from going out.
            is_locked = self._lock.acquire(timeout=0.5)
        with suppress(OSError):
            print_rows(rows, sys.stderr)
        if is_locked:
            self._lock.release()


def _event_rows(event: Event) -> Iterator[Row]:
    if event.kind == "finding":
        yield from finding_rows(Finding(**event.fields))
    else:
        yield from (Row(line, "launch: ") for line in _note_lines(event))


def _note_lines(event: Event) -> list[str]:
    fields = event.fields
    match event.kind:
        case "starting":
            workers = counted(fields["workers"], "worker")
            restart = f" (restart {fields['restarts']})" if fields["restarts"] else ""
            return [f"starting {workers} on {named(fields['hosts'], 6)}{restart}"]
        case "failed":
            fault = Fault(**{name: fields[name] for name in Fault._fields})
            line = f"{fault_words(fault)}; leaving {fault.host} out for {fields['cooldown']:g} s"
            # A worker's output has been printed already, but that of a host which failed has not.
            return [line, *fault.last_output] if fault.rank is None else [line]
        case "hosts-changed":
            return ["the hosts have changed"]
        case "short":
            return [f"waiting: {fields['reason']}"]
        case "hosts":
            changes = " ".join(change_lines(event)[:12])
            return [f"discovery: {changes or 'no hosts'}"]
        case "error":
            return [line for _, line in event_lines([event])]
    return trouble_lines(event)
