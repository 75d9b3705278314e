"""How far one pod has come."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from netdiag.core import causes
from netdiag.core.causes import CauseKind
from netdiag.core.text import counted, shortened
from netdiag.engine.cluster.kubernetes import Pod
from netdiag.engine.cluster.pod_details import Container, Ending
from netdiag.engine.cluster.workloads import Event
from netdiag.facts.scheduled_job import JobState

# A healthy pod may get a warning about a volume in its first seconds.
SECONDS_TO_START = 60
# The kubelet forgets a container's crashes once it has run for this long.
SECONDS_OF_A_SOUND_RUN = 600
NORMAL_WAITS = ("", "ContainerCreating", "PodInitializing")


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
        words = f"was ended by Kubernetes ({details.reason}: {quoted(details.message)})"
        return PodState(pod, "failed", words, own, cause)
    if pod.is_being_deleted and pod.phase not in ("Failed", "Succeeded"):
        words = "is being deleted"
        if now - details.deleted > SECONDS_TO_START:
            words = "is stuck in Terminating, so the node may be down"
        return PodState(pod, "terminating", words, own)
    if pod.phase == "Pending" and not details.node:
        # Most of the scheduler's message is about the pods that it could not preempt.
        why = re.split(" no new claims| preemption:", details.why_unscheduled)[0]
        words = f"has no node yet: {quoted(why) or 'the scheduler has not considered it'}"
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
        why = f"{container.waiting_reason}: {quoted(container.waiting_message)}".rstrip(": ")
        return PodState(
            pod, "blocked", f"is unable to start ({why})", container, causes.NOT_NETWORK
        )
    warnings = [event for event in warnings if event.reason != "FailedScheduling"]
    if not warnings:
        return PodState(pod, "starting", "is being started", container, causes.NOT_NETWORK)
    event = warnings[-1]
    why = f"{event.reason}: {quoted(event.message)}"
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


def quoted(message: str) -> str:
    return shortened(message.strip().rstrip("."), 300)
