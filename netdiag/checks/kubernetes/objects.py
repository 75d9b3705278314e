"""Check the Pods, Services and EndpointSlices that kubectl has read."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netdiag.checks.kubernetes import kinds
from netdiag.checks.kubernetes.names import check_used_names
from netdiag.checks.kubernetes.policies import check_policies
from netdiag.core import fixes
from netdiag.core.evidence import Assumption, weighed
from netdiag.core.findings import Blame, Change, Finding, NotRun, Severity
from netdiag.engine.cluster.kubernetes import Objects, Pod, Service
from netdiag.engine.host.answers import Unknown
from netdiag.engine.resolution.own_names import first_label
from netdiag.engine.resolution.ranges import named

NAMES_ARE_USED = Assumption(
    "the job uses the pods' names, though no command or variable has one",
    "--for torchrun tests them",
)


class Observed(NamedTuple):
    """What the tests inside the pods have shown."""

    have_dials_failed: bool = False
    # This is true if a name that the framework would hand out did not resolve on a peer.
    have_names_failed: bool = False
    is_dns_silent: bool = False
    # A lookup of each of these names inside a pod has failed, or has given an address.
    unresolved_names: tuple[str, ...] = ()
    resolved_names: tuple[str, ...] = ()
    # These pods wait in an init container for those names.
    waiting_pods: tuple[str, ...] = ()
    awaited_names: tuple[str, ...] = ()

    @property
    def wanted_labels(self) -> set[str]:
        """The first labels of the names that the job is seen to need."""
        return set(map(first_label, (*self.unresolved_names, *self.awaited_names)))


def check_objects(objects: Objects, observed: Observed) -> Iterator[Blame]:
    objects = objects._replace(pods=tuple(pod for pod in objects.pods if not pod.is_being_deleted))
    words = " ".join({pod.words for pod in objects.pods})
    yield from check_used_names(
        objects, observed.awaited_names, observed.unresolved_names, observed.resolved_names
    )
    for pods in _group_by_dns_settings(objects.pods):
        blames = list(_check_dns_policy(pods))
        if not isinstance(objects.services, Unknown):
            services = {service.name: service for service in objects.services}
            blames += _check_names(pods, objects, services, observed)
        are_names_used = observed.have_names_failed or _is_name_used(pods[0], words)
        assumptions = [] if are_names_used else [NAMES_ARE_USED]
        for blame in blames:
            yield blame._replace(finding=weighed(blame.finding, assumptions))
    yield from check_policies(objects, observed.have_dials_failed, observed.is_dns_silent)


def _group_by_dns_settings(pods: Sequence[Pod]) -> list[list[Pod]]:
    """Group the pods that have the same owner and DNS settings, so that they share a finding."""
    groups: dict[tuple[object, ...], list[Pod]] = {}
    for pod in pods:
        # A pod without a controller counts as its own owner, which must not keep such pods apart.
        owner = "" if pod.owner.startswith("pod/") else pod.owner
        key = (owner, pod.subdomain, bool(pod.hostname), pod.uses_host_network, pod.dns_policy)
        groups.setdefault(key, []).append(pod)
    return list(groups.values())


def _is_name_used(pod: Pod, words: str) -> bool:
    """Whether `words`, the pods' commands and variables, show that the job uses such pod names."""
    if not pod.subdomain:
        # For a pod without a subdomain, the checks themselves look for the names in use.
        return True
    if pod.uses_host_network and ".svc" in pod.words:
        return True
    # A variable may stand for the pod's own part of the name, or for the Service's.
    ends_in_service = rf"[\w)}}]\.{re.escape(pod.subdomain)}(?![\w-])"
    ends_in_variable = r"-[0-9]+\.\$"
    return bool(re.search(f"{ends_in_service}|{ends_in_variable}", words))


def gaps_in(objects: Objects) -> Iterator[NotRun]:
    lists = {
        "Services": objects.services,
        "EndpointSlices": objects.slices,
        "NetworkPolicies": objects.policies,
    }
    for name, items in lists.items():
        if isinstance(items, Unknown):
            yield NotRun(f"reading the {name}", items.reason)


def _names(pods: Sequence[Pod]) -> str:
    return named(pod.name for pod in pods)


def _blame(finding: Finding, pods: Sequence[Pod], *changes: Change) -> Blame:
    return Blame(finding, tuple(pod.name for pod in pods), changes)


def _check_dns_policy(pods: list[Pod]) -> Iterator[Blame]:
    pod = pods[0]
    if pod.uses_host_network and pod.dns_policy == "ClusterFirst":
        yield without_cluster_dns(pods, "error" if pod.subdomain or ".svc" in pod.words else "info")


def without_cluster_dns(pods: Sequence[Pod], severity: Severity) -> Blame:
    pod = pods[0]
    reason = f"the dnsPolicy of {pod.owner} is {pod.dns_policy}"
    evidence = f"spec.dnsPolicy is {pod.dns_policy}"
    policy = "ClusterFirst"
    if pod.uses_host_network:
        reason = f"{pod.owner} has hostNetwork, and its dnsPolicy is {pod.dns_policy}"
        evidence = f"spec.hostNetwork is true, and {evidence}"
        policy = "ClusterFirstWithHostNet"
    finding = kinds.NO_CLUSTER_DNS.found(
        severity,
        f"{_names(pods)} cannot resolve other pods: {reason}",
        [f"pod/{pod.name}: {evidence}"],
        kinds.in_the_template(f"dnsPolicy: {policy}", pod.owner),
    )
    return _blame(finding, pods, Change("pod", "dnsPolicy", policy))


def _check_names(
    pods: list[Pod], objects: Objects, services: dict[str, Service], observed: Observed
) -> Iterator[Blame]:
    pod = pods[0]
    if pod.subdomain and pod.hostname:
        yield from check_service(pods, objects, services.get(pod.subdomain), observed)
    elif pod.name in services:
        # Kubeflow gives each pod a Service of its own name, so those pods need neither field.
        for one in pods:
            if one.name in observed.wanted_labels and one.name in services:
                yield from _check_readiness([one], services[one.name], observed)
    else:
        yield from _check_missing_field(pods, services)


def _has_crashed(pod: Pod) -> bool:
    return any(container.ending or container.earlier_ending for container in pod.details.containers)


def _check_readiness(pods: list[Pod], service: Service, observed: Observed) -> Iterator[Blame]:
    # A pod that waits in an init container for a name cannot become ready until that is published.
    begun = [p for p in pods if p.phase == "Running" or p.name in observed.waiting_pods]
    unready = [pod for pod in begun if not pod.is_ready]
    wanted = observed.wanted_labels
    if wanted and service.name not in wanted:
        unready = [pod for pod in unready if pod.hostname in wanted]
    if not observed.have_names_failed:
        # A pod that has crashed is not ready either, which is then no fault of the Service.
        unready = [pod for pod in unready if not _has_crashed(pod)]
    if unready and not service.publishes_unready:
        publish = kinds.publish_early(unready[0].namespace, service.name)
        yield _unpublished(
            unready,
            f"service/{service.name} publishes only pods that are ready",
            f"service/{service.name}: spec.publishNotReadyAddresses is not set",
            fixes.step("Publish them at once:", publish),
            Change("service", "publishNotReadyAddresses", True),
        )


def _check_missing_field(pods: list[Pod], services: dict[str, Service]) -> Iterator[Blame]:
    """Report pods that lack `hostname` or `subdomain`, if they seem meant to have DNS names."""
    pod = pods[0]
    mention = _find_pod_name_in_words(pods)
    # Pods that set neither field and name no pod may go by a Service, as KubeRay's do.
    if not (mention or pod.hostname or pod.subdomain):
        return

    selecting = [s for s in services.values() if s.is_headless and s.selects(pod)]
    if pod.subdomain:
        field, value = "hostname", "POD_NAME"
    elif mention:
        field, value = "subdomain", mention["service"]
    elif selecting and selecting[0].name:
        field, value = "subdomain", selecting[0].name
    else:
        return
    evidence = [f"pod/{pod.name}: spec.{field} is empty"]
    if mention:
        evidence.append(f"its command or a variable names {mention.group()}...")
    if selecting:
        evidence.append(f"service/{selecting[0].name} is headless and selects it")
    finding = kinds.NO_SUBDOMAIN.found(
        "error" if mention else "warning",
        f"DNS has no name for {_names(pods)}, because {pod.owner} sets no {field}",
        evidence,
        kinds.in_the_template(f"{field}: {value}", pod.owner),
    )
    yield _blame(finding, pods)


def _find_pod_name_in_words(pods: list[Pod]) -> re.Match[str] | None:
    """Find POD.SERVICE.NAMESPACE or POD.SERVICE:PORT in the first pod's commands and variables."""
    any_pod = "|".join(re.escape(pod.hostname or pod.name) for pod in pods[:64])
    namespace = re.escape(pods[0].namespace)
    pattern = rf"(?<![\w.-])(?:{any_pod})\.(?P<service>[a-z][a-z0-9-]*)(?:\.{namespace}\b|:\d)"
    return re.search(pattern, pods[0].words)


def check_service(
    pods: list[Pod], objects: Objects, service: Service | None, observed: Observed
) -> Iterator[Blame]:
    """Report the first reason why the Service named by the pods' subdomain leaves them out."""
    name = pods[0].subdomain
    namespace = pods[0].namespace
    labels = kinds.shared_labels([pod for pod in objects.pods if pod.subdomain == name])
    headless = kinds.headless_service(name, labels)
    create = kinds.apply(namespace, headless)

    if service is None:
        yield _unpublished(
            pods,
            f"there is no Service {name}",
            f"pod/{pods[0].name}: spec.subdomain is {name}",
            fixes.step("Create it:", create),
            Change("new", "", headless),
        )
        return

    if not service.is_headless:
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
        yield _blame(finding, pods, Change("service", "clusterIP", "None"))
        return

    unselected = [pod for pod in pods if not service.selects(pod)]
    if service.selector and unselected:
        patch = kinds.compact([{"op": "replace", "path": "/spec/selector", "value": labels}])
        yield _unpublished(
            unselected,
            f"the selector of service/{name} does not match",
            f"service/{name}: spec.selector is {kinds.compact(service.selector)}",
            fixes.step(
                "Select the pods by a label that they have:",
                kinds.kubectl(namespace, "patch", "service", name, "--type=json", "-p", patch),
            ),
            Change("service", "selector", labels),
        )
        return

    if not_ready := list(_check_readiness(pods, service, observed)):
        yield from not_ready
        return

    if service.selector or isinstance(objects.slices, Unknown):
        return
    published_addresses: set[str] = set()
    for endpoint_slice in objects.slices:
        if endpoint_slice.service == name:
            published_addresses.update(endpoint_slice.addresses)
    unlisted = [pod for pod in pods if pod.address and pod.address not in published_addresses]
    if unlisted:
        yield _unpublished(
            unlisted,
            f"service/{name} has no selector, and no EndpointSlice lists the pods",
            f"service/{name}: spec.selector is empty",
            fixes.step("Give it a selector:", create),
            Change("service", "selector", labels),
        )


def _unpublished(pods: list[Pod], reason: str, evidence: str, repair: str, change: Change) -> Blame:
    summary = f"DNS has no name for {_names(pods)}: {reason}"
    return _blame(kinds.UNPUBLISHED.found("error", summary, [evidence], repair), pods, change)
