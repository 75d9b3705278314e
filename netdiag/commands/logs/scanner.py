"""Pick the lines worth reading out of a log of any size, in bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

from netdiag.commands.logs.signatures import signs_of_trouble

# If a line is over twice this long, only this many bytes on each side of its sign are read.
LONGEST_LINE = 2000
# Lines that differ only in their numbers have one shape. The scanner passes on this many lines of
# each shape, and also the last one in each piece of the log.
LINES_OF_A_SHAPE = 32
MAX_SHAPES = 20_000
TAIL_BYTES = 2000
NO_BREAK_SPACE = "\u00a0".encode()  # Logs that were copied from a web page contain these.


class LogLine(NamedTuple):
    number: int
    raw: bytes
    previous: bytes


class Scanner:
    def __init__(self) -> None:
        self.line_count = 0
        self.tail = b""
        self._unfinished_line = b""
        self._last_line = b""
        self._lines_read_by_shape: dict[bytes, int] = {}

    def feed(self, piece: bytes) -> Iterator[LogLine]:
        data = self._unfinished_line + piece
        self.tail = (self.tail + piece[-TAIL_BYTES:])[-TAIL_BYTES:]
        last_newline = data.rfind(b"\n")
        if len(data) - last_newline > LONGEST_LINE * 32:
            # A line that does not end is read in overlapping parts, and is counted only once.
            self._unfinished_line = data[-LONGEST_LINE:]
            yield from self._scan(data)
            self.line_count -= 1
        else:
            self._unfinished_line = data[last_newline + 1 :]
            if last_newline >= 0:
                yield from self._scan(data[:last_newline])

    def finish(self) -> Iterator[LogLine]:
        if self._unfinished_line:
            yield from self._scan(self._unfinished_line)

    def _scan(self, data: bytes) -> Iterator[LogLine]:
        # A log mostly repeats a few lines with changing numbers. The search for each sign costs a
        # pass over the text, so only the distinct shapes are searched.
        shapes = data.translate(None, b"0123456789").split(b"\n")
        if troubled := _shapes_with_a_sign(set(shapes)):
            lines = data.split(b"\n")
            for position in self._worth_reading(shapes, troubled):
                previous = lines[position - 1] if position else self._last_line
                raw = _around_the_sign(lines[position]).replace(NO_BREAK_SPACE, b" ")
                yield LogLine(self.line_count + position + 1, raw, previous[:LONGEST_LINE])
        self.line_count += len(shapes)
        self._last_line = data[data.rfind(b"\n") + 1 :][:LONGEST_LINE]

    def _worth_reading(self, shapes: list[bytes], troubled: set[bytes]) -> list[int]:
        """The positions of the lines to read, in order."""
        lines_read = self._lines_read_by_shape
        if len(lines_read) > MAX_SHAPES:
            lines_read.clear()
        # A key holds only the two ends of a shape, without the letters of hexadecimal numbers.
        keys = {
            shape: shape[:200].translate(None, b"abcdef") + shape[-60:].translate(None, b"abcdef")
            for shape in troubled
        }
        chosen = []
        last_positions = {}
        for position, shape in enumerate(shapes):
            if shape in keys:
                key = keys[shape]
                last_positions[key] = position
                count = lines_read.get(key, 0)
                if count < LINES_OF_A_SHAPE:
                    lines_read[key] = count + 1
                    chosen.append(position)
        return sorted({*chosen, *last_positions.values()})


def _shapes_with_a_sign(shapes: set[bytes]) -> set[bytes]:
    joined = b"\n".join(shapes) + b"\n"
    lowered = joined.lower()
    troubled = set()
    for sign in signs_of_trouble():
        position = lowered.find(sign)
        while position >= 0:
            line_start = joined.rfind(b"\n", 0, position) + 1
            line_end = joined.find(b"\n", position)
            troubled.add(joined[line_start:line_end])
            position = lowered.find(sign, line_end)
    return troubled


def _around_the_sign(line: bytes) -> bytes:
    """Cut a long line down to the part around its first sign of trouble."""
    if len(line) <= 2 * LONGEST_LINE:
        return line
    lowered = line.lower()
    positions = [lowered.find(sign) for sign in signs_of_trouble()]
    first = min((position for position in positions if position >= 0), default=0)
    return line[max(first - LONGEST_LINE, 0) : first + LONGEST_LINE]
