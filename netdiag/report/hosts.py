"""The report of `hosts`."""

from collections.abc import Iterator
from itertools import groupby

from netdiag.core.text import counted, listed
from netdiag.engine.cluster.hosts import Cluster, total_slots
from netdiag.engine.host.addresses import with_port
from netdiag.engine.resolution.ranges import folded
from netdiag.report.output import Row
from netdiag.report.results import headline

# Without -v, a list of more hosts than this is folded into ranges.
MAX_UNFOLDED_HOSTS = 16


def cluster_json(cluster: Cluster) -> dict[str, object]:
    return {
        "source": cluster.source,
        "source_kind": cluster.kind,
        "hosts": [{"name": host.name, "slots": host.slots} for host in cluster.hosts],
        "master": cluster.master,
        "port": cluster.port,
        "nodes": cluster.nodes,
        "rank": cluster.rank,
        "notes": cluster.notes,
    }


def cluster_text(cluster: Cluster, verbose: bool) -> Iterator[Row]:
    master = cluster.master
    if master:
        master = with_port(master, cluster.port)
    if cluster.hosts:
        yield headline(_answer_with_hosts(cluster))
        yield Row("rank  slots  host", "  ", "dim")
        yield from _host_rows(cluster, verbose)
        yield Row(f"The master is {master}.", "  ")
    else:
        yield headline(_answer_without_hosts(cluster, master))
    yield from (Row(note, "  ") for note in cluster.notes)


def _answer_with_hosts(cluster: Cluster) -> str:
    hosts = counted(len(cluster.hosts), "host")
    slots = counted(total_slots(cluster.hosts), "slot")
    if cluster.rank is None:
        own_rank = "none bears this host's names"
    else:
        own_rank = f"this is rank {cluster.rank}"
    return f"{hosts} with {slots}, from {cluster.source}; {own_rank}."


def _answer_without_hosts(cluster: Cluster, master: str | None) -> str:
    known = []
    if master:
        known.append(f"the master, {master}")
    if cluster.nodes:
        known.append(f"a count of {counted(cluster.nodes, 'node')}")
    if cluster.rank is not None:
        known.append(f"this node's rank, {cluster.rank}")
    answer = f"No list of hosts comes from {cluster.source}"
    return f"{answer}, only {'; '.join(known)}." if known else f"{answer}."


def _host_rows(cluster: Cluster, verbose: bool) -> Iterator[Row]:
    """The table's rows. In a long list, neighbours with equal slot counts share a row."""
    is_unfolded = verbose or len(cluster.hosts) <= MAX_UNFOLDED_HOSTS

    def row_key(rank: int) -> tuple[str, int]:
        if is_unfolded or rank == cluster.rank:
            return "rank", rank
        return "slots", cluster.hosts[rank].slots

    for _, group in groupby(range(len(cluster.hosts)), row_key):
        ranks = list(group)
        hosts = [cluster.hosts[rank] for rank in ranks]
        names = listed(folded(host.name for host in hosts), 8)
        mark = "  <- this host" if ranks == [cluster.rank] else ""
        span = f"{ranks[0]}-{ranks[-1]}" if len(ranks) > 1 else str(ranks[0])
        yield Row(names + mark, f"  {span:>4}  {hosts[0].slots:>5}  ")
