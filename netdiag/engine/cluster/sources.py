"""The hosts that the user gave, and what follows from any list of hosts."""

from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.files import read_text
from netdiag.core.limits import MAX_HOSTS_LOOKED_UP
from netdiag.engine.cluster.host_files import parse_host_file
from netdiag.engine.cluster.hosts import Cluster, parse_host_list
from netdiag.engine.cluster.variables import number_in, parsed_from
from netdiag.engine.host.system import System
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.engine.resolution.own_names import position_in
from netdiag.engine.resolution.verdicts import begin_lookups, judge

SECONDS_TO_FIND_THE_RANK = 2.0


def read_given(
    system: System, hosts: list[str] | None, hostfile: str | None, slots: int = 1
) -> Cluster | None:
    if hosts and hostfile is not None:
        raise BadInput("Give --hosts or --hostfile, not both.")
    if hosts:
        listed = parse_host_list(*hosts, default_slots=slots)
        return completed(system, Cluster("--hosts", listed, kind="list"))
    if hostfile is None:
        return None
    listed = parse_host_file(read_text(hostfile), hostfile, default_slots=slots)
    if not listed:
        raise BadInput(f"{hostfile} lists no host.")
    return completed(system, Cluster(hostfile, listed, kind="file"))


def completed(system: System, cluster: Cluster, master: str | None = None) -> Cluster:
    """Fill in what follows from the hosts, or from MASTER_ADDR where the user set that."""
    if master and not cluster.master:
        endpoint = parsed_from("MASTER_ADDR", master, parse_endpoint)
        cluster = cluster._replace(
            master=endpoint.host,
            port=endpoint.port or number_in(system, "MASTER_PORT"),
            is_master_stated=True,
            is_master_guessed=False,
        )
    if not cluster.hosts:
        return cluster
    rank = cluster.rank
    if rank is None:
        rank = position_in(system, read_config(system), cluster.names)
    return cluster._replace(
        master=cluster.master or cluster.hosts[0].name, nodes=len(cluster.hosts), rank=rank
    )


def with_rank_by_lookup(system: System, cluster: Cluster, deadline: Deadline) -> Cluster:
    """Find this host's rank in a list that has it under a name only DNS knows, such as `n1-ib`."""
    if cluster.rank is not None or not 0 < len(cluster.hosts) <= MAX_HOSTS_LOOKED_UP:
        return cluster
    system = system.afresh(deadline.capped(SECONDS_TO_FIND_THE_RANK))
    config = read_config(system)
    begin_lookups(system, config, cluster.names)
    for rank, name in enumerate(cluster.names):
        if judge(system, config, name).verdict == "local":
            return cluster._replace(rank=rank)
    return cluster
