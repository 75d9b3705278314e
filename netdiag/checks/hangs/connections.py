"""Hangs that a connection shows: it cannot be made, or its data does not arrive."""

from collections import Counter
from collections.abc import Iterator

from netdiag.checks.hangs import kinds
from netdiag.checks.hangs.hung_job import Explanation, HungJob, Part, lateness, span, waiting
from netdiag.checks.hangs.interfaces import interface_fix, wrong_interface
from netdiag.checks.job.frameworks import UNUSABLE
from netdiag.checks.names.missing_names import UNRESOLVED
from netdiag.core import causes, fixes
from netdiag.core.causes import OPEN_THE_FIREWALL
from netdiag.core.evidence import Assumption
from netdiag.core.text import counted, listed
from netdiag.engine.host.addresses import is_ipv6, is_loopback_literal, with_port
from netdiag.engine.resolution.ranges import named
from netdiag.facts.views import JobView, MeetingPoint, NodeView, Stall

SECONDS_TO_START_A_SERVER = 3.0
# Preflight waits for a pod's name, which DNS may deny for 30 s after it has appeared.
SECONDS_TO_PUBLISH_A_NAME = 40.0
IS_BETWEEN_RANKS = Assumption("this connection is between two ranks", "only its port suggests that")


def _targets(job: HungJob, *states: str) -> list[tuple[Part, MeetingPoint]]:
    return [
        (part, target)
        for part in job.parts
        for target in part.job.targets
        if target.state in states
    ]


def _has_tried(target: MeetingPoint) -> bool:
    return target.has_tried and target.member.role == "launcher"


def check_server(job: HungJob) -> Iterator[Explanation]:
    """Find a master that has not recognised itself, and so has not started the server.

    A launcher starts its server before it connects, so one that tries to connect never will.
    """
    for part, target in _targets(job, "closed", "unresolved"):
        is_listening = any(listener.port == target.port for listener in part.job.listeners)
        is_due = _has_tried(target) and target.member.age > SECONDS_TO_START_A_SERVER
        is_master_by_name = target.is_meant_for_this_host and not target.is_server_named
        if is_master_by_name and is_due and not is_listening:
            yield _server_not_started(part.node.hostname, target)
            return


def _server_not_started(hostname: str, target: MeetingPoint) -> Explanation:
    if target.state == "unresolved":
        lookup = f"{target.host} does not resolve"
        cause = causes.UNRESOLVED
    else:
        lookup = f"{target.host} now resolves to {target.address}"
        cause = None
    finding = kinds.NO_SERVER.found(
        "error",
        f"nobody has started the job's store: {target.member.name} on {hostname} did not "
        f"recognise that {target.host} is its own host, and {waiting(target.member)} for it",
        [f"nothing on {hostname} listens on port {target.port}", lookup],
        target.fix or fixes.step("Make this node the master, and start the job again."),
    )
    return Explanation(
        finding,
        hosts=(target.host,),
        ports=(target.port,),
        nodes_to_check=(hostname,),
        exact_cause=cause,
    )


def check_names(job: HungJob) -> Iterator[Explanation]:
    unresolved = _targets(job, "unresolved")
    if not unresolved:
        return
    hostnames = tuple(part.node.hostname for part, _ in unresolved)
    part, target = unresolved[0]
    is_early = part.job.is_preflight and target.member.seconds_waiting < SECONDS_TO_PUBLISH_A_NAME
    finding = UNRESOLVED.found(
        "info" if is_early else "error",
        f"{job.who(part, target.member)} cannot connect to its master, because the name "
        f"{target.host} does not resolve",
        [f"on {named(hostnames)}, the lookup of {target.host} gives: {target.detail}"],
        fixes.step("To see each query:", fixes.command("netdiag", "resolve", target.host)),
    )
    yield Explanation(finding, hosts=(target.host,), ports=(target.port,), nodes_to_check=hostnames)


def check_stalls(job: HungJob) -> Iterator[Explanation]:
    stalls = [(part, stall) for part in job.parts for stall in part.job.stalls]
    needed = [(part, stall) for part, stall in stalls if not stall.is_outside_service]
    connecting = [(part, stall) for part, stall in needed if stall.is_connecting]
    sending = [(part, stall) for part, stall in needed if not stall.is_connecting]
    if connecting:
        yield _unanswered(job, _likeliest_first(connecting))
    if sending:
        yield _unacknowledged(job, _likeliest_first(sending))


def _likeliest_first(stalls: list[tuple[Part, Stall]]) -> list[tuple[Part, Stall]]:
    # The address that most connections are stuck on is the likeliest cause.
    count_by_address = Counter(stall.address for _, stall in stalls)

    def order(pair: tuple[Part, Stall]) -> tuple[bool, int, float]:
        _, stall = pair
        return stall.is_doubtful, -count_by_address[stall.address], -stall.seconds

    return sorted(stalls, key=order)


def _as_guess_if_doubtful(explanation: Explanation, stall: Stall) -> Explanation:
    return explanation.assuming([IS_BETWEEN_RANKS]) if stall.is_doubtful else explanation


def _peer(job: HungJob, stall: Stall) -> str:
    return job.place(job.name_at(stall.address, stall.peer_name), stall.address, stall.port)


def _peer_name_and_address(job: HungJob, stall: Stall) -> tuple[str, ...]:
    """The peer's name and its address, without either one that is not known."""
    name = job.name_at(stall.address, stall.peer_name)
    return tuple(host for host in (name, stall.address) if host)


def _listening_addresses(node: NodeView, port: int) -> list[str]:
    listeners = (listener for job in node.jobs for listener in job.listeners)
    return [listener.address for listener in listeners if listener.port == port]


def _unanswered(job: HungJob, stalls: list[tuple[Part, Stall]]) -> Explanation:
    part, stall = stalls[0]
    summary = (
        f"{job.who(part, stall.member)} has tried for {span(stall.seconds)} to connect to "
        f"{_peer(job, stall)}, and gets no answer"
    )
    evidence = [
        f"{job.who(p, s.member)} has sent {counted(s.retransmits + 1, 'SYN')} to {_peer(job, s)}"
        for p, s in stalls
    ]
    advice = OPEN_THE_FIREWALL
    peer = job.node_at(stall.address)
    if stall.drawback:
        evidence.append(f"here, {stall.address} is {stall.drawback}")
        advice = "A peer has announced an address that only it can use. Run `netdiag whoami` there."
    elif peer and _listening_addresses(peer, stall.port):
        evidence.append(f"{peer.hostname} listens on that port, so the packets are lost on the way")
    elif stall.is_peer_alive:
        evidence.append("another connection to that host was made, so only some ports may be open")
    else:
        advice = (
            f"Check that {stall.address} is up, and on a network that both hosts share. {advice}"
        )
    probe = fixes.command("netdiag", "probe", "--path", with_port(stall.address, stall.port))
    tracing = fixes.step(f"To see where the packets stop, run on {part.node.hostname}:", probe)
    repair = fixes.fix(fixes.step(advice), tracing)
    nodes_to_check: tuple[str, ...] = (
        job.name_at(stall.address, stall.peer_name),
        part.node.hostname,
    )
    if interface := wrong_interface(job, part, stall.address, stall.interface):
        summary += f" over {interface}"
        repair = interface_fix(part)
        nodes_to_check = ()
    explanation = Explanation(
        kinds.UNANSWERED.found("error", summary, evidence, repair),
        hosts=_peer_name_and_address(job, stall),
        ports=(stall.port,),
        nodes_to_check=nodes_to_check,
    )
    return _as_guess_if_doubtful(explanation, stall)


def _unacknowledged(job: HungJob, stalls: list[tuple[Part, Stall]]) -> Explanation:
    part, stall = stalls[0]
    evidence = [
        f"{job.who(p, s.member)} has {counted(s.queued_bytes, 'byte')} queued for {_peer(job, s)}, "
        f"after {counted(s.retransmits, 'retransmission')}"
        for p, s in stalls
    ]
    if stall.is_peer_alive or job.node_at(stall.address):
        evidence.append("that host is up, so the path may be dropping large packets")
        advice = "To find the largest packet that passes, and the MTU to set"
    else:
        advice = "That host may be down, or the path may drop large packets. To tell which"
    interface = wrong_interface(job, part, stall.address, stall.interface)
    over = f" over {interface}" if interface else ""
    finding = kinds.UNACKNOWLEDGED.found(
        "error",
        f"{job.who(part, stall.member)} has been resending data to {_peer(job, stall)} for "
        f"{span(stall.seconds)}, and gets no acknowledgement{over}",
        evidence,
        fixes.step(
            f"{advice}, run on {part.node.hostname}:",
            fixes.command("netdiag", "probe", "--path", with_port(stall.address, 9)),
        ),
    )
    hosts = _peer_name_and_address(job, stall)
    return _as_guess_if_doubtful(Explanation(finding, hosts, ports=(stall.port,)), stall)


def check_blocked_targets(job: HungJob) -> Iterator[Explanation]:
    """Report an endpoint that netdiag's own probe could not reach.

    The probe is needed because a job has no socket between two of its attempts.
    """
    blocked = _targets(job, "dropped", "rejected", "unreachable")
    if not blocked:
        return
    part, target = blocked[0]
    if target.state == "unreachable":
        outcome = "cannot reach that host"
        advice = "Check that the host is up, and that its name has the right address."
    else:
        outcome = "gets no answer" if target.state == "dropped" else "is rejected by a firewall"
        advice = OPEN_THE_FIREWALL
    where = job.place(target.host, target.address, target.port)
    finding = kinds.UNANSWERED.found(
        "error",
        f"{job.who(part, target.member)} {waiting(target.member)} to connect to "
        f"{where}, and {outcome}",
        [f"from {p.node.hostname}, the port is {t.state}: {t.detail}" for p, t in blocked],
        fixes.step(
            f"{advice} To test it, run on {part.node.hostname}:",
            fixes.command("netdiag", "probe", with_port(target.host, target.port)),
        ),
    )
    hosts = tuple(dict.fromkeys((target.host, target.address)))
    yield Explanation(finding, hosts, ports=(target.port,), nodes_to_check=(part.node.hostname,))


def check_announced(job: HungJob) -> Iterator[Explanation]:
    """Report a job that listens at an address that its peers cannot use.

    One such node may get by, since it can still connect to the others. Two cannot.
    """
    unusable = [
        (part, listener)
        for part in job.parts
        for listener in part.job.listeners
        if listener.drawback
    ]
    hostnames = tuple(dict.fromkeys(part.node.hostname for part, _ in unusable))
    is_on_several_nodes = len(hostnames) > 1
    for part, listener in unusable:
        is_endpoint = part.job.gathering and part.job.endpoint.endswith(f":{listener.port}")
        if not (is_endpoint or _waits_for_peers(part.job, is_on_several_nodes)):
            continue
        evidence = [
            f"on {p.node.hostname}, it listens on {with_port(other.address, other.port)}"
            for p, other in unusable
        ]
        finding = UNUSABLE.found(
            "error" if is_endpoint or is_on_several_nodes else "warning",
            f"the job on {named(hostnames)} waits for its peers at {listener.address}, "
            f"{listener.drawback}, so they cannot connect to it",
            evidence,
            fixes.step("To see the setting that changes it, run this there:", "netdiag whoami"),
        )
        cause = causes.LOOPBACK if is_loopback_literal(listener.address) else causes.UNREACHABLE
        yield Explanation(
            finding,
            hosts=(*hostnames, listener.address),
            ports=(listener.port,),
            nodes_to_check=hostnames,
            exact_cause=cause,
        )
        return


def _waits_for_peers(job: JobView, is_on_several_nodes: bool) -> bool:
    """Whether an unusable address keeps a worker waiting. On several nodes, any idle one counts."""
    workers = (member for member in job.members if member.role == "worker")
    idle_workers = [m for m in workers if m.activity == "idle" or m.in_collective == "setting-up"]
    if is_on_several_nodes:
        return bool(idle_workers)
    # A worker that holds the store connects only once all have come, though some may have left.
    all_have_come = not job.gathering or job.gathering.member.is_connecting
    is_connecting = (w.is_connecting or w.in_collective == "setting-up" for w in idle_workers)
    return all_have_come and any(is_connecting)


def check_server_address(job: HungJob) -> Iterator[Explanation]:
    """Report a server that is up, but not at the address that the endpoint's name leads to."""
    for part, target in _targets(job, "closed"):
        is_here = target.is_meant_for_this_host
        master = part.node if is_here else job.node_at(target.address)
        if not master or part.job.peers:
            continue
        # A server that is alone on its host has no need to connect to itself.
        if is_here and len(part.job.members) == 1:
            continue
        bound = _listening_addresses(master, target.port)
        # A server on "::" accepts both IP versions, and one on "0.0.0.0" accepts only IPv4.
        accepting = {target.address, "::"}
        if not is_ipv6(target.address):
            accepting.add("0.0.0.0")
        if not bound or accepting.intersection(bound):
            continue
        places = listed([with_port(address, target.port) for address in bound])
        finding = kinds.NO_SERVER.found(
            "warning" if is_here else "error",
            f"the job on {part.node.hostname} cannot connect to "
            f"{job.place(target.host, target.address, target.port)}, because the server listens "
            f"only on {places}",
            [f"{target.address} refuses connections to port {target.port}"],
            fixes.step(
                f"Make the server listen on {target.address}, or give the job an address that the "
                "server listens on."
            ),
        )
        hosts = tuple(dict.fromkeys((target.host, target.address)))
        yield Explanation(finding, hosts, ports=(target.port,), nodes_to_check=(master.hostname,))
        return


def check_closed_targets(job: HungJob) -> Iterator[Explanation]:
    """Report an endpoint that refuses connections.

    That is no error, since the master may just be late, and a worker may not have tried yet.
    """
    for part, target in _targets(job, "closed"):
        member = target.member
        peer = job.node_at(target.address)
        if target.is_meant_for_this_host and not _has_tried(target):
            continue
        evidence = [f"{target.address} is up, and refuses connections to port {target.port}"]
        if peer and not peer.jobs:
            evidence.append(f"no part of the job runs on {peer.hostname}")
        finding = kinds.NO_SERVER.found(
            lateness(part.job, member.seconds_waiting) if _has_tried(target) else "info",
            f"{job.who(part, member)} {waiting(member)} for {target.host} to open port "
            f"{target.port}, and its connections are refused",
            evidence,
            job.next_look(
                f"If the job has started on {target.host} too, look at all of its hosts:",
                fixes.step(f"Check that the job has started on {target.host}, and read its log."),
            ),
        )
        yield Explanation(finding, hosts=(target.host,), ports=(target.port,))
        return


def check_outside_services(job: HungJob) -> Iterator[Explanation]:
    stalls = [(p, s) for p in job.parts for s in p.job.stalls if s.is_outside_service]
    if stalls:
        part, stall = stalls[0]
        finding = kinds.UNANSWERED.found(
            "info",
            f"{job.who(part, stall.member)} gets no answer from {_peer(job, stall)}, but does not "
            "seem to wait for it",
            [f"it has tried for {span(stall.seconds)}"],
            fixes.step("Nothing, unless the job needs that service."),
        )
        yield Explanation(finding, exact_cause=causes.NONE)
