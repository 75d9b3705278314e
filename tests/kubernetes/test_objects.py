"""What the objects alone show, with no cluster."""

import json
import re

import pytest

from netdiag.checks.kubernetes.objects import Observed, check_objects
from netdiag.engine.cluster import kubernetes

JOB = {"job-name": "bert"}
TO_THE_JOB = {"to": [{"podSelector": {"matchLabels": JOB}}]}
DNS = {"protocol": "UDP", "port": 53}


def pod(number, word="", metadata=(), **spec):
    name = f"bert-{number}"
    return {
        "metadata": {
            "name": name,
            "namespace": "ml",
            "labels": JOB | {"n": str(number)},
            **dict(metadata),
        },
        "spec": {"containers": [{"args": [word]}], **spec},
        "status": {"phase": "Running"},
    }


def named_pods(word="", **more):
    return [pod(n, word, hostname=f"bert-{n}", subdomain="bert", **more) for n in range(2)]


def policy(direction, *rules, labels=()):
    spec = {"podSelector": {"matchLabels": dict(labels)}, "policyTypes": [direction]}
    return {"metadata": {"name": "p"}, "spec": {**spec, direction.lower(): rules}}


def findings_for(pods, *policies, **observed):
    objects = kubernetes.Objects(
        tuple(map(kubernetes.parse_pod, pods)),
        (),
        (),
        tuple(map(kubernetes.parse_policy, policies)),
    )
    return [blame.finding for blame in check_objects(objects, Observed(**observed))]


@pytest.mark.parametrize(
    ("pods", "observed", "severities"),
    [
        (named_pods(), {}, ["warning"]),
        (named_pods("bert-0.bert:29400"), {}, ["error"]),
        (named_pods("$(JOB)-0.$(SERVICE)"), {}, ["error"]),
        (named_pods(), {"have_names_failed": True}, ["error"]),
        (named_pods(hostNetwork=True), {}, ["warning", "warning"]),
        (named_pods("bert-0.bert", metadata={"deletionTimestamp": "2027-01-01T00:00:00Z"}), {}, []),
    ],
)
def test_a_missing_name_is_an_error_only_if_something_uses_it(pods, observed, severities):
    assert [finding.severity for finding in findings_for(pods, **observed)] == severities


def from_namespace(**labels):
    return policy("Ingress", {"from": [{"namespaceSelector": {"matchLabels": labels}}]})


@pytest.mark.parametrize(
    ("rules", "blocked"),
    [
        (policy("Egress"), ["pods", "dns"]),
        (policy("Egress", TO_THE_JOB), ["dns"]),
        (policy("Egress", TO_THE_JOB, {"ports": [DNS]}), []),
        (policy("Egress", TO_THE_JOB, {"ports": [{"port": 53}]}), ["dns"]),  # That is TCP.
        (policy("Egress", TO_THE_JOB, {"to": [{"namespaceSelector": {}}], "ports": [DNS]}), []),
        (policy("Egress", {}), []),
        (from_namespace(**{kubernetes.NAMESPACE_LABEL: "monitoring"}), ["pods"]),
        (from_namespace(**{kubernetes.NAMESPACE_LABEL: "ml"}), []),
        (from_namespace(team="unread"), []),
    ],
)
def test_policies(rules, blocked):
    found = findings_for([pod(0), pod(1)], rules)
    assert [one.id for one in found] == [f"network-policy-blocks-{what}" for what in blocked]


def test_the_fixes_free_an_isolated_pod_and_isolate_no_other():
    pods, deny = [pod(0), pod(1), pod(2)], policy("Egress", labels={"n": "1"})
    fixes = "\n".join(finding.fix for finding in findings_for(pods, deny))
    added = [json.loads(text) for text in re.findall("echo '(.*?)'", fixes)]

    assert [one["spec"]["podSelector"]["matchLabels"] for one in added] == [JOB | {"n": "1"}] * 2
    assert findings_for(pods, deny, *added) == []
