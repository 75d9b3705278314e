import os
from typing import Annotated

import typer

from netdiag.checks.catalog import all_kinds, kind_named
from netdiag.cli.common import Json
from netdiag.commands.logs.cause import find_cause
from netdiag.commands.logs.files import read_logs
from netdiag.core.deadline import Deadline
from netdiag.core.findings import CheckResults
from netdiag.report.explain import catalog_text, kind_json, kind_text
from netdiag.report.logs import cause_json, cause_text
from netdiag.report.output import print_json, print_note, print_rows
from netdiag.report.results import envelope, results_rows

SECONDS_BETWEEN_NOTES = 2.0


def explain(
    subjects: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ID|LOG...]",
            help="A job's logs, as files or folders (- is stdin), or a finding's id. Without one, "
            "list the ids.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Find why a job failed in its logs, or say what a finding means.

    Give it the logs of all nodes. It tells the first failure from the errors that followed.

    Example: netdiag explain slurm-1234.out logs/
    """
    subject = subjects[0] if subjects else None
    is_path = subject and (subject == "-" or os.path.exists(subject) or {".", "/"} & set(subject))
    if subjects and (subjects[1:] or (is_path and subject not in all_kinds())):
        _explain_logs(subjects, as_json)
        return
    kinds = list(all_kinds().values()) if subject is None else [kind_named(subject)]
    if as_json:
        facts: dict[str, object] = {"explanations": [kind_json(kind) for kind in kinds]}
        print_json(envelope("explain", "ok", CheckResults(), facts))
    else:
        print_rows(catalog_text(kinds) if subject is None else kind_text(kinds[0]))


def _explain_logs(paths: list[str], as_json: bool) -> None:
    size, note = 0, Deadline(SECONDS_BETWEEN_NOTES)

    def count(more: int) -> None:
        nonlocal size, note
        size += more
        if note.passed():
            print_note(f"read {size >> 20:,} MiB so far")
            note = Deadline(SECONDS_BETWEEN_NOTES)

    logs, gaps = read_logs(paths, count)
    cause, results = find_cause(logs), CheckResults((), tuple(gaps))
    if as_json:
        print_json(envelope("explain", "ok", results, cause_json(cause)))
    else:
        print_rows([*cause_text(cause, len(logs)), *results_rows(results)])
