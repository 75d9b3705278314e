"""The changes and failures of a discovery source, and the report on Julia's announcements."""

import sys
from collections.abc import Iterator

from netdiag.core.events import Event
from netdiag.core.text import counted, listed
from netdiag.engine.cluster.announcements import Announcements
from netdiag.engine.host.addresses import with_port
from netdiag.report.files import event_json
from netdiag.report.output import Row, print_json, print_rows, print_value
from netdiag.report.results import headline


def print_changes(events: list[Event], *, as_json: bool) -> None:
    for event in events:
        if event.kind != "hosts":
            print_rows((Row(line, verbatim=True) for line in trouble_lines(event)), sys.stderr)
        elif as_json:
            print_json(event_json(event), one_line=True)
        else:
            print_value(*change_lines(event))


def change_lines(event: Event) -> list[str]:
    fields = event.fields
    slots = {host["name"]: host["slots"] for host in fields["hosts"]}
    added = [f"+ {with_port(name, slots[name])}" for name in fields["added"]]
    changed = [f"~ {with_port(name, slots[name])}" for name in fields["changed"]]
    removed = [f"- {name}" for name in fields["removed"]]
    return added + changed + removed


def trouble_lines(event: Event) -> list[str]:
    """The lines that say that discovery has failed or recovered.

    A failure that repeats is shown the 1st, 2nd, 4th, 8th time and so on, and then each 64th time.
    """
    if event.kind == "discovery-recovered":
        return ["discovery works again"]
    if event.kind != "discovery-failed":
        return []
    count, age = event.fields["count"], event.fields["age"]
    is_power_of_two = count & (count - 1) == 0
    if not is_power_of_two and count % 64 != 0:
        return []
    repeats = f" ({count} times)" if count > 1 else ""
    fallback = "no hosts are known yet" if age is None else f"keeping the hosts of {age:.0f} s ago"
    return [
        f"discovery failed{repeats}: {event.fields['error']}; {fallback}",
        *event.fields["traceback"].splitlines(),
    ]


def announcements_json(announcements: Announcements) -> dict[str, object]:
    slots: dict[str, int] = {}
    for worker in announcements.workers:
        slots[worker.address] = slots.get(worker.address, 0) + 1
    return {
        "hosts": [{"name": name, "slots": count} for name, count in slots.items()],
        "workers": [worker._asdict() for worker in announcements.workers],
        "ambiguous": [ambiguity._asdict() for ambiguity in announcements.ambiguous],
        "unfinished": announcements.unfinished,
    }


def announcements_text(announcements: Announcements) -> Iterator[Row]:
    parts = [f"{counted(len(announcements.workers), 'worker')} recovered"]
    if announcements.ambiguous:
        parts.append(f"{counted(len(announcements.ambiguous), 'port')} ambiguous")
    if announcements.unfinished:
        parts.append(f"{announcements.unfinished:,} still to come")
    yield headline(f"{listed(parts)}.")
    for worker in announcements.workers:
        yield Row(with_port(worker.address, worker.port), "  ")
    for ambiguity in announcements.ambiguous:
        addresses = " or ".join(ambiguity.candidates[:8]) or "an address that never came"
        yield Row(f"port {ambiguity.port} is on {addresses}", "  ")
