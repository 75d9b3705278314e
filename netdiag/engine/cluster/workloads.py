"""The Kubernetes objects that make a job's pods, and the events about them."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from netdiag.engine.cluster.pod_details import seconds_of

Outcome = Literal["", "suspended", "aborted", "restarting", "failed", "finished"]
# The keys are the types of conditions that are true, or the values of a phase.
OUTCOMES: dict[str, Outcome] = {
    "Failed": "failed",
    "Terminated": "failed",
    "Aborted": "aborted",
    "Restarting": "restarting",
    "Complete": "finished",
    "Completed": "finished",
    "Succeeded": "finished",
}


class Workload(NamedTuple):
    """A kind of object, as its scheduler declares it."""

    kind: str
    # This is the plural with its API group, which is the only name that no two kinds share.
    resource: str
    # kubectl takes these words for the kind. netdiag prints the first.
    names: tuple[str, ...]
    # This label of a pod holds the object's name. Without one, the object itself owns its pods.
    label: str = ""
    # Pods that differ in this label run separate jobs.
    group_label: str = ""
    # The operator expects the job's container to have this name.
    container: str = ""
    suspend_field: str = "spec.suspend"
    # The object has a phase in this field, in place of conditions.
    phase_field: str = ""
    # `--job` does not look for a kind that is only a part of a job.
    is_a_job: bool = True

    @property
    def group(self) -> str:
        return self.resource.partition(".")[2]

    def is_kind_of(self, item: Any) -> bool:
        group, _, _ = str(item["apiVersion"]).partition("/")
        return item["kind"] == self.kind and self.group == group


class WorkloadObject(NamedTuple):
    workload: Workload
    name: str
    uid: str = ""
    owner_uids: tuple[str, ...] = ()
    # This selects the object's pods, and perhaps others too.
    selector: str = ""
    outcome: Outcome = ""
    # This gives the reason for the outcome, in the object's own words.
    reason: str = ""

    @property
    def title(self) -> str:
        return f"{self.workload.names[0]}/{self.name}"


class Event(NamedTuple):
    # The event is about the object with this id and name.
    uid: str
    name: str
    reason: str
    message: str
    time: float


def parse_workload(workload: Workload, item: Any) -> WorkloadObject:
    metadata = item["metadata"]
    labels: Mapping[str, str] = {workload.label: metadata["name"]}
    if not workload.label:
        labels = _field(item, "spec.selector.matchLabels") or {}
    outcome, reason = _outcome_of(workload, item)
    return WorkloadObject(
        workload=workload,
        name=str(metadata["name"]),
        uid=str(metadata["uid"]),
        owner_uids=tuple(str(owner["uid"]) for owner in metadata.get("ownerReferences", ())),
        selector=",".join(f"{key}={value}" for key, value in labels.items()),
        outcome=outcome,
        reason=reason,
    )


def _outcome_of(workload: Workload, item: Any) -> tuple[Outcome, str]:
    if workload.phase_field:
        phase = _field(item, workload.phase_field)
        return OUTCOMES.get(phase, ""), f"{workload.phase_field} is {phase}"
    for condition in _field(item, "status.conditions") or ():
        outcome = OUTCOMES.get(condition["type"], "")
        # The condition Restarting may stay true long after the pods have come back.
        if condition["status"] == "True" and outcome in ("failed", "finished"):
            words = (str(condition[key]) for key in ("reason", "message") if condition.get(key))
            return outcome, ": ".join(words)
    if _field(item, workload.suspend_field) is True:
        return "suspended", f"{workload.suspend_field} is true"
    return "", ""


def _field(item: Any, path: str) -> Any:
    for key in path.split("."):
        item = item.get(key) if isinstance(item, dict) else None
    return item


def parse_event(item: Any) -> Event:
    subject = item["involvedObject"]
    # The newer API of events leaves lastTimestamp empty.
    time = _field(item, "series.lastObservedTime") or item.get("lastTimestamp")
    return Event(
        uid=str(subject.get("uid", "")),
        name=str(subject.get("name", "")),
        reason=str(item.get("reason", "")),
        message=str(item.get("message", "")),
        time=seconds_of(time or item.get("eventTime")),
    )
