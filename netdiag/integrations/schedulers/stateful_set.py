"""Kubernetes' StatefulSet, whose pods are told nothing about each other."""

from collections.abc import Sequence

from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.manifests.documents import Document
from netdiag.engine.manifests.edits import SetField
from netdiag.engine.manifests.plans import (
    NameLimit,
    Plan,
    Replica,
    Role,
    StartOrder,
    indexes,
    label_path,
)
from netdiag.integrations.scheduler import Scheduler

POD_INDEX = "apps.kubernetes.io/pod-index"


class StatefulSet(Scheduler):
    """Gives no hosts, since its pods are told of none."""

    name = "stateful-set"
    order = 72
    tested_with = "Kubernetes 1.34"
    workloads = (Workload("StatefulSet", "statefulsets.apps", ("statefulset", "sts")),)

    def plan(self, document: Document, related: Sequence[Document]) -> Plan:
        spec = document.spec
        start = spec.at("ordinals.start").number(0)
        policy = spec["podManagementPolicy"]
        orders = []
        if policy.text() != "Parallel":
            orders.append(StartOrder(document.name, "ready", SetField(policy, "Parallel")))
        role = Role(
            name=document.name,
            template=spec["template"],
            replicas=[set_replica(document.name, start + i) for i in indexes(spec["replicas"])],
            count_field=spec["replicas"],
            subdomain_field=spec["serviceName"],
            index_path=label_path(POD_INDEX),
            orders=orders,
        )
        return Plan([role], name_limits=[revision_limit(document.name)], is_whole_job=False)


def set_replica(stateful_set: str, index: int) -> Replica:
    name = f"{stateful_set}-{index}"
    return Replica(name, name, {"statefulset.kubernetes.io/pod-name": name, POD_INDEX: str(index)})


def revision_limit(stateful_set: str) -> NameLimit:
    # The hash is a 32-bit number with a character for each digit, so it is rarely below 8 long.
    return NameLimit(
        "its pods' label controller-revision-hash",
        f"{stateful_set}-{'x' * 10}",
        "no pod is created",
        may_shrink_by=2,
    )
