"""Why a port cannot be reached, and whether the right thing listens there."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from netdiag.checks.network.listeners import holder_line, holder_words
from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind, Severity
from netdiag.core.text import duration, listed
from netdiag.engine.host.addresses import is_ipv6, is_loopback, is_unspecified, unmapped, with_port
from netdiag.engine.host.answers import TcpSocket
from netdiag.engine.host.system import known
from netdiag.engine.probes.hops import Hops
from netdiag.engine.probes.identify import SERVICES
from netdiag.engine.probes.probe import Probe
from netdiag.engine.probes.states import State
from netdiag.engine.resolution.ranges import named

CLOSED = FindingKind(
    "port-closed",
    "nothing listens on the port",
    "A reset came back, so the way to the host works. The server has not started, has died, or "
    "listens on another address or port. A firewall can also send the reset in the host's name.",
    "Probe the port on that host itself, where netdiag can see what listens.",
    cause=causes.UNREACHABLE,
)
ELSEWHERE = FindingKind(
    "listens-on-other-address",
    "the server listens on another address",
    "A process on this host has the port, but is bound to loopback, to one IP version, or to "
    "another interface's address. Connections to the probed address are reset.",
    "Bind the server to the address that its peers use, or to 0.0.0.0.",
    cause=causes.UNREACHABLE,
)
REJECTED = FindingKind(
    "port-rejected",
    "a firewall rejects the port",
    "An ICMP error came back in place of an answer. Its sender is where the rule is. Programs "
    'report it as "Connection refused" or "No route to host", which hides the firewall.',
    "Allow the port on the firewall that answered.",
    cause=causes.UNREACHABLE,
)
DROPPED = FindingKind(
    "port-dropped",
    "packets to the port vanish",
    "Nothing came back. A security group, a network policy or a firewall drops the packets, the "
    "host is down behind a router, or its answers have no way back. A server whose queue is full "
    "is silent too. The job would hang until its timeout.",
    "Allow the port between the job's nodes. `--path` shows how far the packets get.",
    cause=causes.UNREACHABLE,
)
UNREACHABLE = FindingKind(
    "host-unreachable",
    "the host cannot be reached",
    "This host or a router has no route to the address, or nothing answers ARP for it. The host "
    "is down, the address is stale, or the networks are not joined. The port does not matter.",
    "Compare the address with `netdiag whoami` on that host.",
    cause=causes.UNREACHABLE,
)
WRONG_SERVICE = FindingKind(
    "wrong-service",
    "something else listens on the port",
    "The port is open, but what answers is not the service that `--expect` names. Another program "
    "has the port, or a proxy or sidecar accepts connections with nothing behind it. The job's "
    "clients would connect and then hang or fail.",
    "End the other program, use another port, or exempt the port from the proxy.",
    cause=causes.PORT_IN_USE,
)
KINDS = {"closed": CLOSED, "rejected": REJECTED, "dropped": DROPPED, "unreachable": UNREACHABLE}
# A finding cites this many of the probes that failed alike.
MAX_CITED_PROBES = 4


class _Failure(NamedTuple):
    """How a probe failed. Probes that agree in all these fields share one finding."""

    state: State
    detail: str
    severity: Severity
    is_closed_despite_listener: bool


def places(probes: Iterable[Probe]) -> str:
    """The probes' hosts and ports in short, such as `n1:80` or `n[1-3] (port 80)`."""
    pairs = {(probe.endpoint.host, probe.port) for probe in probes}
    if len(pairs) == 1:
        return with_port(*pairs.pop())
    hosts = {host for host, _ in pairs}
    ports = {port for _, port in pairs}
    has_every_port_on_every_host = len(pairs) == len(hosts) * len(ports)
    if not has_every_port_on_every_host:
        return listed(with_port(host, port) for host, port in sorted(pairs))
    noun = "ports" if len(ports) > 1 else "port"
    numbers = named(map(str, ports)).replace("[", "").replace("]", "")
    return f"{named(hosts)} ({noun} {numbers})"


def outcome_line(probe: Probe) -> str:
    outcome = probe.outcome
    line = with_port(probe.address or probe.endpoint.host, probe.port)
    if outcome.source:
        line += f" from {outcome.source}"
    line += f": {outcome.detail or outcome.state}"
    if outcome.seconds:
        preposition = "in" if outcome.state == "dropped" else "after"
        line += f" {preposition} {duration(outcome.seconds)}"
    return line


def serving(probe: Probe) -> list[TcpSocket]:
    """The listeners on this host that get the probed address's connections."""
    listeners = _listeners(probe)
    address = unmapped(probe.address or "::")
    exact = [listener for listener in listeners if unmapped(listener.address) == address]
    if exact:
        return exact
    # A listener on `::` can take IPv4 connections too, but one on 0.0.0.0 gets them first.
    wildcards = ("::",) if is_ipv6(address) else ("0.0.0.0", "::")
    for wildcard in wildcards:
        for listener in listeners:
            if listener.address == wildcard:
                return [listener]
    return []


def listener_words(listeners: list[TcpSocket], *, v6_only: bool = False) -> str:
    addresses = [listener.address for listener in listeners]
    if v6_only and all(is_ipv6(address) for address in addresses):
        where = "IPv6 only"
    elif addresses == ["0.0.0.0"]:
        where = "IPv4 only"
    elif any(map(is_unspecified, addresses)):
        where = "all addresses"
    else:
        where = f"{listed(addresses)} only"
    return f"{holder_words(listeners[0])} listens on {where}"


def check_ports(probes: list[Probe]) -> Iterator[Finding]:
    for failure, group in _group_by_failure(probes).items():
        if failure.is_closed_despite_listener:
            finding = _closed_despite_listener(group)
        else:
            finding = _unreached(failure.state, group)
        if failure.severity != "error":
            summary = f"{finding.summary}; another address of the name is open"
            finding = finding._replace(severity=failure.severity, summary=summary)
        yield finding


def _group_by_failure(probes: list[Probe]) -> dict[_Failure, list[Probe]]:
    open_addresses: dict[str, list[str]] = {}
    for probe in probes:
        if probe.outcome.state == "open" and probe.address:
            open_addresses.setdefault(probe.name, []).append(probe.address)
    groups: dict[_Failure, list[Probe]] = {}
    seen_open: set[str] = set()
    for probe in probes:
        state = probe.outcome.state
        if state == "open":
            seen_open.add(probe.name)
        elif state in KINDS:
            severity = _severity(probe, open_addresses.get(probe.name, []), probe.name in seen_open)
            is_closed_despite_listener = state == "closed" and bool(_listeners(probe))
            failure = _Failure(state, probe.outcome.detail, severity, is_closed_despite_listener)
            groups.setdefault(failure, []).append(probe)
    return groups


def _listeners(probe: Probe) -> list[TcpSocket]:
    return list(known(probe.listeners or ()))


def _severity(probe: Probe, open_addresses: list[str], comes_after_open: bool) -> Severity:
    if not open_addresses:
        return "error"
    is_v6 = is_ipv6(probe.address or "")
    is_same_version_open = any(is_ipv6(address) == is_v6 for address in open_addresses)
    # After a refusal, clients try the next address at once. After silence, they wait for a timeout.
    stalls_clients = probe.outcome.state == "dropped" and not comes_after_open
    return "warning" if is_same_version_open or stalls_clients else "info"


def _closed_despite_listener(group: list[Probe]) -> Finding:
    """Blame a firewall if the listener covers the probed address, and else its bind address."""
    first = group[0]
    address = unmapped(first.address or "")
    listeners = _listeners(first)
    evidence: list[str] = []
    for probe in group:
        evidence.append(outcome_line(probe))
        evidence += map(holder_line, _listeners(probe))

    wildcard = "::" if is_ipv6(address) else "0.0.0.0"
    if any(listener.address in (address, wildcard) for listener in listeners):
        summary = (
            f"a firewall resets {places(group)}, although {holder_words(listeners[0])} listens"
        )
        return REJECTED.found("error", summary, evidence, _open_the_port(group, "this host"))

    steps = [fixes.step(f"Start the server on {address}, or on {wildcard}.")]
    bound_address = next((s.address for s in listeners if not is_unspecified(s.address)), None)
    if bound_address and not is_loopback(bound_address):
        advice = "Or give the job the address where it listens:"
        steps.append(fixes.alternative(advice, with_port(bound_address, first.port)))
    reason = listener_words(listeners, v6_only=not is_ipv6(address))
    summary = f"{places(group)} is closed, because {reason}"
    return ELSEWHERE.found("error", summary, evidence, fixes.fix(*steps))


def _unreached(state: State, group: list[Probe]) -> Finding:
    evidence = [outcome_line(probe) for probe in group[:MAX_CITED_PROBES]]
    if len(group) > MAX_CITED_PROBES:
        evidence.append(f"and likewise {len(group) - MAX_CITED_PROBES:,} more")
    if state == "closed":
        return _closed(group, evidence)
    if state == "rejected":
        return _rejected(group, evidence)
    if state == "dropped":
        return _dropped(group, evidence)
    return _unreachable(group, evidence)


def _closed(group: list[Probe], evidence: list[str]) -> Finding:
    first = group[0]
    summary = f"nothing listens on {places(group)}"
    wait = fixes.command("netdiag", "probe", "--wait", 120, first.name)
    steps = [fixes.step("Start the server. If it is still starting, wait for it:", wait)]
    # The listeners are known only for an address of this host.
    is_certain = first.listeners == ()
    if not is_certain:
        summary += ", or a firewall pretends so"
        probe_there = fixes.command("netdiag", "probe", with_port(first.address or "", first.port))
        advice = "If it runs, see on its host where it listens:"
        steps.append(fixes.alternative(advice, probe_there))
    return CLOSED.found("error", summary, evidence, fixes.fix(*steps))


def _rejected(group: list[Probe], evidence: list[str]) -> Finding:
    outcome = group[0].outcome
    firewall = outcome.icmp.sender if outcome.icmp else "this host"
    summary = f"a firewall rejects {places(group)}: {outcome.detail}"
    return REJECTED.found("error", summary, evidence, _open_the_port(group, firewall))


def _dropped(group: list[Probe], evidence: list[str]) -> Finding:
    first = group[0]
    where = places(group)
    summary = f"packets to {where} get no answer, so a job would hang until its timeout"
    path = first.extras.hops
    if isinstance(path, Hops):
        if path.hops:
            summary += f"; they vanish after hop {len(path.hops)}, {path.hops[-1].address}"
        else:
            summary += "; no router answers, so they are dropped here, there or in between"
    source = first.outcome.source or "this host"
    steps = [
        fixes.step(
            f"Allow TCP from {source} to {where} in the security group, network policy or "
            "firewall, and see that the host is up."
        )
    ]
    if path is None:
        target = with_port(first.address or "", first.port)
        trace = fixes.command("netdiag", "probe", "--path", target)
        steps.append(fixes.step("To see how far the packets get:", trace))
    return DROPPED.found("error", summary, evidence, fixes.fix(*steps))


def _unreachable(group: list[Probe], evidence: list[str]) -> Finding:
    first = group[0]
    hosts = named(probe.endpoint.host for probe in group)
    repair = fixes.fix(
        fixes.step(
            "See that the host is up, and that this is still its address.",
            fixes.command("netdiag", "route", first.address),
        ),
        fixes.alternative("On that host:", "netdiag whoami"),
    )
    summary = f"{hosts} cannot be reached: {first.outcome.detail}"
    return UNREACHABLE.found("error", summary, evidence, repair)


def _open_the_port(group: list[Probe], where: str) -> str:
    port = group[0].port
    return fixes.alternative(
        f"As root on {where}, allow the port with the tool that it uses:",
        f"firewall-cmd --add-port={port}/tcp",
        f"ufw allow {port}/tcp",
        "nft list ruleset | grep reject",
    )


def check_services(probes: list[Probe], expected: str) -> Iterator[Finding]:
    groups: dict[str | None, list[Probe]] = {}
    for probe in probes:
        identification = probe.extras.identification
        if identification and identification.complete and identification.service != expected:
            groups.setdefault(identification.service, []).append(probe)
    for service, group in groups.items():
        yield _wrong_service(group, expected, service)


def _wrong_service(group: list[Probe], expected: str, service: str | None) -> Finding:
    holders = [listener for probe in group for listener in serving(probe)]
    summary = f"{places(group)} is not {SERVICES[expected]}"
    if service:
        summary += f", but {SERVICES[service]}"
    if holders:
        summary += f"; the port is held by another process, {holder_words(holders[0])}"
    evidence = [
        f"{probe.name}: {probe.extras.identification.detail}"
        for probe in group
        if probe.extras.identification
    ]
    evidence += map(holder_line, holders)
    if service in (None, "proxy") and not holders:
        repair = fixes.alternative(
            "See that the server runs. Under Istio, exempt the port with these pod annotations:",
            f'traffic.sidecar.istio.io/excludeInboundPorts: "{group[0].port}"',
            f'traffic.sidecar.istio.io/excludeOutboundPorts: "{group[0].port}"',
        )
    else:
        repair = fixes.step("Give the job another port, or end the program that has this one.")
    return WRONG_SERVICE.found("error", summary, evidence, repair)
