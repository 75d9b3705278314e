"""A Kubernetes Job in indexed mode, alone or in a JobSet."""

import re
from collections.abc import Sequence

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.pod_details import COMPLETION_INDEX
from netdiag.engine.cluster.variables import number_in
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System
from netdiag.engine.manifests.documents import Document, generated_name
from netdiag.engine.manifests.edits import SetField
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.plans import (
    NameLimit,
    Plan,
    Replica,
    Role,
    Switch,
    annotation_path,
    indexes,
    longest_name,
)
from netdiag.integrations.scheduler import Scheduler
from netdiag.integrations.schedulers.variables import PlainVariables

LARGEST_UNINDEXED_JOB = 4096


class IndexedJob(Scheduler):
    """Reads the rank from `JOB_COMPLETION_INDEX`, unless `NODE_RANK` or `RANK` is set."""

    name = "indexed-job"
    title = ""
    order = 70
    workloads = (Workload("Job", "jobs.batch", ("job",)),)
    own_variables = "JOB_COMPLETION_INDEX"
    tested_with = "Kubernetes 1.34"

    def read(self, system: System) -> Cluster | None:
        if (index := number_in(system, "JOB_COMPLETION_INDEX")) is None:
            return None
        source = "a Kubernetes indexed job (JOB_COMPLETION_INDEX)"
        cluster = PlainVariables().read(system)
        if not cluster:
            cluster = Cluster(source, rank=number_in(system, "NODE_RANK"))
        # A pod is not told how many others there are, so its index gives only a lower bound.
        cluster = cluster._replace(
            source=source, nodes_running_command=index + 1, may_run_on_more_nodes=True
        )
        if cluster.rank is not None:
            return cluster
        # In a JobSet, the index starts again in each Job.
        return cluster._replace(rank=index, may_share_rank=True)

    def plan(self, document: Document, related: Sequence[Document]) -> Plan:
        role = job_role(document.name, document.spec, "NonIndexed")
        refused = "the API server refuses the Job"
        limit = NameLimit("the label job-name", document.name, refused)
        if role.index_path:
            limit = NameLimit("the hostname of its last pod", longest_name([role]), refused)
        return Plan([role], name_limits=[limit], is_whole_job=False)


def job_role(name: str, spec: Field, default_mode: str, count: Field | None = None) -> Role:
    """The pods of one Job (`job_controller.go`). `count` replaces its own two numbers."""
    template = spec["template"]
    labels = {"job-name": name, "batch.kubernetes.io/job-name": name}
    parallelism = spec["parallelism"]
    completions = spec["completions"] if spec["completions"].is_set else parallelism
    role = Role(name, template, (), count or completions, template.at("spec.subdomain"))
    if spec["completionMode"].text(default_mode) == "Indexed":
        replicas = [
            _indexed_replica(name, str(index), labels) for index in indexes(role.count_field)
        ]
        return role._replace(
            replicas=replicas,
            keeps_own_variables=True,
            index_path=annotation_path(COMPLETION_INDEX),
            group_size=len(replicas),
            parallelism=None if count else parallelism,
        )
    # A queue of work may have any number of completions, and only some of its pods at once.
    is_queue = completions.number(1) > max(parallelism.number(1), LARGEST_UNINDEXED_JOB)
    count = parallelism if is_queue else completions
    names = (generated_name(f"{name}-", index) for index in indexes(count))
    switch = Switch(
        "the Job has no `completionMode: Indexed`",
        SetField(spec["completionMode"], "Indexed"),
        variables="JOB_COMPLETION_INDEX",
        hostnames=f"{re.escape(name)}-[0-9]+",
    )
    replicas = [Replica(pod_name, labels=labels) for pod_name in names]
    return role._replace(
        replicas=replicas, group_size=len(replicas), parallelism=parallelism, switches=[switch]
    )


def _indexed_replica(job: str, index: str, labels: dict[str, str]) -> Replica:
    return Replica(
        name=generated_name(f"{job}-{index}-"),
        hostname=f"{job}-{index}",
        labels={**labels, COMPLETION_INDEX: index},
        annotations={COMPLETION_INDEX: index},
        variables={"JOB_COMPLETION_INDEX": index},
    )
