"""Which of a job's connections are stuck, and which of those the job depends on."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from netdiag.commands.hangs.progress import SamplePair
from netdiag.engine.host.addresses import is_loopback
from netdiag.engine.host.answers import Route, TcpConnection
from netdiag.engine.host.system import System, known
from netdiag.engine.resolution.routes import drawback_of
from netdiag.facts.settings import read_settings
from netdiag.facts.views import JobProcess

# One or two lost packets are no hang.
FEWEST_RETRANSMITS, SHORTEST_STALL = 2, 2.5
FIRST_UNPRIVILEGED_PORT = 1024
# Where the kernel parks a thread that waits for a socket.
WAITS_FOR_A_SOCKET = re.compile("poll|select|wait_woken|sk_wait|sk_stream|wait_for_connect")
EVENT_LOOP = re.compile("ep_poll|epoll")


class StallFacts(NamedTuple):
    """What shows whether the job waits for one stuck connection."""

    is_job_progressing: bool = False
    is_job_active: bool = False  # It computes or moves some data, which may also be a wait.
    is_job_starting: bool = False  # Its nodes have not all connected yet.
    may_job_dial_more: bool = False  # As NCCL and MPI do, when a rank first needs another.
    do_ranks_exchange_data: bool = False
    has_process_run: bool = False  # The main thread of the connection's owner has woken up.
    is_new: bool = False  # The connection has not been made yet.
    is_to_meeting_point: bool = False
    has_port_of_a_rank: bool = False
    is_to_known_node: bool = False
    blocks_needed_process: bool = False


def need_of(facts: StallFacts) -> Literal["yes", "perhaps", "no"]:
    if facts.is_job_progressing:
        return "no"
    if facts.is_to_meeting_point:  # The master may leave while this node finishes its work.
        return "yes" if facts.is_job_starting or not facts.is_job_active else "no"
    if facts.blocks_needed_process and not facts.is_job_active:
        return "yes"
    if not facts.has_port_of_a_rank:
        return "no"
    if facts.is_new and not facts.may_job_dial_more:  # Unless it waits to make another group.
        is_waiting = facts.is_to_known_node and not (facts.is_job_active or facts.has_process_run)
        return "yes" if is_waiting else "no"
    if facts.do_ranks_exchange_data:  # These are small steps, or else keep-alives.
        return "perhaps"
    return "yes" if facts.is_to_known_node or facts.is_job_starting else "perhaps"


def is_stalled(connection: TcpConnection) -> bool:
    return (
        connection.retransmits >= FEWEST_RETRANSMITS
        and connection.seconds_unanswered >= SHORTEST_STALL
    )


def is_between_nodes(system: System, connection: TcpConnection) -> bool:
    """As opposed to a download, a log collector or someone's ssh session."""
    if not _may_be_between_nodes(connection):
        return False
    if has_port_of_a_rank(system, connection, ()):
        return True
    route = system.route(connection.peer)
    return isinstance(route, Route) and route.gateway is None


def _may_be_between_nodes(connection: TcpConnection) -> bool:
    is_privileged = min(connection.port, connection.peer_port) < FIRST_UNPRIVILEGED_PORT
    return not (is_privileged or is_loopback(connection.peer))


def has_port_of_a_rank(system: System, connection: TcpConnection, own: Collection[int]) -> bool:
    """Ranks listen on ephemeral ports, or on the same ones as this node's `own`, as in Open MPI."""
    ports = connection.port, connection.peer_port
    is_ephemeral = all(port in read_settings(system).ephemeral_ports for port in ports)
    return _may_be_between_nodes(connection) and (is_ephemeral or any(p in own for p in ports))


def blocks_main_thread(interval: SamplePair, member: JobProcess, connection: TcpConnection) -> bool:
    """The kernel does not show which thread uses a socket, so no other may be a candidate."""
    if member.activity != "idle" or not WAITS_FOR_A_SOCKET.search(member.waits_in):
        return False
    if connection.inode not in interval.before.by_inode:
        return False
    others = known(interval.after.system.other_threads(member.pid))
    if not others:
        return True
    if interval.has_run(member.pid) or EVENT_LOOP.search(member.waits_in):
        return False
    waits = (thread.waits_in for thread in others)
    return not any(WAITS_FOR_A_SOCKET.search(one) and not EVENT_LOOP.search(one) for one in waits)


def drawback_of_peer(system: System, address: str) -> str:
    route = system.route(address)
    return drawback_of(address, route.interface if isinstance(route, Route) else None) or ""
