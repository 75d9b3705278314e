"""Kubernetes' StatefulSet, whose pods are told nothing about each other."""

from netdiag.engine.cluster.workloads import Workload
from netdiag.integrations.scheduler import Scheduler


class StatefulSet(Scheduler):
    """Gives no hosts, since its pods are told of none."""

    name = "stateful-set"
    order = 72
    tested_with = "Kubernetes 1.34"
    workloads = (Workload("StatefulSet", "statefulsets.apps", ("statefulset", "sts")),)
