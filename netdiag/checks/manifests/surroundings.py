"""Check what stands around a job's pods: policies, sidecars, shared memory and interfaces."""

from collections.abc import Iterator

from netdiag.checks.job.frameworks import framework_trouble
from netdiag.checks.kubernetes.policies import check_policies
from netdiag.checks.manifests import kinds, remedies
from netdiag.checks.manifests.faults import Fault
from netdiag.engine.cluster.kubernetes import NAMESPACE_LABEL
from netdiag.engine.manifests.edits import Edit, SetField, append_item
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.namespace import PlannedNamespace
from netdiag.engine.manifests.pod_system import shared_memory_volume
from netdiag.engine.manifests.traced_text import Excerpt
from netdiag.facts.planned_jobs import Launch, Meeting
from netdiag.integrations.frameworks.catalog import announces_name, framework, predict

ISTIO_SWITCH = "sidecar.istio.io/inject"
ISTIO_PORTS = "traffic.sidecar.istio.io/includeInboundPorts"
LINKERD_SWITCH = "linkerd.io/inject"
POLICY_GROUP = "networking.k8s.io"


def check_network_policies(meeting: Meeting) -> Iterator[Fault]:
    namespace = meeting.first.container.namespace
    objects = namespace.objects([launch.pod for launch in meeting.launches])
    attempts = []
    for name in _possible_names(namespace):
        pods = tuple(pod._replace(namespace=name) for pod in objects.pods)
        attempts.append(list(check_policies(objects._replace(pods=pods), False, False)))
    role = meeting.first.role
    for blame in min(attempts, key=len):
        name, _, rest = blame.finding.evidence[0].removeprefix("networkpolicy/").partition(": ")
        policy = namespace.document("NetworkPolicy", name, POLICY_GROUP)
        field = policy.root.at(rest.split()[0]) if policy else role.document.root
        yield remedies.fault_of(blame, role, None, field)


def _possible_names(namespace: PlannedNamespace) -> list[str]:
    """Where kubectl will choose the namespace, it may be any that a policy names."""
    if namespace.name:
        return [namespace.name]
    rules = (rule for one in namespace.policies for rules in one.rules.values() for rule in rules)
    selectors = [peer.namespaces for rule in rules for peer in rule.peers if peer.namespaces]
    names = [one.labels.get(NAMESPACE_LABEL, "default") for one in selectors]
    names += (name for one in selectors for _, _, names in one.expressions for name in names)
    return list(dict.fromkeys(["default", *names]))[:16]


def check_sidecar(meeting: Meeting) -> Iterator[Fault]:
    faults = [fault for launch in meeting.one_of_each_role if (fault := _mesh_of(launch))]
    if faults:
        yield faults[0]._replace(edits=[edit for fault in faults for edit in fault.edits])


def _mesh_of(launch: Launch) -> Fault | None:
    if launch.pod.pod.uses_host_network:
        return None
    metadata = launch.role.role.template["metadata"]
    labels, annotations = metadata["labels"], metadata["annotations"]
    namespace = launch.container.namespace
    document = namespace.document("Namespace", namespace.name)
    of_namespace = document.root["metadata"] if document else metadata.implying({})

    # The first of a mesh's switches that is set decides.
    istio = _first_set(
        labels[ISTIO_SWITCH],
        annotations[ISTIO_SWITCH],
        of_namespace["labels"]["istio-injection"],
        labels["istio.io/rev"],
        of_namespace["labels"]["istio.io/rev"],
    )
    if istio and istio.text() not in ("false", "disabled") and annotations[ISTIO_PORTS].value != "":
        own = istio if istio.path[-1] == ISTIO_SWITCH else labels[ISTIO_SWITCH]
        return _captured("Istio", launch, istio, SetField(own, "false"))
    linkerd = _first_set(annotations[LINKERD_SWITCH], of_namespace["annotations"][LINKERD_SWITCH])
    if linkerd and linkerd.text() == "enabled":
        edit = SetField(annotations[LINKERD_SWITCH], "disabled")
        return _captured("Linkerd", launch, linkerd, edit)
    return None


def _first_set(*fields: Field) -> Field | None:
    return next((field for field in fields if field.is_set), None)


def _captured(mesh: str, launch: Launch, switch: Field, edit: Edit) -> Fault:
    summary = (
        f"{mesh} would put a proxy between the pods of {launch.role.document.title}, which may "
        "not pass on their connections"
    )
    evidence = [f"{switch.path[-1]} is {switch.text()}"]
    return Fault(kinds.SIDECAR.found("warning", summary, evidence, ""), switch, [edit])


def check_shared_memory(launch: Launch) -> Iterator[Fault]:
    for name in launch.job.frameworks:
        for finding in framework(name).check_planned_host(launch.system, launch.job):
            if volume := shared_memory_volume(launch.container):
                field = volume["emptyDir"]["sizeLimit"]
                yield Fault(finding, field, [SetField(field, "1Gi")])
                continue
            mounts = launch.container.spec["volumeMounts"]
            memory = {"name": "shm", "emptyDir": {"medium": "Memory"}}
            edits = [
                append_item(mounts, {"name": "shm", "mountPath": "/dev/shm"}),
                append_item(launch.role.spec["volumes"], memory),
            ]
            yield Fault(finding, mounts, edits)


def check_interfaces(launch: Launch) -> Iterator[Fault]:
    for name in launch.job.frameworks:
        if announces_name(name):
            continue
        prediction = predict(launch.system, name, launch.job)
        value = launch.command.variables.get(prediction.setting or "")
        if not prediction.trouble or value is None or launch.container.gaps.all_in(value.text):
            continue
        excerpt = Excerpt(value, 0, len(value))
        # A cluster may add interfaces that the manifest does not ask for, so this is a warning.
        finding = framework_trouble(prediction, "warning", None)
        finding = finding._replace(evidence=("a pod has lo and eth0, unless it asks for more",))
        field = excerpt.field or launch.command_field
        yield Fault(finding, field, list(filter(None, [excerpt.edit_to("eth0")])))
