"""This node's facts, for comparison with the job's other nodes, and what `--fix` may try here."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from netdiag.checks.job.frameworks import framework_trouble
from netdiag.checks.job.settings import (
    EPHEMERAL_PORT,
    PROXY,
    check_master_variables,
    check_port,
    check_proxy,
)
from netdiag.commands.one_host.whoami import diagnose_host
from netdiag.core.deadline import Deadline
from netdiag.core.findings import CheckResults, Finding, NotRun
from netdiag.core.version import VERSION
from netdiag.engine.host.addresses import is_loopback
from netdiag.engine.host.patient import SLOW_FAILURE_SECONDS
from netdiag.engine.host.system import System, known
from netdiag.engine.resolution.announce import Announcement, choose_address
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.locality import addresses_for_peers, interface_holding
from netdiag.engine.resolution.verdicts import is_meant_for_this_host
from netdiag.facts.node_facts import NodeFacts
from netdiag.facts.prediction import Prediction
from netdiag.facts.settings import read_settings
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import (
    elastic_rendezvous_of,
    framework,
    in_this_job,
    predict,
    proxy_clients,
    rendezvous_of,
)
from netdiag.integrations.rendezvous import OWN_ADDRESS, RepairRequest

STARTED = time.time()
SECONDS_FOR_HOST_CHECKS, ATTEMPTS_AT_HOST_CHECKS = 2.0, 4


class Repairs(NamedTuple):
    variables: dict[str, str] = {}  # noqa: RUF012 (never changed in place)
    notes: tuple[NotRun, ...] = ()  # what the user has set, and so stays


def should_start_server(system: System, job: JobSpec) -> bool:
    if job.server.starts_here is not None:
        return job.server.starts_here
    if job.listed_as and job.listed_as == job.host:  # the scheduler says so
        return True
    return is_meant_for_this_host(system, read_config(system), job.host or "")


def confirmed_host_results(machine: System, job: JobSpec, *, is_for_any_job: bool) -> CheckResults:
    """The errors and warnings of `whoami`."""
    results: CheckResults | None = None
    for _ in range(ATTEMPTS_AT_HOST_CHECKS):
        quick = Deadline(SLOW_FAILURE_SECONDS)
        system = machine.afresh(Deadline(SECONDS_FOR_HOST_CHECKS), job.command.variables)
        found, not_run = diagnose_host(system, job, is_for_any_job=is_for_any_job).results
        # A run that has waited may have lost a DNS packet, so only what recurs is kept.
        earlier = {finding.id for finding in (results.findings if results else found)}
        results = CheckResults(
            tuple(f for f in found if f.severity != "info" and f.id in earlier), not_run
        )
        if not (results.findings and quick.passed()):
            break
    return results or CheckResults()


def host_warnings(machine: System, job: JobSpec) -> tuple[Finding, ...]:
    """What this node would say alone. Comparing it with others must never say less."""
    return confirmed_host_results(machine, job, is_for_any_job=False).softened().findings


def introduce(system: System, job: JobSpec, node: NodeFacts) -> NodeFacts:
    """Add the facts that need no lookup, and so are known at once."""
    hostname, pod = system.hostname(), read_config(system).pod
    return node._replace(
        hostname=hostname if isinstance(hostname, str) else "?",
        machine=_machine(system),
        started=STARTED,
        version=VERSION,
        leader_sets_size=job.server.leader_sets_size,
        is_pod=bool(pod and pod.domain and not pod.uses_host_network),
    )


def describe(system: System, job: JobSpec, node: NodeFacts) -> NodeFacts:
    """Add this host's facts to `node`, which holds what its connection to a peer showed."""
    if node.source and not is_loopback(node.source):
        good: Announcement | None = Announcement(
            node.source, interface_holding(system, node.source), ""
        )
    else:
        good = choose_address(system)
    predictions = [_prediction(system, job, name, node) for name in job.frameworks]
    node = introduce(system, job, node)._replace(
        held=addresses_for_peers(system),
        predictions=tuple(p for p in predictions if not p.is_borrowed),
        good=good,
        traits=tuple(t for n in job.frameworks for t in framework(n).read_host(system, job).traits),
        has_rdma=bool(known(system.rdma_devices())),
        launcher_pid=job.command.waiting_launcher
        or (os.getpid() if job.command.keeps_process_id else 0),
    )
    is_meant = node.leads or (bool(job.command.launcher) and should_start_server(system, job))
    for rendezvous in elastic_rendezvous_of(job.frameworks):
        node = rendezvous.describe(system, job, node, is_meant)
    gaps = [
        NotRun(f"the prediction for {framework(p.name).title}", p.unknown, needed=True)
        for p in node.predictions
        if p.unknown
    ]
    findings = (*node.findings, *_setting_findings(system, job, node))
    if any(finding.id == PROXY.id for finding in findings):
        gaps.append(
            NotRun("the test of the job's way through the proxy", "netdiag does not use it", True)
        )
    return node._replace(findings=findings, not_run=(*node.not_run, *gaps))


def _machine(system: System) -> str:
    """Containers share the boot id, and namespace numbers repeat between machines."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/net")
    boot = system.text_of("/proc/sys/kernel/random/boot_id").strip()
    return f"{boot} {namespace}" if boot and namespace else str(system.hostname())


def _prediction(system: System, job: JobSpec, name: str, node: NodeFacts) -> Prediction:
    chosen = framework(name)
    if not chosen.sockets.workers_go_by_route:
        return predict(system, name, job)
    as_worker = Prediction(name, None, "", worker_address=node.source)
    return in_this_job(as_worker, loopback_will_do=has_moved_server([name], job.command.repairs))


def has_moved_server(frameworks: Sequence[str], repairs: Mapping[str, str]) -> bool:
    """Whether --fix has given the workers another address of their server."""
    return any(one.coordinator_variable in repairs for one in rendezvous_of(frameworks))


def _setting_findings(system: System, job: JobSpec, node: NodeFacts) -> Iterator[Finding]:
    settings = read_settings(system)
    if node.leads and job.port:
        yield from check_port(settings, job.port)
    if not job.command.launcher:  # which would set them afresh for its workers
        found = check_master_variables(settings, job.frameworks)
        yield from (finding for finding in found if finding.id != EPHEMERAL_PORT.id)
    proxied = check_proxy(settings, [job.host or ""], proxy_clients(system, job.frameworks, job))
    yield from (finding for finding in proxied if finding.severity != "info")
    others = {
        other for name in job.frameworks for other in framework(name).detection.often_used_with
    }
    for name in sorted(others - set(job.frameworks)) if job.command.launcher else ():
        if (prediction := predict(system, name, job)).trouble and not is_loopback(node.source):
            yield framework_trouble(prediction, "warning", node.good)


def propose(system: System, job: JobSpec, node: NodeFacts, request: RepairRequest) -> Repairs:
    wanted: dict[str, str | None] = {}
    good = Announcement(request.address, interface_holding(system, request.address), "")
    for chosen in map(framework, job.frameworks):
        if OWN_ADDRESS in request.failed and good.interface:
            wanted |= {k: None if system.setting(k) else v for k, v in chosen.pin(good).items()}
        if chosen.rendezvous:
            wanted |= chosen.rendezvous.repair(system, job, node, request)
    kept = (name for name, value in wanted.items() if value is None)
    notes = tuple(NotRun(f"--fix for {name}", "you have set it, so it stays") for name in kept)
    return Repairs({name: value for name, value in wanted.items() if value is not None}, notes)
