"""Every kind of finding, gathered from the modules that define them."""

import difflib
from functools import cache

from netdiag.core.declarations import declared_in
from netdiag.core.errors import BadInput
from netdiag.core.findings import FindingKind
from netdiag.core.text import shortened


@cache
def all_kinds() -> dict[str, FindingKind]:
    packages = ("checks", "integrations")
    declared = (value for package in packages for value in declared_in(f"netdiag.{package}"))
    return dict(
        sorted({kind.id: kind for kind in declared if isinstance(kind, FindingKind)}.items())
    )


def kind_named(finding_id: str) -> FindingKind:
    wanted = finding_id.strip("[] ").lower().replace("_", "-")
    if kind := all_kinds().get(wanted):
        return kind
    close = difflib.get_close_matches(wanted, all_kinds(), n=1)
    hint = f"did you mean {close[0]}?" if close else "`netdiag explain` lists them."
    raise BadInput(f"No finding has the id '{shortened(finding_id, 80)}'; {hint}")
