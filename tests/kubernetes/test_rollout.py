"""Manifests, and the recipes of docs/rollout.md, on the real cluster."""

import json
import re
import subprocess

import pytest
import yaml

from tests.docs.blocks import block
from tests.lab import kubernetes
from tests.lab.network import NETDIAG, Report, until
from tests.manifests.cases import CASES, as_yaml, env, job, service, static
from tests.manifests.checking import check, troubles
from tests.manifests.fixing import fixed
from tests.manifests.judge import for_the_lab, runs

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("kubernetes")]


def recipe(having):
    text = block("rollout.md", "yaml", having).replace("YOUR_NETDIAG_IMAGE", "local/base:1")
    return list(yaml.safe_load_all(text))


# `python -m benchmarks.manifests` tries all the cases, also before their fix.
@pytest.mark.parametrize("name", ["no-subdomain-or-service", "volcano-list", "jobset-equal-ranks"])
def test_the_job_runs_after_the_printed_fix(ns, tmp_path, name):
    verdict = check(tmp_path, CASES[name].text)

    assert troubles(verdict) == [CASES[name].finding]
    assert runs(ns, fixed(CASES[name].text, verdict.results.findings[0].fix), 2, 150)


def test_in_front_of_kubectl_the_namespace_counts(ns):
    def submit():
        argv = [*NETDIAG, "preflight", "--", "kubectl", "apply", "-n", ns.name, "-f", "-"]
        process = ns.start(*argv, stdin=subprocess.PIPE)
        process.communicate(
            as_yaml(for_the_lab([job(static(), spec={"suspend": True})], "")).encode()
        )
        return process

    refused = submit()
    assert (refused.returncode, ns.kubectl("get", "jobs")) == (1, "")
    assert "there is no Service bert" in refused.err
    ns.apply(service())
    accepted = submit()
    assert "and its namespace, and found no fault" in accepted.err
    assert "not run" not in accepted.err
    assert accepted.out == "job.batch/bert created\n"


def test_an_init_container_checks_any_image(ns):
    (fields,) = recipe("initContainers")
    mounts = {"volumeMounts": fields["initContainers"][0]["volumeMounts"]}
    command = ["/netdiag/netdiag", "watch", "--", *static()]

    assert runs(ns, as_yaml([service(), job(command, container=mounts, **fields)]), 2, 150)
    logs = ns.kubectl("logs", "-l", "job-name=bert", "-c", "netdiag")
    assert logs.count("preflight passed: 2 nodes met") == 2


def test_a_failed_preflight_shows_in_describe_but_one_under_exec_does_not(ns):
    fails = "NCCL_SOCKET_IFNAME=ib9 netdiag preflight --local --for nccl"
    for name, script in {"fails": f"{fails} -- true; exit 1", "idle": "sleep 600"}.items():
        spec = {"containers": [{"name": "main", "command": ["sh", "-c", script]}]}
        spec = kubernetes.with_lab_image({**spec, "restartPolicy": "Never"})
        ns.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
    until(lambda: "Terminated" in ns.kubectl("describe", "pod/fails"), 120)
    ns.kubectl("wait", "--for=condition=Ready", "pod/idle")

    assert re.search("Message: +preflight failed: ", ns.kubectl("describe", "pod/fails"))
    visit = ns.start_in("idle", "sh", "-c", f"{fails} >&2; cat /dev/termination-log").succeeded()
    assert ("preflight failed" in visit.err, visit.out) == (True, "")


def test_the_role_is_enough_and_each_rule_is_used(ns, tmp_path):
    (role,) = recipe("kind: Role\n")
    ns.apply(role, *for_the_lab([service(), job([*static(), "/never"])], ns.name))
    ns.kubectl("create", "rolebinding", "netdiag", "--role=netdiag", "--user=operator")
    user = ns.with_kubectl('--as=operator "$@"', before=f'echo "$*" >>{tmp_path}/asked')
    pods = ns.pods()
    until(lambda: "running 2" in ns.kubectl("logs", pods[1]), 120)
    reports = [ns.why(env=user), Report(ns.plugin("fleet", "--json", "bert", env=user))]
    ns.apply(*for_the_lab([job(["false"], name="dies", nodeSelector=None)], ns.name))
    ns.kubectl("wait", "--for=condition=Failed", "job/dies", "--timeout=60s")
    ns.apply(*for_the_lab([job(["true"], name="waits", nodeSelector={"a": "b"})], ns.name))
    reports += [ns.why("dies", env=user), ns.why("waits", env=user)]

    assert [report["status"] for report in reports[:2]] == ["ok", "ok"]
    assert "orbidden" not in json.dumps(reports)
    asked = (tmp_path / "asked").read_text()
    for resource in (name for rule in role["rules"] for name in rule["resources"]):
        assert resource.removeprefix("pods/") in asked


def test_the_cron_job_names_the_bad_node(ns):
    daemon_set, *others, cron_job = recipe("DaemonSet")
    spec = kubernetes.with_lab_image(cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"])
    program = {"path": str(kubernetes.HOME / "env/bin/kubectl")}
    spec["volumes"].append({"name": "kubectl", "hostPath": program})
    spec["containers"][0]["volumeMounts"].append({"name": "kubectl", "mountPath": "/bin/kubectl"})
    cron_job["spec"]["suspend"] = True
    ns.apply(*recipe("kind: Role\n"), *others, cron_job)
    template = daemon_set["spec"]["template"]
    kubernetes.with_lab_image(template["spec"])
    for name in ("one", "two", "broken"):
        daemon_set["metadata"]["name"] = template["metadata"]["labels"]["set"] = name
        daemon_set["spec"]["selector"]["matchLabels"]["set"] = name
        if name == "broken":
            template["spec"]["containers"][0]["env"] += env(NCCL_SOCKET_IFNAME="ib9")
        ns.apply(daemon_set)
    try:
        ns.pods(3)
        ns.kubectl("create", "job", "now", "--from=cronjob/netdiag-fleet")
        until(lambda: "Failed" in ns.kubectl("get", "job/now"), 120)
        log = ns.kubectl("logs", "job/now")
    finally:
        ns.kubectl("delete", "daemonsets", "--all")

    assert re.match(r"Of 3 \w+, broken-\w+ is bad", log), log
    assert re.search(r"broken-\w+ +running on node1", log), log
