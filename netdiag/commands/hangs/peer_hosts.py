"""Are the other nodes of a silent job still there?

A host that dies while nothing is in flight leaves its connections looking sound.
"""

from collections.abc import Iterable

from netdiag.commands.hangs import meeting_point
from netdiag.commands.hangs.collectives import carries_data
from netdiag.commands.hangs.job_sample import JobSample
from netdiag.commands.hangs.stalls import is_between_nodes, own_interface
from netdiag.core.deadline import Deadline
from netdiag.engine.host.answers import TcpConnection
from netdiag.engine.probes import connect
from netdiag.engine.probes.states import PortState, states_of
from netdiag.engine.resolution.locality import place
from netdiag.facts.views import PeerHost

MAX_HOSTS_PROBED = 64
# A host that has acknowledged data this recently is up.
SECONDS_OF_A_FRESH_SIGN = 2.5
# Nothing listens on the discard port, so a host that is up answers with a reset.
IDLE_PORT = 9
# Several probes go out in place of one that TCP would repeat only after a second.
PROBES_OF_AN_OPEN_PORT = 2
SECONDS_FOR_A_PROBE = 0.25


def closed_peers(sample: JobSample) -> set[str]:
    """The addresses of the hosts on which a rank has closed its connections to this node."""
    closed = (c for c in sample.connections if c.state == "CLOSE_WAIT")
    # The sender of a message that sets up a connection closes at once, and that is no end.
    return {
        connection.peer
        for connection in closed
        if sample.has_port_of_a_rank(connection)
        and (connection.unread <= 1 or carries_data(connection))
    }


def peer_hosts_of(
    sample: JobSample, more_addresses: Iterable[str], deadline: Deadline
) -> tuple[PeerHost, ...]:
    within_job = [c for c in sample.within_job if is_between_nodes(sample.system, c)]
    closed = closed_peers(sample)
    candidates = dict.fromkeys((*more_addresses, *sorted(closed), *(c.peer for c in within_job)))
    remote = [address for address in candidates if not place(sample.system, address).local]
    addresses = remote[:MAX_HOSTS_PROBED]
    states = _states(sample, addresses, within_job, deadline)
    names = sample.job.system.afresh(deadline.capped(meeting_point.SECONDS_FOR_NAMES))
    found_names = names.side_by_side(lambda a: meeting_point.name_of(names, a), addresses)
    connected = {connection.peer for connection in sample.to_ranks}
    one_for_each = {connection.peer: connection for connection in within_job}
    interfaces = {a: own_interface(sample.system, c) for a, c in one_for_each.items()}
    return tuple(
        states[address]._replace(
            name=name,
            has_closed=address in closed,
            is_connected=address in connected,
            interface=interfaces.get(address, ""),
        )
        for address, name in zip(addresses, found_names, strict=True)
    )


def _states(
    sample: JobSample, addresses: list[str], within_job: list[TcpConnection], deadline: Deadline
) -> dict[str, PeerHost]:
    heard = {
        connection.peer
        for connection in sample.interval.after.by_inode.values()
        if connection.state == "ESTABLISHED"
        and connection.seconds_since_ack < SECONDS_OF_A_FRESH_SIGN
    }
    states = {a: PeerHost(a, state="up" if a in heard else "unknown") for a in addresses}

    # A firewall may drop a probe of an idle port. It has let through what the job has dialled.
    own_ports = {c.port for c in sample.connections if c.state == "LISTEN"}
    dialled = (c for c in reversed(within_job) if c.port not in own_ports)
    open_ports = {connection.peer: connection.peer_port for connection in dialled}
    if not connect.can_connect_unseen():
        open_ports = {}
    for ports in ({}, *[open_ports] * PROBES_OF_AN_OPEN_PORT):
        unsettled = [a for a, peer in states.items() if peer.state in ("unknown", "silent")]
        targets = [connect.Target(address, ports.get(address, IDLE_PORT)) for address in unsettled]
        attempts = connect.connect_to_each(targets, deadline.capped(SECONDS_FOR_A_PROBE))
        for target, state in states_of(sample.system.afresh(deadline), targets, attempts).items():
            states[target.address] = _peer_host(target, state)
    return states


def _peer_host(target: connect.Target, port: PortState) -> PeerHost:
    address = target.address
    if port.state in ("open", "closed") or (port.icmp and port.icmp.sender == address):
        return PeerHost(address, state="up")
    if port.state == "unreachable":
        return PeerHost(address, state="unreachable", detail=port.detail)
    if port.state == "dropped" and target.port != IDLE_PORT:
        detail = f"port {target.port}, to which the job has connected, now gives no answer"
        return PeerHost(address, state="silent", detail=detail)
    return PeerHost(address, state="unknown", detail=port.detail)
