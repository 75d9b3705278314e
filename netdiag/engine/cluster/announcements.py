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
LABEL = re.compile(r" *\d+: |\[[\d,]+\](?:<std(?:out|err)>:)? ?")  # srun, netdiag launch, mpirun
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
    unfinished: int  # workers that wrote their header and no more
    garbled_count: int
    garbled: tuple[tuple[int, str], ...]  # the first few such lines, with their numbers


class _Fragment(NamedTuple):
    is_port: bool
    readings: tuple[str, ...]
    is_doubtful: bool = False  # other text follows it, so it may be part of that


class AnnouncementParser:
    def __init__(self) -> None:
        self._rest = b""
        self._line_number = 0
        self._fragments: dict[str, list[_Fragment]] = {}  # by label, each a stream of its own
        self._headers: dict[str, int] = {}  # that no port has followed yet
        self._garbled: list[tuple[int, str]] = []
        self._garbled_count = 0

    def feed(self, data: bytes) -> None:
        *lines, self._rest = (self._rest + data).split(b"\n")
        self._rest = self._rest[-MAX_LINE:]
        for line in lines:
            self.read_line(line[-MAX_LINE:].decode(errors="replace"))

    def finish(self) -> Announcements:
        if self._rest:  # it may be cut short anywhere
            self.read_line(self._rest.decode(errors="replace") + "\0")
            self._rest = b""
        found = [item for fragments in self._fragments.values() for item in _paired(fragments)]
        return Announcements(
            tuple(item for item in found if isinstance(item, AnnouncedWorker)),
            tuple(item for item in found if isinstance(item, Ambiguity)),
            sum(self._headers.values()),
            self._garbled_count,
            tuple(self._garbled),
        )

    def read_line(self, line: str) -> None:
        self._line_number += 1
        if not self._headers and HEADER not in line:
            return
        line = without_boms(COLOUR.sub("", line)).rstrip("\r")
        label = found[0].strip() if (found := LABEL.match(line)) else ""
        text = line[found.end() :] if found else line
        count = len(self._fragments.get(label, ()))
        for run in FRAGMENTS.finditer(text):
            # Other programs write whole lines, so elsewhere in one only a header, or a port with
            # its address, can be a worker's.
            start = 0 if run.start() == 0 else run[0].find(HEADER)
            if start < 0 and (pair := PORT_AND_ADDRESS.search(run[0])):
                start = pair.start()
            if start >= 0:
                self._read_run(label, run[0][start:], is_followed=run.end() < len(text))
        is_ours = HEADER in text or len(self._fragments.get(label, ())) > count
        if is_ours and not WHOLE.match(text.rstrip("\0")):
            self._garbled_count += 1
            self._garbled += [(self._line_number, line.rstrip("\0"))][: 3 - len(self._garbled)]

    def _read_run(self, label: str, run: str, is_followed: bool) -> None:
        pieces = run.split(HEADER)
        for position, piece in enumerate(pieces):
            if position:
                self._headers[label] = self._headers.get(label, 0) + 1
            for fragment in _cut(piece, is_followed and position == len(pieces) - 1):
                if fragment.is_port and not self._headers.get(label):
                    break  # nobody announced it
                if label in self._headers:
                    self._headers[label] -= fragment.is_port
                    self._fragments.setdefault(label, []).append(fragment)


def _is_octet(text: str, highest: int = 255) -> bool:
    return 0 < len(text) <= 3 and text == str(int(text)) and int(text) <= highest


def _can_begin(digits: str, mark: str) -> bool:
    if mark == "#":
        return 0 < len(digits) <= 5 and digits[0] != "0" and LOWEST_PORT <= int(digits) <= 65535
    return _is_octet(digits, 223) and digits != "0"


def _cut(text: str, is_followed: bool) -> Iterator[_Fragment]:
    """Nothing separates an address from the next write, so its last number may have readings."""
    parts = re.split("([.#])", text)
    groups, marks = parts[::2], [*parts[1::2], "", "", ""]
    beginnings, at = [groups[0]], 0
    while beginnings := [digits for digits in beginnings if _can_begin(digits, marks[at])]:
        if marks[at] == "#":
            yield _Fragment(True, tuple(beginnings))
            at += 1
            beginnings = [groups[at]]
            continue
        if marks[at : at + 3] != ["."] * 3 or not all(map(_is_octet, groups[at + 1 : at + 3])):
            return
        middle, at = ".".join(groups[at + 1 : at + 3]), at + 3
        cuts = [(groups[at][:n], groups[at][n:]) for n in (1, 2, 3) if n <= len(groups[at])]
        cuts = [(last, rest) for last, rest in cuts if _is_octet(last)]
        joined = [(last, rest) for last, rest in cuts if marks[at] and _can_begin(rest, marks[at])]
        is_doubtful = not joined and (is_followed or bool(marks[at]))
        cuts = joined or [(last, "") for last, rest in cuts if is_doubtful or not rest]
        if cuts:
            readings = tuple(f"{first}.{middle}.{last}" for first in beginnings for last, _ in cuts)
            yield _Fragment(False, readings, is_doubtful)
        beginnings = [rest for _, rest in cuts]


def _without_strays(fragments: list[_Fragment]) -> list[_Fragment]:
    """An address with no port left shows that an earlier, doubtful one was other output."""
    kept: list[_Fragment | None] = []
    doubtful: list[int] = []
    waiting = 0
    for fragment in fragments:
        if fragment.is_port or waiting:
            waiting += 1 if fragment.is_port else -1
        elif doubtful and not fragment.is_doubtful:
            kept[doubtful.pop()] = None
        else:
            continue
        doubtful += [len(kept)] * fragment.is_doubtful
        kept.append(fragment)
    return [fragment for fragment in kept if fragment]


def _paired(fragments: list[_Fragment]) -> Iterator[AnnouncedWorker | Ambiguity]:
    spell: list[_Fragment] = []  # from when a port lacks an address until none does
    waiting = 0
    for fragment in _without_strays(fragments):
        spell.append(fragment)
        waiting += 1 if fragment.is_port else -1
        if not waiting:
            yield from _pair_spell(spell, is_complete=True)
            spell = []
    yield from _pair_spell(spell, is_complete=False)


def _pair_spell(spell: list[_Fragment], is_complete: bool) -> list[AnnouncedWorker | Ambiguity]:
    found: list[AnnouncedWorker | Ambiguity] = []
    later: set[str] = set()
    candidates: tuple[str, ...] = ()
    for fragment in reversed(spell):
        if not fragment.is_port:
            later.update(fragment.readings)
            continue
        candidates = candidates if len(candidates) == len(later) else tuple(sorted(later))
        if is_complete and len(candidates) == len(fragment.readings) == 1:
            found.append(AnnouncedWorker(candidates[0], int(fragment.readings[0])))
        else:
            found += (Ambiguity(int(port), candidates) for port in fragment.readings)
    return found[::-1]
