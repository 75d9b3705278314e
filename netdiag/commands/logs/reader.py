"""Read one log as a stream, and keep the few lines that show a failure."""

import re
from functools import cache
from typing import NamedTuple

from netdiag.commands.logs import lines
from netdiag.commands.logs.lines import Writer
from netdiag.commands.logs.scanner import LogLine, Scanner
from netdiag.commands.logs.signatures import all_signatures
from netdiag.core import causes
from netdiag.core.causes import CauseKind
from netdiag.core.credentials import MASK, masked, masked_log_line
from netdiag.core.text import shortened
from netdiag.engine.host.addresses import is_loopback_literal
from netdiag.integrations.signature import Fatality, Signature, Weight

MAX_KEPT = 32  # A log keeps this many sightings of each kind.
MAX_LABELS = 4096
LONGEST_QUOTE = 300
# This many lines may follow a job's last error, as a Java stack trace or a launcher's summary does.
LINES_OF_AN_ENDING = 100
PIECES_SEARCHED_FOR_LABELS = 4
# This stands for an exception that is the program's own fault, and not the network's.
OWN_EXCEPTION = Signature("", "", causes.NOT_NETWORK, Weight.OWN_FAILURE, "", "", Fatality.BY_LEVEL)
# This stands for an error that no signature knows. It shows no cause.
UNKNOWN_ERROR = Signature("", "", causes.NONE, Weight.FAINT, "", "", Fatality.BY_LEVEL)
# An unknown exception that does not mention the network shows a cause only if other ranks echo it.
NON_NETWORK_EXCEPTION = UNKNOWN_ERROR._replace(claim="it says nothing of the network")


class Sighting(NamedTuple):
    """One line of a log that shows an error or a warning."""

    signature: Signature
    path: str
    line_number: int
    text: str
    hosts: tuple[str, ...]
    ports: tuple[int, ...]
    writer: Writer
    time: tuple[int, ...] | None
    is_fatal: bool


class Log(NamedTuple):
    path: str
    sightings: tuple[Sighting, ...]
    last_warnings: tuple[Sighting, ...]  # The log ends with a warning that has the cause of these.
    labels: tuple[str, ...]  # These name the log's streams, if it holds several.
    troubled_labels: frozenset[str]  # These streams show a fatal error.
    has_succeeded: bool
    last_line: str


@cache
def _dial_contexts() -> list[re.Pattern[str]]:
    return [
        re.compile(signature.dial_context)
        for signature, _ in all_signatures()
        if signature.dial_context
    ]


def match_signature(text: str) -> tuple[Signature, re.Match[str]] | None:
    for signature, pattern in all_signatures():
        if signature.trigger in text and (match := pattern.search(text)):
            return signature, match
    return None


class LogReader:
    def __init__(self, path: str = "") -> None:
        self._path = path
        self._scanner = Scanner()
        self._sightings_by_kind: dict[tuple[object, ...], dict[object, Sighting]] = {}
        self._last_warning_line: dict[CauseKind, int] = {}
        self._last_error_line = 0
        self._labels: dict[str, None] = {}
        self._troubled_labels: set[str] = set()
        self._failed_writers: set[Writer] = set()  # These writers have had a network error.
        self._piece_count = 0
        # This is true from a line such as "During handling of ..." until the next exception.
        self._in_aftermath = False
        self._has_died = False
        self._has_network_failure = False
        # This says whether the last dial went to a peer. It is None until a line shows that.
        self._dials_peer: bool | None = None

    def skip_lines(self, count: int) -> None:
        """Count lines that are not fed, so that the later ones keep their numbers."""
        self._scanner.line_count += count

    def feed(self, piece: bytes) -> None:
        self._piece_count += 1
        may_have_labels = self._piece_count == 1 or bool(self._labels)
        if may_have_labels and self._piece_count <= PIECES_SEARCHED_FOR_LABELS:
            self._note_labels(piece)
        for line in self._scanner.feed(piece):
            self._read(line)

    def _note_labels(self, piece: bytes) -> None:
        text = piece.decode("latin-1")
        if self._labels or re.match(lines.LABEL, text):
            matches = set(re.findall(f"(?m)^(?:{lines.LABEL})", text))
            labels = sorted(map(lines.label_of, matches))
            self._labels.update(dict.fromkeys(labels[:MAX_LABELS]))

    def _read(self, line: LogLine) -> None:
        whole_text = lines.cleaned(line.raw)
        # A progress bar redraws itself after a carriage return, both before and after an error.
        for part in whole_text.split("\r"):
            self._read_part(lines.without_progress_bar(part), whole_text, line)

    def _read_part(self, text: str, whole_text: str, line: LogLine) -> None:
        if lines.SOURCE_CODE.search(text):
            return
        if lines.DEATH.search(text):
            self._has_died = True
        self._note_dial_context(text)
        if lines.AFTERMATH.search(text):
            self._in_aftermath = True
            return
        exception = lines.EXCEPTION.search(text)
        if matched := match_signature(text):
            signature, match = matched
        elif fallback := _fallback_signature(text, exception):
            signature = fallback
            match = None
        else:
            return
        writer = lines.writer_of(whole_text)
        if exception:
            if signature is OWN_EXCEPTION and self._follows_network_error(exception[1], writer):
                signature = UNKNOWN_ERROR
            self._in_aftermath = False
        self._keep(self._sighting(signature, match, text, line, writer))

    def _note_dial_context(self, text: str) -> None:
        for context in _dial_contexts():
            if match := context.search(text):
                self._dials_peer = bool(match["peer"])
                return

    def _follows_network_error(self, exception_name: str, writer: Writer) -> bool:
        """True if the program raised this after a network error, or while it tidied up after one.

        Such an exception is not the cause.
        """
        if exception_name in lines.BEFORE_ANY_CONNECTION:
            return False
        if writer in self._failed_writers:
            return True
        return self._in_aftermath and self._has_network_failure

    def _sighting(
        self,
        signature: Signature,
        match: re.Match[str] | None,
        text: str,
        line: LogLine,
        writer: Writer,
    ) -> Sighting:
        groups = match.groupdict() if match else {}
        if signature.endpoints:
            endpoints = list(signature.endpoints(text))
        else:
            endpoints = [(groups.get("host"), groups.get("port"))]
        hosts = tuple(host for host, _ in endpoints if host)
        ports = tuple(int(port) for _, port in endpoints if port and 0 < int(port) < 65536)
        is_failed_connection = (
            signature.weight is Weight.NO_CONNECTION and signature.cause == causes.UNREACHABLE
        )
        if is_failed_connection and not hosts:
            signature = signature._replace(weight=Weight.VAGUE)
        if claim := groups.get("claim"):
            signature = signature._replace(claim=shortened(masked_log_line(claim)))
        return Sighting(
            signature=signature,
            path=self._path,
            line_number=line.number,
            text=text,
            hosts=hosts,
            ports=ports,
            writer=writer,
            time=lines.time_of(text),
            is_fatal=_is_fatal(signature.fatality, text, line.previous),
        )

    def _keep(self, sighting: Sighting) -> None:
        signature = sighting.signature
        if sighting.is_fatal:
            self._note_error(sighting)
        elif _is_about_the_network(signature) and signature.weight > Weight.FAINT:
            self._last_warning_line[signature.cause] = sighting.line_number
        else:
            return
        kind = (
            signature.cause,
            signature.weight,
            sighting.is_fatal,
            signature is NON_NETWORK_EXCEPTION,
        )
        kept = self._sightings_by_kind.setdefault(kind, {})
        if len(kept) < MAX_KEPT:
            identity = (sighting.hosts, sighting.ports, sighting.writer, signature.pattern)
            kept.setdefault(identity, sighting)

    def _note_error(self, sighting: Sighting) -> None:
        self._last_error_line = sighting.line_number
        if len(self._troubled_labels) < MAX_LABELS:
            self._troubled_labels.add(sighting.writer.label)
        if _is_about_the_network(sighting.signature):
            self._has_network_failure = True
            if sighting.signature.weight > Weight.ECHO and len(self._failed_writers) < MAX_LABELS:
                self._failed_writers.add(sighting.writer)

    def _blame_loopback(self, sighting: Sighting) -> Sighting:
        """Change the cause to loopback if the line shows a failed dial to a peer on loopback."""
        signature = sighting.signature
        is_peer = self._dials_peer if signature.dials_peer is None else signature.dials_peer
        is_to_loopback = bool(sighting.hosts) and is_loopback_literal(sighting.hosts[0])
        if signature.cause == causes.UNREACHABLE and is_peer and is_to_loopback:
            signature = signature._replace(
                cause=causes.LOOPBACK, weight=Weight.MISCONFIGURED, advice=""
            )
        return sighting._replace(signature=signature)

    def finish(self) -> Log:
        for line in self._scanner.finish():
            self._read(line)
        last_line, last_line_number = self._last_line_with_text()
        has_succeeded = not self._has_died and bool(lines.SUCCESS.search(last_line))
        sightings = [
            self._blame_loopback(_quoted(sighting))
            for kept in self._sightings_by_kind.values()
            for sighting in kept.values()
        ]
        sightings = [] if has_succeeded else self._drop_survived(sightings, last_line)
        last_warnings = [
            sighting
            for sighting in sightings
            if not sighting.is_fatal
            and sighting.signature.fatality is not Fatality.HINT
            and self._last_warning_line.get(sighting.signature.cause) == last_line_number
        ]
        return Log(
            path=self._path,
            sightings=tuple(sightings),
            last_warnings=tuple(last_warnings),
            labels=tuple(self._labels),
            troubled_labels=frozenset(self._troubled_labels),
            has_succeeded=has_succeeded,
            last_line=shortened(masked_log_line(last_line), LONGEST_QUOTE),
        )

    def _last_line_with_text(self) -> tuple[str, int]:
        """The text and the number of the last line that is not blank."""
        tail = self._scanner.tail.rstrip()
        _, _, last_line = tail.rpartition(b"\n")
        _, _, last_redraw = last_line.rpartition(b"\r")
        blank_lines = max(self._scanner.tail[len(tail) :].count(b"\n") - 1, 0)
        return lines.cleaned(last_redraw), self._scanner.line_count - blank_lines

    def _drop_survived(self, sightings: list[Sighting], last_line: str) -> list[Sighting]:
        """Leave out the errors that need not be fatal, if the job went on after them."""
        has_failed = self._has_died or any(
            s.signature.fatality is Fatality.FATAL for s in sightings
        )
        if has_failed:
            return sightings
        ends_with_progress = bool(lines.PROGRESS.search(last_line))
        errors_are_old = self._scanner.line_count - self._last_error_line > LINES_OF_AN_ENDING

        def was_survived(signature: Signature) -> bool:
            if signature.fatality is not Fatality.BY_LEVEL:
                return False
            is_fallback = not signature.pattern
            return ends_with_progress or (errors_are_old and is_fallback)

        return [sighting for sighting in sightings if not was_survived(sighting.signature)]


def _fallback_signature(text: str, exception: re.Match[str] | None) -> Signature | None:
    """Classify a line that no signature matches. Return None if it shows no error."""
    if "Error while finding module specification" in text:
        return OWN_EXCEPTION
    if exception is None:
        is_error = lines.HIGH_LEVEL.search(text) and not lines.PROGRESS.search(text)
        if is_error or lines.DEATH.search(text):
            return UNKNOWN_ERROR
        return None
    name, message = exception.groups(default="")
    if name in lines.BEFORE_ANY_CONNECTION:
        return OWN_EXCEPTION
    if lines.ABOUT_THE_JOBS_NODES.search(f"{name} {message}"):
        return UNKNOWN_ERROR
    if name in lines.PROGRAM_ERRORS or lines.ARITHMETIC.search(message):
        return OWN_EXCEPTION
    return NON_NETWORK_EXCEPTION if message else UNKNOWN_ERROR


def _is_about_the_network(signature: Signature) -> bool:
    return signature.cause not in (causes.NOT_NETWORK, causes.NONE)


def _quoted(sighting: Sighting) -> Sighting:
    """Cut the sighting's text down to the part that matters, and mask its credentials.

    This runs only on the few lines that are kept.
    """
    masked_line = masked(sighting.text)
    quote = masked_log_line(sighting.text.strip())
    match = re.search(sighting.signature.pattern, quote)
    if match and match.end() > LONGEST_QUOTE and match.start() > LONGEST_QUOTE // 2:
        quote = "..." + quote[match.start() - LONGEST_QUOTE // 2 :]
    sighting = sighting._replace(text=shortened(quote, LONGEST_QUOTE))
    if f"{MASK}@" in masked_line:  # `user:password@host` may have been read as an endpoint.
        hosts = tuple(host for host in sighting.hosts if host in masked_line)
        ports = tuple(port for port in sighting.ports if str(port) in masked_line)
        return sighting._replace(hosts=hosts, ports=ports)
    return sighting


def _is_fatal(fatality: Fatality, text: str, previous_line: bytes) -> bool:
    if fatality is not Fatality.BY_LEVEL:
        return fatality is Fatality.FATAL
    # Java prints the exception of a warning on the next line.
    if text.startswith(("java.", "org.", "io.")) and b" WARN" in previous_line:
        return False
    return not _is_minor(text)


def _is_minor(text: str) -> bool:
    """True if the line's first log level is a low one, or the line says that a retry follows."""
    low_level = lines.LOW_LEVEL.search(text)
    if low_level is None:
        return False
    high_level = lines.HIGH_LEVEL.search(text)
    if high_level is None or low_level.start() < high_level.start():
        return True
    return low_level[0].lower().endswith(("retrying", "retry"))
