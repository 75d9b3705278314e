"""The reports of `why` and `watch`."""

import sys
from collections.abc import Iterator

from netdiag.checks.hangs.hung_job import span
from netdiag.checks.hangs.judge import HangVerdict
from netdiag.commands.hangs.watcher import Notice
from netdiag.core.findings import CheckResults
from netdiag.core.text import counted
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
                    {"pid": m.pid, "rank": m.rank, "activity": m.activity} for m in job.members
                ],
            }
            for view in verdict.views
            for job in view.jobs
        ],
    }


def why_text(verdict: HangVerdict, results: CheckResults, verbose: bool) -> Iterator[Row]:
    yield headline(verdict.answer)
    for view in verdict.views if verbose else ():
        for job in view.jobs:
            at = f" at {job.endpoint}" * bool(job.endpoint)
            peers = counted(job.peers, "other node")
            yield Row(
                f"{job.title or 'A program'}{at} on {view.hostname}, connected to {peers}:", "  "
            )
            yield from table(
                (
                    (m.label, m.activity + f", in {m.waits_in}" * bool(m.waits_in))
                    for m in job.members
                ),
                indent=4,
            )


def print_notice(notice: Notice) -> None:
    answer = notice.verdict.answer
    if notice.kind == "stuck":
        rows = [
            headline(f"netdiag watch: {answer}"),
            *results_rows(notice.verdict.results.ranked()),
        ]
        print_rows(rows, sys.stderr)
    elif notice.kind == "late":
        print_note(answer)
    elif notice.kind == "recovered":
        print_note(f"The job has recovered, after it was stuck for {span(notice.seconds)}.")
    else:
        print_note(
            f"The job has been stuck for {span(notice.seconds)}, so --terminate ends it now."
        )
