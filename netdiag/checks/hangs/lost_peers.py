"""Hangs in which a host or a rank is gone, or the nodes cannot work together at all."""

from collections import Counter
from collections.abc import Iterator

from netdiag.checks.hangs import kinds
from netdiag.checks.hangs.hung_job import Explanation, HungJob, Part, span
from netdiag.checks.hangs.interfaces import wrong_interface
from netdiag.checks.hangs.late_ranks import hosts_of, standings_of
from netdiag.core import causes, fixes
from netdiag.core.causes import CauseKind
from netdiag.core.evidence import Assumption
from netdiag.core.text import listed
from netdiag.engine.resolution.own_names import first_label
from netdiag.engine.resolution.ranges import named
from netdiag.facts.collectives import Rank
from netdiag.facts.views import NodeView, PeerHost
from netdiag.integrations.frameworks.catalog import framework

NO_NEW_FIREWALL = Assumption(
    "no firewall has begun to drop new connections",
    "if the host is gone, ARP fails within ten seconds and settles that",
)


def peer_hosts(job: HungJob) -> list[tuple[Part, PeerHost]]:
    return [(part, peer) for part in job.parts for peer in part.job.peer_hosts]


def doubtful_hosts(job: HungJob) -> list[tuple[Part, PeerHost]]:
    """The peers that no node has heard from, and that have sent no view of their own."""
    up = {peer.address for _, peer in peer_hosts(job) if peer.state == "up"}
    return [
        (part, peer)
        for part, peer in peer_hosts(job)
        if peer.address not in up and not job.node_at(peer.address)
    ]


def check_unreached(job: HungJob) -> Iterator[Explanation]:
    """Report a host that netdiag could not reach, if the job cannot reach it either."""
    if any(part.job.is_progressing for part in job.parts):
        return
    unreached = [node for node in job.nodes if node.unreached and _is_awaited(job, node)]
    if not unreached:
        return
    hostnames = tuple(node.hostname for node in unreached)
    ranks = sorted({member.rank for _, member in job.workers if member.rank is not None})
    waiting = f"ranks {listed(map(str, ranks))} wait" if len(ranks) > 1 else "the job waits"
    answers, it = ("does", "it") if len(hostnames) == 1 else ("do", "them")
    finding = kinds.HOST_GONE.found(
        "error",
        f"{named(hostnames)} {answers} not answer on the network, and {waiting} for {it}",
        [f"{node.hostname}: {node.unreached}" for node in unreached],
        fixes.step(kinds.HOST_GONE.remedy),
    )
    yield Explanation(finding, hosts=hostnames)


def _is_awaited(job: HungJob, node: NodeView) -> bool:
    label = first_label(node.hostname)
    # Each lost peer has its address, and its name if that is known.
    lost = [(peer.address, peer.name) for _, peer in doubtful_hosts(job)]
    for part in job.parts:
        if gathering := part.job.gathering:
            has_come = label in map(first_label, gathering.names)
            if label in map(first_label, gathering.missing) or not (gathering.missing or has_come):
                return True
        lost += [(s.address, s.peer_name) for s in part.job.stalls if not s.is_outside_service]
        lost += [
            (redial.address, redial.peer_name) for redial in part.job.redials if redial.address
        ]
        lost += [
            (t.address, t.host) for t in part.job.targets if t.state in ("dropped", "unreachable")
        ]
    # A peer may have another name on the job's network than the one by which netdiag logs in.
    return any(not job.node_at(address) or first_label(name) == label for address, name in lost)


def check_lost_hosts(job: HungJob) -> Iterator[Explanation]:
    """Report a peer that the job is connected to, and that no longer answers a probe."""
    up = {peer.address for _, peer in peer_hosts(job) if peer.state == "up"}
    for state in ("unreachable", "silent"):
        lost = [(p, peer) for p, peer in peer_hosts(job) if peer.state == state]
        # A rank that has ended first has given its host back, which may then be shut down.
        lost = [(p, peer) for p, peer in lost if peer.address not in up and not peer.has_closed]
        if not lost or (state == "silent" and not job.has_waiting_rank):
            continue
        explanation = _lost(job, lost)
        yield explanation.assuming([NO_NEW_FIREWALL] if state == "silent" else [])


def _lost(job: HungJob, lost: list[tuple[Part, PeerHost]]) -> Explanation:
    # The node that has lost the most peers is the likeliest to have lost its own link.
    ((hostname, _),) = Counter(part.node.hostname for part, _ in lost).most_common(1)
    part, peer = next(pair for pair in lost if pair[0].node.hostname == hostname)
    peers = [other for other_part, other in lost if other_part is part]
    names = tuple(dict.fromkeys(job.name_at(p.address, p.name) or p.address for p in peers))
    interface = wrong_interface(job, part, peer.address, peer.interface)
    if interface or job.node_at(peer.address):
        over = f" over {interface}" if interface else ""
        claim = f"{hostname} can no longer reach {named(names)}{over}"
        advice = "Check the links at both ends, and the switch between them."
        names = (hostname, *names)
    else:
        claim = (
            f"{named(names)} no longer {'answers' if len(names) == 1 else 'answer'} on the network"
        )
        advice = kinds.HOST_GONE.remedy
    finding = kinds.HOST_GONE.found(
        "error",
        f"{claim}, and the job has moved no data for {span(part.job.seconds_silent)}",
        [f"from {p.node.hostname} to {other.address}: {other.detail}" for p, other in lost],
        fixes.step(advice),
    )
    return Explanation(finding, hosts=(*names, *(other.address for other in peers)))


def check_missing_ranks(job: HungJob) -> Iterator[Explanation]:
    """Report the ranks from which the job's own service hears nothing."""
    for standing in standings_of(job):
        if standing.state != "missing" or not standing.ranks:
            continue
        first = standing.ranks[0]
        fate, cause, sign = _fate_of(job, first)
        evidence = [*standing.evidence, sign]
        claim = f"{first.label} {fate}"
        if len(standing.ranks) > 1:
            claim += f", {listed(rank.label for rank in standing.ranks[1:])} cannot be heard either"
        repair = _fix_for(first, cause)
        is_polling = any(member.in_collective == "yes" for _, member in job.workers)
        if is_polling or job.has_waiting_rank or standing.has_error:
            summary = f"{claim}, and the other ranks wait for it"
            finding = kinds.RANK_GONE.found("error", summary, evidence, repair)
            yield Explanation(finding, hosts=hosts_of(standing.ranks), exact_cause=cause)
        else:
            # A rank may go on alone for long after the others have finished.
            summary = f"{claim}, but no rank here is seen to wait for it"
            finding = kinds.RANK_GONE.found("info", summary, evidence, repair)
            yield Explanation(finding, exact_cause=causes.NONE, is_the_answer=True)


def _fate_of(job: HungJob, rank: Rank) -> tuple[str, CauseKind, str]:
    """What has become of a rank that does not answer, its kind of cause, and the evidence."""
    sightings = [peer for _, peer in peer_hosts(job) if peer.address == rank.address]
    node = job.node_at(rank.address)
    if node and all(m.pid != rank.pid for view in node.jobs for m in view.members):
        return "has ended", causes.PEER_DIED, f"{node.hostname} has no process {rank.pid}"
    if any(peer.has_closed for peer in sightings):
        return "has ended", causes.PEER_DIED, "its connections have been closed"
    if node is None and not any(peer.state == "up" for peer in sightings):
        return "does not answer", causes.MISSING, "it is not known whether its host is still there"
    # With several ranks on a host, an open connection may be another rank's.
    is_alone = all(sum(m.role == "worker" for m in part.job.members) == 1 for part in job.parts)
    if is_alone and any(peer.is_connected for peer in sightings):
        return (
            "is stopped or frozen",
            causes.STOPPED,
            "its host is up, and its connections are open",
        )
    return "is stopped or has ended", causes.MISSING, "its host is up"


def _fix_for(rank: Rank, cause: CauseKind) -> str:
    where = rank.host or rank.address
    if cause == causes.PEER_DIED:
        return fixes.alternative(f"Read its log from {where}:", "netdiag explain LOG")
    return fixes.alternative(f"On {where}, see what has become of it:", f"ps -l -p {rank.pid}")


def closed_hosts(job: HungJob) -> tuple[str, ...]:
    """The hosts on which a rank has closed its connections."""
    closed = [peer for _, peer in peer_hosts(job) if peer.has_closed]
    # A host's further addresses often have no name, and would look like more hosts.
    names = filter(None, (job.name_at(peer.address, peer.name) for peer in closed))
    return tuple(dict.fromkeys(names)) or tuple(dict.fromkeys(peer.address for peer in closed))


def check_closed_peers(job: HungJob) -> Iterator[Explanation]:
    """Report a rank that has closed its connections while another waits in a collective."""
    closed = [(part, peer) for part, peer in peer_hosts(job) if peer.has_closed]
    if not closed or not any(member.in_collective == "yes" for _, member in job.workers):
        return
    names = closed_hosts(job)
    finding = kinds.RANK_GONE.found(
        "error",
        f"a rank on {named(names)} has ended, and the others wait for it in a collective",
        [f"{peer.label} has closed its connections to {p.node.hostname}" for p, peer in closed],
        fixes.alternative(f"Read the log from {names[0]}:", "netdiag explain LOG"),
    )
    yield Explanation(finding, hosts=names)


def check_versions(job: HungJob) -> Iterator[Explanation]:
    hosts_by_version: dict[str, list[str]] = {}
    for part in job.parts:
        if part.job.library_version:
            hosts_by_version.setdefault(part.job.library_version, []).append(part.node.hostname)
    observer = framework(job.parts[0].job.observed).observer
    rarest_first = dict(sorted(hosts_by_version.items(), key=lambda item: len(item[1])))
    # Ranks that have finished setting up have no quarrel, so these would be two jobs.
    is_stuck = any(member.in_collective == "setting-up" for _, member in job.workers)
    if observer and is_stuck and (finding := observer.compare_versions(rarest_first)):
        yield Explanation(finding, hosts=tuple(next(iter(rarest_first.values()))))
