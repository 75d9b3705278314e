"""Write rows and JSON to a stream. Rows are escaped, and on a terminal wrapped and coloured."""

import os
import select
import sys
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, TextIO

from netdiag.core.codec import to_json
from netdiag.core.text import printable, shown

MIN_WIDTH = 40


class Row(NamedTuple):
    text: str = ""
    # The label includes the indent. Wrapped text lines up after it.
    label: str = ""
    # This Rich style applies to the label, or to the text if the label is blank.
    style: str = ""
    # A verbatim row is never wrapped, because that would break a command or a chart.
    verbatim: bool = False


def table(pairs: Iterable[tuple[str, str]], indent: int = 2) -> list[Row]:
    cells = [(shown(label), text) for label, text in pairs]
    width = max((len(label) for label, _ in cells), default=0) + 2
    return [Row(text, " " * indent + label.ljust(width)) for label, text in cells]


def _width(stream: TextIO) -> int | None:
    """The width to wrap at, from COLUMNS or the terminal.

    A pipe has none, so that each statement stays on one line for `head` and `grep`.
    """
    with suppress(KeyError, ValueError):
        return max(int(os.environ["COLUMNS"]), MIN_WIDTH)
    with suppress(OSError, ValueError):
        return max(os.get_terminal_size(stream.fileno()).columns or 80, MIN_WIDTH)
    return None


def _wrapped(row: Row, width: int | None) -> str:
    text = shown(row.text)
    if width is None or row.verbatim or len(row.label) + len(text) <= width:
        return text
    margin = len(row.label)
    lines = textwrap.wrap(
        text, max(width - margin, 20), break_long_words=False, break_on_hyphens=False
    )
    return f"\n{' ' * margin}".join(lines)


def print_rows(rows: Iterable[Row], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    width = _width(stream)
    if not stream.isatty():
        stream.write("".join(f"{(row.label + _wrapped(row, width)).rstrip()}\n" for row in rows))
        stream.flush()
        return
    from rich.console import Console
    from rich.text import Text

    # Rich would read a plain string as markup, but never a Text.
    text = Text()
    for row in rows:
        text.append(row.label, row.style)
        text_style = "" if row.label.strip() else row.style
        text.append(_wrapped(row, width), text_style)
        text.append("\n")
    Console(file=stream).print(text, end="", soft_wrap=True)


def print_value(*lines: str) -> None:
    """Print lines for a script to read, with no wrapping or styles."""
    sys.stdout.write("".join(f"{printable(line)}\n" for line in lines))
    sys.stdout.flush()


def print_json(document: object, *, one_line: bool = False, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    # Indenting is for people, and turns off the fast encoder.
    indent = 2 if stream.isatty() and not one_line else None
    stream.write(to_json(document, indent) + "\n")
    stream.flush()


def print_note(message: str) -> None:
    """Print one line on stderr, such as progress or why a command cannot run."""
    with suppress(OSError):
        print_rows([Row(message, "netdiag: ")], sys.stderr)


def write_all(descriptor: int, data: bytes) -> None:
    """Write with no buffer, so that a short line is one write, which a pipe keeps whole."""
    unwritten = memoryview(data)
    while unwritten:
        try:
            written = os.write(descriptor, unwritten)
            unwritten = unwritten[written:]
        except BlockingIOError:
            # Another process that shares the pipe has made it non-blocking.
            select.select([], [descriptor], [])
