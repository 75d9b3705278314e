"""Is the port open, closed, rejected or dropped, and what listens there?"""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from netdiag.checks.names.all_names import check_names
from netdiag.checks.network.paths import check_paths
from netdiag.checks.network.ports import check_ports, check_services, places
from netdiag.commands.one_host.endpoints import RETRY_SECONDS, name_facts
from netdiag.core.deadline import Deadline
from netdiag.core.findings import CheckResults, NotRun
from netdiag.engine.host.addresses import unmapped
from netdiag.engine.host.answers import Route, TcpSocket, Unknown
from netdiag.engine.host.system import System
from netdiag.engine.probes.connect import SHORTEST_PATIENCE, Target, connect_to_each
from netdiag.engine.probes.extras import WantedTests, add_extras
from netdiag.engine.probes.probe import Probe
from netdiag.engine.probes.states import PortState, states_of
from netdiag.engine.probes.targets import check_count
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.engine.resolution.locality import place
from netdiag.engine.resolution.verdicts import begin_lookups, judge

# The lookups and the connects each get a share of the time left, so that a slow stage leaves time
# for the next.
SHARE_FOR_LOOKUPS = 0.6
SHARE_BEFORE_EXTRAS = 0.35
EXTRA_NAMES = {
    "hops": "the path to",
    "mtu": "the path MTU to",
    "syn": "the raw SYN to",
    "claimants": "the ARP check of",
}


class ProbeDiagnosis(NamedTuple):
    probes: list[Probe]
    results: CheckResults


def resolved_probes(machine: System, targets: list[Endpoint], deadline: Deadline) -> list[Probe]:
    """Resolve the targets, and return a probe for each address, with nothing sent to it yet."""
    system = machine.afresh(deadline)
    config = read_config(system)
    hosts = dict.fromkeys(target.host for target in targets)
    begin_lookups(system, config, hosts)
    name_verdicts = {host: judge(system, config, host) for host in hosts}
    probes = []
    for target in targets:
        name_verdict = name_verdicts[target.host]
        port = target.port or 0
        probes += [
            Probe(target, address, port, PortState("unknown")) for address in name_verdict.addresses
        ]
        if isinstance(name_verdict.lookup, Unknown):
            state = PortState("unknown", "the name was not resolved in time")
            probes.append(Probe(target, None, port, state))
        elif not name_verdict.addresses:
            state = PortState("unresolved", name_verdict.lookup.error or "")
            probes.append(Probe(target, None, port, state))
        check_count(len(probes))
    return probes


def _targets_of(probes: list[Probe]) -> list[Target]:
    return [Target(probe.address, probe.port) for probe in probes if probe.address]


def wait_until_open(
    machine: System, targets: list[Endpoint], deadline: Deadline, on_waiting: Callable[[str], None]
) -> None:
    """Return once every target has an open address, or at the deadline."""
    while not deadline.passed():
        pause = Deadline(RETRY_SECONDS)
        probes = resolved_probes(machine, targets, deadline)
        attempts = connect_to_each(_targets_of(probes), deadline.capped(SHORTEST_PATIENCE))
        connected = {target for target, attempt in attempts.items() if attempt.error == 0}
        open_endpoints = {
            probe.endpoint
            for probe in probes
            if probe.address and Target(probe.address, probe.port) in connected
        }
        targets = [target for target in targets if target not in open_endpoints]
        if not targets:
            return
        on_waiting(places(probe for probe in probes if probe.endpoint not in open_endpoints))
        time.sleep(min(pause.left(), deadline.left()))


def diagnose_ports(
    machine: System,
    targets: list[Endpoint],
    deadline: Deadline,
    wanted: WantedTests,
    expect: str | None = None,
) -> ProbeDiagnosis:
    probes = resolved_probes(machine, targets, deadline.capped(deadline.left() * SHARE_FOR_LOOKUPS))
    system = machine.afresh(deadline)
    unresolved = [probe.endpoint.host for probe in probes if probe.address is None]
    wait_for_name_results = system.in_background(
        lambda: check_names(name_facts(system, unresolved)) if unresolved else CheckResults()
    )

    dialled = _targets_of(probes)
    share = SHARE_BEFORE_EXTRAS if any(wanted) else 1
    attempts = connect_to_each(dialled, deadline.capped(deadline.left() * share))
    states = states_of(system, dialled, attempts)
    listeners = _Listeners(system)
    probes = [_with_state(system, probe, states, listeners) for probe in probes]
    if any(wanted):
        probes = add_extras(system, probes, wanted, deadline)

    name_results = wait_for_name_results()
    findings = [*name_results.findings, *check_ports(probes), *check_paths(probes)]
    if expect:
        findings += check_services(probes, expect)
    not_run = list(_not_run(probes, wanted))
    not_run += [check for check in name_results.not_run if not check.needed]
    return ProbeDiagnosis(probes, CheckResults(tuple(findings), tuple(not_run)))


def not_probed(targets: list[Endpoint], reason: str) -> ProbeDiagnosis:
    probes = [
        Probe(target, None, target.port or 0, PortState("unknown", reason)) for target in targets
    ]
    return ProbeDiagnosis(probes, CheckResults((), tuple(_not_run(probes, WantedTests()))))


class _Listeners:
    """This host's listening sockets by port, read only if a probed address is local."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._by_port: dict[int, tuple[TcpSocket, ...]] | None = None

    def on(self, port: int) -> tuple[TcpSocket, ...] | Unknown:
        sockets = self._system.tcp_sockets()
        if isinstance(sockets, Unknown):
            return sockets
        if self._by_port is None:
            self._by_port = {}
            for socket in sockets:
                if socket.listening:
                    self._by_port[socket.port] = (*self._by_port.get(socket.port, ()), socket)
        return self._by_port.get(port, ())


def _with_state(
    system: System, probe: Probe, states: dict[Target, PortState], listeners: _Listeners
) -> Probe:
    if probe.address is None:
        return probe
    route = system.route(unmapped(probe.address))
    if not isinstance(route, Route):
        route = Route("none")
    return probe._replace(
        outcome=states[Target(probe.address, probe.port)],
        interface=route.interface,
        gateway=route.gateway,
        listeners=listeners.on(probe.port) if place(system, probe.address).local else None,
    )


def _not_run(probes: list[Probe], wanted: WantedTests) -> Iterator[NotRun]:
    """The checks that did not run. Probes that lack a check for the same reason share an entry."""
    probes_by_gap: dict[NotRun, list[Probe]] = {}
    for probe in probes:
        for gap in _gaps_of(probe, wanted):
            probes_by_gap.setdefault(gap, []).append(probe)
    for gap, group in probes_by_gap.items():
        yield gap._replace(check=f"{gap.check} {places(group)}")


def _gaps_of(probe: Probe, wanted: WantedTests) -> Iterator[NotRun]:
    """The checks that did not run for one probe. The caller adds the address to each `check`."""
    if probe.outcome.state == "unknown":
        yield NotRun("the probe of", probe.outcome.detail, needed=True)
    identification = probe.extras.identification
    if identification and not identification.complete:
        yield NotRun("identifying", identification.detail, needed=True)
    if isinstance(probe.listeners, Unknown):
        yield NotRun("naming the process behind", probe.listeners.reason, needed=False)
    for field, check in EXTRA_NAMES.items():
        result = getattr(probe.extras, field)
        if isinstance(result, Unknown):
            needed = wanted.arp if field == "claimants" else True
            yield NotRun(check, result.reason, needed)
