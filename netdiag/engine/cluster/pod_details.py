"""The fields of a Pod that say what its containers run, and how far they have come."""

import re
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any, NamedTuple

ACCELERATOR = re.compile("gpu|/mig-|tpu|neuron|gaudi|ascend", re.I)
DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


class Ending(NamedTuple):
    exit_code: int
    reason: str
    # This is in seconds since the epoch.
    time: float


class Container(NamedTuple):
    name: str
    command: tuple[str, ...]
    # A variable whose value comes from another object is left out.
    variables: Mapping[str, str]
    asks_for_gpus: bool
    is_running: bool
    # These are the reason and the message of a container that is waiting.
    waiting_reason: str
    waiting_message: str
    ending: Ending | None
    # The run before this one has ended so.
    earlier_ending: Ending | None
    restarts: int


class PodDetails(NamedTuple):
    uid: str = ""
    node: str = ""
    created: float = 0.0
    containers: tuple[Container, ...] = ()
    # These run one after the other, before the job does. A sidecar counts only until it runs.
    init_containers: tuple[Container, ...] = ()
    default_container: str = ""
    # A pod that replaces this one has the same owner and this same value.
    slot: str = ""
    # The pod should have ended by this time, if it is being deleted.
    deleted: float = 0.0
    restart_policy: str = "Always"
    # This is the scheduler's message about a pod that it has not placed.
    why_unscheduled: str = ""
    # These say why Kubernetes has ended the whole pod, as in an eviction.
    reason: str = ""
    message: str = ""
    # The pod's own hosts file has these names.
    aliases: tuple[str, ...] = ()
    has_own_search_list: bool = False


def seconds_of(timestamp: Any) -> float:
    """Seconds since the epoch, or 0 for a time that is not set."""
    if not timestamp:
        return 0.0
    time = datetime.strptime(timestamp[:19], "%Y-%m-%dT%H:%M:%S")
    return time.replace(tzinfo=timezone.utc).timestamp()


def parse_details(item: Any) -> PodDetails:
    metadata = item["metadata"]
    spec = item["spec"]
    status = item.get("status", {})
    if not spec["containers"]:
        raise ValueError("a pod has at least one container")
    annotations = metadata.get("annotations") or {}
    statuses = (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
    by_name = {entry["name"]: entry for entry in statuses}
    in_turn = []
    for entry in spec.get("initContainers", ()):
        container = _container(entry, by_name)
        holds_the_pod_up = status.get("phase") == "Pending" and not container.is_running
        if entry.get("restartPolicy") != "Always" or holds_the_pod_up:
            in_turn.append(container)
    unscheduled = (
        condition.get("message") or condition.get("reason", "")
        for condition in status.get("conditions", ())
        if condition["type"] == "PodScheduled" and condition["status"] == "False"
    )
    name_pattern = metadata.get("generateName", metadata["name"])
    aliases = (name for entry in spec.get("hostAliases", ()) for name in entry.get("hostnames", ()))
    return PodDetails(
        uid=str(metadata.get("uid", "")),
        node=str(spec.get("nodeName", "")),
        created=seconds_of(metadata.get("creationTimestamp")),
        containers=tuple(_container(entry, by_name) for entry in spec["containers"]),
        init_containers=tuple(in_turn),
        default_container=str(annotations.get(DEFAULT_CONTAINER, "")),
        slot=f"{name_pattern} {annotations.get(COMPLETION_INDEX, '')}",
        deleted=seconds_of(metadata.get("deletionTimestamp")),
        restart_policy=str(spec.get("restartPolicy", "Always")),
        why_unscheduled=str(next(unscheduled, "")),
        reason=str(status.get("reason", "")),
        message=str(status.get("message", "")),
        aliases=tuple(map(str, aliases)),
        has_own_search_list=bool(spec.get("dnsConfig", {}).get("searches")),
    )


def _container(spec: Any, statuses: Mapping[str, Any]) -> Container:
    name = str(spec.get("name", ""))
    status = statuses.get(name, {})
    state = status.get("state", {})
    resources = spec.get("resources", {})
    amounts = {**resources.get("requests", {}), **resources.get("limits", {})}
    has_gpus = any(ACCELERATOR.search(key) and amount != "0" for key, amount in amounts.items())
    variables = (entry for entry in spec.get("env", ()) if "valueFrom" not in entry)
    return Container(
        name=name,
        command=tuple(map(str, (*spec.get("command", ()), *spec.get("args", ())))),
        variables={str(entry["name"]): str(entry.get("value", "")) for entry in variables},
        asks_for_gpus=has_gpus,
        is_running="running" in state,
        waiting_reason=str(state.get("waiting", {}).get("reason", "")),
        waiting_message=str(state.get("waiting", {}).get("message", "")),
        ending=_ending(state),
        earlier_ending=_ending(status.get("lastState", {})),
        restarts=int(status.get("restartCount", 0)),
    )


def _ending(state: Any) -> Ending | None:
    if "terminated" not in state:
        return None
    ended = state["terminated"]
    reason = str(ended.get("reason", ""))
    return Ending(int(ended["exitCode"]), reason, seconds_of(ended.get("finishedAt")))
