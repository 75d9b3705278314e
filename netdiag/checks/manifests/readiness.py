"""Find pods that would wait for each other: for a name, or for their turn to start."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from netdiag.checks.kubernetes.init_waits import awaited_names
from netdiag.checks.kubernetes.kinds import UNPUBLISHED
from netdiag.checks.manifests import kinds
from netdiag.checks.manifests.faults import Fault
from netdiag.checks.manifests.servers import name_of_rank_zero
from netdiag.core.errors import BadInput
from netdiag.core.evidence import Assumption
from netdiag.engine.manifests.containers import PlannedContainer
from netdiag.engine.manifests.fields import Field
from netdiag.engine.manifests.namespace import PlannedNamespace, Record
from netdiag.engine.manifests.plans import StartOrder
from netdiag.engine.manifests.pod_system import PodSystem
from netdiag.engine.manifests.pods import PlannedPod
from netdiag.engine.manifests.unfolding import commands_of
from netdiag.facts.planned_jobs import Launch, Meeting

LOOPS = re.compile(r"\b(until|while)\b|--wait")
MAY_GO_ON = re.compile(r"\b(if|case|break|exit|timeout)\b|\|\||\[ ")
CONNECTS = re.compile(r"(\S*/)?(nc|netdiag probe) ")
# Such a probe may ask for something that the job makes. `true` and `nvidia-smi` do not.
ASKS_THE_JOB = re.compile(r"\b(test|cat|ls|stat|grep|curl|wget|nc|ray|python3?|false)\b|\[ |\.sh\b")
SSH_PORT = 22
WAITS_FOR_GOOD = Assumption(
    "the init container of this pod waits until it has the name", "netdiag does not run its script"
)
PROBE_NEEDS_THE_JOB = Assumption(
    "the probe passes only once the job's nodes have met", "only the running pod shows that"
)


class Wait(NamedTuple):
    """What keeps a pod from being ready."""

    # This clause follows the pod's name, as in "bert-0 is not ready until the job has met".
    words: str
    field: Field
    assumptions: list[Assumption]
    # An init container waits for this record. A probe has none.
    record: Record | None = None
    # It waits until that pod listens, which the pod does only after its own init containers.
    needs_port: bool = False


def init_waits(namespace: PlannedNamespace, pod: PlannedPod) -> Iterator[Wait]:
    for spec in pod.role.spec["initContainers"].items():
        container = PlannedContainer(namespace, pod, spec)
        text = " ".join(word.text for word in container.command.words)
        # With this policy, it is a sidecar, which holds nothing up by running.
        if spec["restartPolicy"].is_set or not LOOPS.search(text):
            continue
        assumptions = [WAITS_FOR_GOOD] if MAY_GO_ON.search(text) else []
        system = PodSystem(container, {})
        for line in _lines_of(container):
            for name in awaited_names(line, "", namespace.objects([pod])):
                record = system.record_for(name)
                needs_port = bool(CONNECTS.match(line)) and not _has_sidecar(record)
                if record and record.pods and not record.is_cluster_ip:
                    what = f"a port of {name}" if needs_port else name
                    words = f"waits in an init container for {what}"
                    yield Wait(words, spec, assumptions, record, needs_port)


def _lines_of(container: PlannedContainer) -> list[str]:
    """A loop over all peers waits for the first and for the last."""
    with suppress(BadInput):
        commands = [*commands_of(container), *commands_of(container, takes_last_item=True)]
        return list(dict.fromkeys(" ".join(w.text for w in one.words) for one in commands))
    return []


def _has_sidecar(record: Record | None) -> bool:
    roles = [pod.role for pod in record.pods[:1]] if record else []
    specs = (spec for role in roles for spec in role.spec["initContainers"].items())
    return any(spec["restartPolicy"].is_set for spec in specs)


def _probe_wait(launch: Launch, *, has_store: bool) -> Wait | None:
    """`has_store` says that the pod starts its store before it has a name in DNS."""
    probes = (launch.container.spec[name] for name in ("readinessProbe", "startupProbe"))
    for probe in (probe for probe in probes if probe.is_set):
        words = f"is not ready until its {probe.path[-1]} passes"
        if launch.job.port and _port_of(launch, probe) == launch.job.port:
            if not has_store:
                return Wait(words, probe, [])
            continue
        line = " ".join(word.text() for word in probe.at("exec.command").items())
        if probe["exec"].is_set and not ASKS_THE_JOB.search(line):
            continue
        if _port_of(launch, probe) == SSH_PORT:
            continue
        is_after = _is_made_after_the_job(launch, line)
        if is_after is not False:
            return Wait(words, probe, [] if is_after else [PROBE_NEEDS_THE_JOB])
    return None


def _port_of(launch: Launch, probe: Field) -> int | None:
    port = probe.at("tcpSocket.port").value
    for entry in launch.container.spec["ports"].items():
        if port is not None and entry["name"].value == port:
            return entry["containerPort"].number(0)
    return port if isinstance(port, int) else None


def _is_made_after_the_job(launch: Launch, probe_line: str) -> bool | None:
    """Whether the script touches the probe's file after its job or before it, if it does at all."""
    paths = set(re.findall(r"(?<= )/[\w./-]+", probe_line))
    has_job_begun = False
    for command in launch.commands:
        has_job_begun = has_job_begun or command is launch.command
        texts = [word.text for word in command.words]
        if texts[:1] == ["touch"] and paths & set(texts):
            script = " ".join(word.text for word in launch.container.command.words)
            is_in_background = re.search(r"(?<![&>])&(?![&>])", script)
            return None if has_job_begun and is_in_background else has_job_begun
    return None


def check_readiness(meeting: Meeting) -> Iterator[Fault]:
    yield from _check_orders(meeting)
    needed = {launch.job.host: launch for launch in meeting.launches if launch.leader != launch.pod}
    if chosen := name_of_rank_zero(meeting):
        needed.setdefault(chosen[1], meeting.launches[-1])
    for name, user in needed.items():
        record = user.system.record_for(name or "")
        if not record or record.service.service.publishes_unready or len(record.pods) != 1:
            continue
        for launch in (one for one in meeting.launches if one.pod == record.pods[0]):
            has_store = bool(launch.job.server.starts_here) or launch.job.rank == 0
            has_store = has_store or launch.job.host != name or _is_in_hosts_file(launch)
            if wait := _probe_wait(launch, has_store=has_store):
                yield _unpublished(launch.pod, wait, record)
            elif not has_store and record.service.publish_early:
                yield _race(launch, record)


def _is_in_hosts_file(launch: Launch) -> bool:
    host = launch.job.host or ""
    return host in (launch.container.hostname, launch.container.full_name)


def check_init_waits(namespace: PlannedNamespace, pod: PlannedPod) -> Iterator[Fault]:
    """Find a pod that waits for its own name, or for that of a pod which waits for it in turn."""
    for wait in init_waits(namespace, pod):
        record = wait.record
        if record is None or len(record.pods) > 1:
            continue
        (other,) = record.pods
        if order := _order_between(pod, other):
            yield _out_of_order(pod, other, order, wait)
            continue
        backs = [wait] if other == pod else list(init_waits(namespace, other))
        if not any(_needs_a_start(back) and pod in _pods_of(back) for back in backs):
            continue
        if wait.needs_port:
            yield _waits_for_a_port(pod, other, wait)
        elif _needs_a_start(wait):
            yield _unpublished(pod, wait, record)


def _pods_of(wait: Wait) -> Sequence[PlannedPod]:
    return wait.record.pods if wait.record else ()


def _needs_a_start(wait: Wait) -> bool:
    """Whether the awaited pod must get past its own init containers."""
    is_late = wait.record is not None and not wait.record.service.service.publishes_unready
    return wait.needs_port or is_late


def _waits_for_a_port(pod: PlannedPod, other: PlannedPod, wait: Wait) -> Fault:
    summary = f"{pod.name} {wait.words}, which {other.name} opens only after that container"
    finding = kinds.WAIT_FOR_EACH_OTHER.found("error", summary, [], "")
    advice = f"Remove that init container, or let it end at once in {other.name}."
    return Fault(finding, wait.field, (), wait.assumptions, advice)


def _order_between(earlier: PlannedPod, later: PlannedPod) -> StartOrder | None:
    if earlier.role.plan is not later.role.plan:
        return None
    if earlier.role is later.role and earlier.position >= later.position:
        return None
    return next(
        (one for one in later.role.role.orders if one.after == earlier.role.role.name), None
    )


def _check_orders(meeting: Meeting) -> Iterator[Fault]:
    ends = {launch.role: launch for launch in meeting.launches}.values()
    for later in (launch for launch in ends if launch.role.role.orders):
        for earlier in meeting.one_of_each_role:
            order = _order_between(earlier.pod, later.pod)
            running = 1 if earlier.role is later.role else meeting.counts.get(earlier.role, 0)
            if order is None or not 0 < running < meeting.size:
                continue
            wait: Wait | None = Wait("cannot complete until the job has met", order.edit.field, [])
            if order.until == "ready":
                wait = _probe_wait(earlier, has_store=earlier.leader == earlier.pod)
            if wait:
                yield _out_of_order(earlier.pod, later.pod, order, wait)


def _out_of_order(earlier: PlannedPod, later: PlannedPod, order: StartOrder, wait: Wait) -> Fault:
    finding = kinds.WAIT_FOR_EACH_OTHER.found(
        "error",
        f"{later.name} starts only once {earlier.name} is {order.until}, and {earlier.name} "
        f"{wait.words}",
        [f"{wait.field.place}: {wait.field.name}"] if wait.field is not order.edit.field else [],
        "",
    )
    return Fault(finding, order.edit.field, [order.edit], wait.assumptions)


def _unpublished(pod: PlannedPod, wait: Wait, record: Record) -> Fault:
    service, _, edit = record.service
    finding = kinds.WAIT_FOR_EACH_OTHER.found(
        "error",
        f"service/{service.name} publishes only pods that are ready, and {pod.name} {wait.words}",
        [f"{wait.field.place}: {wait.field.name}"],
        "",
    )
    if edit is None:
        advice = "Its operator's Service cannot publish early, so remove what holds the pod up."
        return Fault(finding, wait.field, (), wait.assumptions, advice)
    return Fault(finding, edit.field, [edit], wait.assumptions)


def _race(launch: Launch, record: Record) -> Fault:
    service, _, edit = record.service
    finding = UNPUBLISHED.found(
        "info",
        f"service/{service.name} publishes {launch.pod.name} only once it is ready, and the pod "
        "starts the store only if it finds its own name at the first try",
        ["the record is usually there by the time that the launcher has started"],
        "",
    )
    return Fault(finding, edit.field if edit else launch.command_field, [edit] if edit else [])
