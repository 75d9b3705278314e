"""Hangs in which a framework dials over an interface that leads nowhere, or is turned away."""

from collections.abc import Iterator

from netdiag.checks.hangs import kinds
from netdiag.checks.hangs.hung_job import Explanation, HungJob, Part
from netdiag.core import causes, fixes
from netdiag.core.evidence import Assumption
from netdiag.core.text import listed
from netdiag.engine.host.addresses import is_loopback, with_port
from netdiag.facts.views import Redial
from netdiag.integrations.frameworks.catalog import framework

IS_DIALLING = Assumption(
    "the worker will dial again", "it holds a socket that has failed, and sleeps"
)


def wrong_interface(job: HungJob, part: Part, address: str, own_interface: str) -> str:
    """The interface of a failed dial, at either end, if the job did not meet over it."""
    if part.job.working_interface and own_interface not in ("", part.job.working_interface):
        return own_interface
    for other in job.parts:
        for listener in other.job.listeners:
            is_another = other.job.working_interface not in ("", listener.interface)
            if other is not part and listener.address == address and is_another:
                return listener.interface
    return ""


def interface_fix(part: Part) -> str:
    title = framework(part.job.observed).title
    advice = (
        f"The nodes have met over {part.job.working_interface}. To keep {title} to it, set this on "
        "every node, and start the job again:"
    )
    return fixes.step(advice, *part.job.interface_fix.splitlines())


def check_redials(job: HungJob) -> Iterator[Explanation]:
    redials = [(part, redial) for part in job.parts for redial in part.job.redials]
    if not redials:
        return
    part, redial = max(redials, key=lambda pair: (pair[1].is_seen, bool(pair[1].address)))
    title = framework(part.job.observed).title
    if redial.address:
        interface = wrong_interface(job, part, redial.address, redial.interface)
        over = f" over {interface or redial.interface}" if interface or redial.interface else ""
        summary = f"keeps failing to connect to {_peer(job, redial)}{over}"
    else:
        interface = listed(_other_interfaces(part))
        summary = "keeps dialling a peer, and is turned away at once"
        if interface:
            summary += f". {title} uses {interface} here, and the job did not meet over that"
    evidence = [f"{title} closes each connection that fails, and dials again"]
    evidence += [_evidence(job, other_part, other) for other_part, other in redials]
    if interface:
        repair = interface_fix(part)
    else:
        repair = fixes.step(
            f"{causes.OPEN_THE_FIREWALL} If they are open, a peer has announced an address that "
            "only it can use. To see that, run on each node:",
            fixes.command("netdiag", "whoami", "--for", part.job.observed),
        )
        if not redial.address and not job.is_seen_from_outside:
            advice = "A peer that has failed turns connections away too. To see all nodes' sides:"
            repair = fixes.fix(job.next_look(advice, ""), repair)
    finding = kinds.UNANSWERED.found(
        "error", f"{job.who(part, redial.member)} {summary}", evidence, repair
    )
    peer_name = job.name_at(redial.address, redial.peer_name)
    explanation = Explanation(
        finding,
        hosts=tuple(filter(None, (peer_name, redial.address))),
        ports=(redial.port,) if redial.port else (),
        nodes_to_check=() if interface else tuple(node.hostname for node in job.nodes),
        exact_cause=causes.LOOPBACK if _announces_loopback(part) else None,
    )
    yield explanation.assuming([] if redial.is_seen else [IS_DIALLING])


def _peer(job: HungJob, redial: Redial) -> str:
    name = job.name_at(redial.address, redial.peer_name)
    address = with_port(redial.address, redial.port or None)
    return f"{name} ({address})" if name else address


def _evidence(job: HungJob, part: Part, redial: Redial) -> str:
    who = job.who(part, redial.member)
    if redial.is_unanswered:
        return f"{who} dials {redial.address}, and nothing on {redial.interface} has that address"
    if redial.address:
        return f"{who} has given up a connection to {_peer(job, redial)}"
    return f"{who} has a connection that has failed, whose address the kernel has not kept"


def _announces_loopback(part: Part) -> bool:
    return any(
        listener.drawback and is_loopback(listener.address) for listener in part.job.listeners
    )


def _other_interfaces(part: Part) -> Iterator[str]:
    """The interfaces on which the framework listens for peers, beside the one that works."""
    if not part.job.working_interface:
        return
    for listener in part.job.listeners:
        is_for_peers = listener.drawback or not is_loopback(listener.address)
        if is_for_peers and listener.interface not in ("", part.job.working_interface):
            yield listener.interface
