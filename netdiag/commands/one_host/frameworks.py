"""What would each framework do on this host, and with this endpoint?"""

from collections.abc import Iterator, Sequence

from netdiag.checks.job.frameworks import framework_trouble, worker_on_loopback
from netdiag.checks.job.settings import check_master_variables, check_port, check_proxy
from netdiag.checks.names.endpoints import NEEDS_SUFFIX
from netdiag.checks.network.routes import NO_ROUTE
from netdiag.commands.one_host.endpoints import EndpointsDiagnosis
from netdiag.core.findings import CheckResults, Finding, NotRun, without_symptoms
from netdiag.core.text import listed
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import choose_address
from netdiag.engine.resolution.own_names import is_written_as_loopback
from netdiag.engine.resolution.routes import PRIVATE_TARGET
from netdiag.facts.prediction import Prediction
from netdiag.facts.readings import Predictions
from netdiag.facts.settings import read_settings
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import (
    all_frameworks,
    elastic_rendezvous_of,
    framework,
    in_this_job,
    is_in_use,
    predict,
    proxy_clients,
    with_backends,
)
from netdiag.integrations.rendezvous import ElasticRendezvous


def for_this_host(
    system: System, base: CheckResults, job: JobSpec
) -> tuple[Predictions, CheckResults]:
    chosen = with_backends(system, job.frameworks)
    settings, good = read_settings(system), choose_address(system)
    predictions = [predict(system, name, job) for name in all_frameworks()]
    in_use = [p for p in predictions if p.name in chosen or is_in_use(system, p)]
    findings = [
        framework_trouble(p, "error" if p.name in chosen else "warning", good)
        for p in map(in_this_job, in_use)
        if p.trouble
    ]
    readings = {p.name: framework(p.name).read_host(system, job) for p in in_use}
    findings += (found for reading in readings.values() for found in reading.results.findings)
    findings += check_master_variables(settings, chosen)
    clients = proxy_clients(system, (p.name for p in in_use), job)
    findings += check_proxy(settings, [good.address] if good else [], clients)
    settled = _explained_better(in_use)
    if any(PRIVATE_TARGET in framework(name).sockets.route_advice for name in chosen):
        settled.add(NO_ROUTE.id)
    findings += without_symptoms(base.findings, settled)
    gaps = (gap for reading in readings.values() for gap in reading.results.not_run)
    not_run = (*base.not_run, *gaps, *_gaps(system, predictions, chosen, job))
    return Predictions(predictions, readings), CheckResults(tuple(findings), not_run)


def for_frameworks(
    system: System, diagnosis: EndpointsDiagnosis, written: Sequence[str], job: JobSpec
) -> EndpointsDiagnosis:
    """The first endpoint is the coordinator."""
    first, settings, good = diagnosis.endpoints[0], read_settings(system), choose_address(system)
    chosen = with_backends(system, job.frameworks)
    predictions = [predict(system, name, job, first.host) for name in chosen]
    findings: list[Finding] = []
    for prediction in predictions:
        used = in_this_job(prediction, loopback_will_do=is_written_as_loopback(first.host))
        if used.trouble and prediction.worker_address:
            findings.append(worker_on_loopback(used, first.host, good))
        elif used.trouble and not framework(used.name).sockets.workers_go_by_route:
            findings.append(framework_trouble(used, "error", good))

    verdict = diagnosis.explained_names[first.host].name_verdict
    readings = {}
    for name in chosen:
        rendezvous = framework(name).rendezvous
        if isinstance(rendezvous, ElasticRendezvous):
            readings[name] = rendezvous.read_endpoint(system, job, first, written, verdict)
    findings += (found for reading in readings.values() for found in reading.results.findings)
    findings += check_port(settings, first.port or 0)
    hosts = [endpoint.host for endpoint in diagnosis.endpoints]
    findings += check_proxy(settings, hosts, proxy_clients(system, chosen, job))

    moot = {NEEDS_SUFFIX.id, *_explained_better(predictions)}
    gaps = (gap for reading in readings.values() for gap in reading.results.not_run)
    results = CheckResults(
        (*without_symptoms(diagnosis.results.findings, moot), *findings),
        (*diagnosis.results.not_run, *gaps, *_gaps(system, predictions, chosen, job)),
    )
    return diagnosis._replace(results=results, predicted=Predictions(predictions, readings))


def _explained_better(predictions: list[Prediction]) -> set[str]:
    """Each framework either gets round the host's fault, or has a finding of its own for it."""
    return {id_ for p in predictions if not p.unknown for id_ in framework(p.name).explains_better}


def _gaps(
    system: System, predictions: list[Prediction], chosen: Sequence[str], job: JobSpec
) -> Iterator[NotRun]:
    by_reason: dict[tuple[str, bool], list[str]] = {}
    for p in predictions:
        if p.unknown:
            by_reason.setdefault((p.unknown, p.name in chosen), []).append(framework(p.name).title)
    for (reason, needed), titles in by_reason.items():
        yield NotRun(f"the prediction for {', '.join(titles)}", reason, needed)
    if assumed := system.assumed_unset.copy():
        reason = f"{next(iter(assumed.values())).reason}, so they are taken to be unset"
        yield NotRun(f"reading {listed(sorted(assumed))}", reason, needed=bool(chosen))
    for rendezvous in elastic_rendezvous_of(chosen):
        yield from rendezvous.not_run(system, job)
