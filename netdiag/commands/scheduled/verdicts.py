"""Make one answer from the scheduler's word, the nodes' views and the logs. This does no I/O."""

from collections.abc import Sequence

from netdiag.checks.hangs.judge import HangVerdict, as_sentence
from netdiag.checks.hangs.leftovers import port_held
from netdiag.checks.job import states
from netdiag.commands.logs.advice import advice, confirmation
from netdiag.commands.logs.answer import answer_of, evidence_of
from netdiag.commands.logs.cause import WAITS, Cause
from netdiag.commands.scheduled.job_logs import JobLogs
from netdiag.core import causes, fixes
from netdiag.core.findings import CheckResults, Finding, FindingKind, NotRun, Severity
from netdiag.engine.resolution.ranges import named
from netdiag.facts.scheduled_job import ScheduledJob
from netdiag.facts.views import NodeView

NOT_THE_NETWORK = "The network between the job's nodes is not the cause."


def is_advancing(views: Sequence[NodeView]) -> bool:
    return any(job.is_progressing or job.is_moving_data for view in views for job in view.jobs)


def has_seen_the_job(live: HangVerdict) -> bool:
    return any(view.jobs for view in live.views)


def of_waiting(job: ScheduledJob) -> HangVerdict:
    """The verdict on a job that the scheduler has not started, or has suspended."""
    is_blocked = job.state == "blocked"
    kind = states.CANNOT_START if is_blocked else states.NOT_RUNNING
    finding = kind.found("error" if is_blocked else "info", job.claim, job.evidence, job.fix)
    answer = as_sentence(job.claim)
    if job.cause == causes.NOT_NETWORK:
        answer += f" {NOT_THE_NETWORK}"
    return HangVerdict(answer, CheckResults((finding,)), job.cause, job.troubled)


def of_ended(job: ScheduledJob, logs: JobLogs) -> HangVerdict:
    """The verdict on a job whose last attempt is over."""
    cause = logs.cause()
    claim = as_sentence(job.claim)
    has_failed = job.state in ("failed", "restarting", "restarted")
    severity: Severity = "error" if job.state in ("failed", "restarting") else "warning"
    # The others only see that a peer has gone, where the scheduler knows what has ended it.
    is_settled = job.cause == causes.NOT_NETWORK or cause.kind in (causes.NONE, *WAITS)
    if job.cause != causes.NONE and is_settled:
        evidence = (*job.evidence, *evidence_of(cause._replace(suspects=())))
        finding = states.FAILED.found(severity, job.claim, evidence, job.fix)
        answer = f"{claim} {NOT_THE_NETWORK}" if job.cause == causes.NOT_NETWORK else claim
        return HangVerdict(answer, CheckResults((finding,)), job.cause, job.troubled)
    if cause.kind != causes.NONE:
        kind = states.FAILED if has_failed else states.IN_LOGS
        finding = _from_logs(kind, severity, job.claim, job.evidence, cause)
        if job.may_be_planned:
            finding = finding._replace(fix=fixes.fix(finding.fix, job.fix))
        said = answer_of(cause, len(logs.logs))
        answer = f"{claim} {said}" if has_failed else f"{claim} {_from_its_logs(said)}"
        results = CheckResults((finding,), logs.not_run)
        return HangVerdict(answer, results, cause.kind, cause.hosts, cause.ports)
    if not has_failed:
        # It is no loss if a job that has ended well has left no log.
        is_unknown = job.state == "forgotten"
        not_run = tuple(gap._replace(needed=is_unknown) for gap in logs.not_run)
        answer = f"{claim} {what_the_logs_lack(logs)}" if is_unknown else claim
        return HangVerdict(answer, CheckResults((), not_run))
    if job.may_be_planned:
        severity = "info"
    paths = named(logs.paths)
    repair = job.fix or fixes.step(f"Read the end of {paths or 'its logs'}.")
    finding = states.FAILED.found(severity, job.claim, (*job.evidence, *evidence_of(cause)), repair)
    results = CheckResults((finding,), logs.not_run)
    return HangVerdict(f"{claim} {what_the_logs_lack(logs)}", results, hosts=job.troubled)


def _from_its_logs(answer: str) -> str:
    return f"Its logs show a failure. {answer}"


def what_the_logs_lack(logs: JobLogs) -> str:
    if logs.logs or not logs.not_run:
        return "Its logs show no failure that netdiag recognises."
    return f"netdiag could not read its logs: {logs.not_run[0].reason}."


def _from_logs(
    kind: FindingKind, severity: Severity, summary: str, evidence: Sequence[str], cause: Cause
) -> Finding:
    steps = [fixes.step(advice(cause))]
    if confirm := confirmation(cause):
        steps.append(
            fixes.alternative(f"To confirm it, run this {confirm.where}:", confirm.command)
        )
    return kind.found(severity, summary, (*evidence_of(cause), *evidence), fixes.fix(*steps))


def may_logs_say_more(live: HangVerdict) -> bool:
    """Whether a part of the job may have died, or could not be seen."""
    if not has_seen_the_job(live):
        return True
    if is_advancing(live.views):
        return False
    if live.cause == causes.PEER_DIED:
        return True
    has_idle_host = any(not (view.jobs or view.unreached) for view in live.views)
    has_error = any(finding.severity == "error" for finding in live.results.findings)
    return has_idle_host and live.cause != causes.NONE and not has_error


def with_logs_so_far(job: ScheduledJob, live: HangVerdict, logs: JobLogs) -> HangVerdict:
    """Add what the logs of a running job show. That is a guess, as it may have recovered."""
    cause = logs.cause()._replace(is_certain=False)
    could_look = not any(gap.needed for view in live.views for gap in view.not_run)
    if not has_seen_the_job(live) and could_look and len(live.views) == len(job.hosts):
        live = _without_processes(job, live)
    if cause.kind == causes.PORT_IN_USE and (leftover := _leftover(job, live, cause)):
        return leftover
    if cause.kind == causes.NONE or (cause.kind in WAITS and has_seen_the_job(live)):
        not_run = (gap._replace(needed=False) for gap in logs.not_run)
        return live._replace(results=live.results.plus_not_run(*not_run))
    said = answer_of(cause, len(logs.logs))
    finding = _from_logs(states.IN_LOGS, "warning", said.removesuffix("."), (), cause)
    return live._replace(
        answer=f"{live.answer} {_from_its_logs(said)}",
        results=CheckResults((finding, *live.results.findings), live.results.not_run),
        cause=cause.kind,
        hosts=cause.hosts or live.hosts,
        ports=cause.ports,
    )


def _without_processes(job: ScheduledJob, live: HangVerdict) -> HangVerdict:
    answer = (
        f"{job.title} is running, but no process of it on {named(job.hosts)} belongs to a "
        "distributed job or has a stuck connection"
    )
    reason = "the job may not have begun its distributed part yet, or that part has ended"
    gap = NotRun("the search for a cause", reason, needed=True)
    hidden = (one for view in live.views for one in view.not_run)
    return live._replace(
        answer=as_sentence(answer), results=CheckResults((), (gap, *hidden)).ranked()
    )


def _leftover(job: ScheduledJob, live: HangVerdict, cause: Cause) -> HangVerdict | None:
    """Name the process of another job that has the port on which this job could not listen."""
    jobs = [one for view in live.views for one in view.jobs]
    meeting_addresses = {one.meeting_address for one in jobs}
    servers = {view.hostname for view in live.views if meeting_addresses & set(view.addresses)}
    servers |= {sighting.writer.host for sighting in cause.evidence}
    if not jobs:
        # Nothing is left to show where the job meets, which is nearly always on its first host.
        servers |= set(list(job.hosts)[:1])
    own_ids = job.processes.ids if job.processes else ()
    for view in live.views:
        if view.hostname not in servers:
            continue
        own_pids = {member.pid for one in view.jobs for member in one.members}
        for holder in view.port_holders:
            is_foreign = holder.pid not in own_pids and holder.owner.id not in own_ids
            if holder.port in cause.ports and is_foreign:
                finding = port_held(view.hostname, holder, evidence_of(cause)[0])
                return live._replace(
                    answer=as_sentence(finding.summary),
                    results=CheckResults((finding,)),
                    cause=causes.PORT_IN_USE,
                    hosts=(view.hostname,),
                    ports=(holder.port,),
                )
    return None


def with_aside(main: HangVerdict, other: HangVerdict, job: ScheduledJob) -> HangVerdict:
    """Keep the main answer, and add how some of the job's pods stand as info."""
    asides = (finding._replace(severity="info") for finding in other.results.findings)
    answer = f"{main.answer} Meanwhile, {job.claim}."
    return main._replace(answer=answer, results=main.results.plus(*asides))
