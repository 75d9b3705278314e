"""Read and write rates in bits a second, such as 10Gbit/s."""

import re

from netdiag.core.errors import BadInput
from netdiag.core.text import shortened

UNITS = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3}


def rate_words(bits_per_second: float) -> str:
    for prefix, size in UNITS.items():
        # With three digits, 0.9995 of a unit rounds up to 1.
        if bits_per_second >= 0.9995 * size:
            return f"{bits_per_second / size:.3g} {prefix}bit/s"
    return f"{bits_per_second:.3g} bit/s"


def parse_rate(text: str) -> float:
    """The rate in bits a second.

    A capital B means bytes. A bare number is refused, since it could mean anything.
    """
    match = re.fullmatch(
        r"\s*([0-9]{1,12}(?:\.[0-9]{1,9})?) *([kKmMgGtT])((?i:bits?|b))?(?:/s|ps)?\s*", text
    )
    if not match or float(match[1]) == 0:
        raise BadInput(f"'{shortened(text, 40)}' is not a rate, such as 500Mbit or 10Gbit/s.")
    number, prefix, unit = match.groups()
    # Kilo is the only prefix that UNITS has in lower case.
    rate = float(number) * UNITS.get(prefix.upper(), UNITS["k"])
    return rate * 8 if unit == "B" else rate
