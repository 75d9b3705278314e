"""A Kubernetes Pod that no controller manages."""

from collections.abc import Sequence

from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.manifests.documents import Document
from netdiag.engine.manifests.plans import Plan, Replica, Role
from netdiag.integrations.scheduler import Scheduler


class BarePod(Scheduler):
    """Gives no hosts. In a manifest, the Pods that meet at one endpoint are one job."""

    name = "bare-pod"
    order = 74
    tested_with = "Kubernetes 1.34"
    workloads = (Workload("Pod", "pods", ("pod",), is_a_job=False),)

    def plan(self, document: Document, related: Sequence[Document]) -> Plan:
        replicas = [Replica(document.name)]
        subdomain = document.spec["subdomain"]
        role = Role(document.name, document.root, replicas, document.name_field, subdomain)
        return Plan([role], is_whole_job=False)
