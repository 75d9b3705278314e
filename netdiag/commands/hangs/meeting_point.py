"""Can a job that is still starting reach its meeting point, and who else has come there?"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from netdiag.commands.hangs.jobs import RunningJob
from netdiag.commands.one_host.probe import resolved_probes
from netdiag.core.deadline import Deadline
from netdiag.core.limits import MAX_HOSTS_LOOKED_UP, MAX_MESSAGE_BYTES
from netdiag.engine.host.addresses import literal_address, unmapped
from netdiag.engine.host.answers import ReverseLookup, TcpConnection
from netdiag.engine.host.system import System
from netdiag.engine.probes import connect
from netdiag.engine.probes.identify import Answer, send_and_read
from netdiag.engine.probes.states import states_of
from netdiag.engine.resolution.announce import addresses_of
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.engine.resolution.locality import place
from netdiag.engine.resolution.own_names import first_label
from netdiag.engine.resolution.verdicts import is_meant_for_this_host
from netdiag.facts.views import Gathering, JobProcess, MeetingPoint
from netdiag.integrations.frameworks.catalog import elastic_rendezvous_of

SECONDS_FOR_NAMES = 0.7
SECONDS_FOR_A_LOOKUP = 3.0
SECONDS_FOR_THE_STORE = 1.0
MAX_NAMES = 16


def name_of(system: System, address: str) -> str:
    """The address's name, cut to its first label if it has three or more. It may be empty."""
    answer = system.reverse_lookup(address)
    name = answer.names[0] if isinstance(answer, ReverseLookup) and answer.names else ""
    return name if name.count(".") < 2 else first_label(name)


def examine(
    job: RunningJob, member: JobProcess, host: str, port: int, deadline: Deadline
) -> MeetingPoint:
    """Look up the host, and probe its port.

    The probe sends no data, and leaves before the handshake ends, so no server notices it.
    """
    system = job.system.afresh(deadline.capped(SECONDS_FOR_A_LOOKUP))
    probes = resolved_probes(
        system, [Endpoint(host, host, port)], deadline.capped(SECONDS_FOR_A_LOOKUP)
    )
    targets = [connect.Target(probe.address, port) for probe in probes if probe.address]
    attempts = connect.connect_to_each(targets, deadline.capped(connect.SHORTEST_PATIENCE))
    states = states_of(system, targets, attempts)
    best = min(targets, key=lambda target: states[target].state != "open", default=None)
    outcome = states[best] if best else probes[0].outcome
    is_this_host = is_meant_for_this_host(system, read_config(system), host)
    return MeetingPoint(
        member=member,
        host=host,
        port=port,
        state=outcome.state,
        detail=outcome.detail,
        address=best.address if best else "",
        is_meant_for_this_host=is_this_host,
        fix=_fix_for_missing_server(job) if is_this_host else "",
    )


def _fix_for_missing_server(job: RunningJob) -> str:
    for rendezvous in elastic_rendezvous_of(job.spec.frameworks):
        if fix := rendezvous.fix_for_missing_server(job.spec):
            return fix
    return ""


def gathering_at_the_server(
    job: RunningJob, member: JobProcess, clients: Sequence[TcpConnection], deadline: Deadline
) -> Gathering:
    """Count the nodes that have come, by the connections to the server on this host."""
    system = job.system.afresh(deadline.capped(SECONDS_FOR_NAMES))
    peers = sorted({client.peer for client in clients if not place(system, client.peer).local})
    peer_names = system.side_by_side(lambda peer: name_of(system, peer) or peer, peers[:MAX_NAMES])
    own_name = job.spec.listed_as or read_config(system).hostname
    hosts = [host for host in job.spec.hosts if host != own_name][:MAX_HOSTS_LOOKED_UP]
    system.begin_lookups(hosts)
    addresses = {host: set(map(unmapped, addresses_of(system, host))) for host in hosts}
    missing = tuple(host for host in hosts if addresses[host].isdisjoint(peers))
    arrived = len(peers) + 1
    # A node may have come by another address than its name's.
    is_certain = len(job.spec.hosts) - len(missing) == arrived
    return Gathering(
        member,
        expected=job.spec.min_nodes,
        arrived=arrived,
        names=(own_name, *peer_names),
        missing=missing if is_certain else (),
        is_server=True,
    )


def gathering_by_asking(
    job: RunningJob, member: JobProcess, server: TcpConnection, deadline: Deadline
) -> Gathering:
    """Ask the job's server which nodes have come, if the framework allows that."""

    def ask(question: bytes, is_whole: Callable[[bytes], object]) -> Answer:
        answer_deadline = deadline.capped(SECONDS_FOR_THE_STORE)
        return send_and_read(
            server.peer, server.peer_port, question, is_whole, answer_deadline, MAX_MESSAGE_BYTES
        )

    for rendezvous in elastic_rendezvous_of(job.spec.frameworks):
        with suppress(OSError):
            if names := rendezvous.arrivals(job.system, job.spec, ask):
                return _gathering_of_names(job, member, names)
    return Gathering(member, expected=job.spec.min_nodes)


def _gathering_of_names(job: RunningJob, member: JobProcess, names: Sequence[str]) -> Gathering:
    labels = {first_label(name) for name in names}
    missing = tuple(host for host in job.spec.hosts if first_label(host) not in labels)
    # A node may have come under another name than the one in the job's list.
    is_certain = len(job.spec.hosts) - len(missing) == len(names)
    short_names = [
        name if literal_address(name) else first_label(name) for name in names[:MAX_NAMES]
    ]
    return Gathering(
        member,
        expected=job.spec.min_nodes,
        arrived=len(names),
        names=tuple(short_names),
        missing=missing if is_certain else (),
    )
