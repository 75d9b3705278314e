"""The edits that give a job's pods their names, and its launch line the right values."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from netdiag.checks.kubernetes import kinds
from netdiag.checks.manifests.faults import Fault
from netdiag.core.evidence import Assumption
from netdiag.core.findings import Blame
from netdiag.engine.manifests.edits import AddObject, Edit, InsertItem, SetField
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.namespace import PlannedNamespace
from netdiag.engine.manifests.plans import PlannedService
from netdiag.engine.manifests.pods import PlannedPod, PlannedRole
from netdiag.engine.manifests.traced_text import Excerpt
from netdiag.facts.planned_jobs import Launch
from netdiag.integrations.launchers.catalog import all_launchers

IN_FRONT_OF_KUBECTL = "netdiag sees that in front of `kubectl apply`, if you may list Services"


def unless_in_the_cluster(namespace: PlannedNamespace, service: str) -> list[Assumption]:
    if namespace.is_complete:
        return []
    return [Assumption(f"the cluster does not have a Service {service} yet", IN_FRONT_OF_KUBECTL)]


def new_object(role: PlannedRole, content: object) -> AddObject:
    namespace = role.document.root.at("metadata.namespace")
    if namespace.is_set and isinstance(content, dict):
        content = {**content, "metadata": {**content["metadata"], "namespace": namespace.text()}}
    return AddObject(role.document.root, content)


def shared_labels(roles: Sequence[PlannedRole], label: str) -> tuple[dict[str, str], list[Edit]]:
    """A selector for these pods. If they share no label, the edits give them one."""
    ends = [pod.pod for role in roles for pod in (role.pods[0], role.pods[-1])]
    if selector := kinds.shared_labels(ends):
        return selector, []
    fields = (role.role.template.at("metadata.labels.job") for role in roles)
    return {"job": label}, [SetField(field, label) for field in fields]


def new_service(roles: Sequence[PlannedRole], name: str) -> list[Edit]:
    selector, edits = shared_labels(roles, name)
    return [*edits, new_object(roles[0], kinds.headless_service(name, selector))]


def edits_for_names(
    namespace: PlannedNamespace, roles: Sequence[PlannedRole], subdomain: str
) -> list[Edit]:
    """Add whatever these pods lack to be known as HOSTNAME.SUBDOMAIN."""
    edits: list[Edit] = []
    needs_service = subdomain not in namespace.services
    for role in roles:
        pod = role.pods[0].pod
        switches = [switch for switch in role.role.switches if switch.hostnames]
        edits += (switch.edit for switch in switches)
        if any(switch.gives_subdomain == subdomain for switch in switches):
            needs_service = False
            continue
        if not (pod.hostname or switches) and len(role.pods) == 1:
            edits.append(SetField(role.spec["hostname"], role.pods[0].own_hostname))
        if pod.subdomain != subdomain:
            edits.append(SetField(role.role.subdomain_field, subdomain))
    if needs_service:
        edits += new_service(roles, subdomain)
    return edits


class PodName(NamedTuple):
    name: str
    # DNS has the name once these are made.
    edits: list[Edit]


def name_for(
    namespace: PlannedNamespace, pod: PlannedPod, roles: Sequence[PlannedRole]
) -> PodName | None:
    """A name by which the other pods could find this one."""
    if not pod.has_fixed_hostname:
        return None
    own_service = namespace.services.get(pod.name)
    if own_service and own_service.service.is_headless and own_service.service.selects(pod.pod):
        return PodName(pod.name, [])
    services = (one.service for one in namespace.services.values())
    selecting = (one.name for one in services if one.is_headless and one.selects(pod.pod))
    given = (switch.gives_subdomain for switch in pod.role.role.switches)
    subdomain = pod.pod.subdomain or next(filter(None, (*given, *selecting)), "")
    subdomain = subdomain or pod.role.document.name
    edits = edits_for_names(namespace, roles, subdomain)
    if not (pod.pod.hostname or edits):
        return None
    return PodName(f"{pod.own_hostname}.{subdomain}", edits)


def fault_of(
    blame: Blame, role: PlannedRole, service: PlannedService | None, usual_field: Field
) -> Fault:
    """Turn the changes that a check of running pods asks for into edits of their manifest."""
    edits: list[Edit] = []
    for target, name, value in blame.changes:
        if target == "new":
            edits.append(new_object(role, value))
        elif target == "pod":
            edits.append(SetField(role.spec[name], value))
        elif service and service.root:
            edits.append(SetField(service.root["spec"][name], value))
    field = next((edit.field for edit in edits if isinstance(edit, SetField)), usual_field)
    return Fault(blame.finding, field, edits)


def edits_of_value(launches: Iterable[Launch], value: str, new: object) -> list[Edit]:
    """Change a value wherever it is written, or give it to a launcher that has its default."""
    edits: list[Edit] = []
    for launch in launches:
        if written := launch.locate(value):
            edits += filter(None, [written.excerpt.edit_to(str(new))])
        else:
            edits += added_flags(launch, {value: new})
    return edits


def added_flags(launch: Launch, settings: dict[str, object]) -> Iterator[Edit]:
    """Put the flags for these values directly behind the launcher's name."""
    launcher = all_launchers().get(launch.job.command.launcher)
    if not (launcher and settings and settings.keys() <= launcher.flags.keys()):
        return
    flags = [f"{launcher.flags[value]}={new}" for value, new in settings.items()]
    names = {phrase.split()[-1] for phrase in launcher.called_as}
    for word in launch.command.words:
        excerpt = Excerpt(word, 0, len(word))
        if os.path.basename(word.text) not in names or not excerpt.trail:
            continue
        field = excerpt.trail[0].field
        *_, list_name, position = field.path
        if field.text() == word.text and isinstance(position, int):
            items = launch.container.field(str(list_name))
            for later, flag in enumerate(flags, position + 1):
                yield InsertItem(items[later].on_line(field.lines.first), flag)
        elif edit := excerpt.edit_to(" ".join([word.text, *flags]), where_used=True):
            yield edit
        return


def new_variable(launch: Launch, name: str, value: str = "", *, path: str = "") -> Edit:
    """The variable comes first, so that the values of the others can use it."""
    source = {"valueFrom": {"fieldRef": {"fieldPath": path}}} if path else {"value": value}
    container = launch.container
    variables = container.spec["env"]
    if container.field("env").is_set or not container.spec.source.is_file:
        variables = container.field("env")
    return InsertItem(variables[0], {"name": name, **source})
