"""KubeRay (its `setContainerEnvVars`), which tells each worker the head's service."""

from collections.abc import Sequence

from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.kubernetes import Service
from netdiag.engine.cluster.variables import number_in, parsed_from
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System
from netdiag.engine.manifests.documents import Document, generated_name
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.plans import NameLimit, Plan, PlannedService, Replica, Role, indexes
from netdiag.engine.resolution.endpoints import checked_host
from netdiag.integrations.scheduler import Scheduler

DEFAULT_PORT = 6379
LONGEST_NAME = 53


class KubeRay(Scheduler):
    """Reads the head from `FQ_RAY_IP` and `RAY_PORT`. It gives no size or rank."""

    name = "kuberay"
    title = "KubeRay"
    order = 64
    workloads = (
        Workload("RayCluster", "rayclusters.ray.io", ("raycluster",), label="ray.io/cluster"),
    )

    def read(self, system: System) -> Cluster | None:
        if not (head := system.setting_if_known("FQ_RAY_IP")):
            return None
        master = parsed_from("FQ_RAY_IP", head, checked_host)
        port = number_in(system, "RAY_PORT") or DEFAULT_PORT
        return Cluster("KubeRay (FQ_RAY_IP)", master=master, port=port)

    def plan(self, document: Document, related: Sequence[Document]) -> Plan:
        """This follows `BuildPod` and `BuildServiceForHeadPod`."""
        name = document.name
        head = document.spec["headGroupSpec"]
        service = head.at("headService.metadata.name").object_name() or f"{name}-head-svc"
        address = f"{service}.{document.namespace or 'default'}.svc.cluster.local"
        port = head.at("rayStartParams.port").text(str(DEFAULT_PORT))
        roles = [_role(name, head, "head", "127.0.0.1", port)]
        for group in document.spec["workerGroupSpecs"].items():
            roles.append(_role(name, group, "worker", address, port))
        # The Service has a cluster IP under some settings, and then the operator lists its ports.
        selector = {"ray.io/cluster": name, "ray.io/node-type": "head"}
        services = [PlannedService(Service(service, True, selector, publishes_unready=True))]
        limit = NameLimit("its name", name, "the operator refuses it", longest=LONGEST_NAME)
        return Plan(roles, services, name_limits=[limit])


def _role(cluster: str, group: Field, node_type: str, head: str, port: str) -> Role:
    name = group["groupName"].object_name("headgroup")
    template = group["template"]
    # The autoscaler may add pods to a group that has none.
    numbers = indexes(group["replicas"]) or range(1)
    prefix = f"{cluster}-head-" if node_type == "head" else f"{cluster}-{name}-worker-"
    container = template.at("spec.containers")[0]
    own_words = (word.text() for key in ("command", "args") for word in container[key].items())
    overwrites = template.at("metadata.annotations")["ray.io/overwrite-container-cmd"]
    overrides = {}
    if overwrites.text().lower() != "true" and "ray start" not in " ".join(own_words):
        parameters = group["rayStartParams"]
        words: list[str | Field] = ["ray", "start"]
        if node_type == "head":
            words += ["--head", "--port", _given_or(parameters["port"], port)]
        else:
            words += ["--address", _given_or(parameters["address"], f"{head}:{port}")]
        overrides = {"command": parameters.implying(words), "args": parameters.implying([])}
    variables = {"FQ_RAY_IP": head, "RAY_PORT": port, "RAY_ADDRESS": f"{head}:{port}"}
    if node_type == "worker":
        variables["RAY_IP"] = head.partition(".")[0]
    return Role(
        name=name,
        template=template,
        replicas=[Replica(generated_name(prefix, number)) for number in numbers],
        count_field=group["replicas"],
        subdomain_field=template.at("spec.subdomain"),
        labels={"ray.io/cluster": cluster, "ray.io/node-type": node_type, "ray.io/group": name},
        variables=variables,
        keeps_own_variables=True,
        overrides=overrides,
        container=container["name"].text(),
        may_be_patched=True,
    )


def _given_or(parameter: Field, default: str) -> str | Field:
    return parameter if parameter.is_set else default
