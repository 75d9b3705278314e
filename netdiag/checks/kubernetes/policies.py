"""Check that the NetworkPolicies let the pods reach each other, and DNS."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from netdiag.checks.kubernetes import kinds
from netdiag.core import fixes
from netdiag.core.findings import Blame, Change
from netdiag.core.text import listed
from netdiag.engine.cluster.kubernetes import DNS_PORT, Objects, Pod, Policy, PolicyRule
from netdiag.engine.host.system import known
from netdiag.engine.resolution.ranges import named

INGRESS, EGRESS = "Ingress", "Egress"
TO_DNS = {"ports": [{"protocol": protocol, "port": DNS_PORT} for protocol in ("UDP", "TCP")]}


class _Block(NamedTuple):
    """A policy that blocks the traffic of some pods in one direction."""

    policy: Policy
    direction: str
    pods: list[Pod]


def check_policies(
    objects: Objects, have_dials_failed: bool, is_dns_silent: bool
) -> Iterator[Blame]:
    # No policy governs a pod with hostNetwork.
    pods = [pod for pod in objects.pods if not pod.uses_host_network]
    policies = known(objects.policies)
    peer_blocks: list[_Block] = []
    dns_blocks: list[_Block] = []
    for position, pod in enumerate(pods):
        # Each pod is checked against its two neighbours in the list, and not against all pods.
        for peer in (pods[position - 1], pods[(position + 1) % len(pods)]):
            if peer is not pod:
                admits_peer = partial(_admits, pod, peer)
                peer_blocks += _blocks(policies, pod, INGRESS, admits_peer)
                peer_blocks += _blocks(policies, pod, EGRESS, admits_peer)
        dns_blocks += _blocks(policies, pod, EGRESS, _may_reach_dns)
    if peer_blocks:
        yield _between_pods(pods, _merged(peer_blocks), have_dials_failed)
    if dns_blocks:
        yield _without_dns(pods, _merged(dns_blocks), is_dns_silent)


def _blocks(
    policies: Sequence[Policy], pod: Pod, direction: str, allows: Callable[[PolicyRule], bool]
) -> list[_Block]:
    """A block for each policy that governs the pod, unless a rule of one allows the traffic."""
    governing = [p for p in policies if direction in p.rules and p.pods.selects(pod.labels)]
    if any(allows(rule) for policy in governing for rule in policy.rules[direction]):
        return []
    return [_Block(policy, direction, [pod]) for policy in governing]


def _merged(blocks: list[_Block]) -> list[_Block]:
    """Merge the blocks into one for each policy and direction."""
    merged: dict[tuple[str, str], _Block] = {}
    for block in blocks:
        key = (block.policy.name, block.direction)
        if key not in merged:
            merged[key] = _Block(block.policy, block.direction, [])
        merged[key].pods.extend(block.pods)
    return list(merged.values())


def _admits(pod: Pod, peer: Pod, rule: PolicyRule) -> bool:
    """Whether a rule that governs `pod` allows all ports to or from `peer`."""
    if not rule.has_all_ports:
        return False
    if not rule.peers:
        return True
    return any(
        allowed.may_admit(pod.namespace, peer.namespace, peer.labels) for allowed in rule.peers
    )


def _may_reach_dns(rule: PolicyRule) -> bool:
    if not rule.has_dns_port:
        return False
    if not rule.peers:
        return True
    # netdiag does not know where DNS runs, but it is not among the pods of the job's namespace.
    # So any block of addresses, and any namespace selector, may include it.
    return any(peer.pods is None or peer.namespaces is not None for peer in rule.peers)


def _policy_names(blocks: list[_Block]) -> str:
    return listed(f"networkpolicy/{block.policy.name}" for block in blocks)


def _pod_names(blocks: list[_Block]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(pod.name for block in blocks for pod in block.pods))


def _further_policy(pods: Sequence[Pod], block: _Block, purpose: str, rule: object) -> Change:
    """A policy with `rule`, which lifts a block."""
    policy = block.policy
    # The new policy selects only pods that the old one isolates, since it would isolate any others.
    selector: dict[str, object] = {
        "matchLabels": {**kinds.shared_labels(pods), **policy.pods.labels}
    }
    if policy.pods.expressions:
        selector["matchExpressions"] = [
            {"key": key, "operator": operator, "values": list(values)}
            for key, operator, values in policy.pods.expressions
        ]
    _, _, owner_name = pods[0].owner.partition("/")
    document = {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": f"allow-{owner_name}-{purpose}-{policy.name}"},
        "spec": {
            "podSelector": selector,
            "policyTypes": [block.direction],
            block.direction.lower(): [rule],
        },
    }
    return Change("new", "", document)


def _commands(pods: Sequence[Pod], changes: Sequence[Change]) -> list[str]:
    return [kinds.apply(pods[0].namespace, change.value) for change in changes]


def _between_pods(pods: Sequence[Pod], blocks: list[_Block], have_dials_failed: bool) -> Blame:
    isolated = _pod_names(blocks)
    peers = [{"podSelector": {"matchLabels": kinds.shared_labels(pods)}}]
    changes: list[Change] = []
    evidence: list[str] = []
    for block in blocks:
        field = block.direction.lower()
        rule = {"from": peers} if block.direction == INGRESS else {"to": peers}
        changes.append(_further_policy(pods, block, field, rule))
        evidence.append(
            f"networkpolicy/{block.policy.name}: spec.{field} has no rule for all ports of the "
            "other pods"
        )
    finding = kinds.POLICY.found(
        "error" if have_dials_failed else "warning",
        f"{_policy_names(blocks)} does not allow all traffic between {named(isolated)} and the "
        "other pods",
        evidence,
        fixes.step("Allow the pods to reach each other:", *_commands(pods, changes)),
    )
    return Blame(finding, isolated, tuple(changes))


def _without_dns(pods: Sequence[Pod], blocks: list[_Block], is_dns_silent: bool) -> Blame:
    isolated = _pod_names(blocks)
    changes = [_further_policy(pods, block, "dns", TO_DNS) for block in blocks]
    finding = kinds.POLICY_WITHOUT_DNS.found(
        "error" if is_dns_silent else "warning",
        f"{_policy_names(blocks)} does not let {named(isolated)} reach DNS, so no name would "
        "resolve there",
        [
            f"networkpolicy/{block.policy.name}: spec.egress has no rule for port {DNS_PORT}"
            for block in blocks
        ],
        fixes.step("Allow the pods to reach DNS:", *_commands(pods, changes)),
    )
    return Blame(finding, isolated, tuple(changes))
