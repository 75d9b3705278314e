"""How far each pod has come, and so how the whole job stands."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from netdiag.checks.kubernetes import kinds
from netdiag.core import causes, fixes
from netdiag.core.causes import CauseKind
from netdiag.core.text import counted, shortened
from netdiag.engine.cluster.kubernetes import Pod
from netdiag.engine.cluster.pod_details import Container, Ending
from netdiag.engine.cluster.workloads import Event, WorkloadObject
from netdiag.engine.resolution.ranges import named
from netdiag.facts.scheduled_job import HAS_NOT_BEGUN, JobState, ScheduledJob

# The job is in the first of these states that one of its pods is in, since the others wait for it.
CAUSES_FIRST: tuple[JobState, ...] = (
    *("failed", "restarting", "blocked", "queued", "starting"),
    *("initializing", "restarted", "running", "finished"),
)
# A healthy pod may get a warning about a volume in its first seconds.
SECONDS_TO_START = 60
# The kubelet forgets a container's crashes once it has run for this long.
SECONDS_OF_A_SOUND_RUN = 600
NORMAL_WAITS = ("", "ContainerCreating", "PodInitializing")
PLURALS = {"is": "are", "has": "have", "was": "were"}


class PodState(NamedTuple):
    pod: Pod
    state: JobState
    # These words follow the pod's name, and begin with a verb in the singular.
    words: str
    # The state is that of this container, which may be an init container.
    container: Container | None = None
    cause: CauseKind = causes.NONE

    @property
    def is_in_init(self) -> bool:
        return self.container in self.pod.details.init_containers

    @property
    def can_be_entered(self) -> bool:
        return self.state in ("running", "restarted", "initializing")


def state_of(pod: Pod, warnings: Sequence[Event], now: float) -> PodState:
    """`warnings` are the events about this pod, with the newest last."""
    details = pod.details
    own = next((c for c in details.containers if c.name == pod.container), None)
    if pod.phase == "Failed" and details.reason:
        # A pod that has passed its deadline may have been waiting for the network.
        cause = causes.NONE if details.reason == "DeadlineExceeded" else causes.NOT_NETWORK
        words = f"was ended by Kubernetes ({details.reason}: {_quoted(details.message)})"
        return PodState(pod, "failed", words, own, cause)
    if pod.phase == "Pending" and not details.node:
        # Most of the scheduler's message is about the pods that it could not preempt.
        why = re.split(" no new claims| preemption:", details.why_unscheduled)[0]
        words = f"has no node yet: {_quoted(why) or 'the scheduler has not considered it'}"
        return PodState(pod, "queued", words, cause=causes.NOT_NETWORK)
    unfinished = [c for c in details.init_containers if not c.ending or c.ending.exit_code]
    container = unfinished[0] if unfinished else own
    if container is None:
        return PodState(pod, "running", "is running")
    where = f" in the init container {container.name}" if unfinished else ""
    if container.is_running and unfinished:
        return PodState(pod, "initializing", f"is waiting{where}", container)
    if container.is_running:
        return _running(pod, container, now)
    if container.ending:
        return _ended(pod, container, container.ending, where)
    if container.waiting_reason == "CrashLoopBackOff" and container.earlier_ending:
        ending = container.earlier_ending
        words = f"is in CrashLoopBackOff{where}, after {_ending_words(ending)}"
        return PodState(pod, "restarting", words, container, _cause_of(ending))
    return _waiting(pod, container, warnings, now)


def _running(pod: Pod, container: Container, now: float) -> PodState:
    ending = container.earlier_ending
    if ending is None or now - ending.time > SECONDS_OF_A_SOUND_RUN:
        return PodState(pod, "running", "is running", container)
    times = counted(max(container.restarts, 1), "time")
    words = f"has been restarted {times}, last after {_ending_words(ending)}"
    return PodState(pod, "restarted", words, container, _cause_of(ending))


def _ended(pod: Pod, container: Container, ending: Ending, where: str) -> PodState:
    policy = pod.details.restart_policy
    if ending.exit_code == 0 and policy != "Always":
        return PodState(pod, "finished", "has finished", container)
    if policy == "Never" or pod.phase == "Failed":
        words = f"has failed{where} with {_ending_words(ending)}"
        return PodState(pod, "failed", words, container, _cause_of(ending))
    words = f"is restarting{where}, after {_ending_words(ending)}"
    return PodState(pod, "restarting", words, container, _cause_of(ending))


def _waiting(pod: Pod, container: Container, warnings: Sequence[Event], now: float) -> PodState:
    if container.waiting_reason not in NORMAL_WAITS:
        why = f"{container.waiting_reason}: {_quoted(container.waiting_message)}".rstrip(": ")
        return PodState(
            pod, "blocked", f"is unable to start ({why})", container, causes.NOT_NETWORK
        )
    warnings = [event for event in warnings if event.reason != "FailedScheduling"]
    if not warnings:
        return PodState(pod, "starting", "is being started", container, causes.NOT_NETWORK)
    event = warnings[-1]
    why = f"{event.reason}: {_quoted(event.message)}"
    cause = causes.NOT_NETWORK
    if event.reason in ("FailedCreatePodSandBox", "NetworkNotReady"):
        cause = causes.NO_INTERFACE if "network" in event.message.lower() else causes.NONE
    if now - pod.details.created < SECONDS_TO_START:
        return PodState(pod, "starting", f"is being started ({why})", container, cause)
    return PodState(pod, "blocked", f"is unable to start ({why})", container, cause)


def _ending_words(ending: Ending) -> str:
    if ending.reason == "OOMKilled":
        return "too little memory (OOMKilled)"
    reason = "" if ending.reason in ("", "Error", "Completed") else f" ({ending.reason})"
    return f"exit code {ending.exit_code}{reason}"


def _cause_of(ending: Ending) -> CauseKind:
    is_own_fault = ending.reason in ("OOMKilled", "StartError", "ContainerCannotRun")
    return causes.NOT_NETWORK if is_own_fault else causes.NONE


def _quoted(message: str) -> str:
    return shortened(message.strip().rstrip("."), 300)


class Attempts(NamedTuple):
    current: list[PodState]
    # This maps the name of a current pod to the failed pod that it has replaced.
    replaced: dict[str, PodState]


def attempts_of(pods: Sequence[Pod], events: Sequence[Event], now: float) -> Attempts:
    """A Job keeps each pod that has failed, and makes another in its place."""
    warnings_by_uid: dict[str, list[Event]] = {}
    for event in sorted(events, key=lambda event: event.time):
        warnings_by_uid.setdefault(event.uid, []).append(event)
    by_slot: dict[tuple[str, str], list[PodState]] = {}
    for pod in sorted(pods, key=lambda pod: -pod.details.created):
        state = state_of(pod, warnings_by_uid.get(pod.details.uid, ()), now)
        by_slot.setdefault((pod.owner, pod.details.completion_index), []).append(state)
    attempts = Attempts([], {})
    for newest_first in by_slot.values():
        newest = newest_first[0].pod
        earlier = {one.pod.name: one for one in newest_first if _is_replaced(one, newest)}
        current = [one for one in newest_first if one.pod.name not in earlier]
        for successor, predecessor in zip(current, earlier.values(), strict=False):
            attempts.replaced[successor.pod.name] = predecessor
        attempts.current.extend(_as_restarted(one, attempts.replaced, now) for one in current)
    attempts.current.sort(key=lambda one: one.pod.name)
    return attempts


def _ended_at(one: PodState) -> float:
    ending = one.container.ending if one.container else None
    return ending.time if ending else one.pod.details.created


def _is_replaced(one: PodState, newest: Pod) -> bool:
    is_older = one.pod.details.created < newest.details.created
    return one.pod.phase == "Failed" and is_older and _ended_at(one) <= newest.details.created


def _as_restarted(one: PodState, replaced: dict[str, PodState], now: float) -> PodState:
    predecessor = replaced.get(one.pod.name)
    if one.state != "running" or predecessor is None:
        return one
    if now - _ended_at(predecessor) > SECONDS_OF_A_SOUND_RUN:
        return one
    words = f"has replaced an earlier pod, which {predecessor.words}"
    return one._replace(state="restarted", words=words, cause=predecessor.cause)


def job_of_pods(
    title: str, owner: WorkloadObject | None, states: Sequence[PodState], events: Sequence[Event]
) -> ScheduledJob:
    job = _by_its_pods(title, states) if states else None
    if owner and owner.outcome == "finished":
        return ScheduledJob(title, "finished", f"{title} has finished")
    if owner and owner.outcome == "suspended":
        advice = "A queue such as Kueue resumes the job once it has room. Otherwise, resume it."
        claim = f"{title} is suspended ({owner.reason})"
        return ScheduledJob(title, "suspended", claim, (), fixes.step(advice), causes.NOT_NETWORK)
    if owner and owner.outcome == "failed":
        evidence = f"{title}: {_quoted(owner.reason)}"
        if job and job.state == "failed":
            return job._replace(evidence=(evidence, *job.evidence))
        return ScheduledJob(title, "failed", f"{title} has failed ({_quoted(owner.reason)})")
    refusal = _why_pods_are_missing(owner, states, events) if owner else ""
    if refusal and (job is None or job.state in ("running", "restarted", "initializing")):
        claim = f"{title} {'lacks some of its pods' if states else 'has no pods'} ({refusal})"
        advice = "Remove that reason, and the pods will be made."
        return ScheduledJob(title, "queued", claim, (), fixes.step(advice), causes.NOT_NETWORK)
    if job:
        return job
    advice = "The job may be queued, or between two attempts. Check that its operator is running."
    claim = f"{title} has no pods, and no event says why"
    return ScheduledJob(title, "queued", claim, (), fixes.step(advice), causes.NOT_NETWORK)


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
    return f"{event.reason}: {_quoted(event.message)}"


def _by_its_pods(title: str, states: Sequence[PodState]) -> ScheduledJob:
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
    describe = kinds.kubectl(first.pod.namespace, "describe", "pod", first.pod.name)
    is_explained = first.state in HAS_NOT_BEGUN or first.cause != causes.NONE
    return ScheduledJob(
        title=title,
        state=first.state,
        claim=claim,
        evidence=tuple(f"{one.pod.name} {one.words}" for one in others),
        fix=fixes.step("To see what it asks for, and its events:", describe)
        if is_explained
        else "",
        cause=first.cause,
        troubled=tuple(alike),
    )
