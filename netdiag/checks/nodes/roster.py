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
    return f"{node.min_nodes}" + (f":{node.max_nodes}" if node.max_nodes != node.min_nodes else "")


def absent(record: MeetingRecord) -> str:
    """By name where the hosts are known, else by rank, else by count."""
    nodes, count = record.nodes, record.min_nodes - len(record.nodes)
    if record.hosts and all(node.listed_as for node in nodes):
        present = {node.listed_as for node in nodes}
        if hosts := [host for host in record.hosts if host not in present]:
            return named(hosts, 8)
    if nodes and all(node.rank is not None for node in nodes):
        taken = {node.rank for node in nodes}
        if ranks := [str(rank) for rank in range(record.min_nodes) if rank not in taken]:
            return f"rank {named(ranks, 8).strip('[]')}"
    return counted(count, "node")


def shortfall(record: MeetingRecord) -> str | None:
    """Why the job may never be whole, where its settings show that."""
    if is_written_as_loopback(record.endpoint.rpartition(":")[0].strip("[]")):
        return f"at {record.endpoint}, only nodes on this host can meet"
    return record.caveat or None


def check_roster(record: MeetingRecord) -> Iterator[Finding]:
    nodes = record.nodes
    doubts = [*assumptions_in(nodes), NODE_STAYS_AWAY] if record.may_run_anyway else []
    leaders = [node for node in nodes if node.leads]
    sizes = grouped(nodes, size_words)
    ranks = grouped((node for node in nodes if node.rank is not None), lambda node: node.rank)
    wrong = {
        r: group
        for r, group in ranks.items()
        if len(group) > 1 or (group[0].rank or 0) >= record.max_nodes
    }
    goes_by_the_leader = all(node.leader_sets_size for node in nodes) and not is_outvoted(record)
    if len(sizes) > 1 and goes_by_the_leader:
        yield _sizes_differ(sizes)._replace(severity="warning")
    if record.lost:
        yield weighed(lost(named(record.lost), "during the checks, and did not come back"), doubts)
    elif len(sizes) > 1 and not goes_by_the_leader:
        yield _sizes_differ(sizes)
    elif wrong:
        rank, group = next(iter(wrong.items()))
        yield RANKS.found(
            "error",
            f"rank {rank} is claimed by {names(group)}"
            + ("" if len(group) > 1 else f", in a job of {record.max_nodes}"),
            [
                f"rank {rank}: {', '.join(node.name for node in group[:8])}"
                for rank, group in wrong.items()
            ],
            launchers_fixes(RANKS.id),
        )
    elif record.rivals or len({node.machine for node in leaders}) > 1:
        yield TWO_LEADERS.found(
            "error",
            f"{named([*(node.name for node in leaders), *record.rivals])} each believe that they "
            "lead, so the job would split",
            [
                f"the endpoint is {record.endpoint}",
                *(f"{host} holds a meeting of its own" for host in record.rivals),
            ],
            fixes.step("Name one host as the endpoint, and set is_host on no other."),
        )
    elif len(nodes) < record.min_nodes:
        yield weighed(_missing(record), doubts)
    if record.other_version:
        yield versions_differ([f"{VERSION} on the leader", record.other_version])
    elif len(versions := grouped(nodes, lambda node: node.version)) > 1:
        yield versions_differ(
            [f"{version} on {names(group)}" for version, group in versions.items()]
        )


def is_outvoted(record: MeetingRecord) -> bool:
    """The leader's size counts, but by the size on all the others, nobody is missing."""
    count = len(record.nodes)
    others = [node for node in record.nodes if not node.leads]
    return (
        count < record.min_nodes
        and bool(others)
        and all(node.leader_sets_size and node.max_nodes == count for node in others)
    )


def _sizes_differ(sizes: dict[str, list[NodeFacts]]) -> Finding:
    odd = [node for group in sorted(sizes.values(), key=len, reverse=True)[1:] for node in group]
    return SIZES.found(
        "error",
        f"the nodes disagree on the job's size: it is {size_words(odd[0])} on {names(odd)}",
        [f"{size} on {names(group)}" for size, group in sizes.items()],
        launchers_fixes(SIZES.id),
    )


def unpublished_leader(record: MeetingRecord) -> Finding | None:
    """The leader's warning that peers cannot resolve its name, if indeed none of them came."""
    if len(record.nodes) != 1 or record.min_nodes < 2:
        return None
    warnings = record.nodes[0].host_findings
    return next((one for one in warnings if one.id in LEADER_CANNOT_FIND_ITSELF), None)


def _missing(record: MeetingRecord) -> Finding:
    evidence = [f"at {record.endpoint}: {names(record.nodes) or 'nobody'}"]
    evidence += [f"{named(record.departed)} came and left again"] if record.departed else []
    evidence += [f"turned away: {stranger}" for stranger in record.strangers]
    if any(node.leads and node.leader_at and is_loopback(node.leader_at) for node in record.nodes):
        evidence.append(
            "the endpoint resolves to loopback here; any node where it does leads a job of its own"
        )
    advice = "Read the log of a missing node. If it ran, it says why it could not get here."
    if record.is_too_large:
        advice = SPANS_ALLOCATIONS
    if (why := shortfall(record)) and not record.is_too_large:
        advice = f"Check the launch line's number of nodes, its endpoint and any srun. {advice}"
    fix = fixes.step(advice)
    if cause := unpublished_leader(record):
        why, fix = cause.summary, cause.fix
        evidence += cause.evidence
    return MISSING.found(
        "error",
        f"{absent(record)} never came: {len(record.nodes)} of {record.min_nodes} nodes met in "
        f"{record.waited:.0f} s" + (f", and {why}" if why else ""),
        evidence,
        fix,
    )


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
