"""The reports of `why` and `watch`."""

import sys
from collections.abc import Iterator

from netdiag.checks.hangs.hung_job import span
from netdiag.checks.hangs.judge import HangVerdict, JobAnswer
from netdiag.checks.job.verdict import JobVerdict
from netdiag.commands.hangs.link_watch import LinkNews
from netdiag.commands.hangs.watcher import Notice
from netdiag.core.findings import CheckResults
from netdiag.core.text import counted
from netdiag.engine.host.links import is_rdma_port
from netdiag.facts.scheduled_job import ScheduledJob
from netdiag.facts.views import JobLink, JobProcess, JobView
from netdiag.report.output import Row, print_note, print_rows, table
from netdiag.report.pods import pod_rows, pods_json
from netdiag.report.results import headline, results_rows
from netdiag.report.termination_log import write_termination_log


def why_json(diagnosis: JobVerdict) -> dict[str, object]:
    verdict = diagnosis.verdict
    job = diagnosis.job
    return {
        "answer": verdict.answer,
        "cause": _cause_json(verdict),
        "answers": [
            {"job": one.owner.id or None, "answer": one.answer, "cause": _cause_json(one)}
            for one in verdict.answers
        ],
        "job": job_json(job) if job else None,
        "pods": pods_json(diagnosis.pods),
        "logs": diagnosis.log_paths,
        "jobs": [
            {
                "node": view.hostname,
                "name": job.title,
                "id": job.owner.id or None,
                "endpoint": job.endpoint or None,
                "processes": [
                    {"pid": process.pid, "rank": process.rank, "activity": process.activity}
                    for process in job.members
                ],
                **_rdma_json(job),
            }
            for view in verdict.views
            for job in view.jobs
        ],
    }


def _rdma_json(job: JobView) -> dict[str, object]:
    ports = [
        {
            "port": link.name,
            "up": link.is_up,
            "moving": link.is_moving,
            "timeouts": link.timeouts,
            "queue_pairs": link.queue_pairs or None,
            "failed_queue_pairs": link.failed_queue_pairs,
        }
        for link in job.links
        if is_rdma_port(link.name)
    ]
    return {"rdma": ports} if ports else {}


def job_json(job: ScheduledJob) -> dict[str, object]:
    return {"name": job.title, "state": job.state}


def _cause_json(answer: HangVerdict | JobAnswer) -> dict[str, object]:
    return {"kind": answer.cause.id, "hosts": answer.hosts, "ports": answer.ports}


def _answers(verdict: HangVerdict) -> list[str]:
    return [verdict.answer, *(f"{one.label}: {one.answer}" for one in verdict.answers[1:])]


def answers_text(verdict: HangVerdict) -> str:
    return "\n".join(_answers(verdict))


def why_text(diagnosis: JobVerdict, results: CheckResults, verbose: bool) -> Iterator[Row]:
    verdict = diagnosis.verdict
    yield from map(headline, _answers(verdict))
    if len(verdict.answers) == 1 and verdict.answers[0].owner.id and not diagnosis.job:
        yield Row(f"This is {verdict.answers[0].owner.label}.", "  ")
    yield from pod_rows(diagnosis.pods, verdict.hosts, verbose)
    if verbose:
        yield from (Row(f"netdiag has read {path}.", "  ") for path in diagnosis.log_paths)
        for view in verdict.views:
            for job in view.jobs:
                yield from _job_rows(job, view.hostname)


def _job_rows(job: JobView, hostname: str) -> Iterator[Row]:
    title = job.title or "a program"
    if job.endpoint:
        title += f" with the endpoint {job.endpoint}"
    yield Row(f"{hostname} runs {title}, connected to {counted(job.peers, 'other node')}:", "  ")
    pairs = [(process.label, _activity_words(process)) for process in job.members]
    pairs += [(link.name, _link_words(link)) for link in job.links]
    yield from table(pairs, indent=4)


def _link_words(link: JobLink) -> str:
    words = {True: "moving data", False: "still", None: "up"}[link.is_moving]
    if not link.is_up:
        words = "down"
    if link.queue_pairs:
        words += f", with {counted(link.queue_pairs, 'queue pair')} of the job"
    return words


def _activity_words(process: JobProcess) -> str:
    # A busy process was only caught there for a moment, or has other threads that work.
    if process.waits_in and process.activity != "busy":
        return f"{process.activity}, in {process.waits_in}"
    return process.activity


def _print_verdict(first_line: str, verdict: HangVerdict) -> None:
    findings = results_rows(verdict.results.ranked(), said=first_line)
    print_rows([headline(f"netdiag watch: {first_line}"), *findings], sys.stderr)


def _print_link_news(news: LinkNews) -> None:
    results = CheckResults((news.finding,) if news.finding else ())
    rows = results_rows(results, said=news.sentence)
    print_rows([headline(f"netdiag watch: {news.sentence}"), *rows], sys.stderr)


def print_notice(notice: Notice | LinkNews) -> None:
    if isinstance(notice, LinkNews):
        _print_link_news(notice)
        return
    answer = notice.verdict.answer
    if notice.kind == "stuck":
        _print_verdict(answer, notice.verdict)
    elif notice.kind == "waiting":
        _print_verdict(f"{notice.verdict.wait or answer} The job is left running.", notice.verdict)
    elif notice.kind == "late":
        print_note(answer)
    elif notice.kind == "recovered":
        print_note(f"The job has recovered, after it was stuck for {span(notice.seconds)}.")
    else:
        ending = f"The job has been stuck for {span(notice.seconds)}, so --terminate ends it now."
        print_note(ending)
        findings = notice.verdict.results.ranked().findings
        write_termination_log(f"netdiag watch: {answer} {ending}", findings)
