"""Find a job's pods, and read the objects around them, in a fixed number of requests."""

import difflib
import re
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from netdiag.checks.kubernetes.attempts import attempts_of
from netdiag.checks.kubernetes.pod_states import PodState
from netdiag.commands.remote.choice import HostChoice
from netdiag.commands.remote.containers import with_job_container
from netdiag.commands.remote.job_lookup import patience_for_scheduler
from netdiag.commands.remote.kubectl import Kubectl
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.text import listed, shortened
from netdiag.engine.cluster import kubernetes
from netdiag.engine.cluster.kubernetes import Objects, Parsed, Pod, parse_list
from netdiag.engine.cluster.sources import read_given
from netdiag.engine.cluster.workloads import (
    Event,
    Workload,
    WorkloadObject,
    parse_event,
    parse_workload,
)
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System, known
from netdiag.facts.scheduled_job import PodPlace
from netdiag.integrations.schedulers.catalog import all_workloads

OBJECT_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


class PodSet:
    """A job's pods. The objects around them are read only if they are asked for."""

    def __init__(
        self,
        system: System,
        kubectl: Kubectl,
        deadline: Deadline,
        title: str,
        pods: Sequence[Pod],
        owner: WorkloadObject | None = None,
        unread: Sequence[str] = (),
    ) -> None:
        self._system = system
        self._deadline = deadline
        self.kubectl = kubectl
        # This names the pods in a sentence, such as "job/bert".
        self.title = title
        self.owner = owner
        # The user has named these pods, and netdiag could not read them.
        self.unread = unread
        is_any_pending = any(pod.phase == "Pending" for pod in pods)
        self.attempts = attempts_of(pods, known(self.events) if is_any_pending else (), time.time())

    def _read(
        self, resource: str, parse: Callable[[Any], Parsed], *flags: str
    ) -> tuple[Parsed, ...] | Unknown:
        patience = patience_for_scheduler(self._deadline)
        return parse_list(self.kubectl.get(resource, patience, *flags), parse)

    @cached_property
    def events(self) -> tuple[Event, ...] | Unknown:
        return self._read("events", parse_event, "--field-selector=type=Warning")

    @cached_property
    def objects(self) -> Objects:
        parsers: dict[str, Callable[[Any], Any]] = {
            "services": kubernetes.parse_service,
            "endpointslices": kubernetes.parse_slice,
            "networkpolicies": kubernetes.parse_policy,
        }
        lists = self._system.side_by_side(lambda name: self._read(name, parsers[name]), parsers)
        return Objects(tuple(one.pod for one in self.attempts.current), *lists)

    @property
    def places(self) -> tuple[PodPlace, ...]:
        return tuple(map(_place_of, self.attempts.current))


def _place_of(one: PodState) -> PodPlace:
    container = one.container.name if one.container else one.pod.container
    return PodPlace(one.pod.name, one.pod.details.node, container, one.state)


def read_pods(system: System, choice: HostChoice, deadline: Deadline) -> PodSet:
    given = read_given(system, choice.hosts, choice.hostfile)
    kubectl = Kubectl(choice.namespace, choice.context)
    patience = patience_for_scheduler(deadline)
    owner = None
    unread: list[str] = []
    if choice.job:
        owner, pods = _find_by_name(kubectl, choice.job, patience)
        title = owner.title
    elif given:
        listing = known(_list_pods(kubectl, choice.selector, patience))
        pods = [pod for pod in listing if pod.name in given.names]
        unread = [name for name in given.names if all(pod.name != name for pod in pods)]
        title = "the job"
    elif choice.selector:
        pods = _needed(_list_pods(kubectl, choice.selector, patience))
        title = f"the job with {shortened(choice.selector, 80)}"
        if not pods:
            raise BadInput(f"No pod matches the selector '{choice.selector}' in that namespace.")
    else:
        raise BadInput("Name the job with --job, or choose the pods with --selector or --hosts.")
    _check_container(pods, choice.container)
    usual_name = owner.workload.container if owner else ""
    pods = [with_job_container(pod, choice.container, usual_name) for pod in pods]
    return PodSet(system, kubectl, deadline, title, pods, owner, unread)


def _check_container(pods: Sequence[Pod], given: str | None) -> None:
    names = [
        c.name for pod in pods for c in (*pod.details.containers, *pod.details.init_containers)
    ]
    if given and pods and given not in names:
        raise BadInput(
            f"No pod has a container called '{shortened(given, 80)}'. They have {listed(names, 8)}."
        )


def _list_pods(
    kubectl: Kubectl, selector: str | None, deadline: Deadline
) -> tuple[Pod, ...] | Unknown:
    flags = [f"--selector={selector}"] if selector else []
    return parse_list(kubectl.get("pods", deadline, *flags), kubernetes.parse_pod)


def _needed(pods: tuple[Pod, ...] | Unknown) -> list[Pod]:
    if isinstance(pods, Unknown):
        raise BadInput(f"Cannot list the pods: {pods.reason}.")
    return list(pods)


def _find_by_name(
    kubectl: Kubectl, text: str, deadline: Deadline
) -> tuple[WorkloadObject, list[Pod]]:
    kind, _, name = text.rpartition("/")
    if not OBJECT_NAME.fullmatch(name):
        raise BadInput(f"'{shortened(name, 80)}' cannot be the name of a Kubernetes object.")
    workloads = _workloads_called(kind.lower()) if kind else all_workloads()
    objects = _objects_named(kubectl, workloads, name, deadline)
    found = list(known(objects))
    pods = None
    if not found:
        # The user may not be allowed to read the object, or it has been deleted before its pods.
        pods = _needed(_list_pods(kubectl, None, deadline))
        job_by_pod = _jobs_of(pods, workloads)
        found = [job for job in dict.fromkeys(job_by_pod.values()) if job.name == name]
        if not found:
            raise BadInput(_why_not_found(name, kubectl.namespace, job_by_pod, objects))
    if len(found) > 1:
        titles = [one.title for one in found]
        raise BadInput(
            f"{listed(titles, 8)} have the same name. Say which one you mean, as in "
            f"`--job {titles[0]}`."
        )
    (owner,) = found
    if pods is None:
        pods = _needed(_list_pods(kubectl, owner.selector, deadline))
    return owner, [pod for pod in pods if _name_in(pod, owner.workload) == name]


def _workloads_called(kind: str) -> list[Workload]:
    for workload in all_workloads():
        plural, _, group = workload.resource.partition(".")
        spellings = (*workload.names, workload.resource, f"{workload.kind.lower()}.{group}")
        # The bare plural means Kubernetes' own kind, where an operator's kind has the same.
        if kind in spellings or (kind == plural and workload.kind.lower() in workload.names):
            return [workload]
    names = ", ".join(sorted(workload.names[0] for workload in all_workloads()))
    raise BadInput(
        f"netdiag does not know the kind '{shortened(kind, 40)}'. It knows {names}. For another, "
        "choose its pods with --selector."
    )


def _objects_named(
    kubectl: Kubectl, workloads: Sequence[Workload], name: str, deadline: Deadline
) -> tuple[WorkloadObject, ...] | Unknown:
    """The objects with this name, but for those that one of the others has made."""
    if len(workloads) > 1:
        # kubectl refuses a whole list if the cluster lacks one of its kinds.
        installed = kubectl.run(deadline, "api-resources", "--cached", "--output=name").text.split()
        workloads = [workload for workload in workloads if workload.resource in installed]
    if not workloads:
        return ()
    resources = ",".join(workload.resource for workload in workloads)
    listing = kubectl.get(resources, deadline, f"--field-selector=metadata.name={name}")
    found = parse_list(listing, partial(_parse_object, workloads))
    if isinstance(found, Unknown):
        return found
    uids = {one.uid for one in found}
    return tuple(one for one in found if uids.isdisjoint(one.owner_uids))


def _parse_object(workloads: Sequence[Workload], item: Any) -> WorkloadObject:
    (workload,) = (workload for workload in workloads if workload.is_kind_of(item))
    return parse_workload(workload, item)


def _name_in(pod: Pod, workload: Workload) -> str:
    """The name of the object of this kind that has made the pod, or "" if none has."""
    if workload.label:
        return pod.labels.get(workload.label, "")
    kind, _, name = pod.owner.partition("/")
    return name if kind == workload.kind.lower() else ""


def _jobs_of(pods: Sequence[Pod], workloads: Sequence[Workload]) -> dict[str, WorkloadObject]:
    """Map each pod's name to its job, as far as the pod itself shows that."""
    job_by_pod: dict[str, WorkloadObject] = {}
    for pod in pods:
        for workload in workloads:
            if job_name := _name_in(pod, workload):
                job_by_pod.setdefault(pod.name, WorkloadObject(workload, job_name))
    return job_by_pod


def _why_not_found(
    name: str,
    namespace: str | None,
    job_by_pod: dict[str, WorkloadObject],
    objects: tuple[WorkloadObject, ...] | Unknown,
) -> str:
    if name in job_by_pod:
        return f"{name} is a pod of {job_by_pod[name].title}, so give that name."
    where = f"the namespace {namespace}" if namespace else "the current namespace"
    message = f"No job called {name} was found in {where}."
    if isinstance(objects, Unknown):
        message = (
            f"No pod in {where} belongs to a job called {name}, and netdiag could not read the "
            f"jobs themselves: {objects.reason}."
        )
    if close := difflib.get_close_matches(name, [job.name for job in job_by_pod.values()], n=1):
        return f"{message} Did you mean {close[0]}?"
    return f"{message} Check --namespace and --context, or choose its pods with --selector."
