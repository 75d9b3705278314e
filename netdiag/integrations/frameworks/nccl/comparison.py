"""The differences between nodes that no NCCL job survives: its version, and its transport."""

from collections.abc import Iterator, Sequence

from netdiag.core import causes, fixes, values
from netdiag.core.evidence import ONLY_STRICT_STOPS_IT, Assumption, weighed
from netdiag.core.findings import Finding, FindingKind
from netdiag.facts.node_facts import NodeFacts, Trait, names
from netdiag.integrations.frameworks.nccl.transport import IB, LIBFABRIC, SOCKET
from netdiag.integrations.frameworks.nccl.version import has_conflict

# These are the names of the traits that are compared here.
VERSION = "NCCL's version"
TRANSPORT = "NCCL's transport"
LINK_LAYERS = "the link layers of NCCL's ports"
TRANSPORT_WORDS = {SOCKET: "TCP sockets", IB: "RDMA", LIBFABRIC: "EFA"}
VALUES_SHOWN = 4

VERSIONS_DIFFER = FindingKind(
    "nccl-versions-differ",
    "the nodes have different versions of NCCL",
    "All ranks of a job need the very same version of NCCL, down to its last number. Otherwise "
    "the job stops with an error or hangs while it starts, often without a message.",
    "Install the same version of NCCL on every node, or run one image on all of them.",
    cause=causes.MISMATCH,
    rests_on=(values.SIZE, values.FRAMEWORK, values.HOST),
)
TRANSPORTS_DIFFER = FindingKind(
    "nccl-transports-differ",
    "NCCL would choose transports that cannot talk to each other",
    "Each NCCL process chooses its transport alone. A node that falls back on sockets cannot "
    "connect to one that uses RDMA, and InfiniBand cannot connect to RoCE. The job fails when its "
    "ranks first connect.",
    "Repair the node that differs, or leave it out. With NCCL_IB_DISABLE=1 on every node, the job "
    "runs over sockets, though more slowly.",
    cause=causes.MISMATCH,
    rests_on=(values.SIZE, values.FRAMEWORK, values.HOST, values.TRANSPORT),
)
LOADS_THAT_VERSION = Assumption(
    "the job loads these versions, and that they cannot work together", ONLY_STRICT_STOPS_IT
)
HAS_THE_DRIVER = Assumption(
    "libibverbs has a driver for the RDMA devices, though /etc/libibverbs.d names none",
    ONLY_STRICT_STOPS_IT,
)

Groups = dict[str, list[tuple[NodeFacts, Trait]]]


def compare_nodes(nodes: Sequence[NodeFacts]) -> Iterator[Finding]:
    yield from _compare_versions(nodes)
    yield from _compare_transports(nodes)


def _by_value(nodes: Sequence[NodeFacts], trait_name: str) -> Groups:
    """The nodes that have the trait, by its value, with the commonest value first."""
    groups: Groups = {}
    for node in nodes:
        for trait in node.traits:
            if trait.name == trait_name:
                groups.setdefault(trait.value, []).append((node, trait))
    return dict(sorted(groups.items(), key=lambda item: -len(item[1])))


def _compare_versions(nodes: Sequence[NodeFacts]) -> Iterator[Finding]:
    groups = _by_value(nodes, VERSION)
    if len(groups) < 2:
        return
    is_fatal = has_conflict(value for value, group in groups.items() if _is_sure(group))
    summary = (
        f"NCCL's version is {_differences(groups)}, so the job would fail or hang as it starts"
    )
    yield _finding(VERSIONS_DIFFER, summary, groups, None if is_fatal else LOADS_THAT_VERSION)


def _compare_transports(nodes: Sequence[NodeFacts]) -> Iterator[Finding]:
    groups = _by_value(nodes, TRANSPORT)
    if len(groups) < 2:
        groups = _by_value(nodes, LINK_LAYERS)
        # Nodes that have both kinds of port may get by with the kind that they share.
        groups = {value: group for value, group in groups.items() if " and " not in value}
    if len(groups) < 2:
        return
    is_fatal = sum(map(_is_sure, groups.values())) > 1
    groups = {TRANSPORT_WORDS.get(value, value): group for value, group in groups.items()}
    summary = f"NCCL would use {_differences(groups)}, so those nodes could not connect"
    yield _finding(TRANSPORTS_DIFFER, summary, groups, None if is_fatal else HAS_THE_DRIVER)


def _is_sure(group: list[tuple[NodeFacts, Trait]]) -> bool:
    return any(not trait.is_guess for _, trait in group)


def _differences(groups: Groups) -> str:
    clauses = [f"{value} on {names(node for node, _ in group)}" for value, group in groups.items()]
    usual, *others = clauses[:VALUES_SHOWN]
    return f"{' and '.join(others)}, but {usual}"


def _finding(kind: FindingKind, summary: str, groups: Groups, doubt: Assumption | None) -> Finding:
    evidence = []
    for value, group in reversed(groups.items()):
        node, trait = group[0]
        evidence.append(f"on {node.name}, it is {value}, {trait.reason}".removesuffix(", "))
    finding = kind.found("error", summary, evidence, fixes.step(kind.remedy))
    return weighed(finding, [doubt]) if doubt else finding
