"""Kubeflow's training operator, which sets torchrun's variables."""

import re
from collections.abc import Sequence

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import number_in, parsed_from
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System
from netdiag.engine.manifests.documents import Document
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.plans import (
    NameLimit,
    Plan,
    Replica,
    Role,
    indexes,
    label_path,
    longest_name,
    operators_service,
)
from netdiag.engine.manifests.traced_text import Traced, joined
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.integrations.scheduler import Scheduler

PREFIX = "training.kubeflow.org/"
CONTAINER = "pytorch"
USUAL_PORT = 23456

Variables = dict[str, str | Traced]


class Kubeflow(Scheduler):
    """Reads the master, the number of nodes and the rank from `PET_*`."""

    name = "kubeflow"
    title = "Kubeflow"
    order = 60
    workloads = (
        Workload(
            "PyTorchJob",
            "pytorchjobs.kubeflow.org",
            ("pytorchjob",),
            label=f"{PREFIX}job-name",
            container=CONTAINER,
            suspend_field="spec.runPolicy.suspend",
        ),
    )

    def read(self, system: System) -> Cluster | None:
        variable = "PET_MASTER_ADDR"
        if system.setting_if_known("PET_RDZV_ENDPOINT"):
            variable = "PET_RDZV_ENDPOINT"
        if not (text := system.setting_if_known(variable)):
            return None
        endpoint = parsed_from(variable, text, parse_endpoint)
        # Kubeflow's WORLD_SIZE counts processes. PET_NNODES counts nodes, as `N` or `MIN:MAX`.
        bounds = (system.setting_if_known("PET_NNODES") or "").split(":")
        is_elastic = len(set(bounds)) > 1
        nodes = None
        notes: tuple[str, ...] = ()
        if is_elastic:
            notes = (f"The job is elastic, with {' to '.join(bounds)} nodes.",)
        elif re.fullmatch("[0-9]{1,9}", bounds[0]):
            nodes = int(bounds[0])
        return Cluster(
            f"Kubeflow's training operator ({variable})",
            master=endpoint.host,
            port=endpoint.port or number_in(system, "PET_MASTER_PORT"),
            nodes=nodes,
            nodes_running_command=nodes or 0,
            rank=number_in(system, "PET_NODE_RANK"),
            is_size_stated=True,
            is_master_stated=True,
            notes=notes,
        )

    def plan(self, document: Document, related: Sequence[Document]) -> Plan:
        """This follows `envvar.go`, `master.go` and `elastic.go` of release 1.9."""
        entries = document.spec["pytorchReplicaSpecs"].entries()
        specs = {kind.lower(): entries[kind] for kind in sorted(entries, key=str.lower)}
        variables = _variables(document, specs)
        roles = [_role(document.name, kind, spec, variables) for kind, spec in specs.items()]
        services = [
            operators_service(pod.name, {**role.labels, **pod.labels}, publishes_unready=False)
            for role in roles
            for pod in role.replicas
        ]
        limit = NameLimit("the name of a Service", longest_name(roles), "a pod gets no name in DNS")
        return Plan(roles, services, name_limits=[limit])


def _role(job: str, kind: str, spec: Field, variables: Variables) -> Role:
    replicas = []
    for index in indexes(spec["replicas"]):
        pod = Replica(f"{job}-{kind}-{index}", labels={f"{PREFIX}replica-index": str(index)})
        if "MASTER_ADDR" in variables:
            rank = str(index + 1 if kind == "worker" else index)
            pod = pod._replace(variables={"RANK": rank, "PET_NODE_RANK": rank})
        replicas.append(pod)
    labels = {f"{PREFIX}job-name": job, f"{PREFIX}replica-type": kind}
    labels[f"{PREFIX}operator-name"] = "pytorchjob-controller"
    if kind == "master":
        labels[f"{PREFIX}job-role"] = "master"
    return Role(
        name=kind,
        template=spec["template"],
        replicas=replicas,
        count_field=spec["replicas"],
        subdomain_field=spec.at("template.spec.subdomain"),
        labels=labels,
        variables=variables,
        index_path=label_path(f"{PREFIX}replica-index"),
        container=CONTAINER,
    )


def _variables(document: Document, specs: dict[str, Field]) -> Variables:
    pods = sum(spec["replicas"].number(1) for spec in specs.values())
    per_pod = document.spec["nprocPerNode"].text("auto")
    variables: Variables = {"PET_NNODES": str(pods), "PET_NPROC_PER_NODE": per_pod}
    if "master" in specs:
        for prefix in ("", "PET_"):
            variables[f"{prefix}MASTER_ADDR"] = f"{document.name}-master-0"
            variables[f"{prefix}MASTER_PORT"] = str(_port_of(specs["master"]))
        processes = int(per_pod) if re.fullmatch("[0-9]{1,6}", per_pod) else 1
        variables["WORLD_SIZE"] = str(pods * processes)
    policy = document.spec["elasticPolicy"]
    if policy.is_set and "worker" in specs:
        variables |= _elastic_variables(document.name, policy, specs["worker"])
    return variables


def _elastic_variables(job: str, policy: Field, workers: Field) -> Variables:
    usual_size = policy["minReplicas"].number(workers["replicas"].number(1))
    most = policy["maxReplicas"].number(usual_size)
    host = Traced.of(policy["rdzvHost"]) if policy["rdzvHost"].is_set else Traced(f"{job}-worker-0")
    port = policy["rdzvPort"].number(_port_of(workers))
    variables: Variables = {
        "PET_NNODES": f"{policy['minReplicas'].number(most)}:{most}",
        "PET_RDZV_ENDPOINT": joined([host, Traced(f":{port}")]),
        "PET_RDZV_BACKEND": policy["rdzvBackend"].text("c10d"),
    }
    if policy["rdzvId"].is_set:
        variables["PET_RDZV_ID"] = policy["rdzvId"].text()
    if settings := policy["rdzvConf"].items():
        pairs = (f"{one['key'].text()}={one['value'].text()}" for one in settings)
        variables["PET_RDZV_CONF"] = ",".join(pairs)
    return variables


def _port_of(spec: Field) -> int:
    for container in spec.at("template.spec.containers").items():
        for port in container["ports"].items():
            if (container["name"].text(), port["name"].text()) == (CONTAINER, "pytorchjob-port"):
                return port["containerPort"].number(USUAL_PORT)
    return USUAL_PORT
