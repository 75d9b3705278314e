"""Make the objects that each operator would, since the lab's cluster runs none of them.

This follows the operators' sources for the fields that the cases use, and shares no code with
netdiag's own plans.
"""

from copy import deepcopy

from tests.manifests.cases import INDEX, env, kubernetes_object, service


def made_of(documents, namespace):
    makers = {
        "batch.volcano.sh/v1alpha1 Job": volcano,
        "kubeflow.org/v1 PyTorchJob": pytorch_job,
        "jobset.x-k8s.io/v1alpha2 JobSet": job_set,
        "trainer.kubeflow.org/v1alpha1 TrainJob": lambda one: train_job(one, documents),
        "trainer.kubeflow.org/v1alpha1 TrainingRuntime": lambda one: [],
        "leaderworkerset.x-k8s.io/v1 LeaderWorkerSet": lambda one: leaders(one, namespace),
    }
    made = []
    for document in deepcopy(documents):
        make = makers.get(f"{document['apiVersion']} {document['kind']}", lambda one: [one])
        made += make(document)
    return made


def pod_of(name, template, labels, variables, annotations=None, **fields):
    spec = {**deepcopy(template["spec"]), **fields}
    for container in spec["containers"]:
        container["env"] = [*container.get("env", ()), *env(**variables)]
    pod = kubernetes_object("v1", "Pod", name, spec)
    pod["metadata"] |= {"labels": labels, "annotations": annotations or {}}
    return pod


def volcano(job):
    name, plugins, tasks = job["metadata"]["name"], job["spec"]["plugins"], job["spec"]["tasks"]
    labels = {"volcano.sh/job-name": name}
    has_service = "svc" in plugins or "pytorch" in plugins
    hosts = {
        task["name"]: [f"{name}-{task['name']}-{n}.{name}" for n in range(task["replicas"])]
        for task in tasks
    }
    shared = {}
    if has_service:
        is_early = "--publish-not-ready-addresses=true" in plugins.get("svc", ())
        yield service(name, selector=labels, publishNotReadyAddresses=is_early)
        for task, names in hosts.items():
            shared[f"VC_{task.upper()}_HOSTS"] = ",".join(names)
            shared[f"VC_{task.upper()}_NUM"] = str(len(names))
    for task in tasks:
        for index in range(task["replicas"]):
            pod = f"{name}-{task['name']}-{index}"
            variables = dict(shared)
            if "pytorch" in plugins:
                variables |= {"MASTER_ADDR": hosts["master"][0], "MASTER_PORT": "23456"}
                variables["WORLD_SIZE"] = str(sum(map(len, hosts.values())))
                variables["RANK"] = str(index + (task["name"] == "worker"))
            names = {"hostname": pod, "subdomain": name} if has_service else {}
            annotations = {"volcano.sh/task-index": str(index)}
            yield pod_of(pod, task["template"], labels, variables, annotations, **names)


def pytorch_job(job):
    name, specs = job["metadata"]["name"], job["spec"]["pytorchReplicaSpecs"]
    pods = [(kind, n) for kind in ("Master", "Worker") for n in range(specs[kind]["replicas"])]
    master = f"{name}-master-0"
    for rank, (kind, index) in enumerate(pods):
        pod = f"{name}-{kind.lower()}-{index}"
        variables = {"MASTER_ADDR": master, "MASTER_PORT": "23456"}
        variables |= {f"PET_{key}": value for key, value in variables.items()}
        variables |= {"WORLD_SIZE": str(len(pods)), "PET_NNODES": str(len(pods))}
        variables |= {"RANK": str(rank), "PET_NODE_RANK": str(rank), "PET_NPROC_PER_NODE": "1"}
        wait = {
            "name": "init",
            "command": ["sh", "-c", f"until getent hosts {master}; do sleep 2; done"],
        }
        fields = {"initContainers": [wait]} if rank else {}
        yield service(pod, selector={"pod": pod}, publishNotReadyAddresses=None)
        yield pod_of(pod, specs[kind]["template"], {"pod": pod}, variables, **fields)


def job_set(document):
    name, spec = document["metadata"]["name"], document["spec"]
    labels = {"jobset.sigs.k8s.io/jobset-name": name}
    has_names = spec.get("network", {}).get("enableDNSHostnames", True)
    if has_names:
        yield service(name, selector=labels)
    for replicated in spec["replicatedJobs"]:
        for index in range(replicated.get("replicas", 1)):
            job = {"completionMode": "Indexed", **deepcopy(replicated["template"]["spec"])}
            annotations = {"jobset.sigs.k8s.io/job-index": str(index)}
            job["template"]["metadata"] = {"labels": labels, "annotations": annotations}
            if has_names:
                job["template"]["spec"]["subdomain"] = name
            yield kubernetes_object("batch/v1", "Job", f"{name}-{replicated['name']}-{index}", job)


def train_job(document, documents):
    name, trainer = document["metadata"]["name"], document["spec"]["trainer"]
    (runtime,) = (one for one in documents if one["kind"] == "TrainingRuntime")
    spec = deepcopy(runtime["spec"]["template"]["spec"])
    job = spec["replicatedJobs"][0]["template"]["spec"]
    job |= {"completions": trainer["numNodes"], "parallelism": trainer["numNodes"]}
    variables = env(
        PET_NNODES=str(trainer["numNodes"]),
        PET_NPROC_PER_NODE="auto",
        PET_NODE_RANK=[INDEX],
        PET_MASTER_ADDR=f"{name}-node-0-0.{name}",
        PET_MASTER_PORT="29500",
    )
    job["template"]["spec"]["containers"][0] |= {"command": trainer["command"], "env": variables}
    return job_set({"metadata": {"name": name}, "spec": spec})


def leaders(document, namespace):
    """One group. A StatefulSet's own order stands in for the policy LeaderReady."""
    name, spec = document["metadata"]["name"], document["spec"]
    labels = {"leaderworkerset.sigs.k8s.io/name": name}
    size = spec["leaderWorkerTemplate"]["size"]
    template = spec["leaderWorkerTemplate"]["workerTemplate"]
    template["metadata"] = {"labels": labels}
    template["spec"]["containers"][0]["env"] = env(
        LWS_LEADER_ADDRESS=f"{name}-0.{name}.{namespace}",
        LWS_GROUP_SIZE=str(size),
        LWS_WORKER_INDEX=["metadata.labels['apps.kubernetes.io/pod-index']"],
    )
    policy = "OrderedReady" if spec.get("startupPolicy") == "LeaderReady" else "Parallel"
    group = {"serviceName": name, "replicas": size, "podManagementPolicy": policy}
    group |= {"selector": {"matchLabels": labels}, "template": template}
    return [
        service(name, selector=labels),
        kubernetes_object("apps/v1", "StatefulSet", name, group),
    ]
