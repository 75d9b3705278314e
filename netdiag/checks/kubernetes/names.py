"""Check a name that the job uses against the names of the pods and Services that exist."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from netdiag.checks.kubernetes import kinds
from netdiag.core import fixes
from netdiag.core.evidence import Assumption, weighed
from netdiag.core.findings import Blame, Finding
from netdiag.engine.cluster.kubernetes import Objects, Pod
from netdiag.engine.host.addresses import is_address
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.hosts_file import plain_name
from netdiag.engine.host.system import known
from netdiag.engine.resolution.own_names import first_label
from netdiag.engine.resolution.ranges import named

# Two names that are less alike than this, by difflib's measure, are not the same one misspelt.
LEAST_LIKENESS = 0.75
# DNS also publishes a Service's pod by its address, with dashes.
DASHED_ADDRESS = re.compile(r"[0-9]+(-[0-9]+){3}|[0-9a-f]*(-[0-9a-f]*){2,7}")
IS_NOT_ELSEWHERE = Assumption(
    "the name is not one from outside this namespace", "only a lookup inside a pod shows that"
)


class ClusterName(NamedTuple):
    # This is SERVICE or POD.SERVICE.
    head: str
    # This is the rest of the name as it was written, such as ".ml.svc". It may be empty.
    suffix: str
    namespace: str


class UnknownName(NamedTuple):
    name: str
    # This name exists, and was most likely meant. It may be empty.
    meant: str
    # No name server outside the cluster, and no other namespace, could have the name.
    is_certain: bool


def split_name(name: str, own_namespace: str) -> ClusterName | None:
    """The parts of a name that may be a pod's or a Service's, or None for any other."""
    if is_address(name) or name == "localhost":
        return None
    name = plain_name(name)
    if match := re.fullmatch(r"([^.]+(?:\.[^.]+)??)(\.([^.]+)\.svc(?:\..*)?)", name):
        return ClusterName(*match.groups())
    labels = name.split(".")
    if len(labels) in (2, 3) and labels[-1] == own_namespace:
        return ClusterName(".".join(labels[:-1]), f".{own_namespace}", own_namespace)
    return ClusterName(name, "", own_namespace) if len(labels) < 3 else None


def existing_names(objects: Objects) -> list[str]:
    """The names of the job's pods come first, and the first pod's before the others."""
    names = sorted(pod.dns_name for pod in objects.pods if pod.dns_name)
    names += sorted(service.name for service in known(objects.services))
    for endpoint_slice in known(objects.slices):
        names += (f"{host}.{endpoint_slice.service}" for host in endpoint_slice.hostnames)
    return list(dict.fromkeys(names))


def is_name_of_the_job(name: str, pods: Sequence[Pod]) -> bool:
    labels = {label for pod in pods for label in (pod.name, pod.hostname, pod.subdomain) if label}
    return first_label(name) in labels


def unknown_name(name: str, objects: Objects) -> UnknownName | None:
    """Return None if the name exists, or if nothing suggests that it should be the cluster's."""
    if not objects.pods or isinstance(objects.services, Unknown):
        return None
    namespace = objects.pods[0].namespace
    parts = split_name(name, namespace)
    if parts is None or any(plain_name(name) in pod.details.aliases for pod in objects.pods):
        return None
    existing = existing_names(objects)
    # A Service may have the name of its namespace, and then POD.SERVICE has two readings.
    if parts.namespace == namespace and (parts.head in existing or plain_name(name) in existing):
        return None
    host, _, service = parts.head.partition(".")
    if service and DASHED_ADDRESS.fullmatch(host):
        return None
    # The check of the pods' own fields reports a pod that has no name in DNS at all.
    if service and any(host in (p.name, p.hostname) and not p.dns_name for p in objects.pods):
        return None
    meant = _most_alike(parts.head, existing)
    if parts.namespace != namespace:
        suffix = parts.suffix.replace(parts.namespace, namespace, 1)
        # Two namespaces often have a Service of one name, so only the job's own suggests a slip.
        is_own = parts.head in existing and is_name_of_the_job(name, objects.pods)
        return UnknownName(name, parts.head + suffix, is_certain=False) if is_own else None
    is_certain = ".svc" in parts.suffix or service in existing
    # Without the EndpointSlices, the pods of other jobs are not known.
    if service and isinstance(objects.slices, Unknown):
        is_certain = False
    if not (meant or is_certain):
        return None
    return UnknownName(name, meant + parts.suffix if meant else "", is_certain)


def _most_alike(head: str, existing: Sequence[str]) -> str:
    # A pod's bare hostname resolves only on that pod.
    for name in existing:
        if first_label(name) == head:
            return name

    def likeness(name: str) -> float:
        return difflib.SequenceMatcher(None, head, name).ratio()

    # Of two that are equally alike, `max` takes the first.
    best = max(existing, key=likeness, default="")
    return best if likeness(best) >= LEAST_LIKENESS else ""


def check_used_names(
    objects: Objects,
    awaited: Collection[str],
    unresolved: Collection[str],
    resolved: Collection[str],
) -> Iterator[Blame]:
    """Check the pods' endpoints, and the names that they wait for or could not resolve."""
    users_by_name: dict[str, list[Pod]] = {name: [] for name in (*unresolved, *awaited)}
    for pod in objects.pods:
        if pod.endpoint and pod.endpoint not in resolved:
            users_by_name.setdefault(pod.endpoint, []).append(pod)
    for name, users in users_by_name.items():
        unknown = unknown_name(name, objects)
        if unknown is None:
            continue
        has_search_list = any(pod.details.has_own_search_list for pod in objects.pods)
        if name in unresolved:
            yield _blame(unknown, users, objects, ())
        elif not has_search_list and not _is_alone_with_its_own_name(name, objects):
            yield _blame(unknown, users, objects, () if unknown.is_certain else [IS_NOT_ELSEWHERE])


def _is_alone_with_its_own_name(name: str, objects: Objects) -> bool:
    users = [pod for pod in objects.pods if pod.endpoint == name]
    return bool(users) and all(name in (pod.hostname, pod.name) for pod in users)


def _blame(
    unknown: UnknownName, users: Sequence[Pod], objects: Objects, assumptions: Sequence[Assumption]
) -> Blame:
    evidence = []
    if users:
        evidence.append(f"in pod/{users[0].name}, it comes from {users[0].endpoint_origin}")
    finding = no_such_name(unknown, objects, evidence)
    return Blame(weighed(finding, assumptions), tuple(pod.name for pod in users))


def no_such_name(unknown: UnknownName, objects: Objects, evidence: Sequence[str]) -> Finding:
    summary = f"the job uses the name {unknown.name}, which no pod or Service has"
    if unknown.meant:
        summary += f". It most likely means {unknown.meant}"
    if existing := existing_names(objects):
        evidence = [*evidence, f"the Services and pods have these names: {named(existing, 6)}"]
    advice = "Delete the job, and apply its manifest again with"
    if unknown.meant:
        repair = fixes.alternative(f"{advice} this in place of {unknown.name}:", unknown.meant)
    else:
        repair = fixes.step(f"{advice} the right name in place of {unknown.name}.")
    return kinds.UNKNOWN_NAME.found("error", summary, evidence, repair)
