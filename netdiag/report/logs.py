"""The report of `explain LOG...`."""

from collections.abc import Iterator

from netdiag.commands.logs.advice import advice, claim, confirmation, doubt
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
            "kind": cause.kind.id,
            "hosts": cause.hosts,
            "ports": cause.ports,
            "likely": not cause.is_certain,
            "evidence": list(map(line, cause.evidence)),
            "timeline": [{**line(one), "kind": one.signature.cause.id} for one in cause.timeline],
            "silent": [suspect.name for suspect in cause.suspects],
            "advice": None if cause.kind == causes.NONE else advice(cause),
            "confirm": confirm.command if confirm else None,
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
        yield Row(f"To confirm it, run this {confirm.where}:")
        yield Row(confirm.command, "    ", "green", verbatim=True)


def _answer(cause: Cause, log_count: int) -> str:
    answer = f"{'Cause' if cause.is_certain else 'Likely cause'}: {claim(cause)}"
    if cause.suspects:
        silent = listed(suspect.name for suspect in cause.suspects)
        return f"{answer}. The suspect is {silent}, whose log went silent."
    first = cause.evidence[0]
    where = []
    if hosts := [host for host in cause.hosts if host != first.writer.host]:
        where.append(listed(hosts))
    if cause.ports:
        where.append(f"port {listed(map(str, cause.ports))}")
    if where:
        answer += f" ({', '.join(where)})"
    if open_question := doubt(cause):
        answer += f", and {open_question}"
    reporter = _writer(first)
    if not reporter and log_count > 1:
        reporter = first.path
    return f"{answer}. It was reported by {reporter}." if reporter else f"{answer}."


def _timeline_rows(cause: Cause) -> Iterator[Row]:
    if not cause.timeline:
        return
    has_spread = len({one.signature.cause for one in cause.timeline}) > 1
    yield from (Row(), Row("How it spread:" if has_spread else "Where it shows:"))
    for one in cause.timeline[:MAX_TIMELINE]:
        clock = "{:02}:{:02}:{:02} ".format(*one.time[2:]) if one.time else ""
        who = f"{_writer(one)} ({_place(one)})" if _writer(one) else _place(one)
        yield Row(f"{clock}{who}: {one.signature.cause.claim}", "  ")
    if (more := len(cause.timeline) - MAX_TIMELINE) > 0:
        yield Row(f"and {counted(more, 'other')}", "  ")
