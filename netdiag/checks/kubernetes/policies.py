"""Do the NetworkPolicies let the pods reach each other, and DNS?"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from netdiag.checks.kubernetes import kinds
from netdiag.core import fixes
from netdiag.core.findings import Blame
from netdiag.core.text import listed
from netdiag.engine.cluster.kubernetes import DNS_PORT, Objects, Pod, Policy, PolicyRule
from netdiag.engine.host.system import known
from netdiag.engine.resolution.ranges import named

INGRESS, EGRESS = "Ingress", "Egress"
TO_DNS = {"ports": [{"protocol": protocol, "port": DNS_PORT} for protocol in ("UDP", "TCP")]}

# By a policy's name and a direction: the policy, and the pods that it isolates.
Isolation = dict[tuple[str, str], tuple[Policy, list[Pod]]]


def check_policies(
    objects: Objects, have_dials_failed: bool, is_dns_silent: bool
) -> Iterator[Blame]:
    pods = [pod for pod in objects.pods if not pod.uses_host_network]  # which no policy governs
    policies = known(objects.policies)
    from_peers: Isolation = {}
    from_dns: Isolation = {}

    def note(
        found: Isolation, pod: Pod, direction: str, allows: Callable[[PolicyRule], bool]
    ) -> None:
        own = [one for one in policies if direction in one.rules and one.pods.selects(pod.labels)]
        if not any(allows(rule) for policy in own for rule in policy.rules[direction]):
            for policy in own:
                found.setdefault((policy.name, direction), (policy, []))[1].append(pod)

    for position, pod in enumerate(pods):
        for peer in (pods[position - 1], pods[(position + 1) % len(pods)]):
            if peer is not pod:
                note(from_peers, pod, INGRESS, partial(_admits, pod, peer))
                note(from_peers, pod, EGRESS, partial(_admits, pod, peer))
        note(from_dns, pod, EGRESS, _may_reach_dns)
    if from_peers:
        yield _between_pods(pods, from_peers, have_dials_failed)
    if from_dns:
        yield _without_dns(pods, from_dns, is_dns_silent)


def _admits(pod: Pod, peer: Pod, rule: PolicyRule) -> bool:
    admitted = (one.may_admit(pod.namespace, peer.namespace, peer.labels) for one in rule.peers)
    return rule.has_all_ports and (not rule.peers or any(admitted))


def _may_reach_dns(rule: PolicyRule) -> bool:
    """Where DNS runs is not known, but it is not among the pods of the job's namespace."""
    leaves = any(peer.pods is None or peer.namespaces is not None for peer in rule.peers)
    return rule.has_dns_port and (leaves or not rule.peers)


def _names(isolation: Isolation) -> tuple[str, tuple[str, ...]]:
    policies = listed(f"networkpolicy/{name}" for name, _ in isolation)
    return policies, tuple({pod.name: None for _, pods in isolation.values() for pod in pods})


def _allowing(pods: Sequence[Pod], policy: Policy, name: str, direction: str, rule: object) -> str:
    """It selects only pods that the policy isolates already, since it would isolate any others."""
    selector: dict[str, object] = {
        "matchLabels": {**kinds.shared_labels(pods), **policy.pods.labels}
    }
    if policy.pods.expressions:
        selector["matchExpressions"] = [
            {"key": key, "operator": operator, "values": values}
            for key, operator, values in policy.pods.expressions
        ]
    spec = {"podSelector": selector, "policyTypes": [direction], direction.lower(): [rule]}
    metadata = {"name": f"allow-{pods[0].owner.partition('/')[2]}-{name}-{policy.name}"}
    document = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata}
    return kinds.apply(pods[0].namespace, {**document, "spec": spec})


def _between_pods(pods: Sequence[Pod], isolation: Isolation, is_seen: bool) -> Blame:
    policies, isolated = _names(isolation)
    peers = [{"podSelector": {"matchLabels": kinds.shared_labels(pods)}}]
    commands, evidence = [], []
    for (name, direction), (policy, _) in isolation.items():
        rule = {"from" if direction == INGRESS else "to": peers}
        commands.append(_allowing(pods, policy, direction.lower(), direction, rule))
        evidence.append(
            f"networkpolicy/{name}: spec.{direction.lower()} has no rule for all ports of the "
            "other pods"
        )
    finding = kinds.POLICY.found(
        "error" if is_seen else "warning",
        f"{policies} does not allow all traffic between {named(isolated)} and the other pods",
        evidence,
        fixes.step("Allow the pods to reach each other:", *commands),
    )
    return Blame(finding, isolated)


def _without_dns(pods: Sequence[Pod], isolation: Isolation, is_seen: bool) -> Blame:
    policies, isolated = _names(isolation)
    commands = (_allowing(pods, policy, "dns", EGRESS, TO_DNS) for policy, _ in isolation.values())
    finding = kinds.POLICY_WITHOUT_DNS.found(
        "error" if is_seen else "warning",
        f"{policies} does not let {named(isolated)} reach DNS, so no name would resolve there",
        (
            f"networkpolicy/{name}: spec.egress has no rule for port {DNS_PORT}"
            for name, _ in isolation
        ),
        fixes.step("Allow the pods to reach DNS:", *commands),
    )
    return Blame(finding, isolated)
