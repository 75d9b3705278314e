"""Choose among the sources of a job's hosts: what the user gave beats the scheduler."""

import re
from contextlib import suppress
from functools import cache

from netdiag.core.declarations import integrations_in
from netdiag.core.errors import BadInput
from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.sources import completed, read_given
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System, Undecided
from netdiag.engine.manifests.documents import Document
from netdiag.facts.spec import JobSpec
from netdiag.facts.views import Owner
from netdiag.integrations.scheduler import Master, Scheduler


@cache
def all_schedulers() -> dict[str, Scheduler]:
    return integrations_in(__package__, Scheduler)


def read_scheduler(system: System) -> Cluster | None:
    """The job of the first scheduler that is present."""
    try:
        for kind, scheduler in all_schedulers().items():
            if cluster := scheduler.read(system):
                master = system.setting_if_known("MASTER_ADDR")
                return completed(system, cluster._replace(kind=kind), master)
    except Undecided as gap:
        raise BadInput(f"Cannot read the job: {gap}.") from None
    return None


def read_master(system: System) -> Master | None:
    """The endpoint in the job's own variables, whichever scheduler or launcher has set them."""
    for scheduler in all_schedulers().values():
        if master := scheduler.master(system):
            return master
    return None


def all_workloads() -> list[Workload]:
    """Those with a label come first, since their pods are often owned by one of the others."""
    workloads = (w for scheduler in all_schedulers().values() for w in scheduler.workloads)
    jobs = (workload for workload in workloads if workload.is_a_job)
    return sorted(jobs, key=lambda workload: not workload.label)


def scheduler_of(document: Document) -> Scheduler | None:
    """The scheduler that makes pods of this object, if netdiag knows one."""
    for scheduler in all_schedulers().values():
        if any(document.is_a(one.kind, one.group) for one in scheduler.workloads):
            return scheduler
    return None


def is_a_schedulers_variable(name: str) -> bool:
    return any(re.fullmatch(one.own_variables, name) for one in all_schedulers().values())


def read_owner(system: System, pid: int) -> Owner | None:
    for scheduler in all_schedulers().values():
        if job_id := scheduler.job_of_process(system, pid):
            return Owner(scheduler.title, job_id)
    return None


def user_prefix(owner: Owner, host: str) -> list[str]:
    """What a user puts in front of a command to run it on a host of this job, if anything."""
    for scheduler in all_schedulers().values():
        if owner.id and scheduler.title == owner.scheduler:
            return scheduler.user_prefix(owner.id, host)
    return []


def is_gathered(system: System, descriptor: int) -> bool:
    return any(scheduler.gathers(system, descriptor) for scheduler in all_schedulers().values())


def read_stated_job(system: System) -> Cluster | None:
    """The job as the framework's own variables give it, whatever the scheduler lists."""
    for scheduler in all_schedulers().values():
        if not scheduler.reads_the_jobs_variables:
            continue
        with suppress(BadInput, Undecided):
            cluster = scheduler.read(system)
            if cluster and cluster.is_size_stated:
                return completed(system, cluster, system.setting_if_known("MASTER_ADDR"))
    return None


def find_cluster(
    system: System, hosts: list[str] | None, hostfile: str | None, slots: int = 1
) -> Cluster | None:
    if given := read_given(system, hosts, hostfile, slots):
        return given
    cluster = read_scheduler(system)
    # Most schedulers give no slots, or one task a node, so the caller's number replaces that.
    if cluster and slots > 1 and all(host.slots == 1 for host in cluster.hosts):
        return cluster._replace(hosts=tuple(host._replace(slots=slots) for host in cluster.hosts))
    return cluster


def read_cluster(
    system: System, hosts: list[str] | None = None, hostfile: str | None = None, slots: int = 1
) -> Cluster:
    if cluster := find_cluster(system, hosts, hostfile, slots):
        return cluster
    titles = ", ".join(
        scheduler.title for scheduler in all_schedulers().values() if scheduler.title
    )
    raise BadInput(
        f"No job was found: give --hosts, --hostfile or a running job's --pid, run under a "
        f"scheduler ({titles}), or set MASTER_ADDR."
    )


def cluster_of(system: System, job: JobSpec, slots: int = 1) -> Cluster:
    """The job's cluster, in which a launcher's command line beats the scheduler's variables."""
    if not (job.command.launcher and job.host):
        return read_cluster(system, slots=slots)
    cluster = find_cluster(system, None, None, slots) if job.hosts else None
    if not cluster:
        cluster = Cluster(job.origins["host"], rank=job.rank, kind="process")
    return cluster._replace(master=job.host, port=job.port, nodes=job.max_nodes)
