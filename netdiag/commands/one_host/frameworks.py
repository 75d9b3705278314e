"""What would each framework do on this host, and with this endpoint?"""

from collections.abc import Iterator, Sequence

from netdiag.checks.job.frameworks import framework_trouble, worker_on_loopback
from netdiag.checks.job.settings import check_master_variables, check_port, check_proxy
from netdiag.checks.names.endpoints import NEEDS_SUFFIX
from netdiag.checks.network.routes import NO_ROUTE
from netdiag.commands.one_host.endpoints import EndpointsDiagnosis
from netdiag.core.findings import CheckResults, Finding, NotRun, Severity, without_symptoms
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
    """Predict what each framework does on this host, and add the findings about that to `base`."""
    chosen = with_backends(system, job.frameworks)
    settings = read_settings(system)
    announcement = choose_address(system)
    predictions = [predict(system, name, job) for name in all_frameworks()]
    in_use = [
        prediction
        for prediction in predictions
        if prediction.name in chosen or is_in_use(system, prediction)
    ]
    names_in_use = [prediction.name for prediction in in_use]

    findings: list[Finding] = []
    for prediction in map(in_this_job, in_use):
        if prediction.trouble:
            severity: Severity = "error" if prediction.name in chosen else "warning"
            findings.append(framework_trouble(prediction, severity, announcement))
    readings = {name: framework(name).read_host(system, job) for name in names_in_use}
    for name, reading in readings.items():
        results = reading.results if name in chosen else reading.results.softened()
        findings += results.findings
    findings += check_master_variables(settings, chosen)
    clients = proxy_clients(system, names_in_use, job)
    own_addresses = [announcement.address] if announcement else []
    findings += check_proxy(settings, own_addresses, clients)
    replaced_ids = _ids_explained_better(in_use)
    if any(PRIVATE_TARGET in framework(name).sockets.route_advice for name in chosen):
        replaced_ids.add(NO_ROUTE.id)
    findings += without_symptoms(base.findings, replaced_ids)

    not_run = list(base.not_run)
    for reading in readings.values():
        not_run += reading.results.not_run
    not_run += _not_run(system, predictions, chosen, job)
    results = CheckResults(tuple(findings), tuple(not_run))
    return Predictions(predictions, readings, chosen), results


def for_frameworks(
    system: System, diagnosis: EndpointsDiagnosis, written: Sequence[str], job: JobSpec
) -> EndpointsDiagnosis:
    """Add what the job's frameworks would do with the first endpoint as their coordinator."""
    coordinator = diagnosis.endpoints[0]
    settings = read_settings(system)
    announcement = choose_address(system)
    chosen = with_backends(system, job.frameworks)
    predictions = [predict(system, name, job, coordinator.host) for name in chosen]
    findings: list[Finding] = []
    for prediction in predictions:
        in_job = in_this_job(prediction, loopback_will_do=is_written_as_loopback(coordinator.host))
        if not in_job.trouble:
            continue
        if prediction.worker_address:
            findings.append(worker_on_loopback(in_job, coordinator.host, announcement))
        elif not framework(in_job.name).sockets.workers_go_by_route:
            findings.append(framework_trouble(in_job, "error", announcement))

    verdict = diagnosis.explained_names[coordinator.host].name_verdict
    readings = {}
    for name in chosen:
        rendezvous = framework(name).rendezvous
        if isinstance(rendezvous, ElasticRendezvous):
            readings[name] = rendezvous.read_endpoint(system, job, coordinator, written, verdict)
    for reading in readings.values():
        findings += reading.results.findings
    findings += check_port(settings, coordinator.port or 0)
    hosts = [endpoint.host for endpoint in diagnosis.endpoints]
    findings += check_proxy(settings, hosts, proxy_clients(system, chosen, job))
    replaced_ids = {NEEDS_SUFFIX.id, *_ids_explained_better(predictions)}
    name_findings = without_symptoms(diagnosis.results.findings, replaced_ids)

    not_run = list(diagnosis.results.not_run)
    for reading in readings.values():
        not_run += reading.results.not_run
    not_run += _not_run(system, predictions, chosen, job)
    results = CheckResults((*name_findings, *findings), tuple(not_run))
    return diagnosis._replace(results=results, predicted=Predictions(predictions, readings))


def _ids_explained_better(predictions: list[Prediction]) -> set[str]:
    """The ids of the host's faults that a framework gets round, or has its own finding for."""
    ids: set[str] = set()
    for prediction in predictions:
        if not prediction.unknown:
            ids.update(framework(prediction.name).explains_better)
    return ids


def _not_run(
    system: System, predictions: list[Prediction], chosen: Sequence[str], job: JobSpec
) -> Iterator[NotRun]:
    titles_by_reason: dict[tuple[str, bool], list[str]] = {}
    for prediction in predictions:
        if prediction.unknown:
            needed = prediction.name in chosen
            title = framework(prediction.name).title
            titles_by_reason.setdefault((prediction.unknown, needed), []).append(title)
    for (reason, needed), titles in titles_by_reason.items():
        yield NotRun(f"the prediction for {', '.join(titles)}", reason, needed)
    if assumed_unset := system.assumed_unset.copy():
        first_unknown = next(iter(assumed_unset.values()))
        reason = f"{first_unknown.reason}, so they are taken to be unset"
        yield NotRun(f"reading {listed(sorted(assumed_unset))}", reason, needed=bool(chosen))
    for rendezvous in elastic_rendezvous_of(chosen):
        yield from rendezvous.not_run(system, job)
