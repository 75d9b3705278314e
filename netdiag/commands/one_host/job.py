"""Work out the job: the launcher's command beats netdiag's flags, which beat the scheduler."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_ENDPOINTS
from netdiag.core.text import counted
from netdiag.engine.cluster.hosts import Cluster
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

    hosts: Cluster | None = None  # from --hosts or --hostfile
    endpoint: Endpoint | None = None
    port: int | None = None
    nodes: int | None = None
    frameworks: tuple[str, ...] = ()
    versions: Mapping[str, str] = NOTHING


def read_job(
    system: System, command: Sequence[str], flags: JobFlags, lookups: Deadline | None = None
) -> JobSpec:
    """`lookups` allows asking DNS which of the job's hosts this is."""
    job = read_command(system, command, JobSpec().with_command(versions=flags.versions))
    system = with_variables_of(job, system)
    try:
        scheduled = read_scheduler(system)
    except BadInput:
        if not (job.command.launcher or flags.hosts):
            raise
        scheduled = None  # the job does not go by it either
    cluster = flags.hosts or scheduled or Cluster("")
    if scheduled and not (job.command.launcher or flags.hosts or flags.nodes):
        cluster = _against_stated_size(system, scheduled)
    cluster = with_rank_by_lookup(system, cluster, lookups) if lookups else cluster
    if cluster.rank is not None and cluster.rank < len(cluster.hosts):
        job = job.given(cluster.source, listed_as=cluster.hosts[cluster.rank].name)

    task = read_local_task(system)
    is_on_several = (flags.nodes or cluster.nodes or 0) > 1 or _spans_hosts(task)
    job = _with_frameworks(system, job, flags, is_on_several)
    if not job.command.launcher:
        job = _without_launcher(system, job, flags, cluster)
        if task and task.in_the_job and not job.max_nodes:  # no hosts are known, so each task comes
            size = task.in_the_job if _spans_hosts(task) else 1
            job = job.given("the launcher's variables", min_nodes=size, max_nodes=size)
    elif job.min_nodes <= len(cluster.hosts) <= job.max_nodes:
        job = job.inferred(cluster.source, hosts=tuple(cluster.names))
    if not 0 <= job.min_nodes <= job.max_nodes <= MAX_ENDPOINTS:
        raise BadInput(f"A job cannot have from {job.min_nodes} to {job.max_nodes} nodes.")

    kinds = {job.server.kind, *(one.server for one in rendezvous_of(job.frameworks))}
    job = job.with_server(kind=max(kinds, key=list(ServerKind).index))
    job = confirmed_by(flags, _with_task(job, task, scheduled, cluster))
    return _as_scheduled(job, scheduled, flags) if scheduled else job


def confirmed_by(flags: JobFlags, job: JobSpec) -> JobSpec:
    """A flag that agrees with an inferred value states it."""
    size, host = flags.nodes, flags.endpoint and flags.endpoint.host
    if flags.hosts and not job.command.launcher:
        size = size or flags.hosts.nodes
    stated = set()
    if (size and job.min_nodes <= size <= job.max_nodes) or (flags.frameworks and job.hosts):
        stated |= {"min_nodes", "max_nodes"}
    if host == job.host:
        stated.add("host")
    if job.port in (flags.port, flags.endpoint and flags.endpoint.port):
        stated.add("port")
    return job._replace(guesses=job.guesses - stated)


def _against_stated_size(system: System, scheduled: Cluster) -> Cluster:
    """The size that the framework itself reads confirms a scheduler's hosts, or drops them."""
    if scheduled.is_size_stated or not scheduled.nodes or not (stated := read_stated_job(system)):
        return scheduled
    slots = sum(host.slots for host in scheduled.hosts)
    if stated.nodes == scheduled.nodes or (stated.counts_processes and stated.nodes == slots):
        return scheduled._replace(is_size_stated=True)
    if (stated.nodes or 0) > scheduled.nodes:
        return scheduled
    why_no_member = ""
    if stated.rank is None:
        why_no_member = f"the job has fewer nodes than {scheduled.source}, and this one has no rank"
    return stated._replace(runs_alone=scheduled.runs_alone, why_no_member=why_no_member)


def _with_frameworks(system: System, job: JobSpec, flags: JobFlags, is_on_several: bool) -> JobSpec:
    chosen = (*job.frameworks, *flags.frameworks)
    if chosen:
        return job._replace(frameworks=with_backends(system, chosen))
    # `netdiag launch` sets every framework's variables.
    by_variables = () if port_of_launch(system) else detected(system)
    by_script = frameworks_in(system, job.command.scripts) if is_on_several else ()
    frameworks = with_backends(system, by_script or by_variables)
    if by_script in ((), by_variables):
        return job.given("the job's variables", frameworks=frameworks)
    if by_script == frameworks_surely_in(system, job.command.scripts):
        return job.given("the job's script", frameworks=frameworks)
    return job.inferred("a search of its script", frameworks=frameworks)


def _spans_hosts(task: LocalTask | None) -> bool:
    return task is not None and task.on_this_host < (task.in_the_job or 0)


def _without_launcher(system: System, job: JobSpec, flags: JobFlags, cluster: Cluster) -> JobSpec:
    # By --for or --nodes, the user says that the scheduler's hosts are the job.
    is_vouched_for = bool(flags.hosts or flags.frameworks or flags.nodes)
    size, source = cluster.nodes, cluster.source
    note_size = job.given if is_vouched_for or cluster.is_size_stated else job.inferred
    job = note_size(source, min_nodes=size, max_nodes=size)
    is_master_stated = cluster.is_master_stated or is_vouched_for or cluster.is_size_stated
    note_master = job.given if is_master_stated and not cluster.is_master_guessed else job.inferred
    job = note_master(source, host=cluster.master, port=cluster.port)
    if master := read_master(system):
        host = parse_endpoint(master.host).host if flags.hosts else None
        job = job.given(master.variable, host=host, port=job.port or master.port)
        job = job.with_server(guessed_port=master.usual_port)
    for rendezvous in rendezvous_of(job.frameworks):
        job = _completed_by(rendezvous, system, job)
    job = job.given(
        FLAGS,
        host=flags.endpoint and flags.endpoint.host,
        port=(flags.endpoint and flags.endpoint.port) or flags.port,
        min_nodes=flags.nodes or None,
        max_nodes=flags.nodes or None,
    )
    if cluster.why_no_member and not flags.nodes:
        job = job._replace(no_meeting=cluster.why_no_member)
    job = job.with_allocation(runs_alone=cluster.runs_alone and not flags.nodes)
    if job.max_nodes != cluster.nodes:
        return job
    # A place in a list of hosts is no claim to a rank.
    rank = None if cluster.hosts or cluster.may_share_rank else cluster.rank
    return job.given(cluster.source, hosts=tuple(cluster.names), rank=rank)


def _completed_by(rendezvous: Rendezvous, system: System, job: JobSpec) -> JobSpec:
    """A framework's own rule is only as certain as the framework is."""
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
    """Where a host is one node, its first task checks for the others."""
    is_by_process = task and task.on_this_host > 1 and job.max_nodes == task.in_the_job
    # Each launcher is a node, even where several tasks of one host run it.
    if not job.hosts and (job.command.launcher or is_by_process or cluster.counts_processes):
        return job
    if scheduled and scheduled.local_tasks > 1 and not (task and task.launch_id):
        return job.with_allocation(task=LocalTask(scheduled.local_task, scheduled.local_tasks))
    if task and task.launch_id and task.in_the_job and job.hosts and not job.command.launcher:
        slots = sum(host.slots for host in cluster.hosts)
        if task.on_this_host == task.in_the_job:
            return job._replace(min_nodes=1, max_nodes=1)
        if task.in_the_job < min(slots, len(job.hosts) * task.on_this_host):
            return job._replace(min_nodes=0, max_nodes=0)  # it runs on only some of the hosts
    return job.with_allocation(task=task) if task else job


def _as_scheduled(job: JobSpec, scheduled: Cluster, flags: JobFlags) -> JobSpec:
    allocation, tasks = scheduled.allocation, sum(host.slots for host in scheduled.hosts)
    copies = scheduled.copies
    is_unsure = scheduled.may_have_more_copies and job.max_nodes == 1
    if 0 < job.max_nodes < copies or is_unsure:
        job = job.with_allocation(
            scheduled=Scheduled(scheduled.source, copies, scheduled.may_have_more_copies)
        )
    # An allocation that is too small for the job shares it with others, whose ids differ.
    if allocation is None or allocation >= job.max_nodes:
        job = job.with_allocation(scheduler_id=scheduled.job_id)
    scheduler = all_schedulers()[scheduled.kind]
    if allocation and max(allocation, tasks) < job.min_nodes:
        return job.with_allocation(
            caveat=f"this {scheduler.title} job has only {counted(allocation, 'node')}",
            is_too_small=not _may_span_allocations(job, scheduled, flags),
        )
    if allocation and scheduled.runs_alone:
        return job.with_allocation(caveat=f"this node was not started by {scheduler.transport}")
    return job


def _may_span_allocations(job: JobSpec, scheduled: Cluster, flags: JobFlags) -> bool:
    if flags.nodes or flags.hosts or scheduled.has_other_groups:
        return True
    is_elastic = job.max_nodes > job.min_nodes
    if is_elastic or (job.rank or 0) >= sum(host.slots for host in scheduled.hosts):
        return True
    if scheduled.runs_alone and scheduled.allocation == 1:  # one batch script for each node
        return True
    master = job.host or ""
    return not is_address(master) and first_label(master) not in map(first_label, scheduled.names)
