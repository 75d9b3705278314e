"""The fields of Pods, Services, EndpointSlices and NetworkPolicies that decide who reaches whom."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from netdiag.core.errors import BadInput
from netdiag.engine.host.answers import Unknown
from netdiag.engine.resolution.endpoints import checked_host

Parsed = TypeVar("Parsed")
NAMESPACE_LABEL, DNS_PORT = "kubernetes.io/metadata.name", 53


class Pod(NamedTuple):
    name: str
    namespace: str
    labels: Mapping[str, str]
    hostname: str  # spec.hostname, which may be empty
    subdomain: str
    address: str
    phase: str
    is_ready: bool
    uses_host_network: bool
    dns_policy: str
    owner: str  # as kubectl names it, such as job/bert
    words: str  # of its commands and variables, which may name other pods
    is_being_deleted: bool = False


class Service(NamedTuple):
    name: str
    is_headless: bool
    selector: Mapping[str, str]
    publishes_unready: bool

    def selects(self, pod: Pod) -> bool:
        return bool(self.selector) and self.selector.items() <= pod.labels.items()


class EndpointSlice(NamedTuple):
    service: str
    addresses: tuple[str, ...]  # those that DNS publishes


class LabelSelector(NamedTuple):
    labels: Mapping[str, str]
    expressions: tuple[tuple[str, str, tuple[str, ...]], ...]

    def selects(self, labels: Mapping[str, str]) -> bool:
        def holds(key: str, operator: str, values: tuple[str, ...]) -> bool:
            is_met = (
                key in labels
                if operator.endswith(("Exists", "Exist"))
                else labels.get(key) in values
            )
            return is_met == (operator in ("In", "Exists"))

        return self.labels.items() <= labels.items() and all(
            holds(*one) for one in self.expressions
        )


class Peer(NamedTuple):
    """With neither selector it is a block of addresses, which netdiag takes to admit anyone."""

    pods: LabelSelector | None
    namespaces: LabelSelector | None

    def may_admit(self, own_namespace: str, namespace: str, labels: Mapping[str, str]) -> bool:
        if self.pods and not self.pods.selects(labels):
            return False
        if self.namespaces is None:
            return self.pods is None or namespace == own_namespace
        # Every namespace has this label. Its others are not read, and may match.
        known = LabelSelector(
            {key: value for key, value in self.namespaces.labels.items() if key == NAMESPACE_LABEL},
            tuple(one for one in self.namespaces.expressions if one[0] == NAMESPACE_LABEL),
        )
        return known.selects({NAMESPACE_LABEL: namespace})


class PolicyRule(NamedTuple):
    peers: tuple[Peer, ...]  # with none, it admits anyone
    has_all_ports: bool
    has_dns_port: bool


class Policy(NamedTuple):
    name: str
    pods: LabelSelector
    rules: Mapping[str, tuple[PolicyRule, ...]]  # by each of its policyTypes


class Objects(NamedTuple):
    pods: tuple[Pod, ...]
    services: tuple[Service, ...] | Unknown
    slices: tuple[EndpointSlice, ...] | Unknown
    policies: tuple[Policy, ...] | Unknown


def parse_list(document: Any, parse: Callable[[Any], Parsed]) -> tuple[Parsed, ...] | Unknown:
    if isinstance(document, Unknown):
        return document
    try:
        return tuple(map(parse, document["items"]))
    except (LookupError, TypeError, AttributeError, ValueError, BadInput):
        return Unknown("kubectl's output does not have the expected form")


def _texts(mapping: Any) -> dict[str, str]:
    return {str(key): str(value) for key, value in (mapping or {}).items()}


def parse_pod(item: Any) -> Pod:
    metadata, spec, status = item["metadata"], item["spec"], item.get("status", {})
    owners = (f"{one['kind'].lower()}/{one['name']}" for one in metadata.get("ownerReferences", ()))
    words = (
        str(word)
        for container in spec["containers"]
        for word in (
            *container.get("command", ()),
            *container.get("args", ()),
            *(variable.get("value", "") for variable in container.get("env", ())),
        )
    )
    conditions = {one["type"]: one["status"] for one in status.get("conditions", ())}
    return Pod(
        name=checked_host(str(metadata["name"])),
        namespace=str(metadata["namespace"]),
        labels=_texts(metadata.get("labels")),
        hostname=str(spec.get("hostname", "")),
        subdomain=str(spec.get("subdomain", "")),
        address=str(status.get("podIP", "")),
        phase=str(status.get("phase", "")),
        is_ready=conditions.get("Ready") == "True",
        uses_host_network=bool(spec.get("hostNetwork")),
        dns_policy=str(spec.get("dnsPolicy", "ClusterFirst")),
        owner=next(owners, f"pod/{metadata['name']}"),
        words=" ".join(words),
        is_being_deleted=bool(metadata.get("deletionTimestamp")),
    )


def parse_service(item: Any) -> Service:
    spec = item["spec"]
    return Service(
        name=str(item["metadata"]["name"]),
        is_headless=spec.get("clusterIP") == "None",
        selector=_texts(spec.get("selector")),
        publishes_unready=bool(spec.get("publishNotReadyAddresses")),
    )


def parse_slice(item: Any) -> EndpointSlice:
    endpoints = item.get("endpoints") or ()
    ready = (one for one in endpoints if one.get("conditions", {}).get("ready") is not False)
    return EndpointSlice(
        _texts(item["metadata"].get("labels")).get("kubernetes.io/service-name", ""),
        tuple(str(address) for one in ready for address in one["addresses"]),
    )


def _selector(item: Any) -> LabelSelector:
    expressions = (
        (str(one["key"]), str(one["operator"]), tuple(map(str, one.get("values", ()))))
        for one in item.get("matchExpressions", ())
    )
    return LabelSelector(_texts(item.get("matchLabels")), tuple(expressions))


def _peer(item: Any) -> Peer:
    pods, namespaces = item.get("podSelector"), item.get("namespaceSelector")
    return Peer(
        None if pods is None else _selector(pods),
        None if namespaces is None else _selector(namespaces),
    )


def _may_be_for_dns(port: Any) -> bool:
    first = port.get("port", DNS_PORT)
    if port.get("protocol") != "UDP":
        return False
    return isinstance(first, str) or bool(first <= DNS_PORT <= port.get("endPort", first))


def _rule(item: Any) -> PolicyRule:
    peers, ports = item.get("from") or item.get("to") or (), item.get("ports")
    has_all_ports = not ports or any(
        port.get("protocol", "TCP") == "TCP"
        and ("port" not in port or port.get("endPort", 0) > 60000)
        for port in ports
    )
    has_dns_port = not ports or any(map(_may_be_for_dns, ports))
    return PolicyRule(tuple(map(_peer, peers)), has_all_ports, has_dns_port)


def parse_policy(item: Any) -> Policy:
    spec = item["spec"]
    rules = {
        str(kind): tuple(map(_rule, spec.get(kind.lower(), ()))) for kind in spec["policyTypes"]
    }
    return Policy(str(item["metadata"]["name"]), _selector(spec.get("podSelector", {})), rules)
