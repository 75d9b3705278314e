"""The tracker's events as lines for a log, and as progress on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING, Any

from netdiag.core.events import Event
from netdiag.core.findings import Finding
from netdiag.core.text import counted, listed, printable, shortened
from netdiag.report.output import Row, print_rows
from netdiag.report.results import finding_rows

if TYPE_CHECKING:
    from rich.progress import Progress

# If more connections than this join, leave or are dropped in a row, one line sums them up.
MAX_LINES_PER_KIND = 4


def _worker_words(fields: dict[str, Any]) -> str:
    task = f" (task {shortened(fields['task_id'], 60)})" if fields["task_id"] else ""
    return f"{fields['address']}{task}"


def event_lines(events: list[Event]) -> Iterator[tuple[Event, str]]:
    """Sentences for all events but printed text and findings."""
    for _, run in groupby(events, lambda event: event.kind):
        group = list(run)
        last = group[-1]
        if len(group) > MAX_LINES_PER_KIND and last.kind in ("joined", "left", "dropped"):
            addresses = listed(event.fields["address"] for event in group)
            if last.kind == "dropped":
                yield last, f"dropped stray connections from {addresses}"
            else:
                yield last, f"workers from {addresses} {last.kind}: {_tally(last.fields)}"
        else:
            for event in group:
                if line := _sentence(event):
                    yield event, line


def _tally(fields: dict[str, Any]) -> str:
    return f"{fields['joined']:,} of {fields['workers']:,}"


def _sentence(event: Event) -> str | None:
    fields = event.fields
    match event.kind:
        case "listening":
            return f"waiting for {counted(fields['workers'], 'worker')}"
        case "joined" | "left":
            return f"{_worker_words(fields)} {event.kind}: {_tally(fields)}"
        case "waiting":
            return f"still waiting: {_tally(fields)} have joined"
        case "dropped":
            return f"dropped a connection from {fields['address']}: it {fields['reason']}"
        case "started":
            return f"the job runs with {counted(len(fields['members']), 'worker')}"
        case "error":
            message = shortened(" ".join(fields["message"].split()), 2000)
            return f"rank {fields['rank']} at {_worker_words(fields)} failed: {message}"
        case "restarting":
            return f"{fields['reason']}, so all workers must start again"
        case "lingering":
            ranks = listed(map(str, fields["ranks"]), 8)
            return f"some workers have shut down, but not rank {ranks}: still at work, or dead"
        case "finished":
            return "every worker has shut down"
        case "stopped":
            return "stopped before the job had finished"
    return None


def print_worker_text(events: list[Event], *, to_stderr: bool) -> None:
    """Print what workers send through the tracker, such as each round's metrics."""
    lines = []
    for event in events:
        if event.kind == "print":
            for line in event.fields["message"].rstrip("\n").split("\n"):
                # Tabs stay as they are, and other control characters are spelled out.
                lines.append("\t".join(map(printable, line.split("\t"))) + "\n")
    stream = sys.stderr if to_stderr else sys.stdout
    if lines and stream:
        # The job must go on even if its log cannot be written.
        with suppress(OSError, UnicodeError):
            stream.write("".join(lines))
            stream.flush()


class TrackerDisplay:
    """The tracker's log and progress bar. They go to stderr, as stdout has the worker arguments."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        # While workers gather, this holds how many have joined and how many the job has.
        self._tally: tuple[int, int] | None = None

    def show(self, events: list[Event]) -> None:
        with suppress(OSError):
            self._hide_bar()
            for is_text, run in groupby(events, lambda event: event.kind == "print"):
                group = list(run)
                if is_text:
                    print_worker_text(group, to_stderr=True)
                    continue
                rows = [Row(line, "tracker: ") for _, line in event_lines(group)]
                for event in group:
                    if event.kind == "finding":
                        rows += finding_rows(Finding(**event.fields))
                print_rows(rows, sys.stderr)
            if sys.stderr.isatty():
                self._show_bar(events)

    def _show_bar(self, events: list[Event]) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress

        for event in events:
            if "workers" in event.fields:
                self._tally = event.fields.get("joined", 0), event.fields["workers"]
            elif event.kind in ("started", "timed-out", "stopped", "finished"):
                self._tally = None
        if self._tally:
            joined, workers = self._tally
            columns = ("workers", BarColumn(), MofNCompleteColumn())
            self._bar = Progress(
                *columns, console=Console(stderr=True), transient=True, auto_refresh=False
            )
            self._bar.add_task("", completed=joined, total=workers)
            self._bar.start()

    def _hide_bar(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
