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
        return [verdict_of(self.config, e, self.explained_names[e.host]) for e in self.endpoints]


def name_facts(system: System, names: Iterable[str], *, trace_all: bool = False) -> NameFacts:
    config = read_config(system)
    explained_names = list(explain_names(system, config, names, trace_all=trace_all).values())
    # Only fixes need it, and without a route it costs a lookup of the hostname.
    concerns_this_host = any(
        e.name_verdict.own for e in explained_names if not is_localhost(e.name)
    )
    return NameFacts(
        config, explained_names, choose_address(system) if concerns_this_host else None
    )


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
        results = _as_a_test(facts, results, expect)
    explained_names = {explained.name: explained for explained in facts.explained_names}
    return EndpointsDiagnosis(endpoints, facts.config, explained_names, results)


def _as_a_test(facts: NameFacts, results: CheckResults, expect: Expectation) -> CheckResults:
    """The expectation alone decides the exit code, so that `if netdiag ...` can pick a master."""
    others, not_run = results.softened()
    if all(explained.name_verdict.meant_for_this_host for explained in facts.explained_names):
        not_run = tuple(check._replace(needed=False) for check in not_run)
    return CheckResults((*check_expectation(facts, expect), *others), not_run)


def resolved_addresses(name_verdict: NameVerdict) -> "tuple[ResolvedAddress, ...]":
    from netdiag.engine.resolution.results import (
        ResolvedAddress,  # slow to load, and preflight needs none
    )

    return tuple(ResolvedAddress(address=p.address, local=p.local) for p in name_verdict.placements)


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
    """Return once every name resolves and this host's own lead here, or at the deadline."""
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
    if not name_verdict.placements or (name_verdict.own and name_verdict.foreign_addresses):
        return True
    if not (name.endswith(".") and is_answered_locally(config, name)):
        return False
    # The final dot asks for DNS's own record.
    answer = walk_past_stub(system, config, name).answer
    if answer is None:
        return True
    return bool(name_verdict.own) and not any(place(system, a).local for a in answer.addresses)
