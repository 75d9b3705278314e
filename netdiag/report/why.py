"""The reports of `why` and `watch`."""

import sys
from collections.abc import Iterator

from netdiag.checks.hangs.hung_job import span
from netdiag.checks.hangs.judge import HangVerdict
from netdiag.commands.hangs.watcher import Notice
from netdiag.core.findings import CheckResults
from netdiag.core.text import counted
from netdiag.facts.views import JobProcess, JobView
from netdiag.report.output import Row, print_note, print_rows, table
from netdiag.report.results import headline, results_rows


def why_json(verdict: HangVerdict) -> dict[str, object]:
    return {
        "answer": verdict.answer,
        "cause": {"kind": verdict.cause.id, "hosts": verdict.hosts, "ports": verdict.ports},
        "jobs": [
            {
                "node": view.hostname,
                "name": job.title,
                "endpoint": job.endpoint or None,
                "processes": [
                    {"pid": process.pid, "rank": process.rank, "activity": process.activity}
                    for process in job.members
                ],
            }
            for view in verdict.views
            for job in view.jobs
        ],
    }


def why_text(verdict: HangVerdict, results: CheckResults, verbose: bool) -> Iterator[Row]:
    yield headline(verdict.answer)
    if verbose:
        for view in verdict.views:
            for job in view.jobs:
                yield from _job_rows(job, view.hostname)


def _job_rows(job: JobView, hostname: str) -> Iterator[Row]:
    title = job.title or "A program"
    if job.endpoint:
        title += f" at {job.endpoint}"
    yield Row(f"{title} on {hostname}, connected to {counted(job.peers, 'other node')}:", "  ")
    pairs = [(process.label, _activity_words(process)) for process in job.members]
    yield from table(pairs, indent=4)


def _activity_words(process: JobProcess) -> str:
    if process.waits_in:
        return f"{process.activity}, in {process.waits_in}"
    return process.activity


def _waiting_rows(verdict: HangVerdict) -> Iterator[Row]:
    yield headline(f"netdiag watch: {verdict.wait or verdict.answer} The job is left running.")
    yield from results_rows(verdict.results.ranked())


def print_notice(notice: Notice) -> None:
    answer = notice.verdict.answer
    if notice.kind == "stuck":
        rows = [
            headline(f"netdiag watch: {answer}"),
            *results_rows(notice.verdict.results.ranked()),
        ]
        print_rows(rows, sys.stderr)
    elif notice.kind == "waiting":
        print_rows(_waiting_rows(notice.verdict), sys.stderr)
    elif notice.kind == "late":
        print_note(answer)
    elif notice.kind == "recovered":
        print_note(f"The job has recovered, after it was stuck for {span(notice.seconds)}.")
    else:
        print_note(
            f"The job has been stuck for {span(notice.seconds)}, so --terminate ends it now."
        )
