"""A finding at a line of a manifest, with its fix written as changes to that manifest."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from netdiag.core import fixes
from netdiag.core.evidence import Assumption, weighed
from netdiag.core.findings import KINDS, Finding, NotRun, Place
from netdiag.engine.manifests.documents import GENERATED
from netdiag.engine.manifests.edits import AddObject, Edit, InsertItem, Rename, ReplaceText
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.pods import MADE_UP_ADDRESS

MAX_EDITS_SHOWN = 16
RANDOM_PART = rf"{GENERATED}(?:\[[0-9,-]+\]|[0-9]*\b)"
# This matches a list of names that differ only in what Kubernetes will make up.
GENERATED_NAMES = re.compile(rf"\b([\w-]{{1,63}}?-){RANDOM_PART}(?:(?:,| and) \1{RANDOM_PART})*")


class Fault(NamedTuple):
    finding: Finding
    field: Field
    # If there are none, the fix is `advice`, or else the remedy of the finding's kind.
    edits: Sequence[Edit] = ()
    assumptions: Sequence[Assumption] = ()
    advice: str = ""


Result = Fault | NotRun


def findings_of(faults: Iterable[Fault]) -> dict[Finding, Place]:
    """One finding for each cause, however many pods and roles share it."""
    by_field: dict[object, Fault] = {}
    for fault in faults:
        # With an alias, several roles have the same field under paths that begin differently.
        field = fault.field
        by_field.setdefault((fault.finding.id, field.place, field.owner, field.path[-1:]), fault)
    by_fix: dict[object, tuple[Finding, Place]] = {}
    for fault in by_field.values():
        finding = _finding_of(fault)
        cause = (finding.id, finding.fix) if fault.edits else finding
        by_fix.setdefault(cause, (finding, _place_of(fault)))
    return dict(by_fix.values())


def _place_of(fault: Fault) -> Place:
    field = fault.field
    if not field.lines.first:
        return Place("", 0, field.name)
    return Place(field.source.name, field.lines.first, field.name)


def _finding_of(fault: Fault) -> Finding:
    file, line, name = _place_of(fault)
    subject = f"{name} of {fault.field.owner}" if name else fault.field.owner
    where = f"{file}:{line}: {subject}" if file else f"in the cluster: {subject}"
    finding = fault.finding
    steps = list(dict.fromkeys(map(_step_for, fault.edits)))
    if len(steps) > MAX_EDITS_SHOWN:
        more = len(steps) - MAX_EDITS_SHOWN
        steps[MAX_EDITS_SHOWN:] = [fixes.step(f"Make {more:,} more changes of the same kind.")]
    advice = fault.advice or KINDS[finding.id].remedy.replace("`", "")
    finding = finding._replace(
        summary=_without_stand_ins(finding.summary),
        evidence=(where, *map(_without_stand_ins, finding.evidence)),
        fix=fixes.fix(*steps) or fixes.step(advice),
    )
    assumptions = [assumption._replace(about=()) for assumption in fault.assumptions]
    return weighed(finding, assumptions)


def _without_stand_ins(text: str) -> str:
    return GENERATED_NAMES.sub(r"\1*", MADE_UP_ADDRESS.sub("POD_IP", text))


def _step_for(edit: Edit) -> str:
    field = edit.field
    file = field.source.name
    line = edit.line if isinstance(edit, ReplaceText) else field.lines.first
    at = f"In {file}, line {line}," if line else "In the cluster,"
    subject = f"{field.name} of {field.owner}"
    if isinstance(edit, ReplaceText):
        return fixes.fix(
            fixes.alternative(f"{at} in {subject}, replace:", edit.old),
            fixes.alternative("with:", edit.new),
        )
    if isinstance(edit, Rename):
        return fixes.alternative(f"In {file}, replace every {field.text()} with:", edit.new)
    if isinstance(edit, AddObject):
        advice = f"In {file}, add this object:" if line else "Add this object to the manifest:"
        return fixes.alternative(advice, *_as_yaml(edit.value))
    if isinstance(edit, InsertItem):
        return fixes.alternative(f"{at} insert this as {subject}:", *_as_yaml(edit.value))
    if edit.value is None:
        return fixes.step(f"{at} remove {subject}.")
    if line and not field.is_set:
        advice = f"In {file}, the block at line {line} lacks {subject}. Give it this value:"
        return fixes.alternative(advice, *_as_yaml(edit.value))
    return fixes.alternative(f"{at} set {subject} to:", *_as_yaml(edit.value))


def _as_yaml(value: object) -> list[str]:
    # `explain` loads every check for its kinds of finding, and needs no PyYAML.
    import yaml

    # JSON turns the manifest's own lists and mappings into plain ones.
    plain = json.loads(json.dumps(value))
    text = yaml.safe_dump(plain, default_flow_style=None, sort_keys=False, width=1 << 30)
    return text.removesuffix("...\n").splitlines()
