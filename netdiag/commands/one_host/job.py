"""Work out the job: the launcher's command beats netdiag's flags, which beat the scheduler."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_ENDPOINTS
from netdiag.core.text import counted
from netdiag.engine.cluster.hosts import Cluster, total_slots
from netdiag.engine.cluster.sources import with_rank_by_lookup
from netdiag.engine.host.addresses import is_address
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import Endpoint, parse_endpoint
from netdiag.engine.resolution.own_names import first_label
from netdiag.facts.settings import port_of_launch
from netdiag.facts.spec import NOTHING, JobSpec, LocalTask, Scheduled, ServerKind
from netdiag.integrations.frameworks.catalog import (
    detected,
    rendezvous_of,
    with_backends,
)
from netdiag.integrations.frameworks.scripts import frameworks_in, frameworks_surely_in
from netdiag.integrations.launchers.catalog import read_command, read_local_task, with_variables_of
from netdiag.integrations.rendezvous import Rendezvous
from netdiag.integrations.schedulers.catalog import (
    all_schedulers,
    read_master,
    read_scheduler,
    read_stated_job,
)

FLAGS = "netdiag's flags"


class JobFlags(NamedTuple):
    """What the user has told netdiag about the job."""

    hosts: Cluster | None = None  # These come from --hosts or --hostfile.
    endpoint: Endpoint | None = None
    port: int | None = None
    nodes: int | None = None
    frameworks: tuple[str, ...] = ()
    versions: Mapping[str, str] = NOTHING


def read_job(
    system: System, command: Sequence[str], flags: JobFlags, lookups: Deadline | None = None
) -> JobSpec:
    """Work out the job. With `lookups`, DNS may be asked which of the job's hosts this one is."""
    job = read_command(system, command, JobSpec().with_command(versions=flags.versions))
    system = with_variables_of(job, system)
    try:
        scheduled = read_scheduler(system)
    except BadInput:
        if not (job.command.launcher or flags.hosts):
            raise
        # The job does not rely on the scheduler's variables, so a fault in them does no harm.
        scheduled = None
    cluster = flags.hosts or scheduled or Cluster("")
    if scheduled and not (job.command.launcher or flags.hosts or flags.nodes):
        cluster = _against_stated_size(system, scheduled)
    if lookups:
        cluster = with_rank_by_lookup(system, cluster, lookups)
    if cluster.rank is not None and cluster.rank < len(cluster.hosts):
        job = job.given(cluster.source, listed_as=cluster.hosts[cluster.rank].name)

    task = read_local_task(system)
    node_count = flags.nodes or cluster.nodes or 0
    is_multi_node = node_count > 1 or _spans_hosts(task)
    job = _with_frameworks(system, job, flags, is_multi_node)
    if not job.command.launcher:
        job = _without_launcher(system, job, flags, cluster)
        if task and task.in_the_job and not job.max_nodes:
            # No hosts are known, so each task comes to the meeting as a node.
            size = task.in_the_job if _spans_hosts(task) else 1
            job = job.given("the launcher's variables", min_nodes=size, max_nodes=size)
    elif job.min_nodes <= len(cluster.hosts) <= job.max_nodes:
        job = job.inferred(cluster.source, hosts=tuple(cluster.names))
    if not 0 <= job.min_nodes <= job.max_nodes <= MAX_ENDPOINTS:
        raise BadInput(f"A job cannot have from {job.min_nodes} to {job.max_nodes} nodes.")

    kinds = {job.server.kind, *(rendezvous.server for rendezvous in rendezvous_of(job.frameworks))}
    # If the kinds differ, the one that ServerKind lists last wins.
    job = job.with_server(kind=max(kinds, key=list(ServerKind).index))
    job = _with_task(job, task, scheduled, cluster)
    job = confirmed_by(flags, job)
    return _with_allocation(job, scheduled, flags) if scheduled else job


def confirmed_by(flags: JobFlags, job: JobSpec) -> JobSpec:
    """Turn each inferred value that a flag agrees with into a stated one."""
    size = flags.nodes
    if not size and flags.hosts and not job.command.launcher:
        size = flags.hosts.nodes
    endpoint_host = flags.endpoint.host if flags.endpoint else None
    endpoint_port = flags.endpoint.port if flags.endpoint else None
    stated = set()
    if size and job.min_nodes <= size <= job.max_nodes:
        stated |= {"min_nodes", "max_nodes"}
    # By --for, the user says that the scheduler's hosts are the job.
    if flags.frameworks and job.hosts:
        stated |= {"min_nodes", "max_nodes"}
    if job.host == endpoint_host:
        stated.add("host")
    if job.port in (flags.port, endpoint_port):
        stated.add("port")
    return job._replace(guesses=job.guesses - stated)


def _against_stated_size(system: System, scheduled: Cluster) -> Cluster:
    """Confirm or drop the scheduler's hosts, by the size that the framework itself reads."""
    if scheduled.is_size_stated or not scheduled.nodes:
        return scheduled
    stated = read_stated_job(system)
    if stated is None:
        return scheduled
    slots = total_slots(scheduled.hosts)
    if stated.nodes == scheduled.nodes or (stated.counts_processes and stated.nodes == slots):
        return scheduled._replace(is_size_stated=True)
    if (stated.nodes or 0) > scheduled.nodes:
        return scheduled
    why_no_member = ""
    if stated.rank is None:
        why_no_member = f"the job has fewer nodes than {scheduled.source}, and this one has no rank"
    return stated._replace(runs_alone=scheduled.runs_alone, why_no_member=why_no_member)


def _with_frameworks(system: System, job: JobSpec, flags: JobFlags, is_multi_node: bool) -> JobSpec:
    chosen = (*job.frameworks, *flags.frameworks)
    if chosen:
        return job._replace(frameworks=with_backends(system, chosen))
    # `netdiag launch` sets every framework's variables, so under it they prove nothing.
    is_under_netdiag_launch = bool(port_of_launch(system))
    by_variables = () if is_under_netdiag_launch else detected(system)
    by_script = frameworks_in(system, job.command.scripts) if is_multi_node else ()
    frameworks = with_backends(system, by_script or by_variables)
    if not by_script or by_script == by_variables:
        return job.given("the job's variables", frameworks=frameworks)
    if by_script == frameworks_surely_in(system, job.command.scripts):
        return job.given("the job's script", frameworks=frameworks)
    return job.inferred("a search of its script", frameworks=frameworks)


def _spans_hosts(task: LocalTask | None) -> bool:
    return task is not None and task.on_this_host < (task.in_the_job or 0)


def _without_launcher(system: System, job: JobSpec, flags: JobFlags, cluster: Cluster) -> JobSpec:
    job = _with_size_and_master_of(cluster, job, flags)
    if master := read_master(system):
        # A scheduler's cluster has taken this master already, but the hosts of --hosts have not.
        # `given` leaves a field alone where its value is None.
        host = parse_endpoint(master.host).host if flags.hosts else None
        job = job.given(master.variable, host=host, port=job.port or master.port)
        job = job.with_server(guessed_port=master.usual_port)
    for rendezvous in rendezvous_of(job.frameworks):
        job = _completed_by(rendezvous, system, job)
    job = _with_flags(job, flags)
    if cluster.why_no_member and not flags.nodes:
        job = job._replace(no_meeting=cluster.why_no_member)
    job = job.with_allocation(runs_alone=cluster.runs_alone and not flags.nodes)
    if job.max_nodes != cluster.nodes:
        return job
    # A host's position in a list need not be its rank.
    rank = None if cluster.hosts or cluster.may_share_rank else cluster.rank
    return job.given(cluster.source, hosts=tuple(cluster.names), rank=rank)


def _with_size_and_master_of(cluster: Cluster, job: JobSpec, flags: JobFlags) -> JobSpec:
    # By --for or --nodes, the user says that the scheduler's hosts are the job.
    is_confirmed_by_user = bool(flags.hosts or flags.frameworks or flags.nodes)
    is_size_stated = is_confirmed_by_user or cluster.is_size_stated
    if is_size_stated:
        job = job.given(cluster.source, min_nodes=cluster.nodes, max_nodes=cluster.nodes)
    else:
        job = job.inferred(cluster.source, min_nodes=cluster.nodes, max_nodes=cluster.nodes)
    is_master_stated = cluster.is_master_stated or is_size_stated
    if is_master_stated and not cluster.is_master_guessed:
        return job.given(cluster.source, host=cluster.master, port=cluster.port)
    return job.inferred(cluster.source, host=cluster.master, port=cluster.port)


def _with_flags(job: JobSpec, flags: JobFlags) -> JobSpec:
    host = None
    port = flags.port
    if flags.endpoint:
        host = flags.endpoint.host
        port = flags.endpoint.port or flags.port
    size = flags.nodes or None
    return job.given(FLAGS, host=host, port=port, min_nodes=size, max_nodes=size)


def _completed_by(rendezvous: Rendezvous, system: System, job: JobSpec) -> JobSpec:
    """Apply the framework's own rules. If the framework is a guess, so is all that they set."""
    completed = rendezvous.complete(system, job)
    if "frameworks" not in job.guesses:
        return completed
    changed = (
        field for field in completed.origins if getattr(completed, field) != getattr(job, field)
    )
    return completed._replace(guesses=job.guesses.union(changed))


def _with_task(
    job: JobSpec, task: LocalTask | None, scheduled: Cluster | None, cluster: Cluster
) -> JobSpec:
    """Note this process's place among its host's tasks, or the size that their numbers show.

    Where a host is one node, its first task runs the checks on behalf of the other tasks.
    """
    is_each_task_a_node = (
        task is not None and task.on_this_host > 1 and job.max_nodes == task.in_the_job
    )
    # Each launcher is a node, even where several tasks of one host run it.
    if not job.hosts and (job.command.launcher or is_each_task_a_node or cluster.counts_processes):
        return job
    has_launch_id = task is not None and bool(task.launch_id)
    if scheduled and scheduled.local_tasks > 1 and not has_launch_id:
        return job.with_allocation(task=LocalTask(scheduled.local_task, scheduled.local_tasks))
    if task is None:
        return job
    if has_launch_id and task.in_the_job and job.hosts and not job.command.launcher:
        size = _size_on_fewer_hosts(task, len(job.hosts), total_slots(cluster.hosts))
        if size is not None:
            return job._replace(min_nodes=size, max_nodes=size)
    return job.with_allocation(task=task)


def _size_on_fewer_hosts(task: LocalTask, hosts: int, slots: int) -> int | None:
    """The job's size if its tasks do not fill the listed hosts. It is 0 where that is unknown."""
    if task.on_this_host == task.in_the_job:
        return 1
    if (task.in_the_job or 0) < min(slots, hosts * task.on_this_host):
        return 0
    return None


def _with_allocation(job: JobSpec, scheduled: Cluster, flags: JobFlags) -> JobSpec:
    """Note the scheduler's job id, and whether it has started too many nodes or too few."""
    runs_on_more_nodes = 0 < job.max_nodes < scheduled.nodes_running_command
    may_run_on_more_nodes = scheduled.may_run_on_more_nodes and job.max_nodes == 1
    if runs_on_more_nodes or may_run_on_more_nodes:
        job = job.with_allocation(
            scheduled=Scheduled(
                scheduled.source, scheduled.nodes_running_command, scheduled.may_run_on_more_nodes
            )
        )
    if scheduled.shares_output:
        # The tasks of a host count as one where the first checks on behalf of the others.
        are_siblings = job.allocation.task.on_this_host > 1
        job = job.with_allocation(
            tasks_in_one_log=len(scheduled.hosts) if are_siblings else total_slots(scheduled.hosts),
            is_first_in_log=not (scheduled.rank or scheduled.local_task),
            is_endpoint_in_log=_is_listed(job.host or "", scheduled),
        )
    allocation = scheduled.allocation
    # A job that is larger than its allocation spans several allocations, whose ids differ.
    if allocation is None or allocation >= job.max_nodes:
        job = job.with_allocation(scheduler_id=scheduled.job_id)
    scheduler = all_schedulers()[scheduled.kind]
    if allocation and max(allocation, total_slots(scheduled.hosts)) < job.min_nodes:
        return job.with_allocation(
            caveat=f"this {scheduler.title} job has only {counted(allocation, 'node')}",
            is_too_small=not _may_span_allocations(job, scheduled, flags),
        )
    if allocation and scheduled.runs_alone:
        return job.with_allocation(caveat=f"this node was not started by {scheduler.transport}")
    return job


def _is_listed(host: str, scheduled: Cluster) -> bool:
    # A scheduler often lists short names, while the script asks `hostname -f`.
    return host in scheduled.names or first_label(host) in scheduled.names


def _may_span_allocations(job: JobSpec, scheduled: Cluster, flags: JobFlags) -> bool:
    if flags.nodes or flags.hosts or scheduled.has_other_groups:
        return True
    is_elastic = job.max_nodes > job.min_nodes
    if is_elastic or (job.rank or 0) >= total_slots(scheduled.hosts):
        return True
    if scheduled.runs_alone and scheduled.allocation == 1:
        # The user may have submitted one batch script for each node.
        return True
    # A master outside this allocation suggests that there is a second one.
    master = job.host or ""
    return not is_address(master) and first_label(master) not in map(first_label, scheduled.names)
