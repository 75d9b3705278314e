"""The findings that only a manifest gives. Its other findings are those of a running job."""

from netdiag.core import causes
from netdiag.core.findings import FindingKind

UNSET_VARIABLE = FindingKind(
    "variable-not-set",
    "the launch line uses a variable that has no value",
    "The job's endpoint, size or rank comes from a variable that neither the manifest nor its "
    "operator sets, or that nothing expands. Kubernetes expands only `$(NAME)`, and in the value "
    "of a variable only those that stand before it. `$NAME` needs a shell.",
    "Set the variable, turn on the plugin that sets it, or correct its name.",
    cause=causes.MISSING,
)
WAIT_FOR_EACH_OTHER = FindingKind(
    "pods-wait-for-each-other",
    "the pods may wait for each other for ever",
    "A pod, or its name in DNS, appears only once some pod is ready or complete. But that pod "
    "gets so far only after the job has met, or after its init container has found the name.",
    "Start all the pods at once, and let their Service publish pods that are not ready.",
    cause=causes.MISSING,
)
NAME_TOO_LONG = FindingKind(
    "name-too-long",
    "a name is too long for Kubernetes",
    "A hostname, a label's value and a Service's name may have 63 characters. Controllers add an "
    "index or a hash to the job's name, so a job that is accepted may still get no pods.",
    "Use a shorter name.",
    cause=causes.MISSING,
)
SIDECAR = FindingKind(
    "sidecar-captures-traffic",
    "a service mesh would capture the job's traffic",
    "The sidecars of Istio and Linkerd take every TCP connection of their pod. A proxy may hold up "
    "a connection on which the server speaks first, refuse one to a port that no Service lists, or "
    "pass it on to loopback, where Gloo and NCCL do not listen. It also slows every byte.",
    "Take the job's pods out of the mesh.",
    cause=causes.PROXY,
    why_the_job_runs="The job fails only if the mesh does not pass its connections through.",
)
