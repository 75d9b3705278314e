"""Changes to a manifest that would mend a fault."""

from typing import NamedTuple

from netdiag.engine.manifests.fields import Field


class SetField(NamedTuple):
    field: Field
    value: object


class InsertItem(NamedTuple):
    """The field is the place in a list that the new item takes."""

    field: Field
    value: object


class ReplaceText(NamedTuple):
    """Change a part of a field's text, such as one word of a script."""

    field: Field
    line: int
    old: str
    new: str


class Rename(NamedTuple):
    """Change the name in this field, wherever its file has it."""

    field: Field
    new: str


class AddObject(NamedTuple):
    """Add an object to the file that has this field."""

    field: Field
    value: object


Edit = SetField | InsertItem | ReplaceText | Rename | AddObject


def append_item(field: Field, value: object) -> Edit:
    if items := field.items():
        return InsertItem(field[len(items)], value)
    return SetField(field, [value])


def replace_part(field: Field, start: int, end: int, new: str) -> Edit:
    """Replace those characters. The edit quotes enough words around them to be unambiguous."""
    text = field.text()
    first = _start_of_word(text, start)
    last = end
    while last < len(text) and not text[last].isspace():
        last += 1
    # A value alone, as in `--nnodes 2`, says little and may occur twice.
    while text[:first].endswith(" ") and (first == start or text.count(text[first:last]) > 1):
        if not text[text.rfind("\n", 0, first) + 1 : first].strip():
            break
        first = _start_of_word(text, len(text[:first].rstrip(" ")))
        if not text[first:].startswith("-"):
            break
    old = text[first:last]
    new = text[first:start] + new + text[end:last]
    if old == text:
        return SetField(field, new)
    return ReplaceText(field, line_of(field, start), old, new)


def line_of(field: Field, offset: int) -> int:
    """The line of the file that has this character of the field's text."""
    text = field.text()
    start = _start_of_word(text, offset)
    word = next(iter(text[start:].split(maxsplit=1)), "")
    earlier = text.count(word, 0, start)
    first, last = field.lines
    for number, row in enumerate(field.source.rows[first - 1 : last], first):
        earlier -= row.count(word)
        if earlier < 0:
            return number
    return first


def _start_of_word(text: str, offset: int) -> int:
    while offset and not text[offset - 1].isspace():
        offset -= 1
    return offset
