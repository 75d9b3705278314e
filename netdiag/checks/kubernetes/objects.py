"""Check the Pods, Services and EndpointSlices that kubectl has read."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netdiag.checks.kubernetes import kinds
from netdiag.checks.kubernetes.policies import check_policies
from netdiag.core import fixes
from netdiag.core.evidence import Assumption, weighed
from netdiag.core.findings import Blame, Finding, NotRun
from netdiag.engine.cluster.kubernetes import Objects, Pod, Service
from netdiag.engine.host.answers import Unknown
from netdiag.engine.resolution.ranges import named

NAMES_ARE_USED = Assumption(
    "the job uses the pods' names, though no command or variable has one",
    "--for torchrun tests them",
)


class Observed(NamedTuple):
    """What the tests inside the pods have shown."""

    have_dials_failed: bool = False
    have_names_failed: bool = False  # those that the framework would hand out
    is_dns_silent: bool = False


def check_objects(objects: Objects, observed: Observed) -> Iterator[Blame]:
    objects = objects._replace(pods=tuple(one for one in objects.pods if not one.is_being_deleted))
    groups: dict[tuple[object, ...], list[Pod]] = {}
    for pod in objects.pods:
        owner = "" if pod.owner.startswith("pod/") else pod.owner
        key = owner, pod.subdomain, bool(pod.hostname), pod.uses_host_network, pod.dns_policy
        groups.setdefault(key, []).append(pod)
    words = " ".join({pod.words for pod in objects.pods})
    for pods in groups.values():
        blames = list(_check_dns_policy(pods))
        if not isinstance(objects.services, Unknown):
            blames += _check_names(pods, objects, {one.name: one for one in objects.services})
        is_used = observed.have_names_failed or _are_named(pods[0], words)
        for finding, names in blames:
            yield Blame(weighed(finding, [] if is_used else [NAMES_ARE_USED]), names)
    yield from check_policies(objects, observed.have_dials_failed, observed.is_dns_silent)


def _are_named(pod: Pod, words: str) -> bool:
    """Without a subdomain, the checks look for the names themselves."""
    if not pod.subdomain or (pod.uses_host_network and ".svc" in pod.words):
        return True
    # A variable may stand for the pod's own part of the name, or for the Service's.
    service = re.escape(pod.subdomain)
    return bool(re.search(rf"[\w)}}]\.{service}(?![\w-])|-[0-9]+\.\$", words))


def gaps_in(objects: Objects) -> Iterator[NotRun]:
    lists = {
        "Services": objects.services,
        "EndpointSlices": objects.slices,
        "NetworkPolicies": objects.policies,
    }
    for name, found in lists.items():
        if isinstance(found, Unknown):
            yield NotRun(f"reading the {name}", found.reason)


def _names(pods: Sequence[Pod]) -> str:
    return named(pod.name for pod in pods)


def _blame(finding: Finding, pods: Sequence[Pod]) -> Blame:
    return Blame(finding, tuple(pod.name for pod in pods))


def _check_dns_policy(pods: list[Pod]) -> Iterator[Blame]:
    pod = pods[0]
    if pod.uses_host_network and pod.dns_policy == "ClusterFirst":
        finding = kinds.NO_CLUSTER_DNS.found(
            "error" if pod.subdomain or ".svc" in pod.words else "info",
            f"{_names(pods)} cannot resolve other pods: {pod.owner} has hostNetwork, and its "
            "dnsPolicy is ClusterFirst",
            [f"pod/{pod.name}: spec.hostNetwork is true, and spec.dnsPolicy is ClusterFirst"],
            kinds.in_the_template("dnsPolicy: ClusterFirstWithHostNet", pod.owner),
        )
        yield _blame(finding, pods)


def _check_names(
    pods: list[Pod], objects: Objects, services: dict[str, Service]
) -> Iterator[Blame]:
    pod = pods[0]
    if pod.subdomain and pod.hostname:
        yield from _check_service(pods, objects, services.get(pod.subdomain))
        return
    own = "|".join(re.escape(one.hostname or one.name) for one in pods[:64])
    used = re.search(
        rf"(?<![\w.-])(?:{own})\.([a-z][a-z0-9-]*)(?:\.{re.escape(pod.namespace)}\b|:\d)", pod.words
    )
    # Kubeflow gives each pod a Service of its own name, and KubeRay goes by its head's Service.
    selecting = [one for one in services.values() if one.is_headless and one.selects(pod)]
    wanted = used[1] if used else pod.subdomain or next((one.name for one in selecting), "")
    if wanted and pod.name not in services and (used or pod.hostname or pod.subdomain):
        field, value = ("hostname", "POD_NAME") if pod.subdomain else ("subdomain", wanted)
        finding = kinds.NO_SUBDOMAIN.found(
            "error" if used else "warning",
            f"DNS has no name for {_names(pods)}, because {pod.owner} sets no {field}",
            [
                f"pod/{pod.name}: spec.{field} is empty",
                *([f"its command or a variable names {used[0]}..."] if used else []),
                *(f"service/{one.name} is headless and selects it" for one in selecting[:1]),
            ],
            kinds.in_the_template(f"{field}: {value}", pod.owner),
        )
        yield _blame(finding, pods)


def _check_service(pods: list[Pod], objects: Objects, service: Service | None) -> Iterator[Blame]:
    name, namespace = pods[0].subdomain, pods[0].namespace
    labels = kinds.shared_labels([pod for pod in objects.pods if pod.subdomain == name])
    create = kinds.apply(namespace, kinds.headless_service(name, labels))

    def unpublished(group: list[Pod], reason: str, evidence: str, repair: str) -> Blame:
        summary = f"DNS has no name for {_names(group)}: {reason}"
        return _blame(kinds.UNPUBLISHED.found("error", summary, [evidence], repair), group)

    if service is None:
        yield unpublished(
            pods,
            f"there is no Service {name}",
            f"pod/{pods[0].name}: spec.subdomain is {name}",
            fixes.step("Create it:", create),
        )
    elif not service.is_headless:
        finding = kinds.CLUSTER_IP.found(
            "warning",
            f"service/{name} has a cluster IP, and Kubernetes promises names only for the pods of "
            "a headless Service",
            [f"service/{name}: spec.clusterIP is not None"],
            fixes.step(
                "That field cannot be patched, so delete the Service and create it again:",
                kinds.kubectl(namespace, "delete", "service", name),
                create,
            ),
        )
        yield _blame(finding, pods)
    elif service.selector and (missed := [pod for pod in pods if not service.selects(pod)]):
        patch = kinds.compact([{"op": "replace", "path": "/spec/selector", "value": labels}])
        yield unpublished(
            missed,
            f"the selector of service/{name} does not match",
            f"service/{name}: spec.selector is {kinds.compact(service.selector)}",
            fixes.step(
                "Select the pods by a label that they have:",
                kinds.kubectl(namespace, "patch", "service", name, "--type=json", "-p", patch),
            ),
        )
    elif not service.publishes_unready and (
        unready := [pod for pod in pods if pod.phase == "Running" and not pod.is_ready]
    ):
        yield unpublished(
            unready,
            f"service/{name} publishes only pods that are ready",
            f"service/{name}: spec.publishNotReadyAddresses is not set",
            fixes.step("Publish them at once:", kinds.publish_early(namespace, name)),
        )
    elif not (service.selector or isinstance(objects.slices, Unknown)):
        listed_addresses = {
            a for one in objects.slices if one.service == name for a in one.addresses
        }
        if absent := [pod for pod in pods if pod.address and pod.address not in listed_addresses]:
            yield unpublished(
                absent,
                f"service/{name} has no selector, and no EndpointSlice lists the pods",
                f"service/{name}: spec.selector is empty",
                fixes.step("Give it a selector:", create),
            )
