"""What the parsers of the resolver's files share: numbered lines, and why one is misread."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from netdiag.core.saved_text import BOM, as_plain_text, is_utf16, without_boms
from netdiag.core.text import shortened

C_SPACE = " \t\r\n\v\f"


class FileLine(NamedTuple):
    path: str  # or the name of a variable, with the number 0
    number: int
    text: str

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}" if self.number else f"${self.path}"

    def cited(self) -> str:
        spaced = re.sub("[ \t]+", " ", self.text)
        return f"{self.place}: {shortened(spaced)}"


class Misread(NamedTuple):
    """A line that the system resolver skips, or reads otherwise than its author meant."""

    line: FileLine
    reason: str  # completes "The line ..."
    harmful: bool = True
    repaired: str | None = None  # the line as it was meant, where that is clear
    converter: str | None = None  # a filter that repairs the whole file


def numbered(path: str, text: str) -> Iterator[FileLine]:
    """Lines as C reads them: only LF ends one, and a NUL hides the rest."""
    for number, line in enumerate(text.split("\n"), 1):
        if line:
            yield FileLine(path, number, line.partition("\0")[0])


def c_words(text: str) -> list[str]:
    """Split at `isspace`. `str.split` would also split at a no-break space, which C does not."""
    if text.isascii() and text.replace("\t", "").isprintable():
        return text.split()
    return re.findall(f"[^{C_SPACE}]+", text)


def tidied(text: str) -> str:
    """One line as its author saw it."""
    return " ".join(without_boms(text).replace("\u200b", "").split())


def blemish(text: str) -> str | None:
    """What cannot be seen in a line but spoils it."""
    if text.startswith(BOM):
        return "begins with a byte order mark"
    if text.endswith("\r"):
        return "ends in a carriage return (CRLF)"
    if tidied(text) != " ".join(c_words(text)):
        return "holds an invisible character that is not a plain space"
    return None


def foreign_format(path: str, text: str) -> Misread | None:
    """A way of saving that spoils the whole file."""
    if is_utf16(text):
        reason, converter = "is saved as UTF-16", "iconv -f UTF-16 -t UTF-8 | tr -d '\\r'"
    elif "\n" not in text and "\r" in text.rstrip("\r"):
        reason, converter = "ends in a carriage return alone", "tr '\\r' '\\n'"
    else:
        return None
    first = FileLine(path, 1, as_plain_text(text).partition("\n")[0])
    return Misread(first, f"{reason}, like the whole file", converter=converter)
