"""Values that a manifest does not give.

A number of five digits stands for each. A launcher reads that as a size, a rank, a port or a part
of a name, so the rest of its command can be read as usual.
"""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_EXPANDED_CHARACTERS
from netdiag.engine.manifests.traced_text import Traced

MARK = re.compile("(?=(6[1-4][0-9]{3}))")
FIRST_MARK, LAST_MARK = 61000, 64999


class Gap(NamedTuple):
    # This clause says why the value is not known.
    reason: str
    # If this is given, nothing in the manifest sets that variable, and this is a reference to it.
    unset_variable: str = ""
    reference: Traced = Traced()
    # The kubelet never sees the image's own variables. "nobody" means a `$NAME` with no shell.
    expanded_by: Literal["shell", "kubelet", "nobody"] = "shell"


class Gaps:
    """The gaps of one container. It also keeps its expansions within the limit."""

    def __init__(self, numbers_in_use: Collection[str]) -> None:
        numbers = map(str, range(FIRST_MARK, LAST_MARK + 1))
        self._free_marks = (number for number in numbers if number not in numbers_in_use)
        self._by_mark: dict[str, Gap] = {}
        self._characters = 0

    def add(self, gap: Gap) -> Traced:
        mark = next(self._free_marks, None)
        if mark is None:
            raise BadInput("it has too many values that the manifest does not give")
        self._by_mark[mark] = gap
        return Traced(mark)

    def unknown(self, reason: str) -> Traced:
        return self.add(Gap(reason))

    def all_in(self, value: object) -> list[Gap]:
        return [self._by_mark[mark] for mark in MARK.findall(str(value)) if mark in self._by_mark]

    def is_mark(self, text: str) -> bool:
        return text in self._by_mark

    def first_mark_in(self, text: str) -> Traced | None:
        return next((Traced(mark) for mark in MARK.findall(text) if mark in self._by_mark), None)

    def spend(self, text: Traced) -> Traced:
        self._characters += len(text)
        if self._characters > MAX_EXPANDED_CHARACTERS:
            raise BadInput(f"it expands to more than {MAX_EXPANDED_CHARACTERS >> 20} MiB")
        return text
