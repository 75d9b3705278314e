"""One namespace as it would be once a manifest is applied: its pods, Services and DNS records."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from netdiag.core.errors import BadInput
from netdiag.engine.cluster import kubernetes
from netdiag.engine.cluster.kubernetes import EndpointSlice, Objects, Policy
from netdiag.engine.manifests.documents import Document
from netdiag.engine.manifests.edits import SetField
from netdiag.engine.manifests.fields import without_nulls
from netdiag.engine.manifests.gaps import MARK
from netdiag.engine.manifests.plans import Plan, PlannedService, check_pod_count
from netdiag.engine.manifests.pods import PlannedPod, PlannedRole, made_up_address
from netdiag.engine.manifests.traced_text import Traced

Parsed = TypeVar("Parsed")
CLUSTER_DOMAIN = "cluster.local"
# This address stands for that of every Service that has one.
CLUSTER_IP = made_up_address(2**17 - 2)
FULL_NAME = re.compile(r"(?:([^.]+)\.)?([^.]+)\.([^.]+)\.svc\.(.+)")


class Record(NamedTuple):
    """What a name in the cluster's DNS leads to, once all pods are ready."""

    service: PlannedService
    pods: Sequence[PlannedPod]
    # The name is that of the Service itself, and not that of a pod under it.
    is_of_service: bool

    @property
    def is_cluster_ip(self) -> bool:
        return self.is_of_service and not self.service.service.is_headless

    @property
    def addresses(self) -> tuple[str, ...]:
        if self.is_cluster_ip:
            return (CLUSTER_IP,)
        return tuple(pod.pod.address for pod in self.pods)


class PlannedNamespace:
    def __init__(
        self,
        name: str,
        documents: Sequence[Document],
        plans: Sequence[tuple[Document, Plan]],
        *,
        is_complete: bool,
    ) -> None:
        """`documents` has the manifest's objects, and then any that the cluster already has."""
        # The name is empty if only kubectl will say which namespace this is.
        self.name = name
        self.documents = documents
        self.plans = plans
        # The cluster's own Services are among the documents.
        self.is_complete = is_complete
        self.roles: list[PlannedRole] = []
        pod_count = 0
        for document, plan in plans:
            for role in (role for role in plan.roles if role.replicas):
                check_pod_count(role.count_field, pod_count + len(role.replicas))
                self.roles.append(PlannedRole(document, plan, role, pod_count + 1))
                pod_count += len(role.replicas)
        self.pods = [pod for role in self.roles for pod in role.pods]
        # An operator leaves a Service alone that exists already.
        self.services: dict[str, PlannedService] = {}
        written = (_service(one) for one in documents if one.is_a("Service"))
        for service in (*written, *(one for _, plan in plans for one in plan.services)):
            self.services.setdefault(service.service.name, service)
        self._records: dict[tuple[str, str], Record | None] = {}
        self._traced: dict[int, Mapping[str, Traced]] = {}

    def traced(self, texts: Mapping[str, str | Traced]) -> Mapping[str, Traced]:
        """An operator may give a thousand roles the same thousand variables, so they are kept."""
        if id(texts) not in self._traced:
            items = texts.items()
            self._traced[id(texts)] = {
                k: v if isinstance(v, Traced) else Traced(v) for k, v in items
            }
        return self._traced[id(texts)]

    def document(self, kind: str, name: str, group: str = "") -> Document | None:
        return self._by_name.get((kind, group, name))

    @cached_property
    def _by_name(self) -> dict[tuple[str, str, str], Document]:
        return {
            (one.kind, one.group, str(one.name_field.value)): one
            for one in reversed(self.documents)
            if isinstance(one.root.value.get("metadata"), dict)
        }

    @cached_property
    def numbers_in_use(self) -> set[str]:
        sources = {id(one.root.source): one.root.source for one in self.documents}.values()
        return {number for source in sources for number in MARK.findall(" ".join(source.rows))}

    @cached_property
    def policies(self) -> tuple[Policy, ...]:
        written = (
            _parsed(document, kubernetes.parse_policy)
            for (kind, group, _), document in self._by_name.items()
            if (kind, group) == ("NetworkPolicy", "networking.k8s.io")
        )
        return (*written, *(policy for _, plan in self.plans for policy in plan.policies))

    @cached_property
    def slices(self) -> tuple[EndpointSlice, ...]:
        slices = (one for one in self.documents if one.is_a("EndpointSlice", "discovery.k8s.io"))
        return tuple(_parsed(document, kubernetes.parse_slice) for document in slices)

    @cached_property
    def by_hostname(self) -> dict[str, list[PlannedPod]]:
        pods = defaultdict(list)
        for pod in self.pods:
            pods[pod.own_hostname].append(pod)
        return dict(pods)

    def objects(self, pods: Sequence[PlannedPod]) -> Objects:
        """These pods among the other objects, as the checks of a running job take them."""
        services = tuple(one.service for one in self.services.values())
        return Objects(tuple(pod.pod for pod in pods), services, self.slices, self.policies)

    def record(self, full_name: str) -> Record | None:
        """The record, which has no pods if its Service selects none that the manifest has."""
        match = FULL_NAME.fullmatch(full_name.lower())
        # A cluster may have any domain, but not one that a search suffix has been added to.
        if not match or "svc" in match[4].split(".") or match[4].endswith(f".{CLUSTER_DOMAIN}"):
            return None
        host, service, namespace, _ = match.groups("")
        if self.name and namespace != self.name:
            return None
        # While the namespace is open, POD.SERVICE must not pass for SERVICE.NAMESPACE.
        if (
            not self.name
            and not host
            and namespace in self.services
            and service in self.by_hostname
        ):
            return None
        if (host, service) not in self._records:
            self._records[host, service] = self._find(host, service)
        return self._records[host, service]

    def _find(self, host: str, name: str) -> Record | None:
        service = self.services.get(name)
        if service is None:
            return None
        if not host:
            pods = [pod for pod in self.pods if service.service.selects(pod.pod)]
            return Record(service, pods, is_of_service=True)
        named = (
            pod for pod in self.by_hostname.get(host, ()) if pod.pod.dns_name == f"{host}.{name}"
        )
        pods = [pod for pod in named if service.service.selects(pod.pod)]
        return Record(service, pods, is_of_service=False) if pods else None


def _service(document: Document) -> PlannedService:
    for port in document.spec["ports"].items():
        port["port"].number(0)
    name = document.name
    service = _parsed(document, kubernetes.parse_service)
    service = service._replace(name=name, selector=document.spec["selector"].strings())
    edit = SetField(document.spec["publishNotReadyAddresses"], True)
    return PlannedService(service, document.root, edit)


def _parsed(document: Document, parse: Callable[[Any], Parsed]) -> Parsed:
    try:
        return parse(without_nulls(document.root.value))
    except (LookupError, TypeError, AttributeError, ValueError):
        raise BadInput(
            f"Cannot read {document.root.place}: {document.title} does not have the form of a "
            f"{document.kind}."
        ) from None
