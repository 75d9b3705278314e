"""Every kind of finding, gathered from the modules that define them."""

import difflib
from functools import cache

from netdiag.core.declarations import declared_in
from netdiag.core.errors import BadInput
from netdiag.core.findings import FindingKind
from netdiag.core.text import shortened


@cache
def all_kinds() -> dict[str, FindingKind]:
    """Every kind of finding by its id, in alphabetical order."""
    kinds: dict[str, FindingKind] = {}
    for package in ("netdiag.checks", "netdiag.integrations"):
        for value in declared_in(package):
            if isinstance(value, FindingKind):
                kinds[value.id] = value
    return dict(sorted(kinds.items()))


def kind_named(finding_id: str) -> FindingKind:
    wanted = finding_id.strip("[] ").lower().replace("_", "-")
    if kind := all_kinds().get(wanted):
        return kind
    close = difflib.get_close_matches(wanted, all_kinds(), n=1)
    hint = f"did you mean {close[0]}?" if close else "`netdiag explain` lists them."
    raise BadInput(f"No finding has the id '{shortened(finding_id, 80)}'; {hint}")
