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
from netdiag.engine.probes.extras import Wanted
from netdiag.facts.spec import JobServer, ServerKind

DISCARD_PORT = 9  # nothing listens there, so a host that is up answers with a reset
STAYS_SO = Assumption("the server is not just starting", ONLY_STRICT_STOPS_IT)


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
        return diagnose_ports(machine, [target], Deadline(seconds), Wanted())

    def states_in(diagnosis: ProbeDiagnosis) -> set[str]:
        return {found.outcome.state for found in diagnosis.probes}

    def is_blocked(states: set[str]) -> bool:
        """A host that is still starting is silent on every port, and the job would wait for it."""
        return "rejected" in states or bool(states_in(probe(DISCARD_PORT)) & {"open", "closed"})

    waits, confirming = server.is_awaited, deadline.capped(SECONDS_TO_CONFIRM)
    while True:
        is_last, pause = confirming.passed(), Deadline(SECONDS_BETWEEN_ROUNDS)
        states = states_in(diagnosis := probe(place.port))
        if "open" in states:
            return CheckResults()
        if states & {"closed", "unresolved"}:
            confirming = deadline.capped(SECONDS_TO_CONFIRM)
            if not waits:
                break
        elif is_last and is_blocked(states):
            return diagnosis.results
        elif is_last and not waits:
            break
        if waits and deadline.passed():
            return diagnosis.results
        if waits:
            on_waiting(f"the server at {place}: it is {' or '.join(sorted(states))}")
        time.sleep(pause.left())

    is_standing = server.kind is ServerKind.STANDING
    if "unresolved" in states:  # the checks of the name say why
        return CheckResults((), (NotRun(f"the probe of {place}", "its name does not resolve"),))
    if "closed" in states:
        if is_standing and not all(found.listeners is not None for found in diagnosis.probes):
            return weigh(diagnosis.results, [STAYS_SO])
        reason = "its host answers, but nothing listens there yet"
        return CheckResults((), (NotRun(f"connecting to {place}", reason),))
    if not has_command:
        return diagnosis.results
    gap = NotRun(f"connecting to {place}", "its host does not answer, and may be starting", True)
    return weigh(diagnosis.results, [STAYS_SO]).plus_not_run(gap)
