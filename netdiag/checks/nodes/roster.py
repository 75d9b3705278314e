"""Did the right nodes come, and do they agree on the job?"""

from collections.abc import Iterable, Iterator

from netdiag.core import causes, fixes, values
from netdiag.core.evidence import Assumption, weighed
from netdiag.core.findings import Finding, FindingKind
from netdiag.core.text import counted, listed
from netdiag.core.version import VERSION
from netdiag.engine.host.addresses import is_loopback
from netdiag.engine.resolution.own_names import is_written_as_loopback
from netdiag.engine.resolution.ranges import named
from netdiag.facts.node_facts import MeetingRecord, NodeFacts, assumptions_in, grouped, names
from netdiag.integrations.launchers.catalog import launchers_fixes

LEADER_CANNOT_FIND_ITSELF = ("own-name-not-in-dns", "own-name-stale")
SPANS_ALLOCATIONS = (
    "Ask the scheduler for as many nodes as the launch line names. If the others come from another "
    "allocation, give netdiag --nodes, and it waits for them."
)
NODE_STAYS_AWAY = Assumption(
    "the missing node runs preflight too, and that the job would give up on it by now",
    "--port and --timeout state that",
)
MISSING = FindingKind(
    "nodes-missing",
    "not all nodes came",
    "Too few nodes had joined when the deadline passed. The others were not "
    "started, have died, or cannot reach the leader. A node that runs but cannot "
    "get through says why in its own log.",
    "Read the missing node's log, or look at why the scheduler has not started it.",
    cause=causes.MISSING,
    caused_by=LEADER_CANNOT_FIND_ITSELF,
)
LOST = FindingKind(
    "node-lost",
    "a node went away during the checks",
    "A node that had joined, or the leader, closed its connection before the verdict and did not "
    "come back. It was killed, its host went down, or the network between them failed. A node that "
    "loses its leader starts the job unchecked, because the others may have started.",
    "Read that node's log, and start the job again.",
    cause=causes.MISSING,
    caused_by=LEADER_CANNOT_FIND_ITSELF,
)
TWO_LEADERS = FindingKind(
    "two-leaders",
    "more than one node believes that it leads",
    "More than one node has rank 0, has `is_host` set, or takes the endpoint for "
    "itself, as happens with `localhost` or a name on 127.0.1.1. Each of them "
    "starts a store, and waits there for the others.",
    "Give every node the same endpoint, one that names a single host, and only that host rank 0.",
    cause=causes.MISMATCH,
)
SIZES = FindingKind(
    "job-size-differs",
    "the nodes disagree on the job's size",
    "The nodes were started with different numbers of nodes. Those that expect more wait for ever, "
    "or the ranks do not add up.",
    "Pass the same number on every node.",
    cause=causes.MISMATCH,
    why_the_job_runs="This launcher goes by the size that rank 0 was given, but it may wait five "
    "minutes for a missing node when the job ends.",
)
RANKS = FindingKind(
    "rank-conflict",
    "the nodes' ranks do not fit together",
    "Two nodes claim one rank, or a rank is not below the job's size, so some rank is never taken "
    "and the job waits for it. Often a variable was expanded before `srun`, and so is the same on "
    "every node.",
    "Give each node its own rank, from 0 up.",
    cause=causes.MISMATCH,
)
HOSTNAMES = FindingKind(
    "duplicate-hostname",
    "two machines have the same hostname",
    "torchrun hands out rank 0's name, and each of the namesakes takes that for itself. Libraries "
    "that group ranks by hostname take the machines for one. Cloned images and cut pod names "
    "cause it.",
    "Give each machine a name of its own.",
    cause=causes.MISMATCH,
    why_the_job_runs="The job fails only if one of its libraries groups the ranks by hostname.",
    rests_on=values.OF_THE_ADDRESSES,
)
VERSIONS = FindingKind(
    "netdiag-versions-differ",
    "the nodes run different versions of netdiag",
    "Their images differ, which may go for the job's libraries too. Where the versions cannot talk "
    "to each other, the checks between nodes are not run, and the job starts unchecked.",
    "Install the same version on every node.",
    cause=causes.MISMATCH,
    why_the_job_runs="The job does not depend on netdiag's version.",
)


def size_words(node: NodeFacts) -> str:
    if node.max_nodes == node.min_nodes:
        return f"{node.min_nodes}"
    return f"{node.min_nodes}:{node.max_nodes}"


def describe_missing_nodes(record: MeetingRecord) -> str:
    """Describe the missing nodes: by name if the hosts are known, else by rank, else by count."""
    nodes = record.nodes
    if record.hosts and all(node.listed_as for node in nodes):
        present = {node.listed_as for node in nodes}
        if hosts := [host for host in record.hosts if host not in present]:
            return named(hosts, 8)
    if nodes and all(node.rank is not None for node in nodes):
        taken = {node.rank for node in nodes}
        if ranks := [str(rank) for rank in range(record.min_nodes) if rank not in taken]:
            return f"rank {named(ranks, 8).strip('[]')}"
    return counted(record.min_nodes - len(nodes), "node")


def why_nodes_may_never_come(record: MeetingRecord) -> str | None:
    """The reason, if the job's settings show one, why some of its nodes may never come."""
    host, _, _ = record.endpoint.rpartition(":")
    if is_written_as_loopback(host.strip("[]")):
        return f"at {record.endpoint}, only nodes on this host can meet"
    return record.caveat or None


def check_roster(record: MeetingRecord) -> Iterator[Finding]:
    nodes = record.nodes
    doubts = [*assumptions_in(nodes), NODE_STAYS_AWAY] if record.may_run_anyway else []
    leaders = [node for node in nodes if node.leads]
    nodes_by_size = grouped(nodes, size_words)
    wrong_ranks = _wrong_ranks(record)
    uses_leaders_size = all(node.leader_sets_size for node in nodes) and not is_outvoted(record)
    if len(nodes_by_size) > 1 and uses_leaders_size:
        yield _sizes_differ(nodes_by_size)._replace(severity="warning")
    if record.lost:
        yield weighed(lost(named(record.lost), "during the checks, and did not come back"), doubts)
    elif len(nodes_by_size) > 1 and not uses_leaders_size:
        yield _sizes_differ(nodes_by_size)
    elif wrong_ranks:
        yield _rank_conflict(wrong_ranks, record.max_nodes)
    elif record.rivals or len({node.machine for node in leaders}) > 1:
        yield _two_leaders(record, leaders)
    elif len(nodes) < record.min_nodes:
        yield weighed(_missing(record), doubts)
    yield from _check_versions(record)


def _wrong_ranks(record: MeetingRecord) -> dict[int, list[NodeFacts]]:
    """The ranks that several nodes claim or that are too high for the job, with their nodes."""
    nodes_by_rank: dict[int, list[NodeFacts]] = {}
    for node in record.nodes:
        if node.rank is not None:
            nodes_by_rank.setdefault(node.rank, []).append(node)
    return {
        rank: nodes
        for rank, nodes in nodes_by_rank.items()
        if len(nodes) > 1 or rank >= record.max_nodes
    }


def _rank_conflict(wrong_ranks: dict[int, list[NodeFacts]], max_nodes: int) -> Finding:
    first_rank, claimants = next(iter(wrong_ranks.items()))
    summary = f"rank {first_rank} is claimed by {names(claimants)}"
    if len(claimants) == 1:
        summary += f", in a job of {max_nodes}"
    evidence = [
        f"rank {rank}: {', '.join(node.name for node in nodes[:8])}"
        for rank, nodes in wrong_ranks.items()
    ]
    return RANKS.found("error", summary, evidence, launchers_fixes(RANKS.id))


def _two_leaders(record: MeetingRecord, leaders: list[NodeFacts]) -> Finding:
    leader_names = [*(node.name for node in leaders), *record.rivals]
    return TWO_LEADERS.found(
        "error",
        f"{named(leader_names)} each believe that they lead, so the job would split",
        [
            f"the endpoint is {record.endpoint}",
            *(f"{host} holds a meeting of its own" for host in record.rivals),
        ],
        fixes.step("Name one host as the endpoint, and set is_host on no other."),
    )


def _check_versions(record: MeetingRecord) -> Iterator[Finding]:
    if record.other_version:
        yield versions_differ([f"{VERSION} on the leader", record.other_version])
        return
    nodes_by_version = grouped(record.nodes, lambda node: node.version)
    if len(nodes_by_version) > 1:
        yield versions_differ(
            [f"{version} on {names(nodes)}" for version, nodes in nodes_by_version.items()]
        )


def is_outvoted(record: MeetingRecord) -> bool:
    """Whether nodes are missing by the leader's size, which counts, but by no other node's."""
    count = len(record.nodes)
    others = [node for node in record.nodes if not node.leads]
    return (
        count < record.min_nodes
        and bool(others)
        and all(node.leader_sets_size and node.max_nodes == count for node in others)
    )


def _sizes_differ(nodes_by_size: dict[str, list[NodeFacts]]) -> Finding:
    _, *smaller_groups = sorted(nodes_by_size.values(), key=len, reverse=True)
    odd_nodes = [node for group in smaller_groups for node in group]
    return SIZES.found(
        "error",
        f"the nodes disagree on the job's size: it is {size_words(odd_nodes[0])} on "
        f"{names(odd_nodes)}",
        [f"{size} on {names(group)}" for size, group in nodes_by_size.items()],
        launchers_fixes(SIZES.id),
    )


def unpublished_leader(record: MeetingRecord) -> Finding | None:
    """The leader's warning that peers cannot resolve its name, if indeed none of them came."""
    if len(record.nodes) != 1 or record.min_nodes < 2:
        return None
    for warning in record.nodes[0].host_findings:
        if warning.id in LEADER_CANNOT_FIND_ITSELF:
            return warning
    return None


def _missing(record: MeetingRecord) -> Finding:
    evidence = [f"at {record.endpoint}: {names(record.nodes) or 'nobody'}"]
    if record.departed:
        evidence.append(f"{named(record.departed)} came and left again")
    evidence += [f"turned away: {stranger}" for stranger in record.strangers]
    if any(node.leads and node.leader_at and is_loopback(node.leader_at) for node in record.nodes):
        evidence.append(
            "the endpoint resolves to loopback here; any node where it does leads a job of its own"
        )
    advice = "Read the log of a missing node. If it ran, it says why it could not get here."
    reason = why_nodes_may_never_come(record)
    if record.is_too_large:
        advice = SPANS_ALLOCATIONS
    elif reason:
        advice = f"Check the launch line's number of nodes, its endpoint and any srun. {advice}"
    fix = fixes.step(advice)
    if cause := unpublished_leader(record):
        reason = cause.summary
        fix = cause.fix
        evidence += cause.evidence
    summary = (
        f"{describe_missing_nodes(record)} never came: "
        f"{len(record.nodes)} of {record.min_nodes} nodes met in "
        f"{record.waited:.0f} s"
    )
    if reason:
        summary += f", and {reason}"
    return MISSING.found("error", summary, evidence, fix)


def lost(who: str, when: str) -> Finding:
    return LOST.found(
        "error",
        f"{who} went away {when}",
        ["its connection closed or stopped answering before the checks were done"],
        fixes.step("Read its log, and start the job again."),
    )


def superseded() -> Finding:
    return LOST.found(
        "error",
        "a later run of the same command on this machine has replaced this one",
        ["both came to the leader for the same place in the job"],
        fixes.step("Nothing, unless both were meant to run. Then give each its own --port."),
    )


def versions_differ(evidence: list[str]) -> Finding:
    return VERSIONS.found(
        "warning",
        f"the nodes run different versions of netdiag: {listed(evidence)}",
        evidence,
        fixes.step("Install the same version on every node. To see it:", "netdiag --version"),
    )


def namesakes(nodes: Iterable[NodeFacts]) -> list[list[NodeFacts]]:
    """The groups of nodes that have one hostname, although they are on different machines."""
    groups = grouped(nodes, lambda node: node.hostname.lower()).values()
    return [group for group in groups if len({node.machine for node in group}) > 1]


def duplicate_hostnames(groups: list[list[NodeFacts]], breaks_the_job: bool) -> Finding:
    effect = (
        "so each takes MASTER_ADDR for itself"
        if breaks_the_job
        else "so libraries may take them for one"
    )
    return HOSTNAMES.found(
        "error" if breaks_the_job else "warning",
        f"{len(groups[0])} machines are all called {groups[0][0].hostname}, {effect}",
        [f"{group[0].hostname} is at {listed(node.seen_as for node in group)}" for group in groups],
        launchers_fixes(HOSTNAMES.id),
    )
