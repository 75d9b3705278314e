"""Find the cause in a job's logs: the strongest error, and then what the details add to it."""

import os
import re
from collections.abc import Sequence

from netdiag.commands.logs.cause import MAX_NAMED, Cause, strongest_cause
from netdiag.commands.logs.earlier import of_earlier_jobs, of_last_attempt
from netdiag.commands.logs.own_lines import link_insight
from netdiag.commands.logs.sightings import Log, Sighting, quote_of
from netdiag.core.findings import Finding
from netdiag.integrations.clues import Insight, Note, Story, Writer
from netdiag.integrations.frameworks.catalog import all_frameworks
from netdiag.integrations.signature import Signature, Weight

MAX_NOTES_QUOTED = 4


class Writers:
    """Knows the host behind a rank, a stream or a file, if any of its clues names just one."""

    def __init__(self, notes: Sequence[Note]) -> None:
        self._hosts_by_stream: dict[tuple[str, str], set[str]] = {}
        self._hosts_by_rank: dict[int, set[str]] = {}
        # The largest group is the whole job. In a smaller one, the ranks have other numbers.
        self.size = max((int(note.fields.get("size") or 0) for note in notes), default=0)
        for note in notes:
            if host := note.writer.host:
                self._hosts_by_stream.setdefault((note.path, note.writer.label), set()).add(host)
                if note.fields.get("size") == str(self.size):
                    self._hosts_by_rank.setdefault(int(note.fields["rank"]), set()).add(host)

    def complete(self, path: str, writer: Writer) -> Writer:
        hosts = self._hosts_by_stream.get((path, writer.label), set())
        if writer.rank is not None and len(hosts) != 1:
            hosts = self._hosts_by_rank.get(writer.rank, set())
        if writer.host or len(hosts) != 1:
            return writer
        return writer._replace(host=next(iter(hosts)))


def find_cause(logs: Sequence[Log], *, is_one_job: bool = False) -> Cause:
    earlier = set() if is_one_job else of_earlier_jobs(logs)
    current = sorted((log for log in logs if log.path not in earlier), key=lambda log: log.path)
    return _cause_in(of_last_attempt(current))._replace(earlier_logs=tuple(sorted(earlier)))


def _cause_in(logs: Sequence[Log]) -> Cause:
    notes = [note for log in logs for note in log.notes]
    writers = Writers(notes)
    notes_by_name: dict[str, list[Note]] = {}
    for note in notes:
        writer = writers.complete(note.path, note.writer)
        notes_by_name.setdefault(note.name, []).append(note._replace(writer=writer))
    cause = strongest_cause([_with_hosts(log, writers) for log in logs] if notes else logs)
    errors = [_as_note(sighting) for sighting in cause.supporting]
    story = Story(cause.kind, cause.signature, errors, notes_by_name)
    frameworks = all_frameworks().values()
    warnings = (warning for framework in frameworks for warning in framework.log_warnings(story))
    cause = cause._replace(warnings=tuple(map(_as_finding, warnings)))
    # netdiag's own report has seen more than the log shows.
    if cause.signature.is_own_report or (logs and all(log.has_succeeded for log in logs)):
        return cause
    insights = (link_insight(story), *(framework.explain_log(story) for framework in frameworks))
    insight = next(filter(None, insights), None)
    return _with_insight(cause, insight) if insight else cause


def _with_hosts(log: Log, writers: Writers) -> Log:
    def complete(sighting: Sighting) -> Sighting:
        return sighting._replace(writer=writers.complete(log.path, sighting.writer))

    return log._replace(
        sightings=tuple(map(complete, log.sightings)),
        last_warnings=tuple(map(complete, log.last_warnings)),
    )


def _as_note(sighting: Sighting) -> Note:
    fields = {
        "host": next(iter(sighting.hosts), ""),
        "port": str(next(iter(sighting.ports), "")),
        # A file is often named after its host.
        "file": os.path.basename(sighting.path),
    }
    return Note(
        "",
        fields,
        sighting.path,
        sighting.line_number,
        sighting.text,
        sighting.writer,
        sighting.time,
    )


def _as_finding(warning: tuple[Finding, Sequence[Note]]) -> Finding:
    finding, notes = warning
    quotes = (f"{note.path}:{note.line_number}: {quote_of(note.text)}" for note in notes)
    return finding._replace(evidence=(*list(quotes)[:MAX_NOTES_QUOTED], *finding.evidence))


def _with_insight(cause: Cause, insight: Insight) -> Cause:
    signature = Signature(
        "", "", insight.kind, Weight.OWN_FAILURE, "", "", claim=insight.claim, advice=insight.advice
    )._replace(framework=cause.signature.framework)
    quotes = {
        (note.path, note.line_number): Sighting(
            signature,
            note.path,
            note.line_number,
            quote_of(note.text),
            (),
            (),
            note.writer,
            note.time,
            False,
        )
        for note in insight.evidence[:MAX_NOTES_QUOTED]
    }
    for error in cause.supporting[:1]:
        pattern = error.signature.pattern
        if not (pattern and any(re.search(pattern, quote.text) for quote in quotes.values())):
            quotes.setdefault((error.path, error.line_number), error)
    # The peer that an error names is involved only if the error's kind still stands.
    is_same_kind = insight.kind == cause.kind
    named_hosts = [h for error in cause.supporting for h in error.hosts] if is_same_kind else []
    return cause._replace(
        kind=insight.kind,
        signature=signature,
        hosts=tuple(dict.fromkeys((*insight.hosts, *named_hosts)))[:MAX_NAMED],
        ports=cause.ports if is_same_kind else (),
        ranks=insight.ranks,
        is_certain=insight.is_certain,
        evidence=tuple(quotes.values()),
        timeline=(),
        suspects=(),
        is_from_details=True,
        confirming=insight.confirming,
    )
