"""`kubectl netdiag why NAME` on a real cluster, for a job in each state."""

import json
import re

import pytest

from tests.commands.hangs.looking import answer, assert_healthy, says
from tests.kubernetes.test_real_cluster import apply_commands, service
from tests.lab import kubernetes
from tests.lab.network import NETDIAG, Report, until

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("kubernetes")]
NOT_THE_NETWORK = "The network between the job's nodes is not the cause."
TORCH = "RANK=$JOB_COMPLETION_INDEX exec /usr/bin/python3 stepping_worker.py"
OPERATORS = {
    "vcjob": ("batch.volcano.sh", "Job", "volcano.sh/job-name"),
    "pytorchjob": ("kubeflow.org", "PyTorchJob", "training.kubeflow.org/job-name"),
    "jobset": ("jobset.x-k8s.io", "JobSet", "jobset.sigs.k8s.io/jobset-name"),
    "trainjob": ("trainer.kubeflow.org", "TrainJob", "jobset.sigs.k8s.io/jobset-name"),
    "leaderworkerset": (
        "leaderworkerset.x-k8s.io",
        "LeaderWorkerSet",
        "leaderworkerset.sigs.k8s.io/name",
    ),
    "raycluster": ("ray.io", "RayCluster", "ray.io/cluster"),
}


def container(script, name="main", master="bert-0.bert", size=2, variables=(), **more):
    variables = {"MASTER_ADDR": master, "MASTER_PORT": 29500, "WORLD_SIZE": size, **dict(variables)}
    env = [{"name": key, "value": str(value)} for key, value in variables.items()]
    return {"name": name, "command": ["/bin/sh", "-c", script], "env": env, **more}


def job(*containers, name="bert", size=2, spec=(), **pod):
    pod = {"containers": list(containers), "restartPolicy": "Never", "subdomain": "bert", **pod}
    spec = {"completions": size, "parallelism": size, "completionMode": "Indexed", **dict(spec)}
    spec["template"] = {
        "metadata": {"labels": {"app": "bert"}},
        "spec": kubernetes.with_lab_image(pod),
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def pod(name, labels, *containers, owner=None, **spec):
    spec = kubernetes.with_lab_image({"containers": list(containers) or [{"name": "a"}], **spec})
    metadata = {"name": name, "labels": labels, "ownerReferences": [owner] if owner else []}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def wait_for_logs(ns, text, count=2):
    command = ["kubectl", "-n", ns.name, "logs", "--tail=-1", "--all-containers", "-l", "job-name"]
    until(lambda: ns.start(*command).finished().out.count(text) >= count, 120, repr(text))


def state_of(report):
    return report["job"]["state"], report["cause"]["kind"], report.exit_code


def test_a_job_that_has_not_started_gets_the_schedulers_reason(ns):
    idle = container("sleep 999")
    secret = [{"secretRef": {"name": "none"}}]
    ns.apply(
        job({**idle, "resources": {"limits": {"nvidia.com/gpu": 1}}}),
        job(idle, name="paused", spec={"suspend": True}),
        job({**idle, "envFrom": secret}, name="broken", size=1),
        job(idle, name="refused", serviceAccountName="none"),
    )

    report = answer(ns.why, says("Both pods of job/bert have no node yet: 0/1"))
    assert report["answer"].endswith(f"Insufficient nvidia.com/gpu. {NOT_THE_NETWORK}")
    assert (state_of(report), report.alarms) == (("queued", "not-network", 0), {})
    assert [one["node"] for one in report["pods"]] == [None, None]
    by_label = ns.report("why")["answer"]
    assert by_label.startswith("Both pods of the job with job-name=bert have no node yet")
    assert "Insufficient nvidia.com/gpu" in ns.report("fleet")["not_run"][0]["reason"]
    assert state_of(ns.why("paused")) == ("suspended", "not-network", 0)
    report = answer(lambda: ns.why("broken"), says('secret "none" not found'))
    assert report.alarms == {"pod-cannot-start": "error"}
    answer(lambda: ns.why("refused"), says("job/refused has no pods (FailedCreate"))

    for name, words in {"brt": "Did you mean bert?", report["pods"][0]["name"]: "a pod of"}.items():
        unknown = ns.plugin("why", name)
        assert (unknown.returncode, words in unknown.err) == (2, True), unknown.err


def test_a_running_job_behind_a_sidecar_and_the_number_of_requests(ns, tmp_path):
    sidecar = container("sleep 999", name="first")
    worker = container(f"cd /tmp; {TORCH.replace('step', '/opt/src/tests/jobs/step')}", size=3)
    ns.apply(service(publishNotReadyAddresses=True), job(sidecar, worker, size=3))
    pods = ns.pods(3)
    wait_for_logs(ns, "running", 3)

    calls = tmp_path / "calls"
    counting = ns.with_kubectl('"$@"', before=f'echo "$1 $2 $3 $4" >> {calls}')
    assert_healthy(report := ns.why("bert", "--context=c", env=counting))
    places = [(one["name"], one["node"], one["container"]) for one in report["pods"]]
    assert places == [(name, "node1", "main") for name in pods]
    lines = calls.read_text().splitlines()
    assert all(line.startswith(f"--context=c --namespace={ns.name} ") for line in lines)
    assert sorted(line.split()[2] for line in lines) == [
        "api-resources",
        *["exec"] * 3,
        "get",
        "get",
    ]
    assert "context" in ns.plugin("why", "bert", "--context=other").err
    fleet = Report(ns.plugin("fleet", "--json", "bert"))
    assert (fleet.alarms, fleet["pods"]) == ({}, report["pods"])

    ns.kubectl("exec", pods[2], "-c", "main", "--", "sh", "-c", "printf sleep > /tmp/step")
    answer(ns.why, says(f"wait for rank 2 on {pods[2]}"))
    _, first_pod, *_ = (
        ns.start(*NETDIAG, "why", "--job=bert", "-n", ns.name).finished().out.split("\n")
    )
    assert first_pod.split() == [pods[2], "running", "on", "node1,", "container", "main"]


def test_a_misspelt_master_with_and_without_a_way_into_the_pods(ns):
    # No Python is on the PATH of the second job.
    worker = container(TORCH, master="bert-0.brt")
    hidden = container(TORCH, master="bert-0.brt", variables={"PATH": "/bin"})
    ns.apply(
        service(selector={"app": "bert"}, publishNotReadyAddresses=True),
        job(worker),
        job(hidden, name="bare"),
    )
    ns.pods(4)
    wait_for_logs(ns, "cannot be retrieved", 4)
    reader = ns.as_user("pods", "pods/log", "services")

    fleet = Report(ns.plugin("fleet", "--json", "bert"))
    assert [node["verdict"] for node in fleet["nodes"]] == ["bad", "bad"]
    reports = [ns.why("bert", "--context=c"), ns.why(env=reader), ns.why("bare"), fleet]
    for report in reports:
        assert report.alarms == {"pod-name-unknown": "error"}, report
        assert report["findings"][0]["fix"].endswith("#   bert-0.bert")
    for report in reports[:3]:
        assert "It most likely means bert-0.bert." in report["answer"]
        assert (report["cause"]["kind"], report.exit_code) == ("name-unresolved", 1)
        assert "publishNotReadyAddresses" not in json.dumps(report)
    assert "pods/exec" in reports[1]["not_run"][0]["reason"]
    assert "no Python" in reports[2]["not_run"][0]["reason"]


def test_the_first_line_says_so_where_netdiag_cannot_look(ns):
    ns.apply(service(), job(container("echo step 1; sleep 999")))
    ns.pods()

    report = ns.why(env=ns.as_user("pods", "pods/log"))
    assert re.fullmatch(
        "netdiag could not look at .*: you may not run commands there. Ask for the right to "
        "create pods/exec.",
        report["answer"],
    )
    assert (report.exit_code, report["findings"]) == (3, [])
    assert ns.why()["answer"].startswith("job/bert is running, but no process of it on ")


def test_pods_that_have_failed_are_explained_by_their_last_logs(ns):
    crashing = container("python3 -c \"import socket; socket.gethostbyname('db.invalid.')\"")
    failing = container("[ $JOB_COMPLETION_INDEX = 0 ] || python3 -c 'import nump'")
    once = container("[ -e /dev/shm/ran ] && exec sleep 999; touch /dev/shm/ran; python3 -c 1/0")
    ns.apply(
        service(),
        job(crashing, restartPolicy="OnFailure", spec={"backoffLimit": 99}),
        job(failing, name="failed", spec={"backoffLimit": 0}),
        job(once, name="again", size=1, restartPolicy="OnFailure"),
        job(container("true"), name="done", size=1),
    )

    report = answer(ns.why, says("Both pods of job/bert are in CrashLoopBackOff"))
    assert "a name did not resolve" in report["answer"]
    assert state_of(report) == ("restarting", "name-unresolved", 1)
    assert report.alarms == {"job-failed": "error"}
    explained = Report(ns.plugin("explain", "--json", "bert"))
    assert (explained["cause"]["kind"], len(explained["logs"])) == ("name-unresolved", 2)
    report = answer(lambda: ns.why("failed"), says("has failed with exit code 1"))
    assert state_of(report) == ("failed", "not-network", 1)
    assert "No module named 'nump'" in report["findings"][0]["evidence"][0]
    report = answer(lambda: ns.why("again"), says("has been restarted 1 time"))
    assert "ZeroDivisionError" in report["findings"][0]["evidence"][0]
    assert answer(lambda: ns.why("done"), says("has finished")).exit_code == 0


def test_an_init_container_that_waits_for_a_name_which_never_comes(ns):
    wait = container(f"until getent hosts $MASTER_ADDR.{ns.name}.svc; do sleep 1; done", "wait")
    copy = container("echo copied 3 of 9 shards; sleep 999", "copy")
    done = container("echo began")
    ns.apply(
        service(), job(done, initContainers=[wait]), job(done, name="slow", initContainers=[copy])
    )

    report = answer(lambda: ns.why("slow"), says("Its log ends with: copied 3 of 9 shards"))
    assert (state_of(report), report.severities) == (
        ("initializing", "none", 0),
        {"init-container-waits": "info"},
    )
    report = answer(lambda: ns.why("bert", "--context=c"), says("publishes only pods that are"))
    assert f"waiting for bert-0.bert.{ns.name}.svc in the init" in report["answer"]
    assert state_of(report) == ("initializing", "name-unresolved", 1)
    assert [one["container"] for one in report["pods"]] == ["wait"] * 2
    finding = report.finding("service-does-not-publish-pod")
    assert "kubectl --context=c -n" in finding["fix"]
    apply_commands(ns, finding)
    ns.kubectl("wait", "--for=condition=complete", "job/bert", "--timeout=55s")


def test_a_job_that_waits_inside_preflight_for_a_pod_that_is_missing(ns):
    torchrun = "torchrun --nnodes=3 --rdzv-backend=c10d --rdzv-endpoint=bert-0.bert:29400 t.py"
    ns.apply(
        service(publishNotReadyAddresses=True), job(container(f"netdiag preflight -- {torchrun}"))
    )

    report = answer(ns.why, says("for 1 more node: 2 of 3 nodes have joined"))
    assert report["answer"].startswith("The job's preflight has waited")
    assert state_of(report) == ("running", "peer-missing", 0)


def definition(group, kind):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def custom(word, name, owner=None, **fields):
    group, kind, _ = OPERATORS[word]
    metadata = {"name": name, "ownerReferences": [owner] if owner else []}
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata, **fields}


def reference(ns, word, name):
    group, kind, _ = OPERATORS[word]
    uid = ns.kubectl("get", f"{kind.lower()}s.{group}", name, "-o", "jsonpath={.metadata.uid}")
    return {"apiVersion": f"{group}/v1", "kind": kind, "name": name, "uid": uid}


def stateful_set(name, labels, owner=None):
    template = pod("", labels, nodeSelector={"no": "node"})
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name, "ownerReferences": [owner] if owner else []},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": template["spec"]},
        },
    }


def test_each_kind_is_found_by_its_name(ns):
    """The operators do not run here, so their objects and pods are made in their shape."""
    ns.apply(*(definition(group, kind) for group, kind, _ in OPERATORS.values()))
    ns.kubectl("wait", "--for=condition=established", "customresourcedefinitions", "--all")
    ns.apply(*(custom(word, f"a-{word}") for word in OPERATORS))
    with_pods = [word for word in OPERATORS if word != "leaderworkerset"]
    nowhere = {"nodeSelector": {"no": "node"}}
    group_labels = {OPERATORS["leaderworkerset"][2]: "a-leaderworkerset"}
    ns.apply(
        *(pod(f"a-{word}-0", {OPERATORS[word][2]: f"a-{word}"}, **nowhere) for word in with_pods),
        custom("jobset", "a-trainjob", reference(ns, "trainjob", "a-trainjob")),
        stateful_set(
            "a-leaderworkerset", group_labels, reference(ns, "leaderworkerset", "a-leaderworkerset")
        ),
        stateful_set("a-statefulset", {"app": "a"}),
        pod("not-of-the-set", {"app": "a"}, **nowhere),
        custom("pytorchjob", "twin", spec={"runPolicy": {"suspend": True}}),
        custom("vcjob", "twin", status={"state": {"phase": "Failed"}}),
    )
    until(lambda: ns.kubectl("get", "pods").count("\n") == 9)

    for word in (*OPERATORS, "statefulset"):
        report = ns.why(f"a-{word}")
        assert report["job"] == {"name": f"{word}/a-{word}", "state": "queued"}
        assert [one["name"] for one in report["pods"]] == [f"a-{word}-0"]
    only_pods = ns.as_user("pods")
    assert ns.why("a-leaderworkerset", env=only_pods)["job"]["name"].startswith("leaderworkerset/")

    shared = ns.plugin("why", "twin")
    assert (shared.returncode, "vcjob/twin and pytorchjob/twin" in shared.err) == (2, True)
    assert state_of(ns.why("pytorchjob/twin")) == ("suspended", "not-network", 0)
    assert "its pods are gone" in ns.why("vcjob/twin")["answer"]
