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
    give = fixes.step if interface else fixes.alternative
    return give("As root on each node, or in the CNI's settings:", change)


def check_paths(probes: list[Probe]) -> Iterator[Finding]:
    holes = [
        (p, mtu) for p in probes if isinstance(mtu := p.extras.mtu, PathMtu) and mtu.is_black_hole
    ]
    if holes:
        probe, narrowest = min(holes, key=lambda hole: hole[1].passes)
        yield BLACK_HOLE.found(
            "error",
            f"packets to {named(p.endpoint.host for p, _ in holes)} vanish above "
            f"{narrowest.passes} "
            "bytes, so connections open and then hang",
            [
                f"{p.address}: {mtu.passes} bytes are answered, and {mtu.sent} get neither an "
                "answer nor an ICMP error"
                for p, mtu in holes
            ],
            mtu_fix(probe.interface, narrowest.passes),
        )

    shared = {
        p.address: c
        for p in probes
        if p.address and isinstance(c := p.extras.claimants, Claimants) and c.is_duplicate
    }
    if shared:
        is_certain = any(claimants.is_ours for claimants in shared.values())
        yield DUPLICATE.found(
            "error" if is_certain else "warning",
            f"two machines answer for {listed(shared)}, so connections reach now one, now the other"
            + ("" if is_certain else " (unless they are two interfaces of one machine)"),
            [
                f"{address} on {c.interface}: {listed(['this host'] * c.is_ours + [*c.others], 6)}"
                for address, c in shared.items()
            ],
            fixes.alternative(
                "Give one of them another address. To find each, on the nodes:", "netdiag whoami -v"
            ),
        )

    forged = [
        (p, syn)
        for p in probes
        if p.gateway and isinstance(syn := p.extras.syn, SynAnswer) and not syn.routers
    ]
    if forged:
        gateway = forged[0][0].gateway
        yield MIDDLEBOX.found(
            "info",
            f"the answer for {places(p for p, _ in forged)} comes from the gateway {gateway}, or "
            "from this host's own firewall",
            [f"{probe.name}: {syn_words(syn)}" for probe, syn in forged],
            fixes.step(f"Unless {gateway} is that host, look at its firewall and proxy rules."),
        )
