"""Is this endpoint this host?"""

import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from netdiag.checks.evidence import reasons
from netdiag.checks.names.all_names import check_names
from netdiag.checks.names.endpoints import Expectation, check_expectation
from netdiag.checks.names.facts import NameFacts
from netdiag.core.deadline import Deadline
from netdiag.core.findings import CheckResults
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import choose_address
from netdiag.engine.resolution.config import ResolverConfig, read_config
from netdiag.engine.resolution.dns_walk import is_answered_locally, walk_past_stub
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.engine.resolution.explained_names import ExplainedName, explain_names
from netdiag.engine.resolution.locality import place
from netdiag.engine.resolution.own_names import is_localhost
from netdiag.engine.resolution.verdicts import NameVerdict, begin_lookups, judge

if TYPE_CHECKING:
    from netdiag.engine.resolution.results import EndpointVerdict, ResolvedAddress
    from netdiag.facts.readings import Predictions

RETRY_SECONDS = 0.5


class EndpointsDiagnosis(NamedTuple):
    endpoints: list[Endpoint]
    config: ResolverConfig
    explained_names: dict[str, ExplainedName]
    results: CheckResults
    predicted: "Predictions | None" = None

    def verdicts(self) -> "list[EndpointVerdict]":
        return [
            verdict_of(self.config, endpoint, self.explained_names[endpoint.host])
            for endpoint in self.endpoints
        ]


def name_facts(system: System, names: Iterable[str], *, trace_all: bool = False) -> NameFacts:
    config = read_config(system)
    explained_names = list(explain_names(system, config, names, trace_all=trace_all).values())
    concerns_this_host = any(
        explained.name_verdict.own
        for explained in explained_names
        if not is_localhost(explained.name)
    )
    # Only fixes need the address, and without a route, choosing it costs a lookup of the hostname.
    announcement = choose_address(system) if concerns_this_host else None
    return NameFacts(config, explained_names, announcement)


def diagnose_endpoints(
    system: System,
    endpoints: list[Endpoint],
    *,
    expect: Expectation | None = None,
    trace_all: bool = False,
) -> EndpointsDiagnosis:
    facts = name_facts(system, (endpoint.host for endpoint in endpoints), trace_all=trace_all)
    results = check_names(facts)
    if expect:
        results = _with_expectation(facts, results, expect)
    explained_names = {explained.name: explained for explained in facts.explained_names}
    return EndpointsDiagnosis(endpoints, facts.config, explained_names, results)


def _with_expectation(facts: NameFacts, results: CheckResults, expect: Expectation) -> CheckResults:
    """Check the expectation, and turn the other errors into warnings.

    The expectation alone decides the exit code, so that `if netdiag ...` can pick a master.
    """
    other_findings, not_run = results.softened()
    if all(explained.name_verdict.meant_for_this_host for explained in facts.explained_names):
        not_run = tuple(check._replace(needed=False) for check in not_run)
    return CheckResults((*check_expectation(facts, expect), *other_findings), not_run)


def resolved_addresses(name_verdict: NameVerdict) -> "tuple[ResolvedAddress, ...]":
    # This module is slow to load, and preflight does not need it.
    from netdiag.engine.resolution.results import ResolvedAddress

    return tuple(
        ResolvedAddress(address=placement.address, local=placement.local)
        for placement in name_verdict.placements
    )


def verdict_of(
    config: ResolverConfig, endpoint: Endpoint, explained: ExplainedName
) -> "EndpointVerdict":
    from netdiag.engine.resolution.results import EndpointVerdict

    name_verdict = explained.name_verdict
    return EndpointVerdict(
        input=endpoint.input,
        host=endpoint.host,
        port=endpoint.port,
        verdict=name_verdict.verdict,
        meant_for_this_host=name_verdict.meant_for_this_host,
        addresses=resolved_addresses(name_verdict),
        reasons=tuple(reasons(config, explained)),
    )


def wait_until_published(
    machine: System,
    names: Iterable[str],
    deadline: Deadline,
    on_waiting: Callable[[list[str]], None],
) -> None:
    """Return once every name resolves and this host's own names lead here, or at the deadline."""
    waiting = list(dict.fromkeys(names))
    while not deadline.passed():
        system = machine.afresh(deadline)
        config = read_config(system)
        begin_lookups(system, config, waiting)
        waiting = [name for name in waiting if _is_unpublished(system, config, name)]
        if not waiting:
            return
        on_waiting(waiting)
        time.sleep(min(RETRY_SECONDS, deadline.left()))


def _is_unpublished(system: System, config: ResolverConfig, name: str) -> bool:
    name_verdict = judge(system, config, name)
    if not name_verdict.placements:
        return True
    if name_verdict.own and name_verdict.foreign_addresses:
        return True
    if not (name.endswith(".") and is_answered_locally(config, name)):
        return False
    # A name with a final dot needs a record in DNS itself, so a local answer does not count.
    answer = walk_past_stub(system, config, name).answer
    if answer is None:
        return True
    if not name_verdict.own:
        return False
    return not any(place(system, address).local for address in answer.addresses)
