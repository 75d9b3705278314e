"""Faults on the way to a host that a small connection does not show."""

from collections.abc import Iterator

from netdiag.checks.network.ports import places
from netdiag.core import causes, fixes, values
from netdiag.core.findings import Finding, FindingKind
from netdiag.core.text import listed
from netdiag.engine.probes.mtu import PathMtu
from netdiag.engine.probes.probe import Claimants, Probe
from netdiag.engine.probes.raw_answers import SynAnswer
from netdiag.engine.resolution.ranges import named

BLACK_HOLE = FindingKind(
    "mtu-black-hole",
    "small packets pass and large ones vanish",
    "A link on the path has a smaller MTU (largest packet size) than the hosts, and"
    " the sender is not told. Either a firewall drops the ICMP message that says "
    "so, or the link is a switch or a tunnel, which sends none. Connections open, "
    "and then hang at the first large message, which is usually the first "
    "all-reduce.",
    "Lower the hosts' MTU to what passes, or raise the link's.",
    cause=causes.UNREACHABLE,
    why_the_job_runs="The job hangs only if it sends data that way.",
    rests_on=values.OF_THE_ADDRESSES,
)
DUPLICATE = FindingKind(
    "duplicate-address",
    "two machines hold one address",
    "Two hardware addresses answer ARP or NDP for it. Connections reach whichever answered last, "
    "and break when that changes. One machine with two interfaces on the same network also "
    "answers twice, which is harmless.",
    "Find the machines by their hardware addresses, and give one another address.",
    cause=causes.UNREACHABLE,
    rests_on=values.OF_THE_ADDRESSES,
)
MIDDLEBOX = FindingKind(
    "answered-by-gateway",
    "the gateway answers in the host's name",
    "The route to the host leads through a gateway, but the answer's TTL shows that it crossed no "
    "router. A firewall sent the reset, or a proxy accepted the connection, so the port's state "
    "says nothing about the host.",
    "Look at the gateway's rules.",
    cause=causes.UNREACHABLE,
)


def syn_words(answer: SynAnswer) -> str:
    mss = f", MSS {answer.mss}" if answer.mss else ""
    return f"flags {answer.flags}, TTL {answer.ttl} (routers crossed: {answer.routers}){mss}"


def mtu_fix(interface: str | None, passes: int) -> str:
    change = fixes.command("ip", "link", "set", interface or "INTERFACE", "mtu", passes)
    advice = "As root on each node, or in the CNI's settings:"
    if interface:
        return fixes.step(advice, change)
    # The command holds a placeholder, so pasting the fix must not run it.
    return fixes.alternative(advice, change)


def check_paths(probes: list[Probe]) -> Iterator[Finding]:
    yield from _check_black_holes(probes)
    yield from _check_duplicate_addresses(probes)
    yield from _check_gateway_answers(probes)


def _check_black_holes(probes: list[Probe]) -> Iterator[Finding]:
    black_holes: list[tuple[Probe, PathMtu]] = []
    for probe in probes:
        mtu = probe.extras.mtu
        if isinstance(mtu, PathMtu) and mtu.is_black_hole:
            black_holes.append((probe, mtu))
    if not black_holes:
        return
    smallest_mtu = min(mtu.passes for _, mtu in black_holes)
    interface = next(probe.interface for probe, mtu in black_holes if mtu.passes == smallest_mtu)
    hosts = named(probe.endpoint.host for probe, _ in black_holes)
    yield BLACK_HOLE.found(
        "error",
        f"packets to {hosts} vanish above {smallest_mtu} bytes, so connections open and then hang",
        [
            f"{probe.address}: {mtu.passes} bytes are answered, and {mtu.sent} get neither an "
            "answer nor an ICMP error"
            for probe, mtu in black_holes
        ],
        mtu_fix(interface, smallest_mtu),
    )


def _check_duplicate_addresses(probes: list[Probe]) -> Iterator[Finding]:
    duplicates: dict[str, Claimants] = {}
    for probe in probes:
        claimants = probe.extras.claimants
        if probe.address and isinstance(claimants, Claimants) and claimants.is_duplicate:
            duplicates[probe.address] = claimants
    if not duplicates:
        return
    summary = (
        f"two machines answer for {listed(duplicates)}, so connections reach now one, now the other"
    )
    is_certain = any(claimants.is_ours for claimants in duplicates.values())
    if not is_certain:
        summary += " (unless they are two interfaces of one machine)"
    yield DUPLICATE.found(
        "error" if is_certain else "warning",
        summary,
        [_claimants_line(address, claimants) for address, claimants in duplicates.items()],
        fixes.alternative(
            "Give one of them another address. To find each, on the nodes:", "netdiag whoami -v"
        ),
    )


def _claimants_line(address: str, claimants: Claimants) -> str:
    machines = list(claimants.others)
    if claimants.is_ours:
        machines.insert(0, "this host")
    return f"{address} on {claimants.interface}: {listed(machines, 6)}"


def _check_gateway_answers(probes: list[Probe]) -> Iterator[Finding]:
    forged: list[Probe] = []
    evidence: list[str] = []
    for probe in probes:
        answer = probe.extras.syn
        # An answer from a host behind a gateway would have crossed at least that router.
        if probe.gateway and isinstance(answer, SynAnswer) and answer.routers == 0:
            forged.append(probe)
            evidence.append(f"{probe.name}: {syn_words(answer)}")
    if not forged:
        return
    gateway = forged[0].gateway
    yield MIDDLEBOX.found(
        "info",
        f"the answer for {places(forged)} comes from the gateway {gateway}, or "
        "from this host's own firewall",
        evidence,
        fixes.step(f"Unless {gateway} is that host, look at its firewall and proxy rules."),
    )
