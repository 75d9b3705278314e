"""Text that remembers, through every expansion, where in the manifest each character came from."""

from collections.abc import Iterable
from typing import NamedTuple

from netdiag.engine.manifests.edits import Edit, line_of, replace_part
from netdiag.engine.manifests.fields import Field


class Span(NamedTuple):
    """Characters of a field's text."""

    field: Field
    start: int
    end: int


# A trail leads from where a character is used, through each variable, to where it is written.
Trail = tuple[Span, ...]


class Traced:
    __slots__ = ("text", "trails")

    def __init__(self, text: str = "", trails: list[Trail] | None = None) -> None:
        self.text = text
        self.trails: list[Trail] = [()] * len(text) if trails is None else trails

    @staticmethod
    def of(field: Field) -> "Traced":
        text = field.text()
        if not field.source.is_file:
            return Traced(text)
        return Traced(text, [(Span(field, i, i + 1),) for i in range(len(text))])

    def __getitem__(self, part: slice) -> "Traced":
        return Traced(self.text[part], self.trails[part])

    def __len__(self) -> int:
        return len(self.text)

    def through(self, reference: "Traced") -> "Traced":
        """This value, as it appears in place of a reference such as `$NAME`."""
        prefix = reference.common_trail()
        if not any(self.trails):
            return Traced(self.text, [prefix] * len(self))
        return Traced(self.text, [prefix + trail for trail in self.trails])

    def common_trail(self) -> Trail:
        """The fields that all the characters have passed through."""
        trail = []
        for spans in zip(*self.trails, strict=False):
            field = spans[0].field
            if any(span.field is not field for span in spans):
                break
            trail.append(Span(field, min(s.start for s in spans), max(s.end for s in spans)))
        return tuple(trail)


def joined(parts: Iterable[Traced], separator: str = "") -> Traced:
    texts: list[str] = []
    trails: list[Trail] = []
    for part in parts:
        if texts:
            trails += [()] * len(separator)
        texts.append(part.text)
        trails += part.trails
    return Traced(separator.join(texts), trails)


class Excerpt(NamedTuple):
    """A value within a word or a variable, such as the host in `--rdzv-endpoint=HOST:PORT`."""

    whole: Traced
    start: int
    end: int

    @property
    def trail(self) -> Trail:
        return self.whole[self.start : self.end].common_trail()

    @property
    def field(self) -> Field | None:
        """The field in which the value is written, at the very line that has it."""
        if not self.trail:
            return None
        field, start, _ = self.trail[-1]
        return field.on_line(line_of(field, start))

    def edit_to(self, new: str, *, where_used: bool = False) -> Edit | None:
        """Change the value where it is written, or else where it is used. None if it is in no file.

        The edit may replace a reference, and then writes out all that the reference stood for.
        """
        trail = self.trail
        if not trail:
            return None
        level = 0 if where_used else len(trail) - 1
        field, first, last = trail[level]

        def is_replaced(position: int) -> bool:
            spans = self.whole.trails[position][level : level + 1]
            return any(s.field is field and first <= s.start and s.end <= last for s in spans)

        start, end = self.start, self.end
        while start > 0 and is_replaced(start - 1):
            start -= 1
        while end < len(self.whole) and is_replaced(end):
            end += 1
        text = self.whole.text[start : self.start] + new + self.whole.text[self.end : end]
        # In `"$JOB"-0`, the quote that closes stands inside what is replaced.
        if field.text().count('"', first, last) % 2:
            text += '"'
        return replace_part(field, first, last, text)
