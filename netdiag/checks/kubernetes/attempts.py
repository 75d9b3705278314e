"""Tell a job's current pods from those of its earlier attempts, which Kubernetes keeps."""

from collections.abc import Sequence
from typing import NamedTuple

from netdiag.checks.kubernetes.pod_states import SECONDS_OF_A_SOUND_RUN, PodState, state_of
from netdiag.engine.cluster.kubernetes import Pod
from netdiag.engine.cluster.workloads import Event


class Attempts(NamedTuple):
    current: list[PodState]
    # This maps the name of a current pod to the failed pod that it has replaced.
    replaced: dict[str, PodState]


def attempts_of(pods: Sequence[Pod], events: Sequence[Event], now: float) -> Attempts:
    warnings_by_uid: dict[str, list[Event]] = {}
    for event in sorted(events, key=lambda event: event.time):
        warnings_by_uid.setdefault(event.uid, []).append(event)
    states = [state_of(pod, warnings_by_uid.get(pod.details.uid, ()), now) for pod in pods]
    by_slot: dict[tuple[str, str], list[PodState]] = {}
    for one in sorted(_without_earlier_jobs(states), key=lambda one: -one.pod.details.created):
        by_slot.setdefault((one.pod.owner, one.pod.details.slot), []).append(one)
    attempts = Attempts([], {})
    for newest_first in by_slot.values():
        newest = newest_first[0].pod.details.created
        current = [one for one in newest_first if not _was_over_by(one, newest)]
        failed = [o for o in newest_first if o.state == "failed" and _was_over_by(o, newest)]
        for successor, predecessor in zip(current, failed, strict=False):
            attempts.replaced[successor.pod.name] = predecessor
        attempts.current.extend(_as_restarted(one, attempts.replaced, now) for one in current)
    attempts.current.sort(key=lambda one: one.pod.name)
    return attempts


def _without_earlier_jobs(states: list[PodState]) -> list[PodState]:
    """A selector may also match what is left of another job, which was over before this began."""
    live = [one.pod for one in states if one.state not in ("failed", "finished", "terminating")]
    if not live:
        return states
    owners = {pod.owner for pod in live}
    began = min(pod.details.created for pod in live)
    return [one for one in states if one.pod.owner in owners or not _was_over_by(one, began)]


def _ended_at(one: PodState) -> float:
    ending = one.container.ending if one.container else None
    return ending.time if ending else one.pod.details.created


def _was_over_by(one: PodState, time: float) -> bool:
    has_ended = one.pod.phase == "Failed" or one.state == "terminating"
    return has_ended and one.pod.details.created < time and _ended_at(one) <= time


def _as_restarted(one: PodState, replaced: dict[str, PodState], now: float) -> PodState:
    predecessor = replaced.get(one.pod.name)
    if one.state != "running" or predecessor is None:
        return one
    if now - _ended_at(predecessor) > SECONDS_OF_A_SOUND_RUN:
        return one
    words = f"has replaced an earlier pod, which {predecessor.words}"
    return one._replace(state="restarted", words=words, cause=predecessor.cause)
