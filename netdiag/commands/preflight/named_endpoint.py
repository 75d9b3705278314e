"""Probe the job's endpoint from a node that holds no meeting."""

import time
from collections.abc import Callable

from netdiag.commands.one_host.probe import ProbeDiagnosis, diagnose_ports
from netdiag.commands.peer_tests.confirmation import SECONDS_BETWEEN_ROUNDS, SECONDS_TO_CONFIRM
from netdiag.commands.peer_tests.requests import CONNECT_SECONDS
from netdiag.commands.preflight.place import MeetingPlace
from netdiag.core.deadline import Deadline
from netdiag.core.evidence import ONLY_STRICT_STOPS_IT, Assumption, weigh
from netdiag.core.findings import CheckResults, NotRun
from netdiag.engine.host.system import System
from netdiag.engine.probes.extras import WantedTests
from netdiag.facts.spec import JobServer, ServerKind

DISCARD_PORT = 9  # Nothing listens there, so a host that is up answers with a reset.
NOT_JUST_STARTING = Assumption("the server is not just starting", ONLY_STRICT_STOPS_IT)


def probe_endpoint(
    machine: System,
    place: MeetingPlace,
    server: JobServer,
    deadline: Deadline,
    on_waiting: Callable[[str], None],
    *,
    has_command: bool,
) -> CheckResults:
    def probe(port: int) -> ProbeDiagnosis:
        target = place.endpoint._replace(port=port)
        seconds = min(CONNECT_SECONDS, max(deadline.left(), 1))
        return diagnose_ports(machine, [target], Deadline(seconds), WantedTests())

    def is_blocked(states: set[str]) -> bool:
        """A host that is still starting is silent on every port, and the job would wait for it."""
        if "rejected" in states:
            return True
        return bool(_states_in(probe(DISCARD_PORT)) & {"open", "closed"})

    confirmation = deadline.capped(SECONDS_TO_CONFIRM)
    while True:
        is_confirmed = confirmation.passed()
        next_probe = Deadline(SECONDS_BETWEEN_ROUNDS)
        diagnosis = probe(place.port)
        states = _states_in(diagnosis)
        if "open" in states:
            return CheckResults()
        if states & {"closed", "unresolved"}:
            confirmation = deadline.capped(SECONDS_TO_CONFIRM)
            if not server.is_awaited:
                break
        elif is_confirmed and is_blocked(states):
            return diagnosis.results
        elif is_confirmed and not server.is_awaited:
            break
        if server.is_awaited:
            if deadline.passed():
                return diagnosis.results
            on_waiting(f"the server at {place}: it is {' or '.join(sorted(states))}")
        time.sleep(next_probe.left())
    return _results_without_waiting(diagnosis, place, server, has_command)


def _states_in(diagnosis: ProbeDiagnosis) -> set[str]:
    return {probe.outcome.state for probe in diagnosis.probes}


def _results_without_waiting(
    diagnosis: ProbeDiagnosis, place: MeetingPlace, server: JobServer, has_command: bool
) -> CheckResults:
    """Judge an endpoint that is not open, where this node does not wait for the server."""
    states = _states_in(diagnosis)
    if "unresolved" in states:  # The checks of the name say why it does not resolve.
        return CheckResults((), (NotRun(f"the probe of {place}", "its name does not resolve"),))
    if "closed" in states:
        is_standing = server.kind is ServerKind.STANDING
        if is_standing and any(probe.listeners is None for probe in diagnosis.probes):
            return weigh(diagnosis.results, [NOT_JUST_STARTING])
        reason = "its host answers, but nothing listens there yet"
        return CheckResults((), (NotRun(f"connecting to {place}", reason),))
    if not has_command:
        return diagnosis.results
    reason = "its host does not answer, and may be starting"
    gap = NotRun(f"connecting to {place}", reason, needed=True)
    return weigh(diagnosis.results, [NOT_JUST_STARTING]).plus_not_run(gap)
