"""Which of a job's connections are stuck, and which of those the job depends on."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from netdiag.commands.hangs.progress import SamplePair
from netdiag.engine.host.addresses import is_loopback, without_zone
from netdiag.engine.host.answers import Route, TcpConnection
from netdiag.engine.host.system import System, known
from netdiag.engine.resolution.routes import drawback_of
from netdiag.facts.settings import read_settings
from netdiag.facts.views import JobProcess

# One or two lost packets are no hang.
FEWEST_RETRANSMITS = 2
SHORTEST_STALL_SECONDS = 2.5
FIRST_UNPRIVILEGED_PORT = 1024
# A thread that waits for a socket sleeps in one of these kernel functions.
WAITS_FOR_A_SOCKET = re.compile("poll|select|wait_woken|sk_wait|sk_stream|wait_for_connect")
EVENT_LOOP = re.compile("ep_poll|epoll")


class StallFacts(NamedTuple):
    """What shows whether the job waits for one stuck connection."""

    is_job_progressing: bool = False
    # The job computes or moves some data, which it may also do while it waits.
    is_job_active: bool = False
    is_job_starting: bool = False  # The job's nodes have not all connected yet.
    # NCCL and MPI make a connection only when one rank first needs another.
    may_job_dial_more: bool = False
    do_ranks_exchange_data: bool = False
    has_process_run: bool = False  # The main thread of the connection's owner has woken up.
    is_connecting: bool = False  # The connection has not been made yet.
    is_to_meeting_point: bool = False
    may_join_two_ranks: bool = False
    is_to_known_node: bool = False
    blocks_needed_process: bool = False


def need_of(facts: StallFacts) -> Literal["yes", "perhaps", "no"]:
    """Whether the job needs the stuck connection."""
    if facts.is_job_progressing:
        return "no"
    if facts.is_to_meeting_point:  # The master may leave while this node finishes its work.
        return "yes" if facts.is_job_starting or not facts.is_job_active else "no"
    if facts.blocks_needed_process and not facts.is_job_active:
        return "yes"
    if not facts.may_join_two_ranks:
        return "no"
    if facts.is_connecting and not facts.may_job_dial_more:
        # A job that has all its connections needs a new one only if it waits to make another group.
        is_waiting = facts.is_to_known_node and not (facts.is_job_active or facts.has_process_run)
        return "yes" if is_waiting else "no"
    if facts.do_ranks_exchange_data:
        # The ranks move too little data to count as progress. It may be only keep-alives.
        return "perhaps"
    return "yes" if facts.is_to_known_node or facts.is_job_starting else "perhaps"


def is_stalled(connection: TcpConnection) -> bool:
    return (
        connection.retransmits >= FEWEST_RETRANSMITS
        and connection.seconds_unanswered >= SHORTEST_STALL_SECONDS
    )


def is_between_nodes(system: System, connection: TcpConnection) -> bool:
    """Whether the peer seems to be a node, and not a download, a log collector or an ssh user."""
    if not _may_be_between_nodes(connection):
        return False
    if has_port_of_a_rank(system, connection, ()):
        return True
    route = system.route(connection.peer)
    return isinstance(route, Route) and route.gateway is None


def _may_be_between_nodes(connection: TcpConnection) -> bool:
    is_privileged = min(connection.port, connection.peer_port) < FIRST_UNPRIVILEGED_PORT
    return not (is_privileged or is_loopback(connection.peer))


def has_port_of_a_rank(
    system: System, connection: TcpConnection, own_ports: Collection[int]
) -> bool:
    """Whether the ports suggest a connection between two ranks.

    Ranks listen on ephemeral ports or, as in Open MPI, on the same ports as this node's ranks do.
    """
    ports = connection.port, connection.peer_port
    is_ephemeral = all(port in read_settings(system).ephemeral_ports for port in ports)
    has_own_port = any(port in own_ports for port in ports)
    return _may_be_between_nodes(connection) and (is_ephemeral or has_own_port)


def blocks_main_thread(interval: SamplePair, member: JobProcess, connection: TcpConnection) -> bool:
    """Whether the member's main thread waits for this connection.

    The kernel does not show which thread uses a socket, so all other threads must be ruled out.
    """
    if member.activity != "idle" or not WAITS_FOR_A_SOCKET.search(member.waits_in):
        return False
    if connection.inode not in interval.before.by_inode:
        return False
    other_threads = known(interval.after.system.other_threads(member.pid))
    if not other_threads:
        return True
    if interval.has_run(member.pid) or EVENT_LOOP.search(member.waits_in):
        return False
    return not any(
        WAITS_FOR_A_SOCKET.search(thread.waits_in) and not EVENT_LOOP.search(thread.waits_in)
        for thread in other_threads
    )


def own_interface(system: System, connection: TcpConnection) -> str:
    """The interface whose address the connection has at this end, or "" if that is not known."""
    for interface in known(system.interfaces()):
        if any(without_zone(held.address) == connection.address for held in interface.addresses):
            return interface.name
    return ""


def drawback_of_peer(system: System, address: str) -> str:
    """Why this address cannot lead to another node, or "" if it can."""
    route = system.route(address)
    return drawback_of(address, route.interface if isinstance(route, Route) else None) or ""
