"""Find a job's pods, and read the objects around them, in a fixed number of requests."""

import difflib
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from netdiag.checks.kubernetes.pod_states import Attempts, PodState, attempts_of
from netdiag.commands.remote.choice import HostChoice
from netdiag.commands.remote.containers import with_job_container
from netdiag.commands.remote.kubectl import Kubectl
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.text import listed, shortened
from netdiag.engine.cluster import kubernetes
from netdiag.engine.cluster.kubernetes import Objects, Pod, parse_list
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


class PodSet(NamedTuple):
    # This names the pods in a sentence, such as "job/bert".
    title: str
    kubectl: Kubectl
    owner: WorkloadObject | None
    objects: Objects
    events: tuple[Event, ...] | Unknown
    attempts: Attempts
    # The user has named these pods, and netdiag could not read them.
    unread: tuple[str, ...] = ()

    @property
    def places(self) -> tuple[PodPlace, ...]:
        return tuple(map(_place_of, self.attempts.current))


def _place_of(one: PodState) -> PodPlace:
    container = one.container.name if one.container else one.pod.container
    return PodPlace(one.pod.name, one.pod.details.node, container, one.state)


def read_pods(system: System, choice: HostChoice, deadline: Deadline) -> PodSet:
    given = read_given(system, choice.hosts, choice.hostfile)
    if not (given or choice.selector or choice.job):
        raise BadInput("Name the job with --job, or choose the pods with --selector or --hosts.")
    kubectl = Kubectl(choice.namespace, choice.context)

    def begin(resource: str, parse: Callable[[Any], Any], *flags: str) -> Callable[[], Any]:
        return system.in_background(
            lambda: parse_list(kubectl.get(resource, deadline, *flags), parse)
        )

    services = begin("services", kubernetes.parse_service)
    slices = begin("endpointslices", kubernetes.parse_slice)
    policies = begin("networkpolicies", kubernetes.parse_policy)
    events = begin("events", parse_event, "--field-selector=type=Warning")
    owner = None
    unread: tuple[str, ...] = ()
    try:
        if choice.job:
            owner, pods = _find_by_name(kubectl, choice.job, deadline)
            title = owner.title
        elif given:
            listing = known(_list_pods(kubectl, choice.selector, deadline))
            pods = [pod for pod in listing if pod.name in given.names]
            unread = tuple(sorted(set(given.names) - {pod.name for pod in pods}))
            title = "the job"
        else:
            pods = _needed(_list_pods(kubectl, choice.selector, deadline))
            title = f"the job with {shortened(choice.selector or '', 80)}"
            if not pods:
                raise BadInput(
                    f"No pod matches the selector '{choice.selector}' in that namespace."
                )
    finally:
        # Waiting here leaves no kubectl behind if the job is not found.
        others = services(), slices(), policies()
        warnings = events()
    usual_name = owner.workload.container if owner else ""
    staying = (pod for pod in pods if not pod.is_being_deleted)
    pods = [with_job_container(pod, choice.container, usual_name) for pod in staying]
    attempts = attempts_of(pods, known(warnings), time.time())
    objects = Objects(tuple(one.pod for one in attempts.current), *others)
    return PodSet(title, kubectl, owner, objects, warnings, attempts, unread)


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
    found = _objects_named(kubectl, workloads, name, deadline)
    pods = None
    if not found:
        # The user may not be allowed to read the object, or it has been deleted before its pods.
        pods = _needed(_list_pods(kubectl, None, deadline))
        found = _objects_by_their_pods(pods, workloads, name, kubectl.namespace)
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
) -> list[WorkloadObject]:
    """The objects with this name, but for those that one of the others has made."""
    if len(workloads) > 1:
        # kubectl refuses a whole list if the cluster lacks one of its kinds.
        installed = kubectl.run(deadline, "api-resources", "--cached", "--output=name").text.split()
        workloads = [workload for workload in workloads if workload.resource in installed]
    if not workloads:
        return []
    resources = ",".join(workload.resource for workload in workloads)
    listing = kubectl.get(resources, deadline, f"--field-selector=metadata.name={name}")
    found = known(parse_list(listing, partial(_parse_object, workloads)))
    uids = {one.uid for one in found}
    return [one for one in found if uids.isdisjoint(one.owner_uids)]


def _parse_object(workloads: Sequence[Workload], item: Any) -> WorkloadObject:
    (workload,) = (workload for workload in workloads if workload.is_kind_of(item))
    return parse_workload(workload, item)


def _name_in(pod: Pod, workload: Workload) -> str:
    """The name of the object of this kind that has made the pod, or "" if none has."""
    if workload.label:
        return pod.labels.get(workload.label, "")
    kind, _, name = pod.owner.partition("/")
    return name if kind == workload.kind.lower() else ""


def _objects_by_their_pods(
    pods: Sequence[Pod], workloads: Sequence[Workload], name: str, namespace: str | None
) -> list[WorkloadObject]:
    job_by_pod: dict[str, WorkloadObject] = {}
    for pod in pods:
        for workload in workloads:
            if job_name := _name_in(pod, workload):
                job_by_pod.setdefault(pod.name, WorkloadObject(workload, job_name))
    jobs = list(dict.fromkeys(job_by_pod.values()))
    if found := [job for job in jobs if job.name == name]:
        return found
    where = f"the namespace {namespace}" if namespace else "the current namespace"
    close = difflib.get_close_matches(name, [job.name for job in jobs], n=1)
    if name in job_by_pod:
        hint = f"That is a pod of {job_by_pod[name].title}, so give that name."
    elif close:
        hint = f"Did you mean {close[0]}?"
    else:
        hint = "Check --namespace and --context, or choose its pods with --selector."
    raise BadInput(f"No job called {name} was found in {where}. {hint}")
