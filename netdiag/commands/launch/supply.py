"""Find the hosts that `launch` may use, and how many workers it needs on them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from netdiag.commands.launch.roster import Roster
from netdiag.commands.launch.supervisor import HostSupply
from netdiag.core.deadline import DEFAULT_TIMEOUT
from netdiag.core.errors import BadInput
from netdiag.core.events import OnEvents
from netdiag.core.text import counted
from netdiag.engine.cluster.host_source import HostSource
from netdiag.engine.cluster.hosts import Host, total_slots
from netdiag.engine.cluster.machines import Machines
from netdiag.engine.host.system import System
from netdiag.integrations.schedulers.catalog import find_cluster


class JobSize(NamedTuple):
    """The numbers of workers that the user has asked for."""

    fewest: int | None
    most: int | None


@contextmanager
def hosts_for(
    system: System, source: HostSource, size: JobSize, cooldown: float, on_events: OnEvents
) -> Iterator[tuple[HostSupply, Roster]]:
    """Yield the supply of hosts and its roster. Discovery goes on until the block ends."""
    if source.discover is None:
        supply = _fixed_supply(system, source, size.most or size.fewest)
        yield supply, Roster(_fewest_workers(supply, size), size.most, cooldown)
        return
    watch = source.watch(system, DEFAULT_TIMEOUT, on_events)
    threading.Thread(target=watch.run, daemon=True).start()
    supply = HostSupply(
        hosts=lambda: watch.hosts,
        is_here=watch.machines.is_here,
        trouble=lambda: watch.failure.message if watch.failure else None,
    )
    try:
        yield supply, Roster(size.fewest or 1, size.most, cooldown)
    finally:
        watch.stop()


def _fixed_supply(system: System, source: HostSource, workers: int | None) -> HostSupply:
    cluster = find_cluster(system, source.host_list, source.hostfile, source.slots)
    if not (cluster and cluster.hosts):
        this_host = [Host("localhost", workers or source.slots)]
        return HostSupply(hosts=lambda: this_host, is_here=lambda name: True, trouble=lambda: None)
    machines = Machines()
    hosts = machines.distinct(system, cluster.hosts)
    return HostSupply(hosts=lambda: hosts, is_here=machines.is_here, trouble=lambda: None)


def _fewest_workers(supply: HostSupply, size: JobSize) -> int:
    """The fewest workers to run on a fixed list. If the user gave no number, that is every slot."""
    slots = total_slots(supply.hosts())
    fewest = size.fewest
    if fewest is None:
        fewest = slots if size.most is None else 1
    if slots < fewest:
        raise BadInput(
            f"The hosts have {counted(slots, 'slot')} for {fewest:,} workers; give slots as HOST:N."
        )
    return fewest
