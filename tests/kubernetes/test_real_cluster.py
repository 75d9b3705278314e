"""Faults in real manifests. Each printed fix is applied, and real torchrun then runs."""

import json
import re
import subprocess

import pytest

from tests.lab import kubernetes
from tests.lab.network import NETDIAG, ROOT, Report, until

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("kubernetes")]
NEVER_READY = {"readinessProbe": {"exec": {"command": ["false"]}}}


def service(**spec):
    spec = {"clusterIP": "None", "selector": {"job-name": "bert"}, **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "bert"}, "spec": spec}


def endpoint(ns, pod="bert-0."):
    return f"{pod}bert.{ns.name}.svc.cluster.local:29400"


def start_pods(ns, container=(), **spec):
    ns.kubectl("delete", "jobs", "--all", "--cascade=foreground")
    main = {"name": "main", "env": [{"name": "MASTER", "value": endpoint(ns)}], **dict(container)}
    pod = {"containers": [main], "restartPolicy": "Never", "subdomain": "bert", **spec}
    job = {"completions": 2, "parallelism": 2, "completionMode": "Indexed"}
    job["template"] = {"spec": kubernetes.with_lab_image(pod)}
    ns.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "bert"}, "spec": job})
    return ns.pods()


def preflight(ns, pods, at=None):
    flags = ["--json", "--nodes=2", "--endpoint", at or endpoint(ns), "--timeout=8"]
    started = [ns.start_in(pod, "netdiag", "preflight", *flags) for pod in pods]
    return [Report(process.finished()) for process in started]


def start_torchrun(ns, pods, *prefix, at=None):
    flags = ["--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint={at or endpoint(ns)}"]
    return [ns.start_in(pod, *prefix, "torchrun", *flags, "torch_worker.py") for pod in pods]


def assert_the_job_runs(ns, pods, at=None):
    processes = start_torchrun(ns, pods, "netdiag", "preflight", "--timeout=90", "--", at=at)
    for process in processes:
        assert "result 2" in process.succeeded(240).out
        assert "preflight passed" in process.err
    return processes


def apply_commands(ns, finding):
    ns.start("sh", "-ec", finding["fix"]).succeeded()


def field_in(finding):
    return dict([re.search(r"^#   (\w+): (\S+)$", finding["fix"], re.M).groups()])


def test_no_subdomain(ns):
    ns.apply(service())
    pods = start_pods(ns, subdomain="")

    findings = [
        report.finding("pod-has-no-subdomain")
        for report in (*preflight(ns, pods), ns.report("fleet"))
    ]
    assert list(map(field_in, findings)) == [{"subdomain": "bert"}] * 3
    whoami = ns.report_in(pods[0], "whoami")
    assert (whoami.alarms, "no subdomain" in whoami["frameworks"][0]["trouble"]) == ({}, True)
    assert_the_job_runs(ns, start_pods(ns, **field_in(findings[0])))


def test_the_hosts_network_with_the_default_dns_policy(ns):
    ns.apply(service())
    pods = start_pods(ns, hostNetwork=True)

    reports = *preflight(ns, pods[:1]), ns.report("fleet")
    fields = [field_in(report.finding("pod-without-cluster-dns")) for report in reports]
    assert fields == [{"dnsPolicy": "ClusterFirstWithHostNet"}] * 2
    in_short_form = ns.report_in(pods[0], "check-endpoint", "bert-worker-0.bert")
    assert in_short_form.alarms == {"pod-without-cluster-dns": "error"}
    # Both pods are on the one node, where torchrun tells them apart only by their process ids.
    assert_the_job_runs(ns, start_pods(ns, hostNetwork=True, hostPID=True, **fields[0]))


@pytest.mark.parametrize(
    ("spec", "container", "field"),
    [
        ({}, NEVER_READY, "spec.publishNotReadyAddresses"),
        ({"selector": {"app": "other"}}, {}, "spec.selector"),
        (None, {}, "spec.subdomain"),
    ],
    ids=["not ready", "wrong selector", "no service"],
)
def test_the_service_does_not_publish_the_pods(ns, spec, container, field):
    if spec is not None:
        ns.apply(service(**spec))
    pods = start_pods(ns, container)

    for report in preflight(ns, pods):
        explain = re.search("`netdiag (explain .*)`", report["findings"][0]["fix"])[1].split()
        advice = ns.start(*NETDIAG, *explain).succeeded().out
        assert re.search("create the Service.*`selector`.*publishNotReadyAddresses", advice)
    command = re.search("`(kubectl -n .*?)`", advice)[1]
    command = command.replace("NAMESPACE", ns.name).replace("SERVICE", "bert")
    slices = ns.start("sh", "-c", command).succeeded().out
    assert ("bert-" in slices, "10.244." in slices) == (spec is not None, spec == {})
    report = ns.report("fleet")
    assert [node["verdict"] for node in report["nodes"]] == ["bad", "bad"]
    finding = report.finding("service-does-not-publish-pod")
    assert field in finding["evidence"][0]
    apply_commands(ns, finding)
    assert_the_job_runs(ns, pods)


def test_a_headless_service_as_the_endpoint(ns):
    ns.apply(service())
    pods, shared = start_pods(ns), endpoint(ns, "")
    ns.start_in(
        pods[0], "netdiag", "check-endpoint", "--wait=60", endpoint(ns, "bert-1.")
    ).succeeded(90)

    for report in preflight(ns, pods, shared):
        assert "means several pods" in report.finding("no-leader")["fix"]
    one_pod = re.search(r"POD\.\S+", report.finding("no-leader")["fix"])[0].replace("POD", "bert-0")
    assert_the_job_runs(ns, pods, one_pod)


def test_a_service_with_a_cluster_ip(ns):
    ns.apply(service(clusterIP="", ports=[{"port": 29400}]))
    pods = start_pods(ns)

    for report in preflight(ns, pods, endpoint(ns, "")):
        assert f"kubectl -n {ns.name} delete service bert" in report["findings"][0]["fix"]
    apply_commands(ns, ns.report("fleet").finding("service-has-cluster-ip"))
    assert ns.report("fleet").alarms == {}
    assert_the_job_runs(ns, pods)


def test_the_first_seed_hangs_on_a_name_that_was_looked_up_too_early(ns):
    pods = start_pods(ns)
    for agent in start_torchrun(ns, pods, at="bert-0.bert:29400"):
        agent.wait_for("cannot be retrieved", 180)
    assert ns.report_in(pods[0], "check-endpoint", "bert-0.bert").alarms == {
        "own-name-not-in-dns": "error"
    }

    ns.report_in(pods[0], "check-endpoint", "bert-1.bert")
    ns.apply(service())
    until(lambda: "10.244." in ns.kubectl("get", "endpointslices"))
    report = until(
        lambda: (
            "missing-name-cached"
            in (r := ns.report_in(pods[0], "check-endpoint", "bert-1.bert")).alarms
            and r
        ),
        20,
    )
    assert re.search(r"for \d+ s more", report["findings"][0]["summary"])
    waiting = ns.start_in(
        pods[0], "netdiag", "preflight", "--nodes=2", "--endpoint=bert-1.bert:7000", "--timeout=8"
    )
    assert "DNS has cached that it is missing" in waiting.finished().err

    report = Report(ns.plugin("why", "--json", "-l", "job-name=bert"))
    assert f"on {pods[0]} did not recognise" in report.finding("server-not-started")["summary"]


def test_preflight_does_not_make_dns_remember_a_name_as_missing(ns):
    pods = start_pods(ns)
    flags = ["--nodes=2", "--endpoint=bert-0.bert:29400"]
    waiting = [ns.start_in(pod, "netdiag", "preflight", *flags) for pod in pods]
    waiting[1].wait_for("waiting for")
    ns.apply(service())
    until(lambda: ns.kubectl("get", "endpointslices").count("10.244.") == 2)

    assert ns.report_in(pods[1], "check-endpoint", "bert-0.bert").alarms == {}
    for process in waiting:
        assert process.succeeded().out.startswith("preflight passed: 2 nodes met")


def test_why_from_a_debug_container(ns):
    ns.apply(service())
    pod, _ = start_pods(ns)
    ns.start_in(
        pod, "netdiag", "check-endpoint", "--wait=60", f"{endpoint(ns).partition(':')[0]}."
    ).succeeded(90)
    start_torchrun(ns, [pod])
    image = kubernetes.with_lab_image({"containers": [{}]})["containers"][0]
    (profile := kubernetes.HOME / "opt/profile.json").write_text(
        json.dumps({k: image[k] for k in ("env", "volumeMounts")})
    )
    script = "for _ in $(seq 60); do netdiag why | grep 'nodes have joined' && exit; done"
    flags = ["--image=local/base:1", "--target=main", "--profile=general", f"--custom={profile}"]

    ns.kubectl("debug", pod, *flags, "--container=debug", "--", "sh", "-c", script)
    logs = ["kubectl", "-n", ns.name, "logs", pod, "-c", "debug"]
    until(lambda: "1 of 2 nodes have joined" in ns.start(*logs).finished().out, 120)


def test_a_healthy_fleet_then_a_policy_and_a_firewall_and_too_few_rights(ns, tmp_path):
    ns.apply(service())
    pods = start_pods(ns)
    report = ns.report("fleet", "--container=main")
    assert (report["findings"], report["not_run"], report["pairs_tested"]) == ([], [], 2)

    deny = {"podSelector": {}, "policyTypes": ["Ingress"]}
    ns.apply(
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": "deny"},
            "spec": deny,
        }
    )
    report = ns.report("fleet")  # this cluster does not enforce policies
    assert report.alarms == {"network-policy-blocks-pods": "warning"}
    apply_commands(ns, report["findings"][0])
    assert ns.report("fleet").alarms == {}
    ns.kubectl("patch", "networkpolicy", "deny", "-p", '{"spec":{"policyTypes":["Egress"]}}')
    report = ns.report("fleet")
    for id_ in ("network-policy-blocks-pods", "network-policy-blocks-dns"):
        apply_commands(ns, report.finding(id_))
    assert ns.report("fleet", "--for=torchrun").alarms == {}

    ns.kubectl("create", "role", "run", "--verb=get,list,create", "--resource=pods,pods/exec")
    ns.kubectl("create", "rolebinding", "run", "--role=run", "--user=someone")
    (limited := tmp_path / "limited").mkdir()
    (limited / "kubectl").write_text(
        f'#!/bin/sh\nexec {kubernetes.HOME}/kubectl --as=someone "$@"\n'
    )
    (limited / "kubectl").chmod(0o755)
    report = ns.report("fleet", env={"PATH": f"{limited}:/usr/bin:/bin"})
    assert [node["name"] for node in report["nodes"] if node["verdict"] == "good"] == pods
    assert ["forbidden" in gap["reason"] for gap in report["not_run"]] == [True] * 3


def test_three_pods_with_the_first_behind_a_firewall(ns):
    ns.apply(service())
    start_pods(ns)
    extra = {"containers": [{"name": "main"}], "hostname": "bert-2", "subdomain": "bert"}
    metadata = {"name": "bert-2", "labels": {"job-name": "bert"}}
    ns.apply(
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": kubernetes.with_lab_image(extra),
        }
    )
    first = ns.pods(3)[0]
    address = ns.kubectl("get", "pod", first, "-o", "jsonpath={.status.podIP}")
    chain = "chain c { type filter hook input priority 0; tcp flags syn / syn,ack drop; }"
    script = f"""for net in /run/netns/*; do
        if nsenter --net=$net ip address | grep -q ' {address}/'; then
            nsenter --net=$net nft 'table ip t {{ {chain}; }}'
        fi
    done"""
    ns.start(kubernetes.HOME / "node", "sh", "-ec", script).succeeded()

    assert [node["verdict"] for node in ns.report("fleet")["nodes"]] == ["bad", "good", "good"]


def test_terminate_ends_a_pod_in_which_netdiag_is_process_one(ns):
    reaps = "import os\nos.fork() or exit()\ntry:\n while 1: os.wait()\nexcept OSError: exit(7)"
    stuck = [
        "torchrun",
        "--nnodes=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=none.invalid.",
        "t.py",
    ]
    for name, job in {"stuck": stuck, "reaps": ["python3", "-c", reaps]}.items():
        main = {"name": "main", "command": ["netdiag", "watch", "--terminate=1", "--", *job]}
        spec = kubernetes.with_lab_image({"containers": [main], "restartPolicy": "Never"})
        ns.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})

    def exit_code(pod):
        path = "jsonpath={.status.containerStatuses[0].state.terminated.exitCode}"
        return until(lambda: ns.kubectl("get", "pod", pod, "-o", path), 180)

    assert (exit_code("reaps"), exit_code("stuck")) == ("7", "143")
    assert "--terminate ends it now" in ns.kubectl("logs", "stuck")
    assert re.search(
        r"Message: +netdiag watch: .*none\.invalid", ns.kubectl("describe", "pod/stuck")
    )


MANIFESTS = [
    text
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    # That page has no job, and test_rollout.py applies its objects.
    if page.name != "rollout.md"
    for text in re.findall(r"```yaml\n(apiVersion.*?)```", page.read_text(), re.S)
]


@pytest.mark.parametrize("manifest", MANIFESTS, ids=range(len(MANIFESTS)))
def test_the_manifests_of_the_docs(ns, manifest):
    text = manifest.replace("train.py", "torch_worker.py")
    check = ns.start(*NETDIAG, "preflight", "--strict", "--manifest=-", stdin=subprocess.PIPE)
    check.communicate(text.encode())
    assert "found no fault" in check.succeeded().out
    printed = ns.kubectl("apply", "--dry-run=client", "-o", "json", "-f", "-", text=text)
    for item in json.loads(printed)["items"]:
        if item["kind"] == "Job":
            pod = kubernetes.with_lab_image(item["spec"]["template"]["spec"])
            pod["containers"][0]["image"] = "local/base:1"
        ns.apply(item)

    ns.start(
        "kubectl", "-n", ns.name, "wait", "--for=condition=complete", "job/bert", "--timeout=200s"
    ).succeeded(220)
    logs = ns.kubectl("logs", "--prefix", "--tail=-1", "-l", "job-name=bert")
    assert (logs.count("preflight passed"), logs.count("result 2")) == (2, 2), logs
