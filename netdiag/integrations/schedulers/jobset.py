"""Kubernetes' JobSet, which sets no variable of its own (its `jobset_controller.go`)."""

import re
from collections.abc import Iterator, Mapping, Sequence

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System
from netdiag.engine.manifests.documents import Document
from netdiag.engine.manifests.edits import SetField
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.plans import (
    EMPTY,
    NameLimit,
    Plan,
    Replica,
    Role,
    StartOrder,
    Switch,
    annotation_path,
    check_pod_count,
    indexes,
    longest_name,
    operators_service,
)
from netdiag.engine.resolution.config import read_config
from netdiag.integrations.scheduler import Scheduler
from netdiag.integrations.schedulers.indexed_job import IndexedJob, job_role

PREFIX = "jobset.sigs.k8s.io/"
NAME_LABEL = f"{PREFIX}jobset-name"


class JobSet(Scheduler):
    """Knows a pod by its name, `SET-JOB-N-M.SET`, and takes the first pod for the master."""

    name = "jobset"
    title = "JobSet"
    order = 68
    workloads = (Workload("JobSet", "jobsets.jobset.x-k8s.io", ("jobset",), label=NAME_LABEL),)

    def read(self, system: System) -> Cluster | None:
        job = IndexedJob().read(system)
        if not job:
            return None
        first = first_pod(system)
        if not first:
            return None
        master = None if system.setting_if_known("MASTER_ADDR") else first
        # Each Job of a replicated Job has pods of its own, whose index starts again. The last
        # number but one in a pod's name is the index of its Job.
        pod = read_config(system).hostname.partition(".")[0]
        match = re.search(r"-([0-9]{1,6})-[0-9]+$", pod)
        job_index = int(match[1]) if match else 0
        return job._replace(
            source="a JobSet (this pod's name)",
            master=master,
            is_master_guessed=True,
            nodes_running_command=job.nodes_running_command * (job_index + 1),
        )

    def plan(self, document: Document, related: Sequence[Document]) -> Plan:
        return plan_job_set(document.name, document.spec)


def plan_job_set(name: str, spec: Field, counts: Mapping[str, Field] = EMPTY) -> Plan:
    """`counts` gives some replicated Jobs one Job with that number of pods, as a TrainJob does."""
    network = spec["network"]
    subdomain = network["subdomain"].object_name() or name
    has_names = network["enableDNSHostnames"].flag(True)
    jobs = spec["replicatedJobs"].items()
    shared = {NAME_LABEL: name}
    shared[f"{PREFIX}global-replicas"] = str(sum(job["replicas"].number(1) for job in jobs))
    if (coordinator := spec["coordinator"]).is_set:
        indices = f"{coordinator['jobIndex'].number(0)}-{coordinator['podIndex'].number(0)}"
        pod = f"{name}-{coordinator['replicatedJob'].object_name()}-{indices}"
        shared[f"{PREFIX}coordinator"] = f"{pod}.{subdomain}"
    roles: list[Role] = []
    jobs_before = 0
    for job in jobs:
        role = _replicated_role(name, job, counts.get(job["name"].text()), jobs_before)
        jobs_before += job["replicas"].number(1)
        metadata = {**role.labels, **shared}
        role = role._replace(labels=metadata, annotations=metadata)
        role = role._replace(orders=list(_orders(spec, job, roles)))
        if has_names:
            role = role._replace(subdomain=subdomain)
        else:
            switch = Switch(
                "the JobSet has `enableDNSHostnames: false`",
                SetField(network["enableDNSHostnames"], True),
                hostnames=f"{re.escape(name)}-{re.escape(role.name)}-[0-9]+-[0-9]+",
                gives_subdomain=subdomain,
            )
            role = role._replace(switches=[*role.switches, switch])
        roles.append(role)
        check_pod_count(job, sum(len(one.replicas) for one in roles))
    publishes = network["publishNotReadyAddresses"]
    edit = SetField(publishes, True)
    service = operators_service(subdomain, {NAME_LABEL: name}, publishes.flag(True), edit)
    indexed_roles = (role for role in roles if role.index_path)
    limit = NameLimit(
        "the name of its last pod", f"{longest_name(indexed_roles)}-xxxxx", "the JobSet is refused"
    )
    return Plan(roles, [service] if has_names else [], name_limits=[limit])


def _replicated_role(job_set: str, job: Field, count: Field | None, jobs_before: int) -> Role:
    name = job["name"].object_name()
    spec = job.at("template.spec")
    role = job_role(f"{job_set}-{name}-0", spec, "Indexed", count)
    job_indexes = range(1) if count else indexes(job["replicas"], times=len(role.replicas))
    replicas: list[Replica] = []
    for index in job_indexes:
        job_name = f"{job_set}-{name}-{index}"
        metadata = {
            f"{PREFIX}job-index": str(index),
            f"{PREFIX}job-global-index": str(jobs_before + index),
        }
        labels = {**metadata, "job-name": job_name, "batch.kubernetes.io/job-name": job_name}
        replicas += (
            pod._replace(
                name=pod.name.replace(role.name, job_name, 1),
                hostname=pod.hostname.replace(role.name, job_name, 1),
                labels={**pod.labels, **labels},
                annotations={**pod.annotations, **metadata},
            )
            for pod in role.replicas
        )
    shared = {
        f"{PREFIX}replicatedjob-name": name,
        f"{PREFIX}replicatedjob-replicas": str(len(job_indexes)),
    }
    role = role._replace(name=name, replicas=replicas, labels=shared)
    if len(job_indexes) > 1 and role.group_size == 1:
        return role._replace(
            count_field=job["replicas"], index_path=annotation_path(f"{PREFIX}job-index")
        )
    return role


def _orders(spec: Field, job: Field, earlier: list[Role]) -> Iterator[StartOrder]:
    order = spec.at("startupPolicy.startupPolicyOrder")
    if order.text() == "InOrder":
        for role in earlier:
            yield StartOrder(role.name, "ready", SetField(order, "AnyOrder"))
    dependencies = job["dependsOn"].items()
    for dependency in dependencies:
        others = [other.value for other in dependencies if other is not dependency]
        edit = SetField(job["dependsOn"], others)
        if dependency["status"].text() == "Complete":
            yield StartOrder(dependency["name"].text(), "complete", edit)
        else:
            yield StartOrder(dependency["name"].text(), "ready", edit)


def first_pod(system: System) -> str | None:
    """The name of the first pod of this pod's replicated Job, or None outside a JobSet.

    It follows from this pod's full name, which the kubelet puts in the hosts file.
    """
    config = read_config(system)
    for entry in config.hosts.naming(config.hostname):
        pod, _, domain = entry.names[0].partition(".")
        subdomain = domain.partition(".")[0]
        if not subdomain:
            continue
        if match := re.fullmatch(rf"({re.escape(subdomain)}-.+)-\d+-\d+", pod):
            return f"{match[1]}-0-0.{subdomain}"
    return None
