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
from netdiag.integrations.signature import Gravity, Signature, Weight

MAX_KEPT, MAX_LABELS, LONGEST_QUOTE = 32, 4096, 300
LINES_OF_AN_ENDING = 100  # a Java stack trace, or a launcher's summary
PIECES_SEARCHED_FOR_LABELS = 4
OWN_EXCEPTION = Signature("", "", causes.NOT_NETWORK, Weight.OWN_FAILURE, "", "", Gravity.BY_LEVEL)
# An error that no signature knows. It shows no cause, unless other ranks echo it.
UNKNOWN_ERROR = Signature("", "", causes.NONE, Weight.FAINT, "", "", Gravity.BY_LEVEL)
UNRELATED_ERROR = UNKNOWN_ERROR._replace(claim="it says nothing of the network")


class Sighting(NamedTuple):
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
    last_warnings: tuple[Sighting, ...]  # those with which the log ends
    labels: tuple[str, ...]  # of its streams, where it holds several
    troubled_labels: frozenset[str]
    has_succeeded: bool
    last_line: str


@cache
def _dial_contexts() -> list[re.Pattern[str]]:
    return [re.compile(one.dial_context) for one, _ in all_signatures() if one.dial_context]


def match_signature(text: str) -> tuple[Signature, re.Match[str]] | None:
    for signature, pattern in all_signatures():
        if signature.trigger in text and (found := pattern.search(text)):
            return signature, found
    return None


class LogReader:
    def __init__(self, path: str = "") -> None:
        self._path, self._scanner = path, Scanner()
        self._kept: dict[tuple[object, ...], dict[object, Sighting]] = {}
        self._warning_lines: dict[CauseKind, int] = {}  # by cause: the last one
        self._labels: dict[str, None] = {}
        self._troubled_labels: set[str] = set()
        self._failed_writers: set[Writer] = set()  # whose connections have failed so far
        self._pieces = self._last_error = 0
        self._in_aftermath = self._has_died = self._has_any_failure = False
        self._dials_peer: bool | None = None  # whether the last dial was to a peer

    def feed(self, piece: bytes) -> None:
        self._pieces += 1
        if self._pieces <= PIECES_SEARCHED_FOR_LABELS and (self._labels or self._pieces == 1):
            self._note_labels(piece)
        for line in self._scanner.feed(piece):
            self._read(line)

    def _note_labels(self, piece: bytes) -> None:
        text = piece.decode("latin-1")
        if self._labels or re.match(lines.LABEL, text):
            found = set(re.findall(f"(?m)^(?:{lines.LABEL})", text))
            self._labels.update(dict.fromkeys(sorted(map(lines.label_of, found))[:MAX_LABELS]))

    def _read(self, line: LogLine) -> None:
        whole = lines.cleaned(line.raw)
        for part in whole.split("\r"):  # a progress bar redraws itself before and after an error
            self._read_part(lines.without_progress_bar(part), whole, line)

    def _read_part(self, text: str, whole: str, line: LogLine) -> None:
        if lines.SOURCE_CODE.search(text):
            return
        self._has_died |= bool(lines.DEATH.search(text))
        if whom := next(filter(None, (context.search(text) for context in _dial_contexts())), None):
            self._dials_peer = bool(whom["peer"])
        if lines.AFTERMATH.search(text):
            self._in_aftermath = True
            return
        exception = lines.EXCEPTION.search(text)
        signature, found = match_signature(text) or (self._unknown(text, exception), None)
        if signature is None:
            return
        writer = lines.writer_of(whole)
        if (
            signature is OWN_EXCEPTION
            and exception
            and exception[1] not in lines.BEFORE_ANY_CONNECTION
        ):
            # What a program raises after a network error, or while it tidies up, is not the cause.
            is_sequel = writer in self._failed_writers or (
                self._in_aftermath and self._has_any_failure
            )
            signature = UNKNOWN_ERROR if is_sequel else signature
        self._in_aftermath &= not exception
        self._keep(self._sighting(signature, found, text, line, writer))

    @staticmethod
    def _unknown(text: str, exception: re.Match[str] | None) -> Signature | None:
        if "Error while finding module specification" in text:
            return OWN_EXCEPTION
        if exception is None:
            is_error = lines.HIGH_LEVEL.search(text) and not lines.PROGRESS.search(text)
            return UNKNOWN_ERROR if is_error or lines.DEATH.search(text) else None
        kind, message = exception[1], exception[2] or ""
        if kind in lines.BEFORE_ANY_CONNECTION:
            return OWN_EXCEPTION
        if lines.ABOUT_THE_JOBS_NODES.search(f"{kind} {message}"):
            return UNKNOWN_ERROR
        is_own = kind in lines.PROGRAM_ERRORS or lines.ARITHMETIC.search(message)
        return OWN_EXCEPTION if is_own else UNRELATED_ERROR if message else UNKNOWN_ERROR

    def _sighting(
        self,
        signature: Signature,
        found: re.Match[str] | None,
        text: str,
        line: LogLine,
        writer: Writer,
    ) -> Sighting:
        named = found.groupdict() if found else {}
        pairs = list(
            signature.endpoints(text)
            if signature.endpoints
            else [(named.get("host"), named.get("port"))]
        )
        hosts = tuple(host for host, _ in pairs if host)
        is_fatal = signature.gravity is Gravity.FATAL
        if signature.gravity is Gravity.BY_LEVEL:
            # Java prints the exception of a warning on the next line.
            is_logged = text.startswith(("java.", "org.", "io.")) and b" WARN" in line.previous
            is_fatal = not (is_logged or _is_minor(text))
        if (
            signature.weight is Weight.NO_CONNECTION
            and signature.cause == causes.UNREACHABLE
            and not hosts
        ):
            signature = signature._replace(weight=Weight.VAGUE)
        if claim := named.get("claim"):
            signature = signature._replace(claim=shortened(masked_log_line(claim)))
        return Sighting(
            signature=signature,
            path=self._path,
            line_number=line.number,
            text=text,
            hosts=hosts,
            ports=tuple(int(port) for _, port in pairs if port and 0 < int(port) < 65536),
            writer=writer,
            time=lines.time_of(text),
            is_fatal=is_fatal,
        )

    def _keep(self, sighting: Sighting) -> None:
        signature, writer = sighting.signature, sighting.writer
        if sighting.is_fatal:
            self._last_error = sighting.line_number
            self._troubled_labels.update([writer.label] * (len(self._troubled_labels) < MAX_LABELS))
            is_of_network = signature.cause not in (causes.NOT_NETWORK, causes.NONE)
            self._has_any_failure |= is_of_network
            if (
                is_of_network
                and signature.weight > Weight.ECHO
                and len(self._failed_writers) < MAX_LABELS
            ):
                self._failed_writers.add(writer)
        elif (
            signature.cause in (causes.NONE, causes.NOT_NETWORK) or signature.weight <= Weight.FAINT
        ):
            return
        else:
            self._warning_lines[signature.cause] = sighting.line_number
        key = signature.cause, signature.weight, sighting.is_fatal, signature is UNRELATED_ERROR
        if len(kept := self._kept.setdefault(key, {})) < MAX_KEPT:
            kept.setdefault((sighting.hosts, sighting.ports, writer, signature.pattern), sighting)

    def _with_context(self, sighting: Sighting) -> Sighting:
        signature = sighting.signature
        is_peer = self._dials_peer if signature.dials_peer is None else signature.dials_peer
        is_to_loopback = sighting.hosts and is_loopback_literal(sighting.hosts[0])
        if signature.cause == causes.UNREACHABLE and is_peer and is_to_loopback:
            signature = signature._replace(
                cause=causes.LOOPBACK, weight=Weight.MISCONFIGURED, advice=""
            )
        return sighting._replace(signature=signature)

    def finish(self) -> Log:
        for line in self._scanner.finish():
            self._read(line)
        tail = self._scanner.tail.rstrip()
        last_line = lines.cleaned(tail.rpartition(b"\n")[2].rpartition(b"\r")[2])
        blank_lines = max(self._scanner.tail[len(tail) :].count(b"\n") - 1, 0)
        has_succeeded = not self._has_died and bool(lines.SUCCESS.search(last_line))
        everything = [
            self._with_context(_quoted(one))
            for kept in self._kept.values()
            for one in kept.values()
        ]
        has_failed = self._has_died or any(s.signature.gravity is Gravity.FATAL for s in everything)
        goes_on = bool(lines.PROGRESS.search(last_line))

        def was_survived(sighting: Sighting) -> bool:
            if sighting.signature.gravity is not Gravity.BY_LEVEL or has_failed:
                return has_succeeded
            is_old = self._scanner.line_count - self._last_error > LINES_OF_AN_ENDING
            return has_succeeded or goes_on or (is_old and not sighting.signature.pattern)

        sightings = [one for one in everything if not was_survived(one)]
        last_warnings = (
            one
            for one in sightings
            if not one.is_fatal
            and one.signature.gravity is not Gravity.HINT
            and self._warning_lines.get(one.signature.cause)
            == self._scanner.line_count - blank_lines
        )
        return Log(
            self._path,
            tuple(sightings),
            tuple(last_warnings),
            tuple(self._labels),
            frozenset(self._troubled_labels),
            has_succeeded,
            shortened(masked_log_line(last_line), LONGEST_QUOTE),
        )


def _quoted(sighting: Sighting) -> Sighting:
    """With the part of its line that matters, and no credential. Few lines get this far."""
    line, text = masked(sighting.text), masked_log_line(sighting.text.strip())
    found = re.search(sighting.signature.pattern, text)
    if found and found.end() > LONGEST_QUOTE and found.start() > LONGEST_QUOTE // 2:
        text = "..." + text[found.start() - LONGEST_QUOTE // 2 :]
    sighting = sighting._replace(text=shortened(text, LONGEST_QUOTE))
    if f"{MASK}@" in line:  # `user:password@host` may have been read as an endpoint.
        hosts = tuple(host for host in sighting.hosts if host in line)
        ports = tuple(port for port in sighting.ports if str(port) in line)
        return sighting._replace(hosts=hosts, ports=ports)
    return sighting


def _is_minor(text: str) -> bool:
    """By the first level that the line gives, unless it says that the program tries again."""
    low, high = lines.LOW_LEVEL.search(text), lines.HIGH_LEVEL.search(text)
    if low and high:
        return low.start() < high.start() or low[0].lower().endswith(("retrying", "retry"))
    return bool(low)
