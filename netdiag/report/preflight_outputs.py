"""Write a preflight's report, and the files and annotations that were asked for."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from netdiag.commands.preflight.run import Decision, Preflight
from netdiag.core.findings import Finding, Place
from netdiag.report.files import save_with_verdict, write_atomically
from netdiag.report.output import Row, print_json, print_note, print_rows
from netdiag.report.preflight import preflight_answer, preflight_json, preflight_text, settings_rows
from netdiag.report.results import envelope
from netdiag.report.termination_log import write_termination_log


class Outputs(NamedTuple):
    as_json: bool
    verbose: bool
    github: bool
    junit: str | None
    save: str | None


def announce_later_check(preflight: Preflight, outputs: Outputs) -> None:
    """Say that the checks will run when the job's script starts its launcher."""
    # With --json, the report that comes later is all that is printed.
    if outputs.as_json or preflight.is_printed_elsewhere or not preflight.job:
        return
    if interception := preflight.job.command.interception:
        line = f"preflight will check this job when it starts {interception.launcher}."
        print_rows([Row(line)], sys.stderr)


def publish(
    preflight: Preflight,
    decision: Decision,
    outputs: Outputs,
    files_to_save: Callable[[], dict[str, str]],
) -> None:
    """Print the report, and then write the files. Only --save calls `files_to_save`."""
    verdict = preflight.verdict
    results = decision.results
    settings = decision.settings
    answer = preflight_answer(verdict, results, decision.status, starts_job=decision.starts_job)
    facts = preflight_json(verdict, preflight.endpoint, settings)
    document = envelope("preflight", decision.status, results, facts)
    # If a job follows, stdout belongs to it.
    stream = sys.stderr if preflight.request.command else sys.stdout
    if outputs.as_json:
        print_json(document, stream=stream)
    elif preflight.is_printed_elsewhere:
        # Each node has settings of its own.
        print_rows(settings_rows(settings), stream)
    else:
        print_rows(preflight_text(answer, verdict, results, settings, outputs.verbose), stream)
    has_command = bool(preflight.request.command)
    if decision.status == "failed" and not decision.starts_job:
        write_termination_log(answer, results.findings)
    if outputs.save is not None:
        with _going_on_if(has_command):
            if files := files_to_save():
                save_with_verdict(outputs.save, files, document)
    write_for_ci(decision, answer, outputs, {}, has_command=has_command)


def write_for_ci(
    decision: Decision,
    answer: str,
    outputs: Outputs,
    places: Mapping[Finding, Place],
    *,
    has_command: bool,
) -> None:
    # Every job waits for this command, so `report.ci` is imported only when it is needed.
    results = decision.results
    with _going_on_if(has_command):
        if outputs.github or os.environ.get("GITHUB_ACTIONS") == "true":
            from netdiag.report.ci import annotations

            rows = (Row(line, verbatim=True) for line in annotations(results, places))
            print_rows(rows, sys.stderr)
        if outputs.junit:
            from netdiag.report.ci import junit_xml

            write_atomically(outputs.junit, junit_xml(results, decision.is_strict, answer))


@contextmanager
def _going_on_if(has_command: bool) -> Iterator[None]:
    """The verdict decides whether the job starts, even if its files cannot be written."""
    try:
        yield
    except Exception as error:
        if not has_command:
            raise
        print_note(str(error))
