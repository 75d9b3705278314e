"""The report of `hosts`."""

from collections.abc import Iterator
from itertools import groupby

from netdiag.core.text import counted, listed
from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.host.addresses import with_port
from netdiag.engine.resolution.ranges import folded
from netdiag.report.output import Row
from netdiag.report.results import headline

# A longer list is folded into ranges.
HOSTS_ONE_A_LINE = 16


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
    master = cluster.master and with_port(cluster.master, cluster.port)
    if not cluster.hosts:
        parts = [
            master and f"the master, {master}",
            cluster.nodes and f"a count of {counted(cluster.nodes, 'node')}",
            cluster.rank is not None and f"this node's rank, {cluster.rank}",
        ]
        given = "; ".join(part for part in parts if isinstance(part, str))
        yield headline(
            f"No list of hosts comes from {cluster.source}" + (f", only {given}." if given else ".")
        )
    else:
        slots = sum(host.slots for host in cluster.hosts)
        here = (
            "none bears this host's names"
            if cluster.rank is None
            else f"this is rank {cluster.rank}"
        )
        yield headline(
            f"{counted(len(cluster.hosts), 'host')} with {counted(slots, 'slot')}, from "
            f"{cluster.source}; {here}."
        )
        yield Row("rank  slots  host", "  ", "dim")
        yield from _host_rows(cluster, verbose)
        yield Row(f"The master is {master}.", "  ")
    yield from (Row(note, "  ") for note in cluster.notes)


def _host_rows(cluster: Cluster, verbose: bool) -> Iterator[Row]:
    is_short = verbose or len(cluster.hosts) <= HOSTS_ONE_A_LINE

    def row_of(item: tuple[int, int]) -> tuple[object, ...]:
        rank, slots = item
        return (rank,) if is_short or rank == cluster.rank else (None, slots)

    for _, run in groupby(enumerate(host.slots for host in cluster.hosts), row_of):
        ranks = [rank for rank, _ in run]
        hosts = cluster.hosts[ranks[0] : ranks[-1] + 1]
        names = listed(folded(host.name for host in hosts), 8)
        span = f"{ranks[0]}-{ranks[-1]}" if len(ranks) > 1 else str(ranks[0])
        yield Row(
            names + "  <- this host" * (ranks == [cluster.rank]),
            f"  {span:>4}  {hosts[0].slots:>5}  ",
        )
