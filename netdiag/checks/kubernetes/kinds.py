"""The findings about Kubernetes, and the fixes that the checks in a pod and outside it share."""

import json
import re
from collections.abc import Sequence

from netdiag.core import causes, fixes
from netdiag.core.findings import FindingKind
from netdiag.engine.cluster.kubernetes import Pod

NO_SUBDOMAIN = FindingKind(
    "pod-has-no-subdomain",
    "the pod has no subdomain, so DNS has no name for it",
    "Kubernetes publishes POD.SERVICE.NAMESPACE.svc only for a pod whose `subdomain` is the name "
    "of a headless Service, and whose `hostname` is set. Without that, the pod knows its own name "
    "from its hosts file, and no other pod can resolve it.",
    "Set `subdomain` in the pod template to the Service's name, and create the job again.",
    cause=causes.UNRESOLVED,
)
NO_CLUSTER_DNS = FindingKind(
    "pod-without-cluster-dns",
    "the pod does not use the cluster's DNS",
    "A pod with `hostNetwork` gets its node's resolv.conf, unless its `dnsPolicy` is "
    "ClusterFirstWithHostNet. The node's name servers know no Service and no pod.",
    "Set `dnsPolicy: ClusterFirstWithHostNet` in the pod template, and create the job again.",
    cause=causes.UNRESOLVED,
)
WHY_UNPUBLISHED = (
    "From outside the pod, `kubectl netdiag fleet JOB -n NAMESPACE` names the wrong field and "
    "prints the change. To find it by hand, run `kubectl -n NAMESPACE get endpointslices -l "
    "kubernetes.io/service-name=SERVICE`. If there is none, create the Service. If the pod is not "
    "in one, correct the Service's `selector`. Otherwise the pod is not ready, so set "
    "`publishNotReadyAddresses: true` in the Service. Under Volcano, give the svc plugin "
    "`--publish-not-ready-addresses`. JobSet, LeaderWorkerSet and KubeRay already publish early."
)
UNPUBLISHED = FindingKind(
    "service-does-not-publish-pod",
    "no Service publishes the pod's name",
    "DNS has a pod's name only if the Service named by its `subdomain` exists, selects the pod, "
    "and either the pod is ready or the Service sets `publishNotReadyAddresses`. From inside a pod "
    f"the three faults look alike. {WHY_UNPUBLISHED}",
    "Create the Service, correct its `selector`, or set `publishNotReadyAddresses: true`.",
    cause=causes.UNRESOLVED,
)
UNKNOWN_NAME = FindingKind(
    "pod-name-unknown",
    "the job's endpoint is the name of no pod or Service",
    "The name has the form of a pod's or a Service's, but none in the namespace has it. It is "
    "usually misspelt, or left over from a job with another name. Waiting does not help.",
    "Put the name that was meant into the manifest, and create the job again.",
    cause=causes.UNRESOLVED,
)
CLUSTER_IP = FindingKind(
    "service-has-cluster-ip",
    "the Service has a cluster IP",
    "A cluster IP belongs to no pod, so no node takes it for its own, and it forwards only the "
    "Service's listed ports. A job needs a headless Service, and the name of one pod behind it.",
    "Delete the Service and create it again with `clusterIP: None`, since that field cannot be "
    "patched.",
    cause=causes.UNREACHABLE,
)
CACHED = FindingKind(
    "missing-name-cached",
    "DNS has cached that the name is missing",
    "The name was looked up before its record existed. The name server remembers that answer, in "
    "Kubernetes usually for 30 s, and gives it to every pod although the record is there now.",
    "Wait until the cached answer expires.",
    cause=causes.UNRESOLVED,
)
POLICY = FindingKind(
    "network-policy-blocks-pods",
    "a NetworkPolicy keeps the pods from each other",
    "A policy selects the pods, and none of the rules for them allows all TCP ports from or to the "
    "other pods. Frameworks connect on ports that they choose at random. Only some network plugins "
    "enforce policies, so this is an error only if the connections between the pods fail too.",
    "Add a policy that allows all traffic among the job's pods.",
    cause=causes.UNREACHABLE,
)
POLICY_WITHOUT_DNS = FindingKind(
    "network-policy-blocks-dns",
    "a NetworkPolicy keeps the pods from DNS",
    "A pod that any Egress policy selects may send only what some rule allows, and no rule lets "
    "these pods reach port 53 outside their namespace. Every name then fails after a long wait. "
    "Only some network plugins enforce policies, so this is an error only if DNS is silent too.",
    "Add a policy that allows the pods' traffic to port 53.",
    cause=causes.UNRESOLVED,
)
# These labels differ between two runs of one manifest, so no selector should use them.
PER_RUN_LABEL = re.compile(r".*(controller-uid|-hash)")


def shared_labels(pods: Sequence[Pod]) -> dict[str, str]:
    """Labels for a selector that matches all these pods, in later runs too."""
    shared = set.intersection(*(set(pod.labels.items()) for pod in pods))
    labels = {key: value for key, value in sorted(shared) if not PER_RUN_LABEL.fullmatch(key)}
    if "job-name" in labels:
        return {"job-name": labels["job-name"]}
    return labels


def kubectl(namespace: str, *words: object) -> str:
    return fixes.command("kubectl", "-n", namespace, *words)


def compact(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))


def publish_early(namespace: str, service: str) -> str:
    patch = compact({"spec": {"publishNotReadyAddresses": True}})
    return kubectl(namespace, "patch", "service", service, "-p", patch)


def apply(namespace: str, document: object) -> str:
    return f"{fixes.command('echo', compact(document))} | {kubectl(namespace, 'apply', '-f', '-')}"


def headless_service(name: str, selector: object) -> dict[str, object]:
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def in_the_template(field: str, owner: str = "") -> str:
    """The fix that creates the pods again with `field` in their spec."""
    if owner.startswith("pod/"):
        advice = f"Delete {owner}, and apply its manifest again with this under `spec`:"
    else:
        advice = (
            f"Delete {owner or 'the job'}, and apply its manifest again with this in the pod "
            "template, under `template.spec`:"
        )
    return fixes.alternative(advice, field)
