"""Pick the lines worth reading out of a log of any size, in bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

from netdiag.commands.logs.signatures import signs_of_trouble

LONGEST_LINE = 2000  # of a longer one, this much on each side of the sign is read
# Of the lines that differ only in their numbers, these many are read, and the last of each piece.
LINES_OF_A_SHAPE, MAX_SHAPES = 32, 20_000
TAIL_BYTES = 2000
NO_BREAK_SPACE = "\u00a0".encode()  # in logs that were copied from a web page


class LogLine(NamedTuple):
    number: int
    raw: bytes
    previous: bytes


class Scanner:
    def __init__(self) -> None:
        self.line_count = 0
        self.tail = b""
        self._rest = self._last_line = b""
        self._seen: dict[bytes, int] = {}

    def feed(self, piece: bytes) -> Iterator[LogLine]:
        data = self._rest + piece
        self.tail = (self.tail + piece[-TAIL_BYTES:])[-TAIL_BYTES:]
        cut = data.rfind(b"\n")
        if len(data) - cut > LONGEST_LINE * 32:  # a line without an end is read in parts
            self._rest = data[-LONGEST_LINE:]
            yield from self._scan(data)
            self.line_count -= 1
        else:
            self._rest = data[cut + 1 :]
            yield from self._scan(data[:cut]) if cut >= 0 else ()

    def finish(self) -> Iterator[LogLine]:
        return self._scan(self._rest) if self._rest else iter(())

    def _scan(self, data: bytes) -> Iterator[LogLine]:
        # A log is mostly a few lines with changing numbers, and each search costs a pass over it.
        shapes = data.translate(None, b"0123456789").split(b"\n")
        if troubled := _troubled(set(shapes)):
            lines = data.split(b"\n")
            for position in self._worth_reading(shapes, troubled):
                previous = lines[position - 1] if position else self._last_line
                raw = _around_the_sign(lines[position]).replace(NO_BREAK_SPACE, b" ")
                yield LogLine(self.line_count + position + 1, raw, previous[:LONGEST_LINE])
        self.line_count += len(shapes)
        self._last_line = data[data.rfind(b"\n") + 1 :][:LONGEST_LINE]

    def _worth_reading(self, shapes: list[bytes], troubled: set[bytes]) -> list[int]:
        if len(self._seen) > MAX_SHAPES:
            self._seen.clear()
        keys = {
            shape: shape[:200].translate(None, b"abcdef") + shape[-60:].translate(None, b"abcdef")
            for shape in troubled
        }
        chosen, last, seen = [], {}, self._seen
        for position, shape in enumerate(shapes):
            if shape in keys:
                last[key := keys[shape]] = position
                if (count := seen.get(key, 0)) < LINES_OF_A_SHAPE:
                    seen[key] = count + 1
                    chosen.append(position)
        return sorted({*chosen, *last.values()})


def _troubled(shapes: set[bytes]) -> set[bytes]:
    joined = b"\n".join(shapes) + b"\n"
    lowered, found = joined.lower(), set[bytes]()
    for sign in signs_of_trouble():
        at = lowered.find(sign)
        while at >= 0:
            end = joined.find(b"\n", at)
            found.add(joined[joined.rfind(b"\n", 0, at) + 1 : end])
            at = lowered.find(sign, end)
    return found


def _around_the_sign(line: bytes) -> bytes:
    if len(line) <= 2 * LONGEST_LINE:
        return line
    lowered = line.lower()
    at = min((place for place in map(lowered.find, signs_of_trouble()) if place >= 0), default=0)
    return line[max(at - LONGEST_LINE, 0) : at + LONGEST_LINE]
