"""Hangs that a connection shows: it cannot be made, or its data does not arrive."""

from collections import Counter
from collections.abc import Iterator

from netdiag.checks.hangs import kinds
from netdiag.checks.hangs.hung_job import Explanation, HungJob, Part, lateness, span, waiting
from netdiag.checks.job.frameworks import UNUSABLE
from netdiag.checks.names.missing_names import UNRESOLVED
from netdiag.core import causes, fixes
from netdiag.core.causes import OPEN_THE_FIREWALL
from netdiag.core.evidence import Assumption
from netdiag.core.text import counted, listed
from netdiag.engine.host.addresses import is_ipv6, is_loopback_literal, with_port
from netdiag.engine.resolution.ranges import named
from netdiag.facts.views import MeetingPoint, Stall

SECONDS_TO_START_A_SERVER = 3.0
IS_BETWEEN_RANKS = Assumption("this connection is between two ranks", "only its port suggests that")


def _targets(job: HungJob, *states: str) -> list[tuple[Part, MeetingPoint]]:
    return [(part, one) for part in job.parts for one in part.job.targets if one.state in states]


def _has_tried(target: MeetingPoint) -> bool:
    return target.has_tried and target.member.role == "launcher"


def check_server(job: HungJob) -> Iterator[Explanation]:
    """A launcher starts its server before it connects, so an idle one on the master never will."""
    for part, target in _targets(job, "closed", "unresolved"):
        member, here = target.member, part.node.hostname
        listens = any(one.port == target.port for one in part.job.listeners)
        is_due = _has_tried(target) and member.age > SECONDS_TO_START_A_SERVER
        goes_by_name = target.is_meant_for_this_host and not target.is_server_named
        if goes_by_name and is_due and not listens:
            is_unresolved = target.state == "unresolved"
            yield Explanation(
                kinds.NO_SERVER.found(
                    "error",
                    f"nobody has started the job's store: {member.name} on {here} did not "
                    f"recognise that {target.host} is its own host, and "
                    f"{waiting(member)} for it",
                    [
                        f"nothing on {here} listens on port {target.port}",
                        f"{target.host} does not resolve"
                        if is_unresolved
                        else f"{target.host} now resolves to {target.address}",
                    ],
                    target.fix or fixes.step("Make this node the master, and start the job again."),
                ),
                (target.host,),
                (target.port,),
                (here,),
                exact_cause=causes.UNRESOLVED if is_unresolved else None,
            )
            return


def check_names(job: HungJob) -> Iterator[Explanation]:
    if found := _targets(job, "unresolved"):
        part, target = found[0]
        nodes = tuple(one.node.hostname for one, _ in found)
        yield Explanation(
            UNRESOLVED.found(
                "error",
                f"{job.who(part, target.member)} cannot connect to its master, because the name "
                f"{target.host} does not resolve",
                [f"on {named(nodes)}, the lookup of {target.host} gives: {target.detail}"],
                fixes.step("To see each query:", fixes.command("netdiag", "resolve", target.host)),
            ),
            (target.host,),
            (target.port,),
            nodes,
        )


def check_stalls(job: HungJob) -> Iterator[Explanation]:
    stalls = [(part, stall) for part in job.parts for stall in part.job.stalls]
    needed = [(part, stall) for part, stall in stalls if not stall.is_outside_service]
    for is_connecting, explain in ((True, _unanswered), (False, _unacknowledged)):
        if alike := [pair for pair in needed if pair[1].is_connecting == is_connecting]:
            # The address that most connections are stuck on is the likeliest cause.
            witnesses = Counter(stall.address for _, stall in alike)
            alike.sort(key=lambda p: (p[1].is_doubtful, -witnesses[p[1].address], -p[1].seconds))
            explanation, stall = explain(job, alike), alike[0][1]
            yield explanation.assuming([IS_BETWEEN_RANKS]) if stall.is_doubtful else explanation


def _peer(job: HungJob, stall: Stall) -> str:
    return job.place(job.name_at(stall.address, stall.peer_name), stall.address, stall.port)


def _about(job: HungJob, part: Part, stall: Stall) -> tuple[tuple[str, ...], ...]:
    """The hosts of the cause, and the nodes whose own findings matter."""
    name = job.name_at(stall.address, stall.peer_name)
    return tuple(filter(None, (name, stall.address))), (name, part.node.hostname)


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
    advice, peer = OPEN_THE_FIREWALL, job.node_at(stall.address)
    if stall.drawback:
        evidence.append(f"here, {stall.address} is {stall.drawback}")
        advice = "A peer has announced an address that only it can use. Run `netdiag whoami` there."
    elif peer and any(one.port == stall.port for j in peer.jobs for one in j.listeners):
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
    hosts, nodes = _about(job, part, stall)
    finding = kinds.UNANSWERED.found("error", summary, evidence, repair)
    return Explanation(finding, hosts, (stall.port,), nodes)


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
    finding = kinds.UNACKNOWLEDGED.found(
        "error",
        f"{job.who(part, stall.member)} has been resending data to {_peer(job, stall)} for "
        f"{span(stall.seconds)}, and gets no acknowledgement",
        evidence,
        fixes.step(
            f"{advice}, run on {part.node.hostname}:",
            fixes.command("netdiag", "probe", "--path", with_port(stall.address, 9)),
        ),
    )
    return Explanation(finding, _about(job, part, stall)[0], (stall.port,))


def check_blocked_targets(job: HungJob) -> Iterator[Explanation]:
    """Between two attempts a job has no socket, so its endpoint was probed instead."""
    if not (found := _targets(job, "dropped", "rejected", "unreachable")):
        return
    part, target = found[0]
    where = job.place(target.host, target.address, target.port)
    outcome = {"dropped": "gets no answer", "rejected": "is rejected by a firewall"}
    advice = "Check that the host is up, and that its name has the right address."
    finding = kinds.UNANSWERED.found(
        "error",
        f"{job.who(part, target.member)} {waiting(target.member)} to connect to "
        f"{where}, and {outcome.get(target.state, 'cannot reach that host')}",
        [f"from {p.node.hostname}, the port is {t.state}: {t.detail}" for p, t in found],
        fixes.step(
            f"{advice if target.state == 'unreachable' else OPEN_THE_FIREWALL} To test it, "
            f"run on {part.node.hostname}:",
            fixes.command("netdiag", "probe", with_port(target.host, target.port)),
        ),
    )
    hosts = tuple(dict.fromkeys((target.host, target.address)))
    yield Explanation(finding, hosts, (target.port,), (part.node.hostname,))


def check_announced(job: HungJob) -> Iterator[Explanation]:
    """One such node may get by, since it can still connect to the others. Two cannot."""
    offers = [(part, one) for part in job.parts for one in part.job.listeners if one.drawback]
    nodes = tuple(dict.fromkeys(part.node.hostname for part, _ in offers))
    for part, listener in offers:
        idle = [m for m in part.job.members if m.role == "worker" and m.activity == "idle"]
        is_endpoint = part.job.endpoint.endswith(f":{listener.port}") and part.job.gathering
        # A worker that holds the store connects only once all have come, though some may have left.
        all_have_come = not part.job.gathering or part.job.gathering.member.is_connecting
        is_stuck = all_have_come and any(member.is_connecting for member in idle)
        if is_endpoint or is_stuck or (len(nodes) > 1 and idle):
            finding = UNUSABLE.found(
                "error" if is_endpoint or len(nodes) > 1 else "warning",
                f"the job on {named(nodes)} waits for its peers at {listener.address}, "
                f"{listener.drawback}, so they cannot connect to it",
                [f"on {p.node.hostname}, it listens on {with_port(*one[:2])}" for p, one in offers],
                fixes.step("To see the setting that changes it, run this there:", "netdiag whoami"),
            )
            kind = causes.LOOPBACK if is_loopback_literal(listener.address) else causes.UNREACHABLE
            yield Explanation(
                finding, (*nodes, listener.address), (listener.port,), nodes, exact_cause=kind
            )
            return


def check_server_address(job: HungJob) -> Iterator[Explanation]:
    """The server is up, but not at the address that the endpoint's name leads to."""
    for part, target in _targets(job, "closed"):
        is_here = target.is_meant_for_this_host
        master = part.node if is_here else job.node_at(target.address)
        # A server that is alone on its host has no need to connect to itself.
        if not master or part.job.peers or (is_here and len(part.job.members) == 1):
            continue
        bound = [x.address for j in master.jobs for x in j.listeners if x.port == target.port]
        accepting = {"::", target.address, "::" if is_ipv6(target.address) else "0.0.0.0"}
        if not bound or accepting & set(bound):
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
        yield Explanation(finding, hosts, (target.port,), (master.hostname,))
        return


def check_closed_targets(job: HungJob) -> Iterator[Explanation]:
    """The master may just be late, and a worker may not even have tried yet."""
    for part, target in _targets(job, "closed"):
        member, peer = target.member, job.node_at(target.address)
        if target.is_meant_for_this_host and not _has_tried(target):
            continue
        evidence = [f"{target.address} is up, and refuses connections to port {target.port}"]
        evidence += (
            [f"no part of the job runs on {peer.hostname}"] if peer and not peer.jobs else []
        )
        finding = kinds.NO_SERVER.found(
            lateness(part.job, member.seconds_waiting) if _has_tried(target) else "info",
            f"{job.who(part, member)} {waiting(member)} for {target.host} to open port "
            f"{target.port}, and its connections are refused",
            evidence,
            fixes.alternative(
                f"If the job has started on {target.host} too, run there:", "netdiag why"
            ),
        )
        yield Explanation(finding, (target.host,), (target.port,))
        return


def check_outside_services(job: HungJob) -> Iterator[Explanation]:
    stalls = ((p, s) for p in job.parts for s in p.job.stalls if s.is_outside_service)
    if found := next(stalls, None):
        part, stall = found
        finding = kinds.UNANSWERED.found(
            "info",
            f"{job.who(part, stall.member)} gets no answer from {_peer(job, stall)}, but does not "
            "seem to wait for it",
            [f"it has tried for {span(stall.seconds)}"],
            fixes.step("Nothing, unless the job needs that service."),
        )
        yield Explanation(finding, exact_cause=causes.NONE)
