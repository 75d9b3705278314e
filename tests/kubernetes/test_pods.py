"""What netdiag makes of pods' states, containers and names, with no cluster."""

import time

import pytest

from netdiag.checks.kubernetes.attempts import attempts_of
from netdiag.checks.kubernetes.init_waits import awaited_names
from netdiag.checks.kubernetes.job_state import job_of_pods
from netdiag.checks.kubernetes.objects import Observed, check_objects
from netdiag.cli.plugin import as_netdiag_arguments
from netdiag.commands.remote.containers import with_job_container
from netdiag.commands.scheduled.pod_verdicts import InitWait, faults_behind
from netdiag.engine.cluster.kubernetes import EndpointSlice, Objects, Service, parse_pod
from netdiag.engine.cluster.workloads import Event
from netdiag.engine.resolution.pods import is_short_pod_name

NOW = 1_800_000_000
GPU = {"resources": {"limits": {"nvidia.com/gpu": "8"}}}
RUNNING = {"running": {}}


def ago(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(NOW - seconds))


def ended(code, seconds=30, reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason, "finishedAt": ago(seconds)}}


def waiting(reason):
    return {"waiting": {"reason": reason}}


def container(name="main", script=None, state=RUNNING, last=(), variables=(), **spec):
    command = ["bash", "-euc", script] if script else []
    env = [{"name": key, "value": value} for key, value in dict(variables).items()]
    status = {"name": name, "state": state, "lastState": dict(last)}
    return {"name": name, "command": command, "env": env, "status": status, **spec}


def pod(name="bert-0", *containers, init=(), phase="Running", age=900, owner="bert", **more):
    containers = containers or (container(),)
    metadata = {"name": name, "namespace": "ml", "uid": name, "creationTimestamp": ago(age)}
    metadata |= {"labels": {"a": "b"}, "ownerReferences": [{"kind": "Job", "name": owner}]}
    spec = {"containers": containers, "initContainers": init, "nodeName": "n1"}
    spec |= {"restartPolicy": "Never", "hostname": name, "subdomain": "bert"}
    status = {
        "phase": phase,
        "conditions": [{"type": "Ready", "status": str(phase == "Running")}],
        "containerStatuses": [one["status"] for one in containers],
        "initContainerStatuses": [one["status"] for one in init],
    }
    parts = {"metadata": metadata, "spec": spec, "status": status}
    item = {key: part | more.get(key, {}) for key, part in parts.items()}
    return with_job_container(parse_pod(item), None, "")


def failed(name, seconds=30, **more):
    return pod(name, container(state=ended(1, seconds)), phase="Failed", **more)


def creating(**more):
    return pod("bert-0", container(state=waiting("ContainerCreating")), phase="Pending", **more)


GENERATED = {"metadata": {"generateName": "bert-"}}
STUCK_SIDECAR = container("mesh", state=waiting("ImagePullBackOff"), restartPolicy="Always")
NO_ADDRESS = Event("bert-0", "bert-0", "FailedCreatePodSandBox", "failed to setup network", NOW)
STATES = {
    "killed for its memory": (
        [failed("a"), pod("b", container(state=ended(137, reason="OOMKilled")), phase="Failed")],
        ("failed", "not-network"),
    ),
    "evicted": ([failed("a", status={"reason": "Evicted"})], ("failed", "not-network")),
    "past its deadline": ([failed("a", status={"reason": "DeadlineExceeded"})], ("failed", "none")),
    "replaced just now": (
        [failed("a", **GENERATED), pod("b", age=20, **GENERATED)],
        ("restarted", "none"),
    ),
    "replaced long ago": (
        [failed("a", 800, **GENERATED), pod("b", age=700, **GENERATED)],
        ("running", "none"),
    ),
    "a newer pod of another role": ([failed("master"), pod("worker", age=20)], ("failed", "none")),
    "left from another job": ([failed("a", owner="old"), pod("b", age=20)], ("running", "none")),
    "a crash of long ago": ([pod("a", container(last=ended(1, 800)))], ("running", "none")),
    "one has finished early": (
        [pod("a", container(state=ended(0)), phase="Succeeded"), pod("b")],
        ("running", "none"),
    ),
    "terminating": ([pod(metadata={"deletionTimestamp": ago(600)})], ("terminating", "none")),
    "a sidecar cannot start": ([creating(init=[STUCK_SIDECAR])], ("blocked", "not-network")),
    "no address at first": ([creating(age=5)], ("starting", "no-usable-interface")),
    "no address for good": ([creating()], ("blocked", "no-usable-interface")),
}


@pytest.mark.parametrize(("pods", "expected"), STATES.values(), ids=STATES)
def test_states(pods, expected):
    job = job_of_pods("job/bert", None, attempts_of(pods, [NO_ADDRESS], NOW).current, [])
    assert (job.state, job.cause.id) == expected, job


@pytest.mark.parametrize(
    ("containers", "default"),
    [
        ([container("tcpx-daemon"), container("b", **GPU)], "tcpx-daemon"),
        ([container("a", "python m.py"), container("b", "torchrun --nnodes=2 t.py")], ""),
        ([container("a", "python m.py"), container("b", "/app/run.sh")], "b"),
        ([container("istio-proxy"), container("b")], ""),
        ([container("a"), container("b", state=ended(1))], ""),
        ([container("b"), container("a")], ""),
    ],
)
def test_the_jobs_container(containers, default):
    annotations = {"kubectl.kubernetes.io/default-container": default}
    assert pod("p", *containers, metadata={"annotations": annotations}).container == "b"


LAUNCH = "torchrun --nnodes=$N --node_rank=$JOB_COMPLETION_INDEX --master_addr=$MASTER t.py"


@pytest.mark.parametrize(
    ("script", "variables", "endpoint"),
    [
        (None, {"MASTER_ADDR": "a.b"}, "a.b"),
        (None, {"JOB": "a", "MASTER_ADDR": "$(JOB)-0.$(JOB)"}, "a-0.a"),
        (None, {"MASTER_ADDR": "$(FROM_A_CONFIG_MAP)-0.a"}, ""),
        (f"python prepare.py && {LAUNCH}", {"MASTER": "a.b"}, "a.b"),
        (f"# MASTER=old.b\n{LAUNCH}", {"MASTER": "a.b"}, "a.b"),
        (f"export MASTER=a.b\n{LAUNCH}", {}, "a.b"),
        (f"[ -e x ] && MASTER=c.d\n{LAUNCH}", {"MASTER": "a.b"}, ""),
        (f"MASTER=$(head -1 hosts); {LAUNCH}", {}, ""),
        ("torchrun --nnodes 2 \\\n --rdzv_backend c10d --rdzv_endpoint a.b:1 t.py", {}, "a.b"),
    ],
)
def test_the_endpoint_in_a_spec(script, variables, endpoint):
    assert pod("p", container(script=script, variables=variables)).endpoint == endpoint


def objects(*pods, publishes=True):
    services = [Service(name, True, {"a": "b"}, publishes) for name in ("bert", "redis", "etcd")]
    return Objects(pods, tuple(services), (EndpointSlice("etcd", (), ("etcd-0",)),), ())


@pytest.mark.parametrize(
    ("name", "severity", "meant"),
    [
        ("bert-0.bert", None, ""),
        ("BERT-0.bert.ml.svc.cluster.local.", None, ""),
        ("etcd-0.etcd", None, ""),
        ("redis", None, ""),
        ("10-244-0-5.bert", None, ""),
        ("10.0.0.1", None, ""),
        ("head.example.com", None, ""),
        ("db.other", None, ""),
        ("berd-0.bert", "error", "bert-0.bert"),
        ("bert-0.brt.ml.svc", "error", "bert-0.bert.ml.svc"),
        ("bert-7.bert", "error", "bert-0.bert"),
        # Another namespace, or a name server outside the cluster, may have these.
        ("bert-0.brt", "warning", "bert-0.bert"),
        ("bert-0", "warning", "bert-0.bert"),
        ("bert-0.bert.nl.svc", "warning", "bert-0.bert.ml.svc"),
    ],
)
def test_an_endpoint_against_the_names_that_exist(name, severity, meant):
    found = objects(*(pod(f"bert-{n}", container(variables={"MASTER_ADDR": name})) for n in (0, 1)))
    findings = [blame.finding for blame in check_objects(found, Observed())]

    assert [(f.severity, f.fix.split()[-1]) for f in findings] == [(severity, meant)] * bool(meant)
    assert list(check_objects(found, Observed(resolved_names=(found.pods[0].endpoint,)))) == []


@pytest.mark.parametrize(
    ("command", "log", "names"),
    [
        ("sh -c for i in 1; do if nslookup a-master-0; then break; fi; done", "", ["a-master-0"]),
        ("sh -c until nc -z -w 2 bert-0.bert 29500; do sleep 1; done", "", ["bert-0.bert"]),
        ("netdiag check-endpoint --wait 120 a.b,c.d", "", ["a.b", "c.d"]),
        ("sh -c until ray health-check --address redis:6379; do :; done", "", ["redis"]),
        ("sh -c until nslookup $HOST; do :; done", "can't find bert-0.bert:", ["bert-0.bert"]),
        ("sh -c until mysqladmin ping -h db --password=hunter2; do :; done", "", []),
        ("sh -c apk add nc curl", "", []),
        ("aws s3 sync --endpoint-url http://redis:9000 a b", "", []),
    ],
)
def test_what_an_init_container_waits_for(command, log, names):
    assert awaited_names(command, log, objects(pod())) == names


@pytest.mark.parametrize(
    ("name", "has_lookup_failed", "faults"),
    [
        ("bert-1.bert", False, {"service-does-not-publish-pod": "error"}),
        ("bert-0.bert", False, {}),
        ("redis.infra.svc", False, {}),
        ("bert-0.brt", False, {"pod-name-unknown": "warning"}),
        ("bert-0.brt", True, {"pod-name-unknown": "error"}),
    ],
)
def test_why_a_name_does_not_come(name, has_lookup_failed, faults):
    found = objects(pod(), pod("bert-1", phase="Pending"), publishes=False)
    wait = InitWait(("bert-1",), "wait", (name,), has_lookup_failed, "")
    assert {fault.id: fault.severity for fault in faults_behind(wait, found)} == faults


@pytest.mark.parametrize(
    ("name", "expected"),
    [("bert-w-0.bert", True), ("bert-0.bert.ml", True), ("gpu-0.lab", False), ("bert.bert", False)],
)
def test_a_pods_name_in_its_short_form(name, expected):
    assert is_short_pod_name(name) == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("why bert -n ml", "why --via=kubectl --job bert -n ml"),
        ("why -n ml --json 7", "why --via=kubectl -n ml --json --job 7"),
        ("fleet -l a=b", "fleet --via=kubectl -l a=b"),
        ("why --from a b", "why --from a b"),
        ("explain bert", "explain --context= --job bert"),
        ("explain train.log", "explain train.log"),
        ("explain port-in-use", "explain port-in-use"),
    ],
)
def test_the_plugins_arguments(given, expected):
    assert as_netdiag_arguments(given.split()) == expected.split()
