"""Manifests that the lab's cluster cannot judge, each fault beside a healthy look-alike."""

import pytest

from netdiag.commands.manifests.run import ClusterObjects
from netdiag.engine.manifests.documents import from_the_cluster
from tests.manifests.cases import (
    C10D,
    CASES,
    FIRST_HOST,
    INDEX,
    LWS,
    OF_THE_SET,
    PORTS,
    PYTHON,
    READY_ONLY,
    SVC,
    as_yaml,
    elastic,
    env,
    from_variables,
    job,
    job_set,
    kubernetes_object,
    leader_worker_set,
    pod,
    pod_spec,
    pytorch_job,
    service,
    sh,
    stateful_set,
    static,
    torchrun,
    train_job,
    volcano,
    waiting_for,
)
from tests.manifests.checking import check, troubles
from tests.manifests.fixing import fixed

GPUS = {"resources": {"limits": {"nvidia.com/gpu": 8}}}
SHM = {**GPUS, "volumeMounts": [{"name": "m", "mountPath": "/dev/shm"}]}
SECRET = {"envFrom": [{"secretRef": {"name": "token"}}]}
OWN_PODS = {"podSelector": {"matchLabels": {"job-name": "bert"}}}
MASTER = service("master", clusterIP=None, selector={"pod": "m"}, ports=[{"port": 29500}])


def one(command=None, **options):
    return [service(), job(command or elastic(), **options)]


def policy(**spec):
    spec = {"podSelector": {}, **spec}
    return [*one(), kubernetes_object("networking.k8s.io/v1", "NetworkPolicy", "deny", spec)]


def meshed(**metadata):
    documents = one()
    documents[1]["spec"]["template"]["metadata"] = metadata
    return documents


def in_meshed_namespace(documents):
    metadata = {"name": "ml", "labels": {"istio-injection": "enabled"}}
    documents[1]["metadata"]["namespace"] = "ml"
    return [{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}, *documents]


def memory(**fields):
    return [{"name": "m", "emptyDir": {"medium": "Memory", **fields}}]


def ray_cluster(name="ray", **parameters):
    template = {"spec": pod_spec(None)}
    workers = {"groupName": "w", "replicas": 2, "rayStartParams": parameters, "template": template}
    spec = {"headGroupSpec": {"template": template}, "workerGroupSpecs": [workers]}
    return [kubernetes_object("ray.io/v1", "RayCluster", name, spec)]


def elastic_pytorch_job(**policy):
    made = pytorch_job(torchrun())
    del made["spec"]["pytorchReplicaSpecs"]["Master"]
    made["spec"]["elasticPolicy"] = policy
    return made


def two_pods(first, second):
    return [MASTER, pod("m", first), pod("w", second)]


def by_index(first, others):
    return sh(f'if [ "$JOB_COMPLETION_INDEX" = 0 ]; then {first}; else {others}; fi')


def line(*words, **options):
    return " ".join(static(*words, **options))


FAULTS = {
    "deny-all": (policy(), "warning network-policy-blocks-pods"),
    "only-the-port": (policy(ingress=[{"ports": PORTS}]), "warning network-policy-blocks-pods"),
    "no-dns": (
        policy(policyTypes=["Egress"], egress=[{"to": [OWN_PODS]}]),
        "warning network-policy-blocks-dns",
    ),
    "istio": (
        meshed(labels={"sidecar.istio.io/inject": "true"}),
        "warning sidecar-captures-traffic",
    ),
    "istio-namespace": (in_meshed_namespace(one()), "warning sidecar-captures-traffic"),
    "linkerd": (
        meshed(annotations={"linkerd.io/inject": "enabled"}),
        "warning sidecar-captures-traffic",
    ),
    "no-shm": (one(container=GPUS), "warning shared-memory-small"),
    "small-shm": (
        one(container=SHM, volumes=memory(sizeLimit="64Mi")),
        "warning shared-memory-small",
    ),
    "nccl-interface": (
        one(container={**SHM, "env": env(NCCL_SOCKET_IFNAME="ib")}, volumes=memory()),
        "warning interface-setting-wrong",
    ),
    "spare-pods": (one(elastic(), pods=3), "warning job-uses-fewer-nodes"),
    "range-too-high": (one(elastic(nodes="3:4")), "error nodes-missing"),
    "last-of-many": (one(static(nodes=1000), pods=1024), "error rank-conflict"),
    "typo-among-many": (one(elastic("bret-0.bert:1", 1024), pods=1024), "error pod-name-unknown"),
    "index-beyond-the-last": (one(elastic("bert-2.bert:1")), "error pod-name-unknown"),
    "full-name": (one(elastic("bert-0.brt.ml.svc.cluster.local:1")), "error pod-name-unknown"),
    "headless-service": (one(elastic("bert:29400")), "warning two-leaders"),
    "static-without-port": (
        one(
            torchrun(
                "--nnodes=2", "--node-rank=$(JOB_COMPLETION_INDEX)", "--rdzv-endpoint=bert-0.bert"
            )
        ),
        "error torchrun-rejects-endpoint",
    ),
    "list-as-master": (
        [volcano(static("$(VC_W_HOSTS)", "$(VC_TASK_INDEX)"), {**SVC, "env": []})],
        "error torchrun-rejects-endpoint",
    ),
    "no-env-plugin": (
        [volcano(static("bert-w-0.bert", "$(VC_TASK_INDEX)"), SVC)],
        "error variable-not-set",
    ),
    "maybe-in-the-image": (one(sh(elastic("$HEAD:29400"))), "warning variable-not-set"),
    "port-not-forwarded": (
        two_pods(
            [*static("localhost", 0)[:-1], "--master-port=1", "t.py"],
            [*static("master", 1)[:-1], "--master-port=1", "t.py"],
        ),
        "error service-has-cluster-ip",
    ),
    "ports-differ": (
        [
            service("master", selector={"pod": "m"}),
            *two_pods(
                static("localhost", 0), [*static("master", 1)[:-1], "--master-port=1", "t.py"]
            )[1:],
        ],
        "error no-leader",
    ),
    "sizes-differ": (
        two_pods(elastic("localhost:29500"), elastic("master:29500", 3)),
        "error job-size-differs",
    ),
    "opaque-probe": (
        [
            OF_THE_SET,
            stateful_set(elastic(), container={"readinessProbe": {"httpGet": {"port": 80}}}),
        ],
        "warning pods-wait-for-each-other",
    ),
    "waits-for-a-later-pod": (
        [OF_THE_SET, stateful_set(elastic(), initContainers=waiting_for("bert-1.bert"))],
        "error pods-wait-for-each-other",
    ),
    "kubeflow-with-subdomain": (
        [pytorch_job(torchrun("--master-addr=bert-master-0.bert.ml.svc"))],
        "error pod-name-unknown",
    ),
    "ray-address": (ray_cluster(address="ray-head:6379"), "warning pod-name-unknown"),
    "ray-name": (ray_cluster("r" * 54), "error name-too-long"),
    "script-in-the-image": (
        one(["./run.sh"], container=from_variables(MASTER_ADDR="bret-0.bert")),
        "warning pod-name-unknown",
    ),
    "no-pytorch-plugin": (
        [volcano(static("$(MASTER_ADDR)", "$(RANK)"), SVC, (("master", 1), ("worker", 1)))],
        "error variable-not-set",
    ),
    "second-launch": (
        one(sh(f"{' '.join(elastic())}\n{' '.join(elastic(nodes=4))}")),
        "error nodes-missing",
    ),
    "default-for-a-typo": (
        [volcano(sh(elastic("$${VC_X_HOSTS:=localhost}:1")), SVC)],
        "error two-leaders",
    ),
    "waits-for-all-peers": (
        [
            OF_THE_SET,
            stateful_set(
                elastic(),
                initContainers=[
                    {
                        "command": sh(
                            "for i in $(seq 0 1); do "
                            "until nslookup bert-$i.bert; do sleep 1; done; done"
                        )
                    }
                ],
            ),
        ],
        "error pods-wait-for-each-other",
    ),
    "equal-ranks-in-a-group": (
        [leader_worker_set(static("$LWS_LEADER_ADDRESS", 1, 3), size=3)],
        "error rank-conflict",
    ),
    "elastic-policy": ([elastic_pytorch_job(minReplicas=2, maxReplicas=4)], "error nodes-missing"),
}
HEALTHY = {
    "probe-of-the-gpus": [
        OF_THE_SET,
        stateful_set(
            elastic(), container={"readinessProbe": {"exec": {"command": ["nvidia-smi"]}}}
        ),
    ],
    "jax": one(
        PYTHON,
        container={
            "env": env(
                JAX_COORDINATOR_ADDRESS="bert-0.bert:1",
                JAX_NUM_PROCESSES="2",
                JAX_PROCESS_ID=[INDEX],
            )
        },
    ),
    "policy-for-own-pods": policy(ingress=[{"from": [OWN_PODS]}]),
    "policy-for-a-namespace": policy(
        ingress=[
            {
                "from": [
                    {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ml"}}}
                ]
            }
        ]
    ),
    "out-of-the-mesh": in_meshed_namespace(meshed(labels={"sidecar.istio.io/inject": "false"})),
    "shm": one(container=SHM, volumes=memory()),
    "host-ipc": one(container=GPUS, hostIPC=True),
    "many": one(static(nodes=1024), pods=1024),
    "many-on-volcano": [volcano(sh(elastic(FIRST_HOST, "$VC_W_NUM")), SVC, (("w", 1024),))],
    "one-task-a-node": [volcano(elastic("$(VC_SH_0_HOSTS):1"), SVC, (("sh-0", 1), ("sh-1", 1)))],
    "jobs-of-their-own": one(torchrun("--standalone")),
    "any-namespace": one(elastic("bert-0.bert.research.svc.cluster.local:1")),
    "capitals": one(elastic("BERT-0.Bert:29400")),
    "process-for-each-gpu": one(PYTHON, container=from_variables(WORLD_SIZE="16")),
    "branches": one(by_index(line("localhost", 0), line(rank="$JOB_COMPLETION_INDEX"))),
    "only-mentioned": one(sh(f"echo {line('x', 0)}; pip install torchrun; {' '.join(elastic())}")),
    "rank-by-arithmetic": [job_set(sh(line("bert-w-0-0.bert", "$((JOB_COMPLETION_INDEX + 0))")))],
    "master-behind-a-cluster-ip": two_pods(static("localhost", 0), static("master", 1)),
    "probe-on-the-store": [
        READY_ONLY,
        job(static(), container={"readinessProbe": {"tcpSocket": {"port": 29500}}}),
    ],
    "groups": [leader_worker_set(LWS, size=16, replicas=4)],
    "behind-netdiag": one(["netdiag", "preflight", "--watch", "--", *elastic()]),
    "secret": one(container=SECRET),
    "ray": ray_cluster(),
}
UNSEEN = {
    "script-after-python": ([pytorch_job(sh("python fetch.py && ./run.sh"))], "`./run.sh`"),
    "no-pods": (one(pods=0), "has no pods"),
    "through-ray": (
        one(["vllm", "serve", "m", "--distributed-executor-backend=ray"]),
        "through Ray",
    ),
    "host-file": (one(["deepspeed", "--hostfile=/etc/nodes", "--no_ssh", "t.py"]), "/etc/nodes"),
    "no-rank": (
        one(PYTHON, container={"env": env(MASTER_ADDR="bert-0.bert", WORLD_SIZE="2")}),
        "no variable gives the job's rank",
    ),
    "function": (one(sh(f"run() {{ {line(rank='$1')}; }}; run 1")), "arguments of a function"),
    "entry-point": (one(container={"command": None}), "the image's entry point"),
    "script": (one(["bash", "/app/run.sh"]), "`bash /app/run.sh`"),
    "command-output": (one(sh(elastic("$(cat /etc/master):1"))), "does not run $(cat /etc/master)"),
    "flags-in-a-variable": (one(sh(torchrun("$ARGS")), container=SECRET), "ARGS may come from"),
    "sourced": (one(sh(f". /app/env.sh; {' '.join(elastic('$HEAD:1'))}")), "/app/env.sh"),
    "outside-name": (one(elastic("head.example.org:1")), "no name of this namespace"),
    "address": (one(elastic("10.0.0.7:1")), "only the cluster knows"),
    "mpirun": (one(["mpirun", "-np", "2", "--hostfile", "/etc/mpi/hosts", "x"]), ""),
    "shards": ([volcano(PYTHON, SVC)], "no launcher or variable says"),
    "runtime": (train_job(torchrun())[1:], "has not seen its runtime torch"),
    "no-job": ([service()], "it has no Job"),
    "open-quote": (one(sh("torchrun 'x")), "a quote that is never closed"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_and_its_fix_mends_it(tmp_path, name):
    documents, finding = FAULTS[name]
    verdict = check(tmp_path, documents)

    assert troubles(verdict) == [finding]
    mended = fixed(as_yaml(documents), verdict.results.findings[0].fix)
    assert finding not in troubles(check(tmp_path, mended))


@pytest.mark.parametrize("name", HEALTHY)
def test_a_look_alike_is_quiet(tmp_path, name):
    verdict = check(tmp_path, HEALTHY[name])

    assert (troubles(verdict), verdict.results.status()) == ([], "ok"), verdict.results


@pytest.mark.parametrize("name", UNSEEN)
def test_what_the_manifest_does_not_show_is_not_run(tmp_path, name):
    documents, reason = UNSEEN[name]
    results = check(tmp_path, documents).results

    assert (results.findings, results.status()) == ((), "inconclusive")
    assert any(reason in gap.reason for gap in results.not_run), results.not_run


def test_only_a_pod_that_waits_for_its_own_port_is_stuck(tmp_path):
    wait = "until nc -z bert-0.bert 29400; do sleep 1; done"
    stuck, healthy = (
        check(tmp_path, one(initContainers=[{"command": command}]))
        for command in (sh(wait), by_index("true", wait))
    )

    assert (troubles(stuck), troubles(healthy)) == (["error pods-wait-for-each-other"], [])


def test_one_cause_in_two_roles_is_one_finding(tmp_path):
    tasks = (("w", 1), ("x", 1))
    verdict = check(tmp_path, [volcano(sh(elastic(FIRST_HOST)), {}, tasks)])

    assert troubles(verdict) == ["error variable-not-set"]


def test_a_race_that_the_job_usually_wins_is_info(tmp_path):
    (finding,) = check(tmp_path, [READY_ONLY, job(elastic())]).results.findings

    assert (finding.severity, finding.id) == ("info", "service-does-not-publish-pod")


def test_a_single_pod_may_have_its_peers_in_another_file(tmp_path):
    verdict = check(
        tmp_path,
        [MASTER, pod("m", torchrun("--nnodes=2", C10D, "--rdzv-endpoint=localhost:29500"))],
    )

    assert troubles(verdict) == ["warning nodes-missing"]


@pytest.mark.parametrize(
    ("of_the_cluster", "expected"),
    [
        ([service()], []),
        ([], ["error service-does-not-publish-pod"]),
        ([service(selector={"a": "b"})], ["error service-does-not-publish-pod"]),
    ],
)
def test_the_cluster_settles_what_the_file_leaves_open(tmp_path, of_the_cluster, expected):
    cluster = ClusterObjects(from_the_cluster(of_the_cluster), complete=[""])

    assert troubles(check(tmp_path, CASES["no-service"].text, cluster)) == expected
