"""Let the Services and policies explain what a job's pods show. This does no I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from netdiag.checks.hangs import kinds as hang_kinds
from netdiag.checks.hangs.judge import HangVerdict, as_sentence
from netdiag.checks.job import states
from netdiag.checks.kubernetes import kinds
from netdiag.checks.kubernetes.names import is_name_of_the_job
from netdiag.checks.kubernetes.objects import Observed, check_objects, gaps_in
from netdiag.commands.remote.pods import PodSet
from netdiag.commands.scheduled.verdicts import has_seen_the_job
from netdiag.core import causes, fixes
from netdiag.core.evidence import Assumption, weighed
from netdiag.core.findings import KINDS, CheckResults, Finding, NotRun
from netdiag.core.text import listed
from netdiag.engine.cluster.kubernetes import Objects
from netdiag.engine.host.answers import Unknown
from netdiag.engine.resolution.own_names import first_label
from netdiag.engine.resolution.ranges import named

# A wrong Service or policy can lie behind these.
FROM_THE_OBJECTS = (causes.UNRESOLVED, causes.UNREACHABLE, causes.MISSING)
JOB_DEPENDS_ON_IT = Assumption(
    "the job depends on this", "neither its processes nor its logs confirm that"
)


class InitWait(NamedTuple):
    pods: tuple[str, ...]
    container: str
    # The container waits for these names. There are none if it does something else.
    names: tuple[str, ...]
    has_lookup_failed: bool
    last_line: str
    # This says why the log could not be read.
    log_error: str = ""


def may_objects_say_more(verdict: HangVerdict) -> bool:
    is_open = verdict.cause == causes.NONE and not has_seen_the_job(verdict)
    return verdict.cause in FROM_THE_OBJECTS or is_open


def with_objects(verdict: HangVerdict, objects: Objects, claim: str = "") -> HangVerdict:
    """Add the objects' faults. One that explains what was seen becomes the answer.

    `claim` says how the job stands, if it is not running.
    """
    if not objects.pods:
        return verdict
    names = verdict.hosts if verdict.cause == causes.UNRESOLVED else ()
    ids = {finding.id for finding in verdict.results.findings}
    observed = Observed(
        have_dials_failed=hang_kinds.UNANSWERED.id in ids and verdict.cause == causes.UNREACHABLE,
        have_names_failed=any(is_name_of_the_job(name, objects.pods) for name in names),
        unresolved_names=names,
    )
    faults = [b.finding for b in check_objects(objects, observed) if b.finding.severity != "info"]
    reasons = [f for f in faults if f.severity == "error" and _explains(f, verdict, observed)]
    others = [weighed(f, [JOB_DEPENDS_ON_IT]) for f in faults if f not in reasons]
    verdict = verdict._replace(results=verdict.results.plus_not_run(*gaps_in(objects)))
    if reasons:
        verdict = led_by(reasons, verdict, claim)
    elif others and verdict.cause == causes.NONE:
        likely = f"Its objects show a possible cause: {others[0].summary}."
        verdict = verdict._replace(answer=f"{verdict.answer} {likely}")
    return verdict._replace(results=verdict.results.plus(*others))


def led_by(reasons: Sequence[Finding], verdict: HangVerdict, claim: str) -> HangVerdict:
    """Make the first of the objects' faults the answer."""
    first, *more = reasons
    cause = KINDS[first.id].cause
    # A pod can only guess at the field that is wrong, so its own advice gives way.
    symptoms = [finding for finding in verdict.results.findings if _is_symptom(finding, cause)]
    kept = [finding for finding in verdict.results.findings if finding not in symptoms]
    if symptoms:
        first = first._replace(evidence=(*first.evidence, *symptoms[0].evidence[:2]))
    answer = as_sentence(first.summary)
    if first.severity != "error":
        answer = f"A possible cause is that {first.summary}."
    if claim:
        answer = f"{as_sentence(claim)} {answer}"
    results = verdict.results._replace(findings=(first, *more, *kept))
    return verdict._replace(answer=answer, results=results, cause=cause)


def faults_behind(wait: InitWait, objects: Objects) -> list[Finding]:
    """The objects' faults that keep the awaited names out of DNS. A doubtful one is a warning."""
    observed = Observed(
        have_names_failed=any(is_name_of_the_job(name, objects.pods) for name in wait.names),
        unresolved_names=wait.names if wait.has_lookup_failed else (),
        waiting_pods=wait.pods,
        awaited_names=wait.names,
    )
    faults = []
    for blame in check_objects(objects, observed):
        fault = blame.finding
        is_about_them = observed.have_names_failed and KINDS[fault.id].cause == causes.UNRESOLVED
        if fault.id == kinds.UNKNOWN_NAME.id:
            is_about_them = any(name in fault.summary for name in wait.names)
        if fault.severity != "info" and is_about_them:
            faults.append(fault)
    return list(CheckResults(tuple(faults)).ranked().findings)


def without_events(waiting: HangVerdict, events: Unknown) -> HangVerdict:
    """Say that the events could not be read. That matters most if nothing else gives a reason."""
    is_needed = waiting.cause == causes.NONE
    answer = waiting.answer
    if is_needed:
        answer += " netdiag could not read the events, which may say why. Ask for that right."
    results = waiting.results.plus_not_run(NotRun("reading the events", events.reason, is_needed))
    return waiting._replace(answer=answer, results=results)


def _explains(fault: Finding, verdict: HangVerdict, observed: Observed) -> bool:
    if verdict.cause == causes.UNREACHABLE:
        # A log may show only the timeout that follows a name that did not resolve.
        is_from_logs = not has_seen_the_job(verdict)
        return fault.id == kinds.POLICY.id or (is_from_logs and fault.id == kinds.UNKNOWN_NAME.id)
    if verdict.cause != causes.UNRESOLVED:
        return False
    if fault.id == kinds.UNKNOWN_NAME.id and observed.unresolved_names:
        return any(name in fault.summary for name in observed.unresolved_names)
    return observed.have_names_failed or not observed.unresolved_names


def _is_symptom(finding: Finding, cause: causes.CauseKind) -> bool:
    if finding.id in (states.FAILED.id, states.IN_LOGS.id, states.IN_INIT.id):
        return True
    return finding.id in KINDS and KINDS[finding.id].cause == cause


def _wait_words(wait: InitWait) -> str:
    subject = f"{named(wait.pods)} {'is' if len(wait.pods) == 1 else 'are'}"
    awaited = f" for {listed(wait.names)}" if wait.names else ""
    return f"{subject} waiting{awaited} in the init container {wait.container}"


def with_init_wait(waiting: HangVerdict, wait: InitWait | None) -> HangVerdict:
    """Add to the verdict on a pod that has not started that others wait in an init container."""
    if wait is None or not wait.names:
        return waiting
    return waiting._replace(answer=f"{waiting.answer} Meanwhile, {_wait_words(wait)}.")


def of_init_wait(wait: InitWait, live: HangVerdict, pods: PodSet) -> HangVerdict:
    claim = _wait_words(wait)
    evidence = [f"the log of {wait.pods[0]} ends with: {wait.last_line}"] if wait.last_line else []
    namespace = pods.objects.pods[0].namespace
    follow = kinds.kubectl(namespace, "logs", "--tail=50", wait.pods[0], "-c", wait.container)
    repair = fixes.step("To see what it is doing:", follow)
    finding = states.IN_INIT.found("info", claim, evidence, repair)
    waiting = HangVerdict(f"{claim}.", CheckResults((finding,)), views=live.views)
    if faults := faults_behind(wait, pods.objects):
        return led_by(faults, waiting._replace(hosts=wait.names), claim)
    # The pods that have begun can only say that they wait for those that have not.
    inside = [one for one in live.answers if one.cause != causes.NONE]
    is_seen_inside = any(view.jobs for view in live.views if view.hostname in wait.pods)
    if inside and is_seen_inside:
        explained = with_objects(live, pods.objects)
        return explained._replace(answer=f"{claim}. {explained.answer}")
    return waiting._replace(answer=f"{claim}. {_why_it_does_not_come(wait, pods)}".rstrip())


def _why_it_does_not_come(wait: InitWait, pods: PodSet) -> str:
    labels = set(map(first_label, wait.names))
    for one in pods.attempts.current:
        if labels & {one.pod.name, one.pod.hostname} and one.pod.name not in wait.pods:
            if one.state == "running":
                return f"{one.pod.name} is running, so it may not have opened its port yet."
            return f"{one.pod.name} {one.words}."
    if wait.names:
        return "The job's own objects do not show why that does not come."
    if wait.last_line:
        return f"Its log ends with: {wait.last_line}"
    if wait.log_error:
        return f"netdiag could not read its log: {wait.log_error}."
    return "It has logged nothing."
