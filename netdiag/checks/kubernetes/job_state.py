"""How a whole job stands, by its pods and by the object that has made them."""

from collections.abc import Sequence

from netdiag.checks.kubernetes import kinds
from netdiag.checks.kubernetes.pod_states import PodState, quoted
from netdiag.core import causes, fixes
from netdiag.engine.cluster.workloads import Event, WorkloadObject
from netdiag.engine.resolution.ranges import named
from netdiag.facts.scheduled_job import JobState, ScheduledJob

# The job is in the first of these states that one of its pods is in, since the others wait for it.
CAUSES_FIRST: tuple[JobState, ...] = (
    *("failed", "restarting", "blocked", "queued", "starting", "terminating"),
    *("initializing", "restarted", "running", "finished"),
)
PLURALS = {"is": "are", "has": "have", "was": "were"}
ENDINGS = {
    "failed": "has failed",
    "aborted": "was aborted, by a user or by its policy for a pod that fails",
    "restarting": "is restarting",
}


def job_of_pods(
    title: str, owner: WorkloadObject | None, states: Sequence[PodState], events: Sequence[Event]
) -> ScheduledJob:
    job = by_its_pods(title, states) if states else None
    if owner and owner.outcome == "finished":
        return ScheduledJob(title, "finished", f"{title} has finished")
    if owner and owner.outcome == "suspended":
        advice = "A queue such as Kueue resumes the job once it has room. Otherwise, resume it."
        claim = f"{title} is suspended ({owner.reason})"
        return ScheduledJob(title, "suspended", claim, (), fixes.step(advice), causes.NOT_NETWORK)
    if owner and owner.outcome in ENDINGS:
        evidence = f"{title}: {quoted(owner.reason)}"
        if job and job.state == "failed":
            return job._replace(evidence=(evidence, *job.evidence))
        state: JobState = "restarting" if owner.outcome == "restarting" else "failed"
        claim = f"{title} {ENDINGS[owner.outcome]} ({quoted(owner.reason)})"
        return ScheduledJob(title, state, claim)
    refusal = _why_pods_are_missing(owner, states, events) if owner else ""
    if refusal and (job is None or job.state in ("running", "restarted", "initializing")):
        claim = f"{title} {'lacks some of its pods' if states else 'has no pods'} ({refusal})"
        advice = "Remove that reason, and the pods will be made."
        return ScheduledJob(title, "queued", claim, (), fixes.step(advice), causes.NOT_NETWORK)
    if job:
        return job
    advice = "The job may be queued, or between two attempts. Check that its operator is running."
    return ScheduledJob(title, "queued", f"{title} has no pods", (), fixes.step(advice))


def _why_pods_are_missing(
    owner: WorkloadObject, states: Sequence[PodState], events: Sequence[Event]
) -> str:
    """The controller's latest complaint, unless it has made a pod since."""
    newest_pod = max((one.pod.details.created for one in states), default=0.0)
    # A group of pods that is scheduled as one has its job's id in its name.
    own = [e for e in events if owner.uid and (e.uid == owner.uid or e.name.endswith(owner.uid))]
    if states:
        own = [e for e in own if e.reason.startswith("FailedCreate") and e.time >= newest_pod]
    if not own:
        return ""
    event = max(own, key=lambda event: event.time)
    return f"{event.reason}: {quoted(event.message)}"


def by_its_pods(title: str, states: Sequence[PodState]) -> ScheduledJob:
    # A pod that was killed for its memory comes before those that have only lost it.
    first = min(states, key=lambda one: (CAUSES_FIRST.index(one.state), one.cause == causes.NONE))
    alike = [one.pod.name for one in states if one.words == first.words]
    verb, _, rest = first.words.partition(" ")
    if len(alike) == 1:
        claim = f"the pod {alike[0]} of {title} {first.words}"
    elif len(alike) == len(states):
        count = "both" if len(alike) == 2 else f"all {len(alike):,}"
        claim = f"{count} pods of {title} {PLURALS[verb]} {rest}"
    else:
        claim = f"the pods {named(alike)} of {title} {PLURALS[verb]} {rest}"
    others = (one for one in states if one.words != first.words and one.state != "running")
    return ScheduledJob(
        title=title,
        state=first.state,
        claim=claim,
        evidence=tuple(f"{one.pod.name} {one.words}" for one in others),
        fix=_fix_for(first),
        cause=first.cause,
        troubled=tuple(alike),
    )


def _fix_for(one: PodState) -> str:
    namespace = one.pod.namespace
    has_run = one.state in ("failed", "restarting", "restarted")
    if has_run and one.container and one.cause == causes.NONE:
        words = ["logs", "--tail=50", one.pod.name, "-c", one.container.name]
        if one.container.earlier_ending and not one.container.ending:
            words.append("--previous")
        return fixes.step("Read the end of its log:", kinds.kubectl(namespace, *words))
    describe = kinds.kubectl(namespace, "describe", "pod", one.pod.name)
    return fixes.step("To see what it asks for, and its events:", describe)
