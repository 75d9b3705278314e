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
from netdiag.engine.probes.extras import Wanted, add_extras
from netdiag.engine.probes.probe import Probe
from netdiag.engine.probes.states import PortState, states_of
from netdiag.engine.probes.targets import check_count
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.engine.resolution.locality import place
from netdiag.engine.resolution.verdicts import begin_lookups, judge

# One slow stage must leave time for the next.
SHARE_FOR_LOOKUPS, SHARE_BEFORE_EXTRAS = 0.6, 0.35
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
    """One for each address of each target, with nothing sent to it yet."""
    system = machine.afresh(deadline)
    config = read_config(system)
    hosts = dict.fromkeys(target.host for target in targets)
    begin_lookups(system, config, hosts)
    name_verdicts = {host: judge(system, config, host) for host in hosts}
    probes = []
    for target in targets:
        name_verdict, port = name_verdicts[target.host], target.port or 0
        probes += [
            Probe(target, address, port, PortState("unknown")) for address in name_verdict.addresses
        ]
        if isinstance(name_verdict.lookup, Unknown):
            probes.append(
                Probe(target, None, port, PortState("unknown", "the name was not resolved in time"))
            )
        elif not name_verdict.addresses:
            probes.append(
                Probe(target, None, port, PortState("unresolved", name_verdict.lookup.error or ""))
            )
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
        opened = {target for target, attempt in attempts.items() if attempt.error == 0}
        done = {probe.endpoint for probe in probes if (probe.address, probe.port, None) in opened}
        targets = [target for target in targets if target not in done]
        if not targets:
            return
        on_waiting(places(probe for probe in probes if probe.endpoint not in done))
        time.sleep(min(pause.left(), deadline.left()))


def diagnose_ports(
    machine: System,
    targets: list[Endpoint],
    deadline: Deadline,
    wanted: Wanted,
    expect: str | None = None,
) -> ProbeDiagnosis:
    probes = resolved_probes(machine, targets, deadline.capped(deadline.left() * SHARE_FOR_LOOKUPS))
    system = machine.afresh(deadline)
    nameless = [probe.endpoint.host for probe in probes if probe.address is None]
    explanation = system.in_background(
        lambda: check_names(name_facts(system, nameless)) if nameless else CheckResults()
    )

    dialled = _targets_of(probes)
    share = SHARE_BEFORE_EXTRAS if any(wanted) else 1
    states = states_of(
        system, dialled, connect_to_each(dialled, deadline.capped(deadline.left() * share))
    )
    listeners = _Listeners(system)
    probes = [_with_state(system, probe, states, listeners) for probe in probes]
    if any(wanted):
        probes = add_extras(system, probes, wanted, deadline)

    of_names = explanation()
    findings = (
        *check_ports(probes),
        *check_paths(probes),
        *(check_services(probes, expect) if expect else ()),
    )
    not_run = (
        *_not_run(probes, wanted),
        *(check for check in of_names.not_run if not check.needed),
    )
    return ProbeDiagnosis(probes, CheckResults((*of_names.findings, *findings), not_run))


def not_probed(targets: list[Endpoint], reason: str) -> ProbeDiagnosis:
    probes = [
        Probe(target, None, target.port or 0, PortState("unknown", reason)) for target in targets
    ]
    return ProbeDiagnosis(probes, CheckResults((), tuple(_not_run(probes, Wanted()))))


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
            for listener in filter(lambda found: found.listening, sockets):
                self._by_port[listener.port] = (*self._by_port.get(listener.port, ()), listener)
        return self._by_port.get(port, ())


def _with_state(
    system: System, probe: Probe, states: dict[Target, PortState], listeners: _Listeners
) -> Probe:
    if probe.address is None:
        return probe
    route = system.route(unmapped(probe.address))
    route = route if isinstance(route, Route) else Route("none")
    return probe._replace(
        outcome=states[Target(probe.address, probe.port)],
        interface=route.interface,
        gateway=route.gateway,
        listeners=listeners.on(probe.port) if place(system, probe.address).local else None,
    )


def _not_run(probes: list[Probe], wanted: Wanted) -> Iterator[NotRun]:
    gaps: dict[tuple[str, str, bool], list[Probe]] = {}
    for probe in probes:
        found = probe.extras.identification
        missed = [("the probe of", probe.outcome.detail, True)] * (probe.outcome.state == "unknown")
        missed += [("identifying", found.detail, True)] if found and not found.complete else []
        if isinstance(probe.listeners, Unknown):
            missed.append(("naming the process behind", probe.listeners.reason, False))
        for field, name in EXTRA_NAMES.items():
            if isinstance(gap := getattr(probe.extras, field), Unknown):
                missed.append((name, gap.reason, field != "claimants" or wanted.arp))
        for key in missed:
            gaps.setdefault(key, []).append(probe)
    for (check, reason, needed), group in gaps.items():
        yield NotRun(f"{check} {places(group)}", reason, needed)
