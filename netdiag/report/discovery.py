"""What a watched source does, as lines."""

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
    signs = (("+", fields["added"]), ("~", fields["changed"]))
    lines = [f"{sign} {with_port(name, slots[name])}" for sign, names in signs for name in names]
    return lines + [f"- {name}" for name in fields["removed"]]


def trouble_lines(event: Event) -> list[str]:
    """Repeats are counted, and shown ever more seldom: the 1st, 2nd, 4th, and then each 64th."""
    if event.kind == "discovery-recovered":
        return ["discovery works again"]
    if event.kind != "discovery-failed":
        return []
    count, age = event.fields["count"], event.fields["age"]
    if count & (count - 1) and count % 64:
        return []
    again = f" ({count} times)" if count > 1 else ""
    kept = "no hosts are known yet" if age is None else f"keeping the hosts of {age:.0f} s ago"
    return [
        f"discovery failed{again}: {event.fields['error']}; {kept}",
        *event.fields["traceback"].splitlines(),
    ]


def announcements_json(found: Announcements) -> dict[str, object]:
    slots: dict[str, int] = {}
    for worker in found.workers:
        slots[worker.address] = slots.get(worker.address, 0) + 1
    return {
        "hosts": [{"name": name, "slots": count} for name, count in slots.items()],
        "workers": [worker._asdict() for worker in found.workers],
        "ambiguous": [ambiguity._asdict() for ambiguity in found.ambiguous],
        "unfinished": found.unfinished,
    }


def announcements_text(found: Announcements) -> Iterator[Row]:
    parts = [f"{counted(len(found.workers), 'worker')} recovered"]
    parts += [f"{counted(len(found.ambiguous), 'port')} ambiguous"] if found.ambiguous else []
    parts += [f"{found.unfinished:,} still to come"] if found.unfinished else []
    yield headline(f"{listed(parts)}.")
    yield from (Row(with_port(*worker), "  ") for worker in found.workers)
    for port, candidates in found.ambiguous:
        yield Row(
            f"port {port} is on " + (" or ".join(candidates[:8]) or "an address that never came"),
            "  ",
        )
