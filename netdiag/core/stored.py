"""The JSON files that netdiag saves and opens again. Each names the version of its format."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeVar

from netdiag.core.codec import decode, encode, to_json
from netdiag.core.errors import BadInput
from netdiag.core.files import read_text
from netdiag.core.limits import MAX_SNAPSHOT_BYTES
from netdiag.core.saved_text import as_plain_text


class Checkable(Protocol):
    def is_sound(self) -> bool: ...


Content = TypeVar("Content", bound=Checkable)
Document = dict[str, Any]


class StoredFormat(NamedTuple):
    key: str  # The file has its version under this key.
    version: int
    # This names the parts of the file in the message "its ... are damaged".
    parts: str
    # This changes, in place, a document that an earlier release has written.
    migrate: Callable[[Document], None] = lambda document: None

    def text_of(self, content: Checkable, indent: int | None = None) -> str:
        return to_json({self.key: self.version, **encode(content)}, indent) + "\n"

    def read(self, path: str, shape: type[Content]) -> Content:
        return self.parse(read_text(path, MAX_SNAPSHOT_BYTES), path, shape)

    def parse(self, text: str, path: str, shape: type[Content]) -> Content:
        document = self._document(text, path)
        with suppress(TypeError, LookupError, AttributeError):
            self.migrate(document)
            content: Content = decode(shape, document)
            if content.is_sound():
                return content
        raise BadInput(f"Cannot read {path}: its {self.parts} are damaged.")

    def _document(self, text: str, path: str) -> Document:
        try:
            document = json.loads(as_plain_text(text))
        except (ValueError, RecursionError):
            raise BadInput(
                f"Cannot read {path}: it is cut short or damaged, and is not whole JSON."
            ) from None
        if not isinstance(document, dict) or type(document.get(self.key)) is not int:
            raise BadInput(f"Cannot read {path}: it is JSON, but has no `{self.key}` version.")
        if document[self.key] > self.version:
            raise BadInput(
                f"Cannot read {path}: its format is {document[self.key]}, newer than this "
                f"netdiag's {self.version}; upgrade netdiag."
            )
        return document
