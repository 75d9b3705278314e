"""Recover Julia workers' announcements from a stream that they share.

A worker writes `julia_worker:`, `PORT#`, its address and a newline, one after the other, and other
workers' writes can fall between any two. So a port can belong to any address that follows it while
some port still lacks one. Where that leaves a choice, the port is reported as ambiguous.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from netdiag.core.saved_text import without_boms

HEADER = "julia_worker:"
# No worker has a privileged port, which settles how most runs of digits must be cut.
LOWEST_PORT = 1024
MAX_LINE = 256 * 1024
MAX_GARBLED_LINES_KEPT = 3
# srun, `netdiag launch` and mpirun put such a label before each line of a task.
LABEL = re.compile(r" *\d+: |\[[\d,]+\](?:<std(?:out|err)>:)? ?")
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
FRAGMENTS = re.compile(rf"(?:{HEADER}|[0-9.#])+")
WHOLE = re.compile(rf"{HEADER}\d+#[\d.]+$")
PORT_AND_ADDRESS = re.compile(r"\d{4,5}#(\d{1,3}\.){3}\d")


class AnnouncedWorker(NamedTuple):
    address: str
    port: int


class Ambiguity(NamedTuple):
    port: int
    candidates: tuple[str, ...]


class Announcements(NamedTuple):
    workers: tuple[AnnouncedWorker, ...]
    ambiguous: tuple[Ambiguity, ...]
    # This many workers wrote their header and no more.
    unfinished: int
    garbled_count: int
    # These are the first few garbled lines, each after its line number.
    garbled: tuple[tuple[int, str], ...]


class _Fragment(NamedTuple):
    """A port or an address that a worker wrote, with each way in which it can be read."""

    is_port: bool
    readings: tuple[str, ...]
    # Other text follows the fragment, so it may be a part of that text.
    is_doubtful: bool = False


class AnnouncementParser:
    def __init__(self) -> None:
        self._rest = b""
        self._line_number = 0
        # The key is a label. The lines with one label are a stream of their own.
        self._fragments: dict[str, list[_Fragment]] = {}
        # For each label, this counts the headers that no port has followed yet.
        self._headers: dict[str, int] = {}
        self._garbled: list[tuple[int, str]] = []
        self._garbled_count = 0

    def feed(self, data: bytes) -> None:
        *lines, self._rest = (self._rest + data).split(b"\n")
        self._rest = self._rest[-MAX_LINE:]
        for line in lines:
            self.read_line(line[-MAX_LINE:].decode(errors="replace"))

    def finish(self) -> Announcements:
        # The last line may be cut short anywhere. The NUL makes an address at its end doubtful.
        if self._rest:
            self.read_line(self._rest.decode(errors="replace") + "\0")
            self._rest = b""
        ports = [port for fragments in self._fragments.values() for port in _paired(fragments)]
        return Announcements(
            workers=tuple(port for port in ports if isinstance(port, AnnouncedWorker)),
            ambiguous=tuple(port for port in ports if isinstance(port, Ambiguity)),
            unfinished=sum(self._headers.values()),
            garbled_count=self._garbled_count,
            garbled=tuple(self._garbled),
        )

    def read_line(self, line: str) -> None:
        self._line_number += 1
        if not self._headers and HEADER not in line:
            return
        line = without_boms(COLOUR.sub("", line)).rstrip("\r")
        label = ""
        text = line
        if label_match := LABEL.match(line):
            label = label_match[0].strip()
            text = line[label_match.end() :]
        fragments_before = len(self._fragments.get(label, ()))
        for run in FRAGMENTS.finditer(text):
            # Other programs write whole lines. So in the middle of a line, only a header or a port
            # with its address can be a worker's.
            start = 0 if run.start() == 0 else run[0].find(HEADER)
            if start < 0 and (pair := PORT_AND_ADDRESS.search(run[0])):
                start = pair.start()
            if start >= 0:
                self._read_run(label, run[0][start:], is_followed=run.end() < len(text))
        is_from_worker = HEADER in text or len(self._fragments.get(label, ())) > fragments_before
        if is_from_worker and not WHOLE.match(text.rstrip("\0")):
            self._garbled_count += 1
            if len(self._garbled) < MAX_GARBLED_LINES_KEPT:
                self._garbled.append((self._line_number, line.rstrip("\0")))

    def _read_run(self, label: str, run: str, is_followed: bool) -> None:
        pieces = run.split(HEADER)
        for position, piece in enumerate(pieces):
            if position > 0:
                self._headers[label] = self._headers.get(label, 0) + 1
            is_last = position == len(pieces) - 1
            for fragment in _fragments_in(piece, is_followed and is_last):
                if fragment.is_port:
                    if not self._headers.get(label):
                        break  # No header has announced this port.
                    self._headers[label] -= 1
                if label in self._headers:
                    self._fragments.setdefault(label, []).append(fragment)


def _is_octet(text: str, highest: int = 255) -> bool:
    return 0 < len(text) <= 3 and text == str(int(text)) and int(text) <= highest


def _can_begin(digits: str, separator: str) -> bool:
    """Whether the digits can be a port, if `#` follows them, or else an address's first octet."""
    if separator == "#":
        return 0 < len(digits) <= 5 and digits[0] != "0" and LOWEST_PORT <= int(digits) <= 65535
    return _is_octet(digits, 223) and digits != "0"


def _fragments_in(text: str, is_followed: bool) -> Iterator[_Fragment]:
    """Cut a text of digits, dots and `#` into ports and addresses."""
    parts = re.split("([.#])", text)
    numbers = parts[::2]
    # Each number is followed by the separator with the same index. The padding allows a look ahead.
    separators = [*parts[1::2], "", "", ""]
    index = 0
    # These are the possible first numbers of the next fragment.
    beginnings = [numbers[0]]
    while True:
        beginnings = [digits for digits in beginnings if _can_begin(digits, separators[index])]
        if not beginnings:
            return
        if separators[index] == "#":
            yield _Fragment(is_port=True, readings=tuple(beginnings))
            index += 1
            beginnings = [numbers[index]]
            continue
        middle_octets = numbers[index + 1 : index + 3]
        has_three_dots = separators[index : index + 3] == [".", ".", "."]
        if not has_three_dots or not all(map(_is_octet, middle_octets)):
            return
        index += 3
        cuts, is_doubtful = _cut_last_octet(numbers[index], separators[index], is_followed)
        if cuts:
            middle = ".".join(middle_octets)
            readings = tuple(f"{first}.{middle}.{last}" for first in beginnings for last, _ in cuts)
            yield _Fragment(is_port=False, readings=readings, is_doubtful=is_doubtful)
        beginnings = [rest for _, rest in cuts]


def _cut_last_octet(
    digits: str, separator: str, is_followed: bool
) -> tuple[list[tuple[str, str]], bool]:
    """Each way to cut digits into a last octet and a rest, and whether the address is doubtful.

    Nothing separates an address from the next write, so the rest may begin another fragment.
    """
    cuts = [
        (digits[:length], digits[length:])
        for length in (1, 2, 3)
        if length <= len(digits) and _is_octet(digits[:length])
    ]
    if separator:
        before_a_fragment = [(octet, rest) for octet, rest in cuts if _can_begin(rest, separator)]
        if before_a_fragment:
            return before_a_fragment, False
    if separator or is_followed:
        # Other output follows the address, and any of the later digits may belong to it.
        return [(octet, "") for octet, _ in cuts], True
    return [(octet, "") for octet, rest in cuts if not rest], False


def _without_strays(fragments: list[_Fragment]) -> list[_Fragment]:
    """Drop the addresses that no port waits for.

    If such an address is certain, it shows that an earlier, doubtful one was other output, and
    that one is dropped instead.
    """
    kept: list[_Fragment | None] = []
    doubtful_positions: list[int] = []
    waiting_ports = 0
    for fragment in fragments:
        if fragment.is_port:
            waiting_ports += 1
        elif waiting_ports:
            waiting_ports -= 1
        elif doubtful_positions and not fragment.is_doubtful:
            kept[doubtful_positions.pop()] = None
        else:
            continue
        if fragment.is_doubtful:
            doubtful_positions.append(len(kept))
        kept.append(fragment)
    return [fragment for fragment in kept if fragment]


def _paired(fragments: list[_Fragment]) -> Iterator[AnnouncedWorker | Ambiguity]:
    # A batch begins when a port lacks an address, and ends when no port does.
    batch: list[_Fragment] = []
    waiting_ports = 0
    for fragment in _without_strays(fragments):
        batch.append(fragment)
        waiting_ports += 1 if fragment.is_port else -1
        if not waiting_ports:
            yield from _pair_batch(batch, is_complete=True)
            batch = []
    yield from _pair_batch(batch, is_complete=False)


def _pair_batch(batch: list[_Fragment], is_complete: bool) -> list[AnnouncedWorker | Ambiguity]:
    """Match each port with the addresses that follow it in the batch."""
    ports: list[AnnouncedWorker | Ambiguity] = []
    later_addresses: set[str] = set()
    candidates: tuple[str, ...] = ()
    for fragment in reversed(batch):
        if not fragment.is_port:
            later_addresses.update(fragment.readings)
            continue
        # The set only grows, so it needs sorting again only when its size has changed.
        if len(candidates) != len(later_addresses):
            candidates = tuple(sorted(later_addresses))
        if is_complete and len(candidates) == 1 and len(fragment.readings) == 1:
            ports.append(AnnouncedWorker(candidates[0], int(fragment.readings[0])))
        else:
            ports.extend(Ambiguity(int(port), candidates) for port in fragment.readings)
    return ports[::-1]
