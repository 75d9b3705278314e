"""Sort a manifest's objects into the namespaces that they would make."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from netdiag.engine.manifests.documents import Document
from netdiag.engine.manifests.namespace import PlannedNamespace
from netdiag.integrations.schedulers.catalog import scheduler_of


def planned_namespaces(
    documents: Sequence[Document], of_the_cluster: Sequence[Document], complete: Sequence[str]
) -> Iterator[PlannedNamespace]:
    """`complete` names the namespaces whose Services are all among `of_the_cluster`."""
    for own, beside in _alternatives(documents):
        own = _in_one_namespace(own)
        workloads = [document for document in own if scheduler_of(document)]
        for name in dict.fromkeys(document.namespace for document in workloads):
            related = [
                document
                for document in (*own, *beside, *of_the_cluster)
                if not name or document.namespace in (name, "")
            ]
            plans = [
                (document, scheduler.plan(document, related))
                for document in workloads
                if document.namespace == name and (scheduler := scheduler_of(document))
            ]
            yield PlannedNamespace(name, related, plans, is_complete=name in complete)


def _identity(document: Document) -> object:
    metadata = document.root.value.get("metadata")
    if not isinstance(metadata, dict) or not metadata.get("name"):
        return id(document)
    return (document.group, document.title, str(metadata.get("namespace", "")))


def _alternatives(documents: Sequence[Document]) -> Iterator[tuple[list[Document], list[Document]]]:
    """The objects that are applied together, each time with the others that they may use.

    Two files that define the same object are variants of one job, so each is checked alone.
    """
    by_file: dict[str, dict[object, Document]] = defaultdict(dict)
    files_by_identity: dict[object, set[str]] = defaultdict(set)
    for document in documents:
        # Within a file, kubectl applies the later definition last.
        by_file[document.root.source.name][_identity(document)] = document
        if document.kind != "Namespace":
            files_by_identity[_identity(document)].add(document.root.source.name)
    variants = {file for files in files_by_identity.values() if len(files) > 1 for file in files}
    shared = [one for file in by_file if file not in variants for one in by_file[file].values()]
    yield shared, []
    beside = [document for document in shared if not scheduler_of(document)]
    for file in sorted(variants):
        yield list(by_file[file].values()), beside


def _in_one_namespace(documents: list[Document]) -> list[Document]:
    """Where all workloads that name a namespace agree, the others are meant for it too."""
    names = {document.namespace for document in documents if scheduler_of(document)} - {""}
    if len(names) != 1:
        return documents
    (name,) = names
    return [one._replace(usual_namespace=one.usual_namespace or name) for one in documents]
