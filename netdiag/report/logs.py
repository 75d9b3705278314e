"""The report of `explain LOG...`."""

from collections.abc import Iterator, Sequence

from netdiag.commands.logs.advice import advice, confirmation
from netdiag.commands.logs.answer import answer_of, evidence_of, place_of, writer_words
from netdiag.commands.logs.cause import WAITS, Cause
from netdiag.commands.logs.sightings import Sighting
from netdiag.core import causes
from netdiag.core.archives import Unread
from netdiag.core.findings import CheckResults, NotRun
from netdiag.core.text import counted, listed
from netdiag.report.output import Row
from netdiag.report.results import headline, results_rows

MAX_ROWS_OF_A_LIST = 5
# The text names this many unread files for each reason, and JSON names all.
MAX_FILES_NAMED = 20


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
            "earlier_logs": cause.earlier_logs,
            "advice": None if cause.kind == causes.NONE else advice(cause),
            "confirm": confirm.command if confirm else None,
        }
    }


def _sighting_json(sighting: Sighting) -> dict[str, object]:
    return {"file": sighting.path, "line": sighting.line_number, "text": sighting.text}


def unread_checks(unread: Sequence[Unread], cause: Cause) -> tuple[NotRun, ...]:
    """A file that was not read matters if the others leave the cause open."""
    is_open = cause.kind in (causes.NONE, *WAITS)
    return tuple(
        NotRun(f"reading {file.path}", file.reason, is_open and file.may_be_a_log)
        for file in unread
    )


def unread_rows(unread: Sequence[Unread]) -> Iterator[Row]:
    by_reason: dict[str, list[str]] = {}
    for file in unread:
        by_reason.setdefault(file.reason, []).append(file.path)
    if unread:
        yield Row()
    for reason, paths in by_reason.items():
        yield Row(f"{listed(paths, MAX_FILES_NAMED)}: {reason}", "not read: ", "yellow")


def cause_text(cause: Cause, log_count: int = 1, unread: Sequence[Unread] = ()) -> Iterator[Row]:
    caveat = ""
    if missed := [file.path for file in unread if file.may_be_a_log]:
        caveat = f" netdiag could not read {listed(missed, 2)}, which may show more."
    yield from _cause_rows(cause, log_count, caveat)
    yield from results_rows(CheckResults(cause.warnings), said=_warning_in_headline(cause))
    yield from unread_rows(unread)
    if cause.earlier_logs:
        names = listed(cause.earlier_logs, MAX_FILES_NAMED)
        yield Row()
        reason = "another job's, by the id in the name or by errors that are over a day older"
        yield Row(f"{names}: {reason}", "left out: ")


def _warning_in_headline(cause: Cause) -> str:
    if cause.kind != causes.NONE:
        return ""
    return next((one.summary for one in cause.warnings if one.severity == "warning"), "")


def _cause_rows(cause: Cause, log_count: int, caveat: str) -> Iterator[Row]:
    quotes = [Row(line, "  - ") for line in evidence_of(cause)]
    if cause.kind == causes.NONE:
        subject = "This log shows" if log_count == 1 else f"These {log_count:,} logs show"
        answer = f"{subject} no failure that netdiag recognises."
        if warning := _warning_in_headline(cause):
            answer = f"{answer[:-1]}, but {warning}."
        answer += caveat
        if cause.evidence:
            answer += " The first error is:"
        yield headline(answer)
        yield from quotes
        return
    yield headline(answer_of(cause, log_count) + caveat)
    yield from quotes
    yield from _timeline_rows(cause)
    yield Row()
    yield Row(advice(cause), "What to do: ")
    if confirm := confirmation(cause):
        yield Row(f"To confirm it, run this {confirm.where}:")
        yield Row(confirm.command, "    ", "green", verbatim=True)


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
        writer = writer_words(sighting)
        origin = f"{writer} ({place_of(sighting)})" if writer else place_of(sighting)
        yield Row(f"{clock}{origin}: {sighting.signature.cause.claim}", "  ")
    hidden = len(cause.timeline) - MAX_ROWS_OF_A_LIST
    if hidden > 0:
        yield Row(f"and {counted(hidden, 'other')}", "  ")
