"""The report of `explain` for finding ids."""

from collections.abc import Iterator

from netdiag.core.findings import FindingKind
from netdiag.report.output import Row, table
from netdiag.report.results import headline


def kind_text(kind: FindingKind) -> Iterator[Row]:
    yield headline(f"{kind.id}: {kind.title}.")
    yield Row()
    yield Row(kind.meaning)
    yield Row()
    yield Row(kind.remedy, "Remedy: ")


def kind_json(kind: FindingKind) -> dict[str, str]:
    return {"id": kind.id, "title": kind.title, "meaning": kind.meaning, "remedy": kind.remedy}


def catalog_text(kinds: list[FindingKind]) -> Iterator[Row]:
    yield headline(f"There are {len(kinds)} findings; `netdiag explain ID` describes one.")
    yield from table((kind.id, kind.title) for kind in kinds)
