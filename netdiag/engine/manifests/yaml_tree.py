"""Parse YAML or JSON into plain values that keep their lines, within the limits on its shape.

It builds on PyYAML's events, because its loaders recurse without a limit and forget the lines.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_ALIASED_VALUES, MAX_MANIFEST_DEPTH
from netdiag.core.text import shortened
from netdiag.engine.manifests.fields import RENDER_IT, Field, Items, Lines, Map, Source

# netdiag.pyz cannot hold the extension, which is ten times as fast.
LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
# Kubernetes reads YAML 1.1.
WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null")),
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
}
TEMPLATE_ACTION = re.compile(r"""^[^#"']*(\{\{[^}]*(\}\}|$)|\{%|\$\{\w+)""")
SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]..")


class _Value(NamedTuple):
    value: Any
    lines: Lines
    # These count the values in it and their levels, with its aliases written out.
    size: int = 1
    depth: int = 0


class _Malformed(Exception):
    def __init__(self, line: int, problem: str) -> None:
        self.line = line
        self.problem = problem


def parse_documents(name: str, text: str) -> list[Field]:
    source = Source(name, tuple(text.split("\n")))
    documents: list[Field] = []
    for lines_before, part in _parts(text):
        try:
            for one in _Builder(part, lines_before).documents():
                documents.append(Field(one.value, source, one.lines))
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            line = min(lines_before + (mark.line if mark else 0) + 1, len(source.rows))
            problem = str(error.problem)
            if error.context and error.context_mark:
                problem += f", {error.context} from line "
                problem += str(lines_before + error.context_mark.line + 1)
            raise _refusal(source, line, problem) from None
        except _Malformed as error:
            raise _refusal(source, error.line, error.problem) from None
        except _OverLimit as error:
            raise BadInput(f"Cannot read {name}:{error.args[0]}: {error.args[1]}.") from None
    return documents


class _OverLimit(Exception):
    """The arguments are the line and the limit that was passed."""


def _parts(text: str) -> Iterator[tuple[int, str]]:
    """The text as YAML. kubectl also takes several JSON objects with nothing between them."""
    decoder = json.JSONDecoder()
    position = 0
    lines_before = 0
    while opening := re.compile(r"\s*(?=\{)").match(text, position):
        try:
            _, end = decoder.raw_decode(text, opening.end())
        except (ValueError, RecursionError):
            break
        # These two are valid in JSON, and not in YAML.
        yield lines_before, SURROGATE_ESCAPE.sub("?", text[position:end].replace("\t", " "))
        lines_before += text.count("\n", position, end)
        position = end
    if text[position:].strip():
        yield lines_before, text[position:]


def _refusal(source: Source, line: int, problem: str) -> BadInput:
    # The parser may notice a template only some lines after its first action.
    for number, row in enumerate(source.rows[:line], 1):
        is_near = number >= line - 1 or row.lstrip().startswith(("{{", "{%"))
        if is_near and (action := TEMPLATE_ACTION.search(row[:1000])):
            return BadInput(
                f"{source.name}:{number} is an unrendered template: it has "
                f"'{shortened(action[1], 60)}'. {RENDER_IT}"
            )
    if re.match(r" *\t", source.rows[line - 1]):
        problem = "the line is indented with a tab, and YAML takes only spaces"
    return BadInput(f"Cannot read {source.name}:{line}, which is not valid YAML: {problem}.")


class _Builder:
    def __init__(self, text: str, lines_before: int) -> None:
        self._lines_before = lines_before
        if stray := yaml.reader.Reader.NON_PRINTABLE.search(text):
            line = lines_before + text.count("\n", 0, stray.start()) + 1
            raise _Malformed(line, "it has a byte that is not text")
        self._events: Iterator[Any] = yaml.parse(text, LOADER)
        self._anchors: dict[str, _Value] = {}
        self._aliased = 0

    def documents(self) -> Iterator[_Value]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._value(event, 0)

    def _value(self, event: Any, depth: int) -> _Value:
        line = self._lines_before + event.start_mark.line + 1
        last_line = self._lines_before + event.end_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            built = self._alias(str(event.anchor), line)
        elif isinstance(event, yaml.ScalarEvent):
            built = _Value(_scalar(event), Lines(line, last_line))
        elif depth >= MAX_MANIFEST_DEPTH:
            raise _too_deep(line)
        elif isinstance(event, yaml.SequenceStartEvent):
            built = self._sequence(line, depth + 1)
        else:
            built = self._mapping(line, depth + 1)
        if depth + built.depth > MAX_MANIFEST_DEPTH:
            raise _too_deep(line)
        if event.anchor:
            self._anchors[event.anchor] = built
        return built

    def _alias(self, anchor: str, line: int) -> _Value:
        if anchor not in self._anchors:
            raise _Malformed(line, f"the alias *{shortened(anchor, 40)} has no anchor before it")
        self._aliased += self._anchors[anchor].size
        if self._aliased > MAX_ALIASED_VALUES:
            limit = f"{MAX_ALIASED_VALUES:,}"
            raise _OverLimit(line, f"its aliases repeat more than the limit of {limit} values")
        return self._anchors[anchor]

    def _children(self, depth: int) -> Iterator[_Value]:
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield self._value(event, depth)

    def _sequence(self, line: int, depth: int) -> _Value:
        children = list(self._children(depth))
        items = Items()
        for index, child in enumerate(children):
            items.append(child.value)
            items.lines[index] = child.lines
        return _collection(items, line, children)

    def _mapping(self, line: int, depth: int) -> _Value:
        children = list(self._children(depth))
        mapping = Map()
        for key, child in zip(children[::2], children[1::2], strict=True):
            if isinstance(key.value, dict | list):
                raise _Malformed(key.lines.first, "a key must be text")
            if key.value == "<<":
                _merge(mapping, child)
                continue
            mapping[str(key.value)] = child.value
            # An alias has the lines of its anchor, which is where the value can be changed.
            first = min(key.lines.first, child.lines.first)
            mapping.lines[str(key.value)] = Lines(first, child.lines.last)
        return _collection(mapping, line, children)


def _too_deep(line: int) -> _OverLimit:
    return _OverLimit(line, f"it nests deeper than the limit of {MAX_MANIFEST_DEPTH} levels")


def _collection(value: Map | Items, line: int, children: list[_Value]) -> _Value:
    last_line = max((child.lines.last for child in children), default=line)
    size = 1 + sum(child.size for child in children)
    depth = 1 + max((child.depth for child in children), default=0)
    return _Value(value, Lines(line, max(line, last_line)), size, depth)


def _merge(mapping: Map, merged: _Value) -> None:
    for other in merged.value if isinstance(merged.value, list) else [merged.value]:
        if not isinstance(other, Map):
            raise _Malformed(merged.lines.first, "only a mapping can be merged with <<")
        for key, value in other.items():
            mapping.setdefault(key, value)
            mapping.lines.setdefault(key, other.lines[key])


def _scalar(event: Any) -> Any:
    text: str = event.value
    if event.style or event.tag:
        return text
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    return int(text) if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", text) else text
