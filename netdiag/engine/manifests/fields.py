"""A value in a manifest, which knows its file, its line and its path."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from netdiag.core.errors import BadInput
from netdiag.core.text import shortened

Key = str | int
PLACEHOLDER = re.compile(r"\{\{|\{%|\$\{?[A-Za-z_(]")
RENDER_IT = "Render it first, as in `helm template . | netdiag preflight --manifest -`."
SUBSTITUTE_IT = "Render it first, as in `envsubst <FILE | netdiag preflight --manifest -`."


class Lines(NamedTuple):
    first: int = 0
    last: int = 0


class Map(dict[str, Any]):
    """A mapping that was read from a file."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[Key, Lines] = {}


class Items(list[Any]):
    """A list that was read from a file."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[Key, Lines] = {}


class Source(NamedTuple):
    """A file of manifests."""

    name: str
    rows: tuple[str, ...] = ()

    @property
    def is_file(self) -> bool:
        """False for an object that comes from the cluster, or that an operator makes."""
        return bool(self.rows)


CLUSTER = Source("the cluster")


class Field:
    """A field may be absent. It then has the value None, and the lines of its nearest parent."""

    __slots__ = ("lines", "owner", "path", "source", "value")

    def __init__(
        self, value: Any, source: Source, lines: Lines, owner: str = "", path: tuple[Key, ...] = ()
    ) -> None:
        self.value = value
        self.source = source
        self.lines = lines
        # This names the object, as in Job/bert.
        self.owner = owner
        self.path = path

    def __getitem__(self, key: Key) -> "Field":
        if isinstance(key, str):
            value = self._checked(dict, "a mapping", {}).get(key)
        else:
            items = self._checked(list, "a list", [])
            value = items[key] if key < len(items) else None
        if isinstance(value, Field):
            return value
        lines = getattr(self.value, "lines", {}).get(key, self.lines)
        return Field(value, self.source, lines, self.owner, (*self.path, key))

    def at(self, path: str) -> "Field":
        field = self
        for key in path.split("."):
            field = field[key]
        return field

    def implying(self, value: Any) -> "Field":
        """A value that an operator derives from this field.

        It cannot be edited, but it may hold other fields, which can.
        """
        return Field(value, Source(self.source.name), self.lines, self.owner, self.path)

    def on_line(self, line: int) -> "Field":
        return Field(self.value, self.source, Lines(line, line), self.owner, self.path)

    @property
    def is_set(self) -> bool:
        return self.value is not None

    @property
    def name(self) -> str:
        steps = (f"[{key}]" if isinstance(key, int) else _step(key) for key in self.path)
        return "".join(steps).removeprefix(".")

    @property
    def place(self) -> str:
        return f"{self.source.name}:{self.lines.first}" if self.lines.first else self.source.name

    def text(self, default: str = "") -> str:
        if isinstance(self.value, bool):
            return str(self.value).lower()
        return str(self._checked((str, int), "text", default))

    def number(self, default: int) -> int:
        number: int = self._checked(int, "a whole number", default)
        if isinstance(number, bool) or number < 0:
            self.refuse("must be a whole number")
        return number

    def flag(self, default: bool = False) -> bool:
        return bool(self._checked(bool, "true or false", default))

    def items(self) -> list["Field"]:
        return [self[index] for index in range(len(self._checked(list, "a list", [])))]

    def entries(self) -> dict[str, "Field"]:
        return {key: self[key] for key in self._checked(dict, "a mapping", {})}

    def strings(self) -> Mapping[str, str]:
        return {key: field.text() for key, field in self.entries().items()}

    def object_name(self, default: str = "") -> str:
        """Text that becomes a part of a name, so a placeholder in it shows a template."""
        text = self.text(default)
        if not re.fullmatch(r"[\w.-]{0,1000}", text, re.ASCII):
            self.refuse("must be a name")
        return text

    def refuse(self, problem: str) -> NoReturn:
        subject = f"{self.name} of {self.owner}" if self.owner else self.name
        if isinstance(self.value, str) and PLACEHOLDER.search(self.value):
            advice = SUBSTITUTE_IT if "$" in self.value and "{{" not in self.value else RENDER_IT
            raise BadInput(
                f"{self.place} is an unrendered template: {subject} is "
                f"'{shortened(self.value, 60)}'. {advice}"
            )
        raise BadInput(f"Cannot read {self.place}: {subject} {problem}.")

    def _checked(self, kind: type | tuple[type, ...], words: str, default: Any) -> Any:
        if self.value is None:
            return default
        if not isinstance(self.value, kind):
            self.refuse(f"must be {words}")
        return self.value


def _step(key: str) -> str:
    return f'["{key}"]' if re.search(r"[.\[]", key) else f".{key}"


def without_nulls(value: Any) -> Any:
    """The value as Kubernetes stores it, where a field that is null counts as absent."""
    if isinstance(value, dict):
        return {key: without_nulls(one) for key, one in value.items() if one is not None}
    if isinstance(value, list):
        return [{} if one is None else without_nulls(one) for one in value]
    return value
