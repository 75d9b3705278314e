"""Which hosts make up the job? This is the work of `hosts`."""

from typing import NamedTuple

from netdiag.checks.job.cluster import check_announcements, discovery_failed
from netdiag.core.deadline import Deadline
from netdiag.core.files import read_pieces
from netdiag.core.findings import CheckResults, NotRun
from netdiag.engine.cluster.announcements import AnnouncementParser, Announcements
from netdiag.engine.cluster.host_source import HostSource
from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.sources import completed, with_rank_by_lookup
from netdiag.engine.host.system import System
from netdiag.integrations.schedulers.catalog import read_cluster


class HostsFound(NamedTuple):
    cluster: Cluster
    results: CheckResults = CheckResults()


def find_hosts(
    system: System, source: HostSource, timeout: float, *, with_rank: bool
) -> HostsFound:
    """Find the job's hosts. `with_rank` allows asking DNS which of them this host is."""
    if source.discover is not None:
        return _discover(system, source, source.discover, timeout)
    deadline = Deadline(timeout)
    cluster = read_cluster(system, source.host_list, source.hostfile, source.slots)
    if with_rank:
        cluster = with_rank_by_lookup(system, cluster, deadline)
    return HostsFound(cluster)


def _discover(system: System, source: HostSource, name: str, timeout: float) -> HostsFound:
    watch = source.watch(system, timeout, on_events=lambda events: None)
    watch.poll()
    watch.stop()
    cluster = Cluster(name, watch.hosts, kind="discovery")
    if watch.failure:
        return HostsFound(cluster, CheckResults((discovery_failed(name, watch.failure),)))
    for rank, host in enumerate(watch.hosts):
        if watch.machines.is_here(host.name):
            return HostsFound(completed(system, cluster._replace(rank=rank)))
    return HostsFound(completed(system, cluster))


def recover_workers(path: str) -> tuple[Announcements, CheckResults]:
    """Read the announcements of Julia's workers from their output."""
    parser = AnnouncementParser()
    for piece in read_pieces(path):
        parser.feed(piece)
    announcements = parser.finish()
    results = CheckResults(tuple(check_announcements(announcements)))
    if not (announcements.workers or announcements.ambiguous or announcements.unfinished):
        gap = NotRun("recovering workers", "the stream holds no announcement", needed=True)
        results = results.plus_not_run(gap)
    return announcements, results
