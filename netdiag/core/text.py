"""Small helpers for putting values, some of them from outside, into sentences."""

import re
from collections.abc import Iterable

from netdiag.core.credentials import masked

TERMINAL_ESCAPES = re.compile(r"\x1b(\[[0-9;?]*[A-Za-z]|\][^\x07\x1b]*(\x07|\x1b\\))|\x07")
LONGEST_CREDENTIAL = 2048


def printable(text: str) -> str:
    """Spell out control characters, so that outside text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shown(text: str) -> str:
    """The text as a report may print it, with credentials masked and control characters escaped."""
    return printable(masked(text))


def shortened(text: str, limit: int = 200) -> str:
    if len(text) <= limit:
        return text
    # A credential that is cut in two could no longer be recognised.
    text = masked(text[: limit + LONGEST_CREDENTIAL])
    return f"{text[: limit - 3]}..."


def listed(items: Iterable[str], limit: int = 3) -> str:
    """Join items as `a`, `a and b` or `a, b, c and 7 more`. Repeats count once."""
    unique = list(dict.fromkeys(items))
    if len(unique) > limit:
        return f"{', '.join(unique[:limit])} and {len(unique) - limit:,} more"
    if not unique:
        return ""
    *others, last = unique
    parts = [", ".join(others), last]
    return " and ".join(part for part in parts if part)


def counted(number: int, noun: str) -> str:
    if number == 1:
        ending = ""
    elif noun.endswith("s"):
        ending = "es"
    else:
        ending = "s"
    return f"{number:,} {noun}{ending}"


def duration(seconds: float) -> str:
    # From 0.9995 s on, the milliseconds would round up to 1000.
    if seconds >= 0.9995:
        return f"{seconds:.1f} s"
    if seconds < 0.001:
        return f"{seconds * 1000:.1f} ms"
    return f"{seconds * 1000:.0f} ms"
