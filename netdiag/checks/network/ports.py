"""Why a port cannot be reached, and whether the right thing listens there."""

from collections.abc import Iterable, Iterator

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


def places(probes: Iterable[Probe]) -> str:
    """`n[1-3] port 80`, or one endpoint as it is usually written."""
    pairs = {(probe.endpoint.host, probe.port) for probe in probes}
    hosts, ports = {host for host, _ in pairs}, {port for _, port in pairs}
    if len(pairs) == 1:
        return with_port(*pairs.pop())
    if len(pairs) != len(hosts) * len(ports):
        return listed(with_port(*pair) for pair in sorted(pairs))
    numbers = named(map(str, ports)).replace("[", "").replace("]", "")
    return f"{named(hosts)} (port{'s' * (len(ports) > 1)} {numbers})"


def outcome_line(probe: Probe) -> str:
    state, detail, source, seconds, _ = probe.outcome
    where = with_port(probe.address or probe.endpoint.host, probe.port)
    timing = f" {'in' if state == 'dropped' else 'after'} {duration(seconds)}" if seconds else ""
    return f"{where}{f' from {source}' if source else ''}: {detail or state}{timing}"


def serving(probe: Probe) -> list[TcpSocket]:
    """The listeners on this host that get the probed address's connections."""
    listeners = _listeners(probe)
    address = unmapped(probe.address or "::")
    exact = [listener for listener in listeners if unmapped(listener.address) == address]
    wildcards = ("::",) if is_ipv6(address) else ("0.0.0.0", "::")
    return exact or [s for wildcard in wildcards for s in listeners if s.address == wildcard][:1]


def listener_words(listeners: list[TcpSocket], *, v6_only: bool = False) -> str:
    addresses = [listener.address for listener in listeners]
    if v6_only and all(is_ipv6(address) for address in addresses):
        where = "IPv6 only"
    elif addresses == ["0.0.0.0"]:
        where = "IPv4 only"
    else:
        where = (
            "all addresses" if any(map(is_unspecified, addresses)) else f"{listed(addresses)} only"
        )
    return f"{holder_words(listeners[0])} listens on {where}"


def check_ports(probes: list[Probe]) -> Iterator[Finding]:
    open_addresses: dict[str, list[str]] = {}
    for probe in probes:
        if probe.outcome.state == "open" and probe.address:
            open_addresses.setdefault(probe.name, []).append(probe.address)
    groups: dict[tuple[State, str, Severity, bool], list[Probe]] = {}
    seen_open: set[str] = set()
    for probe in probes:
        state, detail = probe.outcome[:2]
        if state == "open":
            seen_open.add(probe.name)
        elif state in KINDS:
            severity = _severity(probe, open_addresses.get(probe.name, []), probe.name in seen_open)
            is_elsewhere = state == "closed" and bool(_listeners(probe))
            groups.setdefault((state, detail, severity, is_elsewhere), []).append(probe)
    for (state, _, severity, is_elsewhere), group in groups.items():
        finding = _elsewhere(group) if is_elsewhere else _unreached(state, group)
        if severity != "error":
            summary = f"{finding.summary}; another address of the name is open"
            finding = finding._replace(severity=severity, summary=summary)
        yield finding


def _listeners(probe: Probe) -> list[TcpSocket]:
    return list(known(probe.listeners or ()))


def _severity(probe: Probe, open_addresses: list[str], comes_after_open: bool) -> Severity:
    if not open_addresses:
        return "error"
    # Clients try the next address at once after a refusal, but sit out a silence.
    has_open_sibling = any((is_ipv6(a)) == (is_ipv6(probe.address or "")) for a in open_addresses)
    stalls = probe.outcome.state == "dropped" and not comes_after_open
    return "warning" if has_open_sibling or stalls else "info"


def _elsewhere(group: list[Probe]) -> Finding:
    first = group[0]
    address, listeners = unmapped(first.address or ""), _listeners(first)
    evidence = [
        line
        for probe in group
        for line in (outcome_line(probe), *map(holder_line, _listeners(probe)))
    ]
    if any(s.address in (address, "::" if is_ipv6(address) else "0.0.0.0") for s in listeners):
        summary = (
            f"a firewall resets {places(group)}, although {holder_words(listeners[0])} listens"
        )
        return REJECTED.found("error", summary, evidence, _open_the_port(group, "this host"))
    usable = next((s.address for s in listeners if not is_unspecified(s.address)), None)
    return ELSEWHERE.found(
        "error",
        f"{places(group)} is closed, because "
        f"{listener_words(listeners, v6_only=':' not in address)}",
        evidence,
        fixes.fix(
            fixes.step(
                f"Start the server on {address}, or on {'::' if ':' in address else '0.0.0.0'}."
            ),
            fixes.alternative(
                "Or give the job the address where it listens:", with_port(usable, first.port)
            )
            if usable and not is_loopback(usable)
            else None,
        ),
    )


def _unreached(state: str, group: list[Probe]) -> Finding:
    first = group[0]
    where, detail = places(group), first.outcome.detail
    evidence = [outcome_line(probe) for probe in group[:4]]
    evidence += [f"and likewise {len(group) - 4:,} more"] * (len(group) > 4)
    target = with_port(first.address or "", first.port)
    if state == "closed":
        is_here = first.listeners == ()
        summary = f"nothing listens on {where}" + ("" if is_here else ", or a firewall pretends so")
        wait = fixes.command("netdiag", "probe", "--wait", 120, first.name)
        repair = fixes.fix(
            fixes.step("Start the server. If it is still starting, wait for it:", wait),
            None
            if is_here
            else fixes.alternative(
                "If it runs, see on its host where it listens:",
                fixes.command("netdiag", "probe", target),
            ),
        )
    elif state == "rejected":
        summary = f"a firewall rejects {where}: {detail}"
        repair = _open_the_port(
            group, first.outcome.icmp.sender if first.outcome.icmp else "this host"
        )
    elif state == "dropped":
        summary = f"packets to {where} get no answer, so a job would hang until its timeout"
        hops = first.extras.hops
        if isinstance(hops, Hops):
            last = (
                f"they vanish after hop {len(hops.hops)}, {hops.hops[-1].address}"
                if hops.hops
                else "no router answers, so they are dropped here, there or in between"
            )
            summary += f"; {last}"
        source = first.outcome.source or "this host"
        repair = fixes.fix(
            fixes.step(
                f"Allow TCP from {source} to {where} in the security group, network policy or "
                "firewall, and see that the host is up."
            ),
            None
            if hops
            else fixes.step(
                "To see how far the packets get:",
                fixes.command("netdiag", "probe", "--path", target),
            ),
        )
    else:
        summary = f"{named(probe.endpoint.host for probe in group)} cannot be reached: {detail}"
        repair = fixes.fix(
            fixes.step(
                "See that the host is up, and that this is still its address.",
                fixes.command("netdiag", "route", first.address),
            ),
            fixes.alternative("On that host:", "netdiag whoami"),
        )
    return KINDS[state].found("error", summary, evidence, repair)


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
        found = probe.extras.identification
        if found and found.complete and found.service != expected:
            groups.setdefault(found.service, []).append(probe)
    for service, group in groups.items():
        holders = [listener for probe in group for listener in serving(probe)]
        summary = f"{places(group)} is not {SERVICES[expected]}"
        summary += f", but {SERVICES[service]}" if service else ""
        summary += (
            f"; the port is held by another process, {holder_words(holders[0])}" if holders else ""
        )
        said = [
            f"{p.name}: {p.extras.identification.detail}" for p in group if p.extras.identification
        ]
        if service in (None, "proxy") and not holders:
            repair = fixes.alternative(
                "See that the server runs. Under Istio, exempt the port with these pod "
                "annotations:",
                f'traffic.sidecar.istio.io/excludeInboundPorts: "{group[0].port}"',
                f'traffic.sidecar.istio.io/excludeOutboundPorts: "{group[0].port}"',
            )
        else:
            repair = fixes.step("Give the job another port, or end the program that has this one.")
        yield WRONG_SERVICE.found("error", summary, [*said, *map(holder_line, holders)], repair)
