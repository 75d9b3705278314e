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
    """As it may stand in a report."""
    return printable(masked(text))


def shortened(text: str, limit: int = 200) -> str:
    if len(text) <= limit:
        return text
    # A credential that is cut in two could no longer be recognised.
    text = masked(text[: limit + LONGEST_CREDENTIAL])
    return f"{text[: limit - 3]}..."


def listed(items: Iterable[str], limit: int = 3) -> str:
    """`a`, `a and b`, `a, b, c and 7 more`. Repeats count once."""
    unique = list(dict.fromkeys(items))
    if len(unique) > limit:
        return f"{', '.join(unique[:limit])} and {len(unique) - limit:,} more"
    return " and ".join(filter(None, [", ".join(unique[:-1]), *unique[-1:]]))


def counted(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"


def duration(seconds: float) -> str:
    return (
        f"{seconds:.1f} s"
        if seconds >= 0.9995
        else f"{seconds * 1000:.{1 if seconds < 0.001 else 0}f} ms"
    )
