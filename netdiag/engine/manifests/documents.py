"""Read the Kubernetes objects in files, folders and standard input."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from netdiag.core.errors import BadInput
from netdiag.core.files import read_text
from netdiag.core.limits import MAX_MANIFEST_BYTES, MAX_MANIFEST_FILES
from netdiag.core.saved_text import as_plain_text, without_boms
from netdiag.engine.manifests.fields import CLUSTER, Field, Lines

SUFFIXES = (".yaml", ".yml", ".json")
KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")
GENERATED = "xxxxx"
STANDARD_INPUT = "<stdin>"


class Document(NamedTuple):
    """One Kubernetes object."""

    root: Field
    # The group is empty for Kubernetes' oldest kinds, such as Pod.
    group: str
    kind: str
    # kubectl would put the object into this namespace, unless the object names its own.
    usual_namespace: str = ""

    @property
    def title(self) -> str:
        return self.root.owner

    @property
    def spec(self) -> Field:
        return self.root["spec"]

    @property
    def name_field(self) -> Field:
        metadata = self.root["metadata"]
        return metadata["name"] if self.is_name_known else metadata["generateName"]

    @property
    def is_name_known(self) -> bool:
        return self.root.at("metadata.name").is_set

    @property
    def name(self) -> str:
        name = self.name_field.object_name()
        if not name:
            self.root.at("metadata.name").refuse("is missing")
        return name if self.is_name_known else generated_name(name)

    @property
    def namespace(self) -> str:
        """The namespace is empty if it is left to a kubectl that netdiag has not asked."""
        return self.root.at("metadata.namespace").object_name() or self.usual_namespace

    def is_a(self, kind: str, group: str = "") -> bool:
        return (self.kind, self.group) == (kind, group)


def generated_name(prefix: str, number: int = 0) -> str:
    """A name that stands for one that Kubernetes makes up. `number` keeps several apart."""
    return f"{prefix[:58]}{GENERATED}{number or ''}"


def read_documents(paths: Sequence[str], *, is_recursive: bool = True) -> list[Document]:
    # PyYAML is loaded only now, since every preflight loads the schedulers, and they this module.
    from netdiag.engine.manifests.yaml_tree import parse_documents

    documents: list[Document] = []
    size = 0
    for path in dict.fromkeys(one for given in paths for one in _files_in(given, is_recursive)):
        text = read_text(path, MAX_MANIFEST_BYTES)
        size += len(text)
        if size > MAX_MANIFEST_BYTES:
            limit = MAX_MANIFEST_BYTES >> 20
            raise BadInput(f"The manifests together are larger than the limit of {limit} MiB.")
        name = STANDARD_INPUT if path == "-" else os.path.normpath(path)
        documents += _objects_in(parse_documents(name, without_boms(as_plain_text(text))))
    return documents


def from_the_cluster(listing: Any) -> list[Document]:
    """The objects in a list that kubectl has printed."""
    return list(_objects_in([Field(listing, CLUSTER, Lines())]))


def _files_in(path: str, is_recursive: bool) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    files: list[str] = []
    for folder, subfolders, names in os.walk(path, onerror=_refuse_folder):
        if not set(KUSTOMIZATIONS).isdisjoint(names):
            raise BadInput(
                f"{folder} is an unrendered kustomization. Render it first, as in "
                "`kubectl kustomize FOLDER | netdiag preflight --manifest -`."
            )
        visible = (name for name in subfolders if not name.startswith("."))
        subfolders[:] = sorted(visible) if is_recursive else []
        candidates = (os.path.join(folder, name) for name in sorted(names))
        files += (
            one for one in candidates if one.lower().endswith(SUFFIXES) and os.path.isfile(one)
        )
        if len(files) > MAX_MANIFEST_FILES:
            raise BadInput(f"{path} has more than the limit of {MAX_MANIFEST_FILES:,} manifests.")
    if not files:
        raise BadInput(f"{path} has no file that ends in .yaml, .yml or .json.")
    return files


def _refuse_folder(error: OSError) -> None:
    raise BadInput(f"Cannot read {error.filename}: {error.strerror}.")


def _objects_in(values: Iterable[Field]) -> Iterator[Document]:
    """Pass over what is no Kubernetes object, such as a chart's values."""
    for field in values:
        content = field.value
        if isinstance(content, list):
            yield from _objects_in(field.items())
        if not isinstance(content, dict):
            continue
        kind, version = content.get("kind"), content.get("apiVersion")
        if not (isinstance(kind, str) and isinstance(version, str)):
            continue
        if kind.endswith("List") and isinstance(content.get("items"), list):
            yield from _objects_in(field["items"].items())
            continue
        metadata = content.get("metadata")
        names = metadata if isinstance(metadata, dict) else {}
        name = names.get("name") or names.get("generateName")
        title = f"{kind}/{name}" if isinstance(name, str | int) else kind
        root = Field(content, field.source, field.lines, title)
        yield Document(root, version.rpartition("/")[0], kind)
