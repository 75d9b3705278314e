"""Kubernetes' LeaderWorkerSet (its `AddLWSVariables`)."""

from collections.abc import Sequence

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import number_in, parsed_from
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System
from netdiag.engine.manifests.documents import Document
from netdiag.engine.manifests.edits import SetField
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.plans import (
    Plan,
    Replica,
    Role,
    StartOrder,
    indexes,
    label_path,
    operators_service,
)
from netdiag.engine.resolution.endpoints import checked_host
from netdiag.integrations.scheduler import Scheduler
from netdiag.integrations.schedulers.stateful_set import revision_limit, set_replica

LEADER = "LWS_LEADER_ADDRESS"
PREFIX = "leaderworkerset.sigs.k8s.io/"


class LeaderWorkerSet(Scheduler):
    """Reads the leader, the group's size and the rank from `LWS_*`."""

    name = "leader-worker-set"
    title = "LeaderWorkerSet"
    order = 62
    workloads = (
        Workload(
            "LeaderWorkerSet",
            "leaderworkersets.leaderworkerset.x-k8s.io",
            ("leaderworkerset", "lws"),
            label=f"{PREFIX}name",
            group_label=f"{PREFIX}group-index",
        ),
    )
    own_variables = "LWS_[A-Z_]+"

    def read(self, system: System) -> Cluster | None:
        if not (leader := system.setting_if_known(LEADER)):
            return None
        master = None
        if not system.setting_if_known("MASTER_ADDR"):
            master = parsed_from(LEADER, leader, checked_host)
        size = number_in(system, "LWS_GROUP_SIZE")
        return Cluster(
            f"LeaderWorkerSet ({LEADER})",
            master=master,
            nodes=size,
            rank=number_in(system, "LWS_WORKER_INDEX"),
            # The leader may run another command than its workers, so it does not count.
            nodes_running_command=size - 1 if size else 0,
        )

    def plan(self, document: Document, related: Sequence[Document]) -> Plan:
        name = document.name
        size = document.spec.at("leaderWorkerTemplate.size").number(1)
        groups = indexes(document.spec["replicas"], times=size)
        # Each group is a job of its own. The first stands for all, and the second shows whether
        # its pods have mistaken the first one's leader for theirs.
        roles = [role for group in groups[:2] for role in _roles_of_group(document, group)]
        subdomains = dict.fromkeys(role.subdomain for role in roles)
        services = [operators_service(one, {f"{PREFIX}name": name}, True) for one in subdomains]
        has_workers = bool(groups) and size > 1
        limit = revision_limit(f"{name}-{groups[-1]}" if has_workers else name)
        return Plan(roles, services, name_limits=[limit])


def _roles_of_group(document: Document, group: int) -> list[Role]:
    name = document.name
    templates = document.spec["leaderWorkerTemplate"]
    size = templates["size"]
    leader = set_replica(name, group)
    is_unique = document.spec.at("networkConfig.subdomainPolicy").text() == "UniquePerReplica"
    subdomain = leader.name if is_unique else name
    namespace = document.namespace or "default"

    def role(kind: str, template: Field, replicas: list[Replica]) -> Role:
        return Role(
            name=f"{kind} of group {group}",
            template=template,
            replicas=replicas,
            count_field=size,
            subdomain_field=template.at("spec.subdomain"),
            subdomain=subdomain,
            labels={f"{PREFIX}name": name, f"{PREFIX}group-index": str(group)},
            annotations={f"{PREFIX}size": size.text("1"), f"{PREFIX}leader-name": leader.name},
            variables={
                LEADER: f"{leader.name}.{subdomain}.{namespace}",
                "LWS_GROUP_SIZE": size.text("1"),
            },
            variables_come_first=True,
            index_path=label_path(f"{PREFIX}worker-index"),
        )

    worker_template = templates["workerTemplate"]
    leader_template = templates["leaderTemplate"]
    if not leader_template.is_set:
        leader_template = worker_template
    leaders = role("leader", leader_template, [_with_index(leader, 0)])
    pods = [_with_index(set_replica(leader.name, i), i) for i in indexes(size)[1:]]
    workers = role("worker", worker_template, pods)
    policy = document.spec["startupPolicy"]
    if policy.text() == "LeaderReady":
        order = StartOrder(leaders.name, "ready", SetField(policy, "LeaderCreated"))
        workers = workers._replace(orders=[order])
    return [leaders, workers]


def _with_index(pod: Replica, index: int) -> Replica:
    labels = {**pod.labels, f"{PREFIX}worker-index": str(index)}
    return pod._replace(labels=labels, variables={"LWS_WORKER_INDEX": str(index)})
