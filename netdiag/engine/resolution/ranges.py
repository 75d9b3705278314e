"""Slurm's host ranges, `gpu[01-04,07]`, in both directions. (python-hostlist is GPL.)"""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import groupby, product

from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_ENDPOINTS
from netdiag.core.text import listed, shortened

MAX_EXPRESSION_LENGTH = 300  # of one name outside its brackets, which DNS caps at 253
MAX_DIGITS = 18
# A word ends at white space, or at a comma outside brackets.
WORD = re.compile(r"(?:[^\s,\[]+|\[[^\s\[\]]*\]?)+")
IPV6_IN_BRACKETS = re.compile(r"(?:[^\[]*://)?\[[^\]]*[:.]")


def split_words(text: str) -> list[str]:
    return WORD.findall(text)


def expand(word: str, room: int = MAX_ENDPOINTS) -> list[str]:
    """The names in one word. The count is checked against `room` before any is made."""
    if ("[" not in word and "]" not in word) or IPV6_IN_BRACKETS.match(word):
        return [word]
    texts, groups, position = [], [], 0
    for found in re.finditer(r"\[([^\[\]]*)\]|[\[\]]", word):
        if found[1] is None:
            problem = (
                "this bracket is never closed"
                if found[0] == "["
                else "this bracket was never opened"
            )
            raise _refusal(word, found.start(), problem)
        texts.append(word[position : found.start()])
        groups.append(list(_spans(word, found.start(1), found[1])))
        position = found.end()
        if math.prod(sum(last - first + 1 for first, last, _ in spans) for spans in groups) > room:
            raise _refusal(word, found.start(), f"it passes the limit of {MAX_ENDPOINTS:,} hosts")
        if sum(map(len, texts)) + len(groups) > MAX_EXPRESSION_LENGTH:
            raise _refusal(word, found.start(), "the name is too long")
    if len(word) - position > MAX_EXPRESSION_LENGTH:
        raise _refusal(word, position, "the name is too long")
    choices = [
        [
            f"{text}{number:0{width}}"
            for first, last, width in spans
            for number in range(first, last + 1)
        ]
        for text, spans in zip(texts, groups, strict=True)
    ]
    return ["".join(parts) + word[position:] for parts in product(*choices)]


def _spans(word: str, position: int, inside: str) -> Iterator[tuple[int, int, int]]:
    """First, last and width. As in Slurm, the first number's digits set the padding."""
    for item in inside.split(","):
        found = re.fullmatch(rf"([0-9]{{1,{MAX_DIGITS}}})(?:-([0-9]{{1,{MAX_DIGITS}}}))?", item)
        if not found:
            raise _refusal(word, position, "a number or FIRST-LAST must stand here")
        first, last = int(found[1]), int(found[2] or found[1])
        if last < first:
            raise _refusal(word, position, "the range runs backwards")
        yield first, last, len(found[1])
        position += len(item) + 1


def _refusal(word: str, index: int, problem: str) -> BadInput:
    return BadInput(
        f"Cannot read the range '{shortened(word, 100)}' at position {index + 1}: {problem}."
    )


def folded(names: Iterable[str], *, only_at_the_end: bool = False) -> list[str]:
    """Neighbours that differ in their last number, as ranges that expand to the same list.

    Slurm before 23.11 takes no text after a bracket.
    """

    def parts(name: str) -> tuple[str, str, str]:
        # In `gpu7.dc2.example`, the number that counts is in the first label.
        label = name if name.replace(".", "").isdigit() else name.partition(".")[0]
        numbers = [] if ":" in name else list(re.finditer("[0-9]+", label))
        if not numbers or len(numbers[-1][0]) > MAX_DIGITS:
            return name, "", ""
        return name[: numbers[-1].start()], numbers[-1][0], name[numbers[-1].end() :]

    words = []
    for (head, tail, has_number), run in groupby(
        map(parts, names), lambda p: (p[0], p[2], bool(p[1]))
    ):
        numbers = [number for _, number, _ in run]
        if not has_number or len(numbers) == 1 or (tail and only_at_the_end):
            words += [head + number + tail for number in numbers]
            continue
        spans: list[list[str]] = []
        for number in numbers:
            if spans and number == f"{int(spans[-1][1]) + 1:0{len(spans[-1][0])}}":
                spans[-1][1] = number
            else:
                spans.append([number, number])
        inside = ",".join(first if first == last else f"{first}-{last}" for first, last in spans)
        words.append(f"{head}[{inside}]{tail}")
    return words


def named(names: Iterable[str], limit: int = 3) -> str:
    """For a sentence: in natural order, folded, and cut short."""

    def natural(name: str) -> list[tuple[int, str]]:
        return [
            (len(piece), piece) if piece.isdigit() else (0, piece)
            for piece in re.split("([0-9]+)", name)
        ]

    return listed((shortened(word, 120) for word in folded(sorted(set(names), key=natural))), limit)
