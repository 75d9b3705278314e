"""Check that a name which the job needs would lead to the pod that is meant."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netdiag.checks.kubernetes import kinds
from netdiag.checks.kubernetes.names import (
    IS_NOT_ELSEWHERE,
    UnknownName,
    no_such_name,
    split_name,
    unknown_name,
)
from netdiag.checks.kubernetes.objects import (
    Observed,
    check_service,
    without_cluster_dns,
)
from netdiag.checks.manifests import remedies
from netdiag.checks.manifests.faults import Fault, Result
from netdiag.core import values
from netdiag.core.findings import NotRun
from netdiag.engine.host.addresses import is_address
from netdiag.engine.host.answers import Lookup
from netdiag.engine.manifests.edits import Edit, SetField
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.namespace import PlannedNamespace, Record
from netdiag.engine.manifests.pods import PlannedPod
from netdiag.engine.resolution.own_names import first_label
from netdiag.facts.planned_jobs import Launch, Meeting
from netdiag.facts.spec import ServerKind


class NeededName(NamedTuple):
    text: str
    meeting: Meeting
    # These pods look the name up.
    users: Sequence[Launch]

    @property
    def namespace(self) -> PlannedNamespace:
        return self.users[0].container.namespace

    @property
    def field(self) -> Field:
        first = self.users[0]
        return first.field_of(first.locate(values.ENDPOINT))

    @property
    def is_of_a_member(self) -> bool:
        """Whether the name must lead to one of the manifest's own pods."""
        is_standing = self.users[0].job.server.kind is ServerKind.STANDING
        return self.meeting.has_all_nodes and not is_standing

    def replaced_by(self, new: str) -> list[Edit]:
        one_of_each_role = {launch.role: launch for launch in self.users}.values()
        return remedies.edits_of_value(one_of_each_role, values.ENDPOINT, new)


def resolves(launch: Launch, name: str) -> bool:
    lookup = launch.system.lookup(name)
    return isinstance(lookup, Lookup) and bool(lookup.addresses)


def check_name(name: NeededName) -> Iterator[Result]:
    failing = [launch for launch in name.users if not resolves(launch, name.text)]
    record = name.users[0].system.record_for(name.text)
    if is_address(name.text):
        if not name.users[0].leader:
            yield _unchecked(name, f"only the cluster knows who has {name.text}")
    elif without_dns := [launch for launch in failing if not launch.system.uses_cluster_dns]:
        yield from _without_cluster_dns(name, without_dns)
    elif record and not record.pods:
        yield _selects_no_pod(name, record)
    elif failing:
        yield from _without_record(name)
    elif record and not record.is_of_service and not record.service.service.is_headless:
        yield from _faults_of_service(name, record.pods[0])


def _unchecked(name: NeededName, reason: str) -> NotRun:
    # A server such as etcd is no part of the job, and usually has a manifest of its own.
    is_standing = name.users[0].job.server.kind is ServerKind.STANDING
    is_needed = not (is_standing and name.users[0].system.record_for(name.text))
    return NotRun(f"the check of the endpoint {name.text}", reason, is_needed)


def _without_cluster_dns(name: NeededName, launches: Sequence[Launch]) -> Iterator[Result]:
    namespace = name.namespace
    label = first_label(name.text.lower())
    if not (label in namespace.by_hostname or label in namespace.services or ".svc" in name.text):
        yield _unchecked(name, "the pods would ask their node's name servers")
        return
    roles = list(dict.fromkeys(launch.role for launch in launches))
    faults = []
    for role in roles:
        blame = without_cluster_dns([pod.pod for pod in role.pods], "error")
        faults.append(remedies.fault_of(blame, role, None, role.spec))
    # The pod that the name leads to may need DNS too, to find its peers.
    yield faults[0]._replace(edits=[edit for fault in faults for edit in fault.edits])


def _selects_no_pod(name: NeededName, record: Record) -> Result:
    service, root, _ = record.service
    if not (service.selector and root and name.is_of_a_member):
        return _unchecked(name, f"service/{service.name} leads to no pod of the manifest")
    pod = name.meeting.first.pod
    selector = dict(pod.replica.labels) or kinds.shared_labels([pod.pod])
    wanted = ", ".join(f"{key}={value}" for key, value in service.selector.items())
    finding = kinds.UNPUBLISHED.found(
        "error",
        f"{name.text} leads to no pod: the selector of service/{service.name} matches none",
        [f"it selects {wanted}"],
        "",
    )
    field = root["spec"]["selector"]
    return Fault(finding, field, [SetField(field, selector)] if selector else [])


def _without_record(name: NeededName) -> Iterator[Result]:
    namespace = name.namespace
    parts = split_name(name.text.lower(), namespace.name or _namespace_in(name))
    if parts is None:
        yield _unchecked(name, f"{name.text} is no name of this namespace")
        return
    host, _, service = parts.head.partition(".")
    pods = namespace.by_hostname.get(host, [])
    is_elsewhere = namespace.name not in ("", parts.namespace)
    if pods and service and not is_elsewhere:
        yield from _pod_is_not_published(name, pods[0], service, parts.suffix)
    elif pods and not service:
        yield _bare_hostname(name, pods[0])
    elif fault := _switched_off(name, host, service):
        yield fault
    else:
        yield _unknown(name, host, service, parts.namespace)


def _namespace_in(name: NeededName) -> str:
    """Where kubectl will choose the namespace, it is the one that the name suggests."""
    labels = name.text.lower().split(".")
    namespace = name.namespace
    service = labels[1] if len(labels) > 1 else ""
    is_a_pods = labels[0] in namespace.by_hostname or service in namespace.services
    if len(labels) == 3 and is_a_pods:
        return labels[2]
    return labels[1] if len(labels) == 2 and not is_a_pods else "default"


def _pod_is_not_published(
    name: NeededName, pod: PlannedPod, service: str, suffix: str
) -> Iterator[Result]:
    namespace = name.namespace
    own_service = pod.pod.subdomain
    if pod.pod.dns_name and own_service == service:
        faults: list[Result] = list(_faults_of_service(name, pod))
        yield from faults or [_unchecked(name, f"netdiag cannot tell what {service} publishes")]
        return
    if pod.pod.dns_name and (
        own_service in namespace.services or service not in namespace.services
    ):
        edits = remedies.edits_for_names(namespace, [pod.role], own_service)
        yield _misnamed(name, pod.pod.dns_name + suffix, edits)
        return
    if not pod.pod.dns_name and name.users[0].system.record_for(pod.name):
        # Kubeflow gives each pod a Service of its own name, and no subdomain.
        yield _misnamed(name, pod.name, [])
        return
    role = pod.role
    roles = list(dict.fromkeys([role, *name.meeting.roles]))
    reason = f"{pod.pod.owner} sets no {'hostname' if own_service else 'subdomain'}"
    if pod.pod.dns_name:
        reason = f"the subdomain of {pod.pod.owner} is {own_service}"
    switches = (switch for switch in role.role.switches if switch.gives_subdomain)
    reason = next((switch.lack for switch in switches), reason)
    summary = f"DNS would not have the name {name.text}, because {reason}"
    edits = remedies.edits_for_names(namespace, roles, service)
    finding = kinds.NO_SUBDOMAIN.found(
        "error", summary, [f"the job needs the name {name.text}"], ""
    )
    yield Fault(finding, edits[0].field if edits else name.field, edits)


def _faults_of_service(name: NeededName, pod: PlannedPod) -> Iterator[Fault]:
    namespace = name.namespace
    subdomain = pod.pod.subdomain
    service = namespace.services.get(subdomain)
    roles = [role for role in namespace.roles if role.pods[0].pod.subdomain == subdomain]
    pods = [one for role in roles for one in role.pods]
    if service and not service.service.selects(pod.pod):
        # A selector that matches nothing is the graver fault, and would be hidden by a cluster IP.
        service = service._replace(service=service.service._replace(is_headless=True))
    own_pods = [one.pod for one in pod.role.pods]
    objects = namespace.objects(pods)
    for blame in check_service(own_pods, objects, service and service.service, Observed()):
        fault = remedies.fault_of(blame, pod.role, service, pod.role.role.subdomain_field)
        if service is None:
            assumptions = remedies.unless_in_the_cluster(namespace, subdomain)
            edits = remedies.new_service(roles, subdomain)
            fault = fault._replace(edits=edits, assumptions=assumptions)
        elif service.root and fault.field.path[-1] == "selector":
            selector, edits = remedies.shared_labels(roles, subdomain)
            fault = fault._replace(edits=[SetField(fault.field, selector), *edits])
        yield fault


def _misnamed(name: NeededName, meant: str, further_edits: Sequence[Edit]) -> Fault:
    objects = name.namespace.objects(name.namespace.pods)
    finding = no_such_name(UnknownName(name.text, meant, is_certain=True), objects, [])
    edits = name.replaced_by(meant) if meant else []
    return Fault(finding, name.field, [*edits, *further_edits] if edits else [])


def _bare_hostname(name: NeededName, pod: PlannedPod) -> Fault:
    namespace = name.namespace
    if pod.pod.dns_name:
        edits = remedies.edits_for_names(namespace, [pod.role], pod.pod.subdomain)
        return _misnamed(name, pod.pod.dns_name, edits)
    finding = kinds.UNPUBLISHED.found(
        "error",
        f"only the pod {pod.name} itself can resolve {name.text}: there is no Service of that name",
        ["a pod's bare hostname stands only in its own hosts file"],
        "",
    )
    edits = []
    if better := remedies.name_for(
        namespace, pod, list(dict.fromkeys([pod.role, *name.meeting.roles]))
    ):
        users = [launch for launch in name.meeting.launches if launch.job.host == name.text]
        edits = [*name._replace(users=users).replaced_by(better.name), *better.edits]
    return Fault(finding, name.field, edits, remedies.unless_in_the_cluster(namespace, pod.name))


def _switched_off(name: NeededName, host: str, service: str) -> Fault | None:
    for role in name.namespace.roles:
        for switch in role.role.switches:
            if service and switch.hostnames and re.fullmatch(switch.hostnames, host):
                summary = f"the job uses the name {name.text}, which no pod has: {switch.lack}"
                evidence = [f"without that, the pods get names such as {role.pods[0].name}"]
                finding = kinds.UNKNOWN_NAME.found("error", summary, evidence, "")
                edits = remedies.edits_for_names(name.namespace, [role], service)
                return Fault(finding, switch.edit.field, edits)
    return None


def _unknown(name: NeededName, host: str, service: str, namespace_of_name: str) -> Result:
    namespace = name.namespace
    objects = namespace.objects(namespace.pods)
    if not namespace.name:
        pods = tuple(pod._replace(namespace=namespace_of_name) for pod in objects.pods)
        objects = objects._replace(pods=pods)
    unknown = unknown_name(name.text, objects)
    meant = unknown.meant if unknown else ""
    is_own_namespace = namespace.name in ("", namespace_of_name)
    is_a_pods_name = bool(service) and unknown is not None and (unknown.is_certain or bool(meant))
    has_other_names = any(
        launch.pod.pod.uses_host_network or launch.role.spec["dnsConfig"]["searches"].is_set
        for launch in name.users
    )
    if not (name.is_of_a_member and is_own_namespace) or has_other_names:
        if not meant:
            return _unchecked(name, f"no pod or Service of the manifest is called {name.text}")
        assumptions = [IS_NOT_ELSEWHERE]
    elif is_a_pods_name or not service:
        assumptions = [] if service else remedies.unless_in_the_cluster(namespace, host)
    else:
        return _unchecked(name, f"no pod or Service of the manifest is called {name.text}")
    edits: list[Edit] = []
    if not meant and (
        better := remedies.name_for(namespace, name.meeting.first.pod, name.meeting.roles)
    ):
        meant, edits = better
    return _misnamed(name, meant, edits)._replace(assumptions=assumptions)
