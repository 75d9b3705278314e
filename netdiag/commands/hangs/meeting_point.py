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
from netdiag.engine.probes.identify import Answer, converse
from netdiag.engine.probes.states import states_of
from netdiag.engine.resolution.announce import addresses_of
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.engine.resolution.locality import place
from netdiag.engine.resolution.own_names import first_label
from netdiag.engine.resolution.verdicts import is_meant_for_this_host
from netdiag.facts.views import Gathering, JobProcess, MeetingPoint
from netdiag.integrations.frameworks.catalog import elastic_rendezvous_of

SECONDS_FOR_NAMES, SECONDS_FOR_A_LOOKUP, SECONDS_FOR_THE_STORE = 0.7, 3.0, 1.0
MAX_NAMES = 16


def name_of(system: System, address: str) -> str:
    found = system.reverse_lookup(address)
    name = found.names[0] if isinstance(found, ReverseLookup) and found.names else ""
    return name if name.count(".") < 2 else first_label(name)


def examine(
    job: RunningJob, member: JobProcess, host: str, port: int, deadline: Deadline
) -> MeetingPoint:
    """The probe sends no data, and leaves before the handshake ends, so no server notices it."""
    system = job.system.afresh(deadline.capped(SECONDS_FOR_A_LOOKUP))
    probes = resolved_probes(
        system, [Endpoint(host, host, port)], deadline.capped(SECONDS_FOR_A_LOOKUP)
    )
    targets = [connect.Target(probe.address, port) for probe in probes if probe.address]
    attempts = connect.connect_to_each(targets, deadline.capped(connect.SHORTEST_PATIENCE))
    states = states_of(system, targets, attempts)
    best = min(targets, key=lambda target: states[target].state != "open", default=None)
    outcome = states[best] if best else probes[0].outcome
    is_meant = is_meant_for_this_host(system, read_config(system), host)
    advice = (
        one.fix_for_missing_server(job.spec) for one in elastic_rendezvous_of(job.spec.frameworks)
    )
    return MeetingPoint(
        member=member,
        host=host,
        port=port,
        state=outcome.state,
        detail=outcome.detail,
        address=best.address if best else "",
        is_meant_for_this_host=is_meant,
        fix=next(filter(None, advice), "") if is_meant else "",
    )


def gathering_at_the_server(
    job: RunningJob, member: JobProcess, clients: Sequence[TcpConnection], deadline: Deadline
) -> Gathering:
    system = job.system.afresh(deadline.capped(SECONDS_FOR_NAMES))
    others = sorted({one.peer for one in clients if not place(system, one.peer).local})
    names = system.side_by_side(lambda peer: name_of(system, peer) or peer, others[:MAX_NAMES])
    own = job.spec.listed_as or read_config(system).hostname
    hosts = [host for host in job.spec.hosts if host != own][:MAX_HOSTS_LOOKED_UP]
    system.begin_lookups(hosts)
    resolved = {host: set(map(unmapped, addresses_of(system, host))) for host in hosts}
    missing = tuple(host for host in hosts if not resolved[host] & set(others))
    # A node may have come by another address than its name's.
    is_certain = len(job.spec.hosts) - len(missing) == len(others) + 1
    return Gathering(
        member, job.spec.min_nodes, len(others) + 1, (own, *names), missing * is_certain, True
    )


def gathering_by_asking(
    job: RunningJob, member: JobProcess, server: TcpConnection, deadline: Deadline
) -> Gathering:
    def ask(question: bytes, is_whole: Callable[[bytes], object]) -> Answer:
        patience = deadline.capped(SECONDS_FOR_THE_STORE)
        return converse(
            server.peer, server.peer_port, question, is_whole, patience, MAX_MESSAGE_BYTES
        )

    for rendezvous in elastic_rendezvous_of(job.spec.frameworks):
        with suppress(OSError):
            if names := rendezvous.arrivals(job.system, job.spec, ask):
                labels = {first_label(name) for name in names}
                missing = tuple(h for h in job.spec.hosts if first_label(h) not in labels)
                is_certain = len(job.spec.hosts) - len(missing) == len(names)
                short = tuple(
                    n if literal_address(n) else first_label(n) for n in names[:MAX_NAMES]
                )
                return Gathering(
                    member, job.spec.min_nodes, len(names), short, missing * is_certain
                )
    return Gathering(member, job.spec.min_nodes)
