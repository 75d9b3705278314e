"""The report of `explain LOG...`."""

from collections.abc import Iterator

from netdiag.commands.logs.advice import advice, claim, confirmation, doubt
from netdiag.commands.logs.cause import Cause
from netdiag.commands.logs.reader import Sighting
from netdiag.core import causes
from netdiag.core.text import counted, listed
from netdiag.report.output import Row
from netdiag.report.results import headline

MAX_ROWS_OF_A_LIST = 5


def cause_json(cause: Cause) -> dict[str, object]:
    confirm = confirmation(cause)
    return {
        "cause": {
            "kind": cause.kind.id,
            "hosts": cause.hosts,
            "ports": cause.ports,
            "likely": not cause.is_certain,
            "evidence": [_sighting_json(sighting) for sighting in cause.evidence],
            "timeline": [
                {**_sighting_json(sighting), "kind": sighting.signature.cause.id}
                for sighting in cause.timeline
            ],
            "ranks": cause.ranks,
            "recorded": cause.recorded,
            "silent": [suspect.name for suspect in cause.suspects],
            "advice": None if cause.kind == causes.NONE else advice(cause),
            "confirm": confirm.command if confirm else None,
        }
    }


def _sighting_json(sighting: Sighting) -> dict[str, object]:
    return {"file": sighting.path, "line": sighting.line_number, "text": sighting.text}


def _place(sighting: Sighting) -> str:
    return f"{sighting.path}:{sighting.line_number}"


def _writer_words(sighting: Sighting) -> str:
    """Who wrote the line, such as `rank 3 on host n1`. It is empty if the log does not say."""
    writer = sighting.writer
    parts = []
    if writer.rank is not None:
        parts.append(f"rank {writer.rank}")
    if writer.host:
        parts.append(f"host {writer.host}")
    elif writer.label:
        parts.append(writer.label)
    return " on ".join(parts)


def cause_text(cause: Cause, log_count: int = 1) -> Iterator[Row]:
    quotes = [Row(f"{_place(sighting)}: {sighting.text}", "  - ") for sighting in cause.evidence]
    if cause.kind == causes.NONE:
        subject = "This log shows" if log_count == 1 else f"These {log_count:,} logs show"
        answer = f"{subject} no failure that netdiag recognises."
        if quotes:
            answer += " The first error is:"
        yield headline(answer)
        yield from quotes
        return
    yield headline(_answer(cause, log_count))
    yield from quotes
    yield from (Row(line, "  - ") for line in cause.recorded)
    for suspect in cause.suspects[:MAX_ROWS_OF_A_LIST]:
        if suspect.last_line:
            yield Row(f"{suspect.path} shows no error, and ends with: {suspect.last_line}", "  - ")
        else:
            yield Row(f"the output of {suspect.name} shows no error", "  - ")
    yield from _timeline_rows(cause)
    yield Row()
    yield Row(advice(cause), "What to do: ")
    if confirm := confirmation(cause):
        yield Row(f"To confirm it, run this {confirm.where}:")
        yield Row(confirm.command, "    ", "green", verbatim=True)


def _answer(cause: Cause, log_count: int) -> str:
    answer = f"{'Cause' if cause.is_certain else 'Likely cause'}: {claim(cause)}"
    if cause.is_from_records:
        return f"{answer}."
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
    reporter = _writer_words(first)
    if not reporter and log_count > 1:
        reporter = first.path
    return f"{answer}. It was reported by {reporter}." if reporter else f"{answer}."


def _timeline_rows(cause: Cause) -> Iterator[Row]:
    if not cause.timeline:
        return
    has_spread = len({sighting.signature.cause for sighting in cause.timeline}) > 1
    yield Row()
    yield Row("How it spread:" if has_spread else "Where it shows:")
    for sighting in cause.timeline[:MAX_ROWS_OF_A_LIST]:
        clock = ""
        if sighting.time:
            _month, _day, hour, minute, second = sighting.time
            clock = f"{hour:02}:{minute:02}:{second:02} "
        writer = _writer_words(sighting)
        origin = f"{writer} ({_place(sighting)})" if writer else _place(sighting)
        yield Row(f"{clock}{origin}: {sighting.signature.cause.claim}", "  ")
    hidden = len(cause.timeline) - MAX_ROWS_OF_A_LIST
    if hidden > 0:
        yield Row(f"and {counted(hidden, 'other')}", "  ")
