"""Who does this host think it is?"""

from collections.abc import Iterator
from typing import NamedTuple

from netdiag.checks.names.all_names import check_names
from netdiag.checks.names.facts import NameFacts
from netdiag.checks.names.hostname import has_unusable_fqdn, is_troubled, unusable_fqdn
from netdiag.checks.network.routes import check_default_routes, no_usable_address
from netdiag.commands.one_host.frameworks import for_this_host
from netdiag.core.errors import BadInput
from netdiag.core.findings import CheckResults, NotRun, without_symptoms
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System
from netdiag.engine.resolution.config import ResolverConfig, read_config
from netdiag.engine.resolution.identity import Identity, identify
from netdiag.facts.readings import Predictions
from netdiag.facts.spec import JobSpec


class HostDiagnosis(NamedTuple):
    config: ResolverConfig
    identity: Identity
    frameworks: Predictions
    results: CheckResults


def diagnose_host(
    system: System, job: JobSpec | None = None, *, is_for_any_job: bool = True
) -> HostDiagnosis:
    config = read_config(system)
    if not config.hostname:
        raise BadInput("The hostname is not known here; a transcript must show `hostname`.")
    identity = identify(system, config)
    hostname = identity.hostname
    fqdn = identity.fqdn
    # If the hostname has a fault, any fault of the full name is only a symptom of it.
    fqdn_matters = not (fqdn is hostname or is_troubled(hostname) or has_unusable_fqdn(identity))
    explained_names = [hostname, fqdn] if fqdn_matters else [hostname]
    facts = NameFacts(
        config,
        explained_names,
        identity.announcement,
        about_the_host=True,
        is_for_any_job=is_for_any_job,
    )
    findings, not_run = check_names(facts)
    if has_unusable_fqdn(identity):
        findings += (unusable_fqdn(facts, identity),)
    if identity.announcement:
        # A closed cluster needs no default route.
        findings += tuple(check_default_routes(identity.route, identity.announcement, "info"))
    elif not isinstance(identity.interfaces, Unknown):
        cause = no_usable_address([identity.route, identity.route_v6], identity.interfaces)
        findings = tuple(without_symptoms([cause, *findings]))
    host_results = CheckResults(findings, (*not_run, *_gaps(identity)))
    predictions, results = for_this_host(system, host_results, job or JobSpec())
    return HostDiagnosis(config, identity, predictions, results)


def _gaps(identity: Identity) -> Iterator[NotRun]:
    if isinstance(identity.reverse, Unknown):
        yield NotRun("the reverse lookup, and so the full name", identity.reverse.reason)
    if isinstance(identity.interfaces, Unknown):
        needed = identity.announcement is None
        yield NotRun("the list of interfaces", identity.interfaces.reason, needed)
