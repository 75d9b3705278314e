"""Seeded manifests, healthy and broken, which a real cluster can run with real torch."""

from typing import NamedTuple

import yaml

WORKER = "torch_worker.py"
C10D = "--rdzv-backend=c10d"
INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
NEVER_READY = {"exec": {"command": ["test", "-f", "/tmp/trained"]}, "periodSeconds": 1}


class Case(NamedTuple):
    documents: list
    # This is the gravest finding, as "SEVERITY ID". It is empty for a healthy manifest.
    finding: str = ""
    pods: int = 2

    @property
    def text(self):
        return as_yaml(self.documents)


class NoAliases(yaml.SafeDumper):
    def ignore_aliases(self, data):
        return True


def as_yaml(documents):
    return yaml.dump_all(documents, Dumper=NoAliases, sort_keys=False, width=1000)


def without_none(mapping):
    return {key: value for key, value in mapping.items() if value is not None}


def torchrun(*flags):
    return ["torchrun", *flags, WORKER]


def elastic(endpoint="bert-0.bert:29400", nodes=2):
    return torchrun(f"--nnodes={nodes}", C10D, f"--rdzv-endpoint={endpoint}")


def static(master="bert-0.bert", rank="$(JOB_COMPLETION_INDEX)", nodes=2):
    return torchrun(f"--nnodes={nodes}", f"--node-rank={rank}", f"--master-addr={master}")


def sh(script):
    return ["sh", "-c", script if isinstance(script, str) else " ".join(script)]


def env(**variables):
    return [
        {"name": name, "value": value}
        if isinstance(value, str)
        else {"name": name, "valueFrom": {"fieldRef": {"fieldPath": value[0]}}}
        for name, value in variables.items()
    ]


def pod_spec(command, container=None, name="main", **fields):
    main = {"name": name, "image": "local/base:1", "command": command, **(container or {})}
    return without_none({"restartPolicy": "Never", "containers": [without_none(main)], **fields})


def kubernetes_object(version, kind, name, spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def service(name="bert", **fields):
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": name}}
    return kubernetes_object("v1", "Service", name, without_none(spec | fields))


def job(command, pods=2, name="bert", spec=None, container=None, **fields):
    template = {"spec": pod_spec(command, container, **({"subdomain": name} | fields))}
    usual = {"completionMode": "Indexed", "completions": pods, "parallelism": pods}
    usual |= {"backoffLimit": 0, "template": template}
    return kubernetes_object("batch/v1", "Job", name, without_none(usual | (spec or {})))


def indexed(command, finding="", pods=2, **options):
    return Case([service(), job(command, pods, **options)], finding, pods)


def stateful_set(command, name="bert", container=None, policy=None, subdomain="bert", **fields):
    script = f"{' '.join(command)} && touch /tmp/trained && sleep 600"
    spec = pod_spec(sh(script), container, restartPolicy=None, **fields)
    template = {"metadata": {"labels": {"app": "bert"}}, "spec": spec}
    spec = {"serviceName": subdomain, "replicas": 2, "podManagementPolicy": policy}
    spec |= {"selector": {"matchLabels": {"app": "bert"}}, "template": template}
    return kubernetes_object("apps/v1", "StatefulSet", name, without_none(spec))


def pod(name, command, **fields):
    made = kubernetes_object("v1", "Pod", name, pod_spec(command, **fields))
    made["metadata"]["labels"] = {"app": "bert", "pod": name}
    return made


def volcano(command, plugins, tasks=(("w", 2),), name="bert", **fields):
    tasks = [
        {"name": task, "replicas": count, "template": {"spec": pod_spec(command, **fields)}}
        for task, count in tasks
    ]
    spec = {"schedulerName": "volcano", "plugins": plugins, "tasks": tasks}
    return kubernetes_object("batch.volcano.sh/v1alpha1", "Job", name, spec)


def pytorch_job(command, workers=1, **fields):
    def replicas(count):
        return {
            "replicas": count,
            "template": {"spec": pod_spec(command, None, "pytorch", **fields)},
        }

    spec = {"nprocPerNode": "1"}
    spec["pytorchReplicaSpecs"] = {"Master": replicas(1), "Worker": replicas(workers)}
    return kubernetes_object("kubeflow.org/v1", "PyTorchJob", "bert", spec)


def job_set(command, jobs=1, pods=2, **fields):
    template = {"spec": job(command, pods, subdomain=None)["spec"]}
    spec = {"replicatedJobs": [{"name": "w", "replicas": jobs, "template": template}], **fields}
    return kubernetes_object("jobset.x-k8s.io/v1alpha2", "JobSet", "bert", spec)


def train_job(command, nodes=2):
    template = {"spec": {"template": {"spec": pod_spec(None, name="node")}}}
    template["metadata"] = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    spec = {"mlPolicy": {"numNodes": 1, "torch": {}}}
    spec["template"] = {"spec": {"replicatedJobs": [{"name": "node", "template": template}]}}
    version = "trainer.kubeflow.org/v1alpha1"
    own = {"runtimeRef": {"name": "torch", "kind": "TrainingRuntime"}}
    own["trainer"] = {"numNodes": nodes, "command": command}
    return [
        kubernetes_object(version, "TrainingRuntime", "torch", spec),
        kubernetes_object(version, "TrainJob", "bert", own),
    ]


def leader_worker_set(command, container=None, size=2, **fields):
    script = f"{' '.join(command)} && touch /tmp/trained && sleep 600"
    template = {"spec": pod_spec(sh(script), container, restartPolicy=None)}
    spec = {"replicas": 1, "leaderWorkerTemplate": {"size": size, "workerTemplate": template}}
    return kubernetes_object(
        "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "bert", spec | fields
    )


def waiting_for(name):
    script = f"until getent hosts {name}; do sleep 1; done"
    return [{"name": "wait", "image": "local/base:1", "command": sh(script)}]


def from_variables(**changes):
    variables = {"MASTER_ADDR": "bert-0.bert", "MASTER_PORT": "29500", "WORLD_SIZE": "2"}
    return {"env": env(**(variables | {"RANK": [INDEX]} | changes))}


def with_script(script):
    data = {"run.sh": f"#!/bin/sh\nset -e\n{script}\n"}
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "s"}, "data": data}
    mounts = {"volumeMounts": [{"name": "s", "mountPath": "/scripts"}]}
    volumes = [{"name": "s", "configMap": {"name": "s"}}]
    return [
        config_map,
        service(),
        job(["sh", "/scripts/run.sh"], container=mounts, volumes=volumes),
    ]


PYTHON = ["python3", WORKER]
OF_THE_SET = service(selector={"app": "bert"})
READY_ONLY = service(publishNotReadyAddresses=None)
PORTS = [{"port": 29400}]
SVC = {"svc": ["--publish-not-ready-addresses=true"]}
FIRST_HOST = '"${VC_W_HOSTS%%,*}:29400"'
LWS = static("$LWS_LEADER_ADDRESS", "$LWS_WORKER_INDEX", "$LWS_GROUP_SIZE")
LONG = "bert-large-uncased-whole-word-masking-finetuned-squad-2027-run7"
MASTER_SERVICE = service("master", selector={"pod": "master"})
NAME = "error pod-name-unknown"
WAITS = "error pods-wait-for-each-other"
UNSET = "error variable-not-set"
PROBE = {"readinessProbe": NEVER_READY}

CASES = {
    "job-c10d": indexed(elastic()),
    "job-static": indexed(static(nodes=3), pods=3),
    "job-shell": indexed(sh(f"M=bert-0; exec {' '.join(static('$M.bert', '${HOSTNAME##*-}'))}")),
    "job-variables": indexed(PYTHON, container=from_variables()),
    "job-elastic": indexed(elastic(nodes="1:2")),
    "job-script": Case(with_script(" ".join(static(rank="$JOB_COMPLETION_INDEX")))),
    "job-ready-only": Case([READY_ONLY, job(static())]),
    "job-waits-for-master": indexed(static(), initContainers=waiting_for("bert-0.bert")),
    "job-host-network": indexed(static(), hostNetwork=True, dnsPolicy="ClusterFirstWithHostNet"),
    "set-parallel": Case([OF_THE_SET, stateful_set(elastic(), container=PROBE, policy="Parallel")]),
    "set-ordered": Case([OF_THE_SET, stateful_set(static(rank="${HOSTNAME##*-}"))]),
    "pods": Case(
        [MASTER_SERVICE, pod("master", static("localhost", 0)), pod("w", static("master", 1))]
    ),
    "volcano": Case([volcano(sh(elastic(FIRST_HOST, "$VC_W_NUM")), SVC)]),
    "volcano-pytorch": Case([volcano(PYTHON, {"pytorch": []}, (("master", 1), ("worker", 1)))]),
    "pytorchjob": Case([pytorch_job(torchrun())]),
    "jobset": Case([job_set(static("bert-w-0-0.bert"))]),
    "trainjob": Case(train_job(torchrun("--nproc-per-node=1"))),
    "lws": Case([leader_worker_set(LWS, PROBE)]),
    "endpoint-misspelt": indexed(elastic("bret-0.bert:29400"), NAME),
    "endpoint-of-other-service": indexed(static("bert-0.bert-svc"), NAME),
    "endpoint-bare-hostname": indexed(static("bert-0"), NAME),
    "endpoint-in-variable": indexed(
        PYTHON, NAME, container=from_variables(MASTER_ADDR="bert-master-0.bert")
    ),
    "endpoint-in-script": Case(
        with_script("M=bert-master.bert\n" + " ".join(elastic("$M:29400"))), NAME
    ),
    "endpoint-with-scheme": indexed(
        elastic("tcp://bert-0.bert:29400"), "error torchrun-rejects-endpoint"
    ),
    "endpoint-localhost": indexed(elastic("localhost:29400"), "error two-leaders"),
    "endpoint-of-rank-one": indexed(static("bert-1.bert"), "error no-leader"),
    "master-with-port": indexed(
        PYTHON,
        "error master-variable-malformed",
        container=from_variables(MASTER_ADDR="bert-0.bert:29500"),
    ),
    "no-subdomain": indexed(elastic(), "error pod-has-no-subdomain", subdomain=None),
    "no-subdomain-or-service": Case([job(static(), subdomain=None)], "error pod-has-no-subdomain"),
    "no-service": Case([job(elastic())], "warning service-does-not-publish-pod"),
    "no-completion-mode": indexed(elastic(), NAME, spec={"completionMode": None}),
    "no-index": indexed(static(), UNSET, spec={"completionMode": None}),
    "selector": Case(
        [service(selector={"app": "bert"}), job(elastic())], "error service-does-not-publish-pod"
    ),
    "cluster-ip": Case(
        [service(clusterIP=None, ports=PORTS), job(elastic("bert:29400"))],
        "error service-has-cluster-ip",
    ),
    "host-network": indexed(static(), "error pod-without-cluster-dns", hostNetwork=True),
    "too-many-nodes": indexed(elastic(nodes=3), "error nodes-missing"),
    "too-few-nodes": indexed(static(), "error rank-conflict", pods=3),
    "no-nnodes": indexed(torchrun(), "warning job-uses-fewer-nodes"),
    "no-nnodes-with-master": indexed(
        sh(torchrun("--master_addr=bert-0.bert", "--master_port=3389")),
        "warning job-uses-fewer-nodes",
    ),
    "equal-ranks": indexed(static(rank=0), "error rank-conflict"),
    "no-rank": indexed(
        sh(torchrun("--nnodes 2", "--master-addr bert-0.bert")), "error rank-conflict"
    ),
    "equal-rank-variables": indexed(
        PYTHON, "error rank-conflict", container=from_variables(RANK="0")
    ),
    "index-in-variable": indexed(
        PYTHON, UNSET, container=from_variables(RANK="$(JOB_COMPLETION_INDEX)")
    ),
    "no-shell": indexed(static(rank="$JOB_COMPLETION_INDEX"), UNSET),
    "parallelism": indexed(elastic(), "error nodes-missing", spec={"parallelism": 1}),
    "waits-for-own-name": Case(
        [READY_ONLY, job(static(), initContainers=waiting_for("bert-0.bert"))], WAITS
    ),
    "long-name": Case(
        [service(LONG), job(elastic(f"{LONG}-0.{LONG}:29400"), name=LONG)], "error name-too-long"
    ),
    "wrong-interface": indexed(
        static(),
        "warning interface-setting-wrong",
        container={"env": env(GLOO_SOCKET_IFNAME="ib0")},
    ),
    "set-ordered-probe": Case([OF_THE_SET, stateful_set(elastic(), container=PROBE)], WAITS),
    "set-unpublished-probe": Case(
        [
            service(selector={"app": "bert"}, publishNotReadyAddresses=None),
            stateful_set(elastic(), container=PROBE, policy="Parallel"),
        ],
        WAITS,
    ),
    "set-other-subdomain": Case(
        [OF_THE_SET, stateful_set(elastic(), subdomain="nginx")], "error pod-has-no-subdomain"
    ),
    "pods-without-hostname": Case(
        [OF_THE_SET, *(pod(f"bert-{n}", static(rank=n), subdomain="bert") for n in (0, 1))],
        "error pod-has-no-subdomain",
    ),
    "pods-hand-out-own-name": Case(
        [MASTER_SERVICE, pod("master", elastic("master:29400")), pod("a", elastic("master:29400"))],
        "warning pod-has-no-subdomain",
    ),
    "volcano-list": Case(
        [volcano(elastic("$(VC_W_HOSTS):29400"), SVC)], "error torchrun-rejects-endpoint"
    ),
    "volcano-no-plugin": Case([volcano(sh(elastic(FIRST_HOST)), {"ssh": []})], UNSET),
    "volcano-other-task": Case(
        [volcano(sh(elastic(FIRST_HOST.replace("_W_", "_WORKER_"))), SVC)], UNSET
    ),
    "pytorchjob-nnodes": Case([pytorch_job(torchrun("--nnodes=4"))], "error nodes-missing"),
    "jobset-endpoint": Case([job_set(static("bert-w-0.bert"))], NAME),
    "jobset-no-names": Case(
        [job_set(static("bert-w-0-0.bert"), network={"enableDNSHostnames": False})],
        "error pod-has-no-subdomain",
    ),
    "jobset-equal-ranks": Case(
        [job_set(static("bert-w-0-0.bert"), jobs=2, pods=1)], "error rank-conflict"
    ),
    "trainjob-nnodes": Case(
        train_job(torchrun("--nnodes=3", "--nproc-per-node=1")), "error nodes-missing"
    ),
    "lws-leader-ready": Case([leader_worker_set(LWS, PROBE, startupPolicy="LeaderReady")], WAITS),
}
