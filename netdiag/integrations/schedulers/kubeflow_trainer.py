"""Kubeflow Trainer v2's TrainJob (its plugins' `EnforceMLPolicy`)."""

from collections.abc import Sequence

from netdiag.core.evidence import Assumption
from netdiag.core.findings import NotRun
from netdiag.engine.cluster.hosts import Cluster
from netdiag.engine.cluster.variables import number_if_valid, number_in, parsed_from
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System
from netdiag.engine.manifests.documents import Document
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.plans import Plan, Role
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.integrations.scheduler import Scheduler
from netdiag.integrations.schedulers.jobset import NAME_LABEL, first_pod, plan_job_set

COORDINATOR = "JAX_COORDINATOR_ADDRESS"
GROUP = "trainer.kubeflow.org"
STEP_LABEL = f"{GROUP}/trainjob-ancestor-step"
CONTAINER = "node"
PORT = "29500"
# Kubeflow installs a runtime of this name and shape.
USUAL_RUNTIME = "torch-distributed"
USUAL_JOB = {
    "name": "node",
    "template": {
        "metadata": {"labels": {STEP_LABEL: "trainer"}},
        "spec": {"template": {"spec": {"containers": [{"name": CONTAINER}]}}},
    },
}
USUAL_SPEC = {"mlPolicy": {"torch": {}}, "template": {"spec": {"replicatedJobs": [USUAL_JOB]}}}
HOW_TO_READ_IT = "add it to the manifest, or put netdiag in front of `kubectl apply`"


class KubeflowTrainer(Scheduler):
    """Reads `JAX_*` for a JAX job, and `PET_NNODES` and `PET_NODE_RANK` for a torchtune job."""

    name = "kubeflow-trainer"
    order = 66
    workloads = (
        Workload(
            "TrainJob",
            "trainjobs.trainer.kubeflow.org",
            ("trainjob",),
            label=NAME_LABEL,
            container=CONTAINER,
        ),
    )
    related_resources = (f"trainingruntimes.{GROUP}", f"clustertrainingruntimes.{GROUP}")

    def read(self, system: System) -> Cluster | None:
        return _read_jax_job(system) or _read_torchtune_job(system)

    def plan(self, document: Document, related: Sequence[Document]) -> Plan:
        reference = document.spec["runtimeRef"]
        kind = reference["kind"].text("ClusterTrainingRuntime")
        name = reference["name"].object_name()
        for runtime in related:
            if runtime.is_a(kind, GROUP) and runtime.name == name:
                return _plan_on(runtime.spec, document, is_guess=False)
        reason = f"netdiag has not seen its runtime {name}; {HOW_TO_READ_IT}"
        gap = NotRun(f"the checks of the pods of {document.title}", reason, needed=True)
        if name != USUAL_RUNTIME:
            return Plan([], not_run=[gap])
        plan = _plan_on(reference.implying(USUAL_SPEC), document, is_guess=True)
        assumption = Assumption(f"{name} is Kubeflow's own runtime", HOW_TO_READ_IT)
        return plan._replace(not_run=[gap], assumptions=[assumption])


def _plan_on(runtime: Field, document: Document, *, is_guess: bool) -> Plan:
    spec = document.spec
    policy = runtime["mlPolicy"]
    count = spec.at("trainer.numNodes")
    if not count.is_set and policy["numNodes"].is_set:
        count = policy["numNodes"]
    job_set = runtime.at("template.spec")
    trainers = [
        job["name"].text()
        for job in job_set["replicatedJobs"].items()
        if job.at("template.metadata.labels")[STEP_LABEL].text() == "trainer"
    ]
    # Under MPI, the trainer is the launcher, and the number is that of the other Job's pods.
    counted_jobs = ["node"] if policy["mpi"].is_set else trainers
    plan = plan_job_set(document.name, job_set, dict.fromkeys(counted_jobs, count))
    patches = ("runtimePatches", "podTemplateOverrides", "podSpecOverrides")
    is_patched = is_guess or any(spec[field].is_set for field in patches)
    overrides = {key: spec["trainer"][key] for key in ("command", "args", "env")}
    overrides["resources"] = spec.at("trainer.resourcesPerNode")
    roles = []
    for role in plan.roles:
        if role.name in trainers:
            given = {key: field for key, field in overrides.items() if field.is_set}
            role = role._replace(overrides=given, container=CONTAINER, may_be_patched=is_patched)
            roles.append(_with_variables(role, policy, document.name))
        else:
            # The initializers only fetch data, and MPI's nodes only run sshd.
            roles.append(role._replace(is_helper=True))
    return plan._replace(roles=roles)


def _with_variables(role: Role, policy: Field, name: str) -> Role:
    master = f"{name}-node-0-0.{name}"
    size = str(len(role.replicas))
    if policy["torch"].is_set:
        rank = "PET_NODE_RANK"
        variables = {"PET_NNODES": size, "PET_MASTER_ADDR": master, "PET_MASTER_PORT": PORT}
        variables["PET_NPROC_PER_NODE"] = "auto"
    elif policy["jax"].is_set:
        rank = "JAX_PROCESS_ID"
        variables = {"JAX_NUM_PROCESSES": size, COORDINATOR: f"{master}:{PORT}"}
    else:
        return role._replace(may_be_patched=True)
    replicas = [
        pod._replace(variables={**pod.variables, rank: str(index)})
        for index, pod in enumerate(role.replicas)
    ]
    return role._replace(replicas=replicas, variables=variables)


def _read_jax_job(system: System) -> Cluster | None:
    coordinator = system.setting_if_known(COORDINATOR)
    processes = number_in(system, "JAX_NUM_PROCESSES")
    if not coordinator or not processes:
        return None
    endpoint = parsed_from(COORDINATOR, coordinator, parse_endpoint)
    return Cluster(
        f"Kubeflow Trainer ({COORDINATOR})",
        master=endpoint.host,
        port=endpoint.port,
        nodes=processes,
        rank=number_in(system, "JAX_PROCESS_ID"),
        counts_processes=True,
        is_size_stated=True,
    )


def _read_torchtune_job(system: System) -> Cluster | None:
    rank = number_if_valid(system, "PET_NODE_RANK")
    if rank is None or system.setting_if_known("MASTER_ADDR"):
        return None
    nodes = number_if_valid(system, "PET_NNODES")
    return Cluster(
        "Kubeflow Trainer (PET_NODE_RANK)",
        master=first_pod(system),
        nodes=nodes,
        rank=rank,
        is_master_guessed=True,
        nodes_running_command=nodes or 0,
    )
