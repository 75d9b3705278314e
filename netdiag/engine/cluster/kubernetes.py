"""The fields of Pods, Services, EndpointSlices and NetworkPolicies that decide who reaches whom."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from netdiag.core.errors import BadInput
from netdiag.engine.cluster.pod_details import PodDetails, parse_details
from netdiag.engine.host.answers import Unknown
from netdiag.engine.resolution.endpoints import checked_host

Parsed = TypeVar("Parsed")
NAMESPACE_LABEL = "kubernetes.io/metadata.name"
DNS_PORT = 53


class Pod(NamedTuple):
    name: str
    namespace: str
    labels: Mapping[str, str]
    # This is spec.hostname, which may be empty.
    hostname: str
    subdomain: str
    address: str
    phase: str
    is_ready: bool
    uses_host_network: bool
    dns_policy: str
    # The owner is written as kubectl names it, such as job/bert.
    owner: str
    # These are the words of the pod's commands and variables, which may name other pods.
    words: str
    is_being_deleted: bool = False
    details: PodDetails = PodDetails()
    # The next three are worked out from the containers' commands. This one runs the job.
    container: str = ""
    # The job meets at this host, which that variable or launcher gives.
    endpoint: str = ""
    endpoint_origin: str = ""

    @property
    def dns_name(self) -> str:
        """The name that the pod asks for within its namespace, or "" if it asks for none."""
        return f"{self.hostname}.{self.subdomain}" if self.hostname and self.subdomain else ""


class Service(NamedTuple):
    name: str
    is_headless: bool
    selector: Mapping[str, str]
    publishes_unready: bool
    # Each pair is a TCP port of the Service, and the port or the port's name that it leads to.
    ports: tuple[tuple[int, int | str], ...] = ()

    def selects(self, pod: Pod) -> bool:
        return bool(self.selector) and self.selector.items() <= pod.labels.items()


class EndpointSlice(NamedTuple):
    service: str
    # DNS publishes these addresses.
    addresses: tuple[str, ...]
    # These are the hostnames of all its endpoints, whether they are ready or not.
    hostnames: tuple[str, ...] = ()


class LabelSelector(NamedTuple):
    labels: Mapping[str, str]
    expressions: tuple[tuple[str, str, tuple[str, ...]], ...]

    def selects(self, labels: Mapping[str, str]) -> bool:
        if not self.labels.items() <= labels.items():
            return False
        return all(
            _expression_holds(labels, key, operator, values)
            for key, operator, values in self.expressions
        )


def _expression_holds(
    labels: Mapping[str, str], key: str, operator: str, values: tuple[str, ...]
) -> bool:
    """Evaluate one of matchExpressions, whose operator is In, NotIn, Exists or DoesNotExist."""
    is_about_presence = operator.endswith(("Exists", "Exist"))
    matches = key in labels if is_about_presence else labels.get(key) in values
    if operator in ("In", "Exists"):
        return matches
    return not matches


class Peer(NamedTuple):
    """An entry of a rule's `from` or `to`.

    With neither selector it is a block of addresses, which netdiag takes to admit anyone.
    """

    pods: LabelSelector | None
    namespaces: LabelSelector | None

    def may_admit(self, own_namespace: str, namespace: str, labels: Mapping[str, str]) -> bool:
        if self.pods and not self.pods.selects(labels):
            return False
        if self.namespaces is None:
            return self.pods is None or namespace == own_namespace
        # Every namespace has this label. netdiag reads no others, so it assumes that they match.
        known = LabelSelector(
            {key: value for key, value in self.namespaces.labels.items() if key == NAMESPACE_LABEL},
            tuple(
                (key, operator, values)
                for key, operator, values in self.namespaces.expressions
                if key == NAMESPACE_LABEL
            ),
        )
        return known.selects({NAMESPACE_LABEL: namespace})


class PolicyRule(NamedTuple):
    # A rule with no peers admits anyone.
    peers: tuple[Peer, ...]
    has_all_ports: bool
    has_dns_port: bool


class Policy(NamedTuple):
    name: str
    pods: LabelSelector
    # The keys are the policy's policyTypes.
    rules: Mapping[str, tuple[PolicyRule, ...]]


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


def _string_map(mapping: Any) -> dict[str, str]:
    return {str(key): str(value) for key, value in (mapping or {}).items()}


def _words_in_containers(spec: Any) -> Iterator[str]:
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        yield from map(str, container.get("command", ()))
        yield from map(str, container.get("args", ()))
        for variable in container.get("env", ()):
            yield str(variable.get("value", ""))


def _owner(metadata: Any) -> str:
    references = metadata.get("ownerReferences", ())
    owners = (f"{owner['kind'].lower()}/{owner['name']}" for owner in references)
    return next(owners, f"pod/{metadata['name']}")


def parse_pod(item: Any) -> Pod:
    metadata = item["metadata"]
    spec = item["spec"]
    status = item.get("status", {})
    conditions = {entry["type"]: entry["status"] for entry in status.get("conditions", ())}
    return Pod(
        name=checked_host(str(metadata["name"])),
        namespace=str(metadata["namespace"]),
        labels=_string_map(metadata.get("labels")),
        hostname=str(spec.get("hostname", "")),
        subdomain=str(spec.get("subdomain", "")),
        address=str(status.get("podIP", "")),
        phase=str(status.get("phase", "")),
        is_ready=conditions.get("Ready") == "True",
        uses_host_network=bool(spec.get("hostNetwork")),
        dns_policy=str(spec.get("dnsPolicy", "ClusterFirst")),
        owner=_owner(metadata),
        words=" ".join(_words_in_containers(spec)),
        is_being_deleted=bool(metadata.get("deletionTimestamp")),
        details=parse_details(item),
    )


def parse_service(item: Any) -> Service:
    spec = item["spec"]
    tcp_ports = (port for port in spec.get("ports", ()) if port.get("protocol", "TCP") == "TCP")
    return Service(
        name=str(item["metadata"]["name"]),
        is_headless=spec.get("clusterIP") == "None",
        selector=_string_map(spec.get("selector")),
        publishes_unready=bool(spec.get("publishNotReadyAddresses")),
        ports=tuple((port["port"], port.get("targetPort", port["port"])) for port in tcp_ports),
    )


def parse_slice(item: Any) -> EndpointSlice:
    addresses: list[str] = []
    hostnames: list[str] = []
    for endpoint in item.get("endpoints") or ():
        if "hostname" in endpoint:
            hostnames.append(str(endpoint["hostname"]))
        # An endpoint that does not say whether it is ready counts as ready.
        if endpoint.get("conditions", {}).get("ready") is not False:
            addresses.extend(map(str, endpoint["addresses"]))
    labels = _string_map(item["metadata"].get("labels"))
    service = labels.get("kubernetes.io/service-name", "")
    return EndpointSlice(service, tuple(addresses), tuple(hostnames))


def _selector(item: Any) -> LabelSelector:
    expressions = (
        (str(entry["key"]), str(entry["operator"]), tuple(map(str, entry.get("values", ()))))
        for entry in item.get("matchExpressions", ())
    )
    return LabelSelector(_string_map(item.get("matchLabels")), tuple(expressions))


def _peer(item: Any) -> Peer:
    pods = item.get("podSelector")
    namespaces = item.get("namespaceSelector")
    return Peer(
        None if pods is None else _selector(pods),
        None if namespaces is None else _selector(namespaces),
    )


def _may_be_for_dns(port: Any) -> bool:
    first = port.get("port", DNS_PORT)
    if port.get("protocol") != "UDP":
        return False
    if isinstance(first, str):
        return True  # A named port may stand for any number.
    return bool(first <= DNS_PORT <= port.get("endPort", first))


def _covers_all_tcp_ports(port: Any) -> bool:
    """Whether the entry is for TCP, and names no port or a range that ends above 60000."""
    if port.get("protocol", "TCP") != "TCP":
        return False
    return "port" not in port or port.get("endPort", 0) > 60000


def _rule(item: Any) -> PolicyRule:
    peers = item.get("from") or item.get("to") or ()
    ports = item.get("ports")
    has_all_ports = not ports or any(map(_covers_all_tcp_ports, ports))
    has_dns_port = not ports or any(map(_may_be_for_dns, ports))
    return PolicyRule(tuple(map(_peer, peers)), has_all_ports, has_dns_port)


def parse_policy(item: Any) -> Policy:
    spec = item["spec"]
    # The API server fills in the types, which a manifest may leave out.
    usual_kinds = ("Ingress", "Egress") if spec.get("egress") else ("Ingress",)
    kinds = spec.get("policyTypes") or usual_kinds
    rules = {str(kind): tuple(map(_rule, spec.get(kind.lower(), ()))) for kind in kinds}
    return Policy(str(item["metadata"]["name"]), _selector(spec.get("podSelector", {})), rules)
