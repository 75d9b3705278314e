"""The report of `explain LOG...`."""

from collections.abc import Iterator

from netdiag.commands.logs.advice import CLAIMS, advice, claim, confirmation
from netdiag.commands.logs.cause import MAX_TIMELINE, Cause
from netdiag.commands.logs.reader import Sighting
from netdiag.core import causes
from netdiag.core.text import counted, listed
from netdiag.report.output import Row
from netdiag.report.results import headline


def cause_json(cause: Cause) -> dict[str, object]:
    def line(one: Sighting) -> dict[str, object]:
        return {"file": one.path, "line": one.line_number, "text": one.text}

    confirm = confirmation(cause)
    return {
        "cause": {
            "kind": cause.kind,
            "hosts": cause.hosts,
            "ports": cause.ports,
            "likely": not cause.is_certain,
            "evidence": list(map(line, cause.evidence)),
            "timeline": [{**line(one), "kind": one.signature.cause} for one in cause.timeline],
            "silent": [suspect.name for suspect in cause.suspects],
            "advice": None if cause.kind == causes.NONE else advice(cause),
            "confirm": confirm[1] if confirm else None,
        }
    }


def _place(sighting: Sighting) -> str:
    return f"{sighting.path}:{sighting.line_number}"


def _writer(sighting: Sighting) -> str:
    label, host, rank = sighting.writer
    return " on ".join(
        filter(
            None, (f"rank {rank}" if rank is not None else "", f"host {host}" if host else label)
        )
    )


def cause_text(cause: Cause, log_count: int = 1) -> Iterator[Row]:
    quotes = [Row(f"{_place(one)}: {one.text}", "  - ") for one in cause.evidence]
    if cause.kind == causes.NONE:
        subject = "This log shows" if log_count == 1 else f"These {log_count:,} logs show"
        first = " The first error is:" * bool(quotes)
        yield from (headline(f"{subject} no failure that netdiag recognises.{first}"), *quotes)
        return
    yield from (headline(_answer(cause, log_count)), *quotes)
    for suspect in cause.suspects[:MAX_TIMELINE]:
        ending = f", and ends with: {suspect.last_line}" if suspect.last_line else ""
        whose = suspect.path if suspect.last_line else f"the output of {suspect.name}"
        yield Row(f"{whose} shows no error{ending}", "  - ")
    yield from _timeline_rows(cause)
    yield from (Row(), Row(advice(cause), "What to do: "))
    if confirm := confirmation(cause):
        yield Row(f"To confirm it, run this {confirm[0]}:")
        yield Row(confirm[1], "    ", "green", verbatim=True)


def _answer(cause: Cause, log_count: int) -> str:
    silent, first = [suspect.name for suspect in cause.suspects], cause.evidence[0]
    answer = f"{'Cause' if cause.is_certain else 'Likely cause'}: {claim(cause)}"
    if silent:
        what = answer.partition(", and the log does not")[0]
        return f"{what}. The suspect is {listed(silent)}, whose log went silent."
    hosts = listed(host for host in cause.hosts if host != first.writer.host)
    parts = [hosts, cause.ports and f"port {listed(map(str, cause.ports))}"]
    where = ", ".join(part for part in parts if part and isinstance(part, str))
    what, doubt, rest = answer.partition(", and the log does not")
    reporter = _writer(first) or (first.path if log_count > 1 else "")
    return (
        what
        + f" ({where})" * bool(where)
        + f"{doubt}{rest}."
        + f" It was reported by {reporter}." * bool(reporter)
    )


def _timeline_rows(cause: Cause) -> Iterator[Row]:
    if not cause.timeline:
        return
    has_spread = len({one.signature.cause for one in cause.timeline}) > 1
    yield from (Row(), Row("How it spread:" if has_spread else "Where it shows:"))
    for one in cause.timeline[:MAX_TIMELINE]:
        clock = "{:02}:{:02}:{:02} ".format(*one.time[2:]) if one.time else ""
        who = f"{_writer(one)} ({_place(one)})" if _writer(one) else _place(one)
        yield Row(f"{clock}{who}: {CLAIMS[one.signature.cause].partition(', and')[0]}", "  ")
    if (more := len(cause.timeline) - MAX_TIMELINE) > 0:
        yield Row(f"and {counted(more, 'other')}", "  ")
