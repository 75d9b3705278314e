"""Check that Kubernetes would accept the names that a manifest leads to."""

from collections.abc import Iterator

from netdiag.checks.manifests import kinds
from netdiag.checks.manifests.faults import Fault
from netdiag.engine.manifests.containers import PlannedContainer
from netdiag.engine.manifests.edits import Rename, SetField
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.namespace import PlannedNamespace
from netdiag.engine.manifests.plans import NameLimit

# This is Linux's HOST_NAME_MAX.
LONGEST_HOSTNAME = 64


def check_lengths(namespace: PlannedNamespace) -> Iterator[Fault]:
    limits = [
        (document.name_field, limit)
        for document, plan in namespace.plans
        for limit in plan.name_limits
    ]
    for service, root, _ in namespace.services.values():
        if root and root.source.is_file:
            limit = NameLimit("its name", service.name, "the API server refuses the Service")
            limits.append((root.at("metadata.name"), limit))
    for role in namespace.roles:
        for field in (role.spec["hostname"], role.role.subdomain_field):
            limits.append(
                (field, NameLimit(f"its {field.path[-1]}", field.text(), "it gets no pod"))
            )
    renamed = set()
    for field, limit in sorted(limits, key=lambda one: one[1].longest - len(one[1].derived)):
        if len(limit.derived) > limit.longest and field.text() not in renamed:
            renamed.add(field.text())
            yield _too_long(field, limit)
    if not renamed:
        yield from _check_full_hostnames(namespace)


def _too_long(field: Field, limit: NameLimit) -> Fault:
    excess = len(limit.derived) - limit.longest
    finding = kinds.NAME_TOO_LONG.found(
        "error" if excess > limit.may_shrink_by else "warning",
        f"for {field.owner}, {limit.what} has {len(limit.derived)} characters, and the limit is "
        f"{limit.longest}, so {limit.consequence}",
        [f"that is {limit.derived}"],
        "",
    )
    shorter = field.text()[:-excess].rstrip("-.")
    return Fault(finding, field, [Rename(field, shorter)] if shorter else [])


def _check_full_hostnames(namespace: PlannedNamespace) -> Iterator[Fault]:
    for role in namespace.roles:
        switch = role.spec["setHostnameAsFQDN"]
        last = PlannedContainer(namespace, role.pods[-1], role.spec["containers"][0])
        if switch.flag() and namespace.name and len(last.hostname) > LONGEST_HOSTNAME:
            summary = (
                f"the hostname of {last.pod.name} would have {len(last.hostname)} characters, and "
                f"the limit is {LONGEST_HOSTNAME}, so the pod never starts"
            )
            finding = kinds.NAME_TOO_LONG.found("error", summary, [f"it is {last.hostname}"], "")
            yield Fault(finding, switch, [SetField(switch, False)])
