"""Check that one pod would start the job's server, where the others look for it."""

from collections.abc import Iterator

from netdiag.checks.kubernetes import kinds
from netdiag.checks.manifests import remedies
from netdiag.checks.manifests.faults import Fault, Result
from netdiag.checks.manifests.names import NeededName, check_name, resolves
from netdiag.checks.nodes.leader import NO_LEADER
from netdiag.checks.nodes.roster import TWO_LEADERS
from netdiag.core import values
from netdiag.core.findings import Finding
from netdiag.engine.manifests.edits import Edit, SetField
from netdiag.engine.manifests.namespace import Record
from netdiag.facts.node_facts import MASTER, NodeFacts
from netdiag.facts.planned_jobs import Launch, Meeting
from netdiag.facts.settings import USUAL_MASTER_PORT
from netdiag.facts.spec import ServerKind
from netdiag.integrations.frameworks.catalog import elastic_rendezvous_of, framework
from netdiag.integrations.rendezvous import RepairRequest


def node_of(launch: Launch) -> NodeFacts:
    job = launch.job
    return NodeFacts(
        id=launch.pod.pod.address,
        port=0,
        min_nodes=job.min_nodes,
        max_nodes=job.max_nodes,
        hostname=launch.pod.name,
        machine=launch.pod.pod.address,
        rank=job.rank,
        leader_sets_size=job.server.leader_sets_size,
    )


def _is_elected(launch: Launch) -> bool:
    """Whether each node decides by the endpoint if it starts the server, and not by its rank."""
    server = launch.job.server
    return server.kind is ServerKind.SHARED and server.starts_here is None


def to_the_first_pod(meeting: Meeting) -> list[Edit]:
    """The edits that make the name of the first pod the endpoint."""
    first = meeting.first
    better = remedies.name_for(first.container.namespace, first.pod, meeting.roles)
    if better is None:
        return []
    edits: list[Edit] = []
    for launch in meeting.one_of_each_role:
        if launch.locate(values.ENDPOINT):
            edits += remedies.edits_of_value([launch], values.ENDPOINT, better.name)
        else:
            endpoint = f"{better.name}:{launch.job.port or USUAL_MASTER_PORT}"
            edits += remedies.added_flags(launch, {values.ENDPOINT: endpoint})
    return [*edits, *better.edits] if edits else []


def _at_the_endpoint(finding: Finding, launch: Launch, edits: list[Edit]) -> Fault:
    return Fault(finding, launch.field_of(launch.locate(values.ENDPOINT)), edits)


def split_job(meeting: Meeting) -> Fault:
    first = meeting.first
    finding = TWO_LEADERS.found(
        "error",
        f"each pod takes itself for the endpoint, so the job's {meeting.size} nodes never meet",
        [f"in pod/{one.pod.name}, the endpoint is {one.job.host}" for one in meeting.launches[:2]],
        "",
    )
    return _at_the_endpoint(finding, first, to_the_first_pod(meeting))


def check_server(meeting: Meeting) -> Iterator[Fault]:
    clients = [launch for launch in meeting.launches if launch.leader != launch.pod]
    for launch in {launch.job.host: launch for launch in clients}.values():
        record = launch.record
        if record and record.pods and record.is_of_service:
            yield from _check_service_as_endpoint(meeting, launch, record)
    yield from _check_rank_of_leader(meeting)
    yield from _check_ports(meeting)


def _check_service_as_endpoint(meeting: Meeting, client: Launch, record: Record) -> Iterator[Fault]:
    service, root, _ = record.service
    host = client.job.host
    is_started = any(not _is_elected(one) or _has_own_address(one) for one in meeting.launches)
    if record.is_cluster_ip and not is_started:
        finding = kinds.CLUSTER_IP.found(
            "error",
            f"{host} is a cluster IP, which no pod takes for its own, so none starts the store",
            [f"service/{service.name}: spec.clusterIP is not None"],
            "",
        )
        edits = to_the_first_pod(meeting) if len(record.pods) > 1 else []
        field = root["spec"]["clusterIP"] if root else client.command_field
        is_subdomain = any(service.name == role.pods[0].pod.subdomain for role in meeting.roles)
        if root and (is_subdomain or not edits):
            edits += [SetField(field, "None"), *filter(None, [record.service.publish_early])]
        yield Fault(finding, field, edits)
    elif len(record.pods) > 1:
        effect = "a pod may go to one that has no store"
        kind = kinds.CLUSTER_IP if record.is_cluster_ip else NO_LEADER
        if _is_elected(client):
            effect, kind = "each may start a store of its own", TWO_LEADERS
        summary = f"{host} is a Service of {len(record.pods):,} pods, so {effect}"
        finding = kind.found("warning", summary, ["the endpoint must be the name of one pod"], "")
        yield _at_the_endpoint(finding, client, to_the_first_pod(meeting))
    elif record.is_cluster_ip and root and client.job.port not in (None, *dict(service.ports)):
        summary = f"service/{service.name} does not forward the job's port {client.job.port}"
        evidence = ["a cluster IP forwards only the ports that its Service lists"]
        finding = kinds.CLUSTER_IP.found("error", summary, evidence, "")
        yield Fault(finding, root["spec"]["ports"], [SetField(root["spec"]["clusterIP"], "None")])


def _has_own_address(launch: Launch) -> bool:
    """Whether the endpoint resolves to this very pod, and not to a cluster IP in front of it."""
    record = launch.record
    lookup = launch.system.lookup(launch.job.host or "")
    addresses = getattr(lookup, "addresses", ())
    if record and addresses == record.addresses:
        return launch.pod.pod.address in addresses
    return launch.leader == launch.pod


def _check_rank_of_leader(meeting: Meeting) -> Iterator[Fault]:
    first = meeting.first
    if first.job.rank != 0 or first.job.server.kind is ServerKind.STANDING:
        return
    for launch in meeting.launches:
        leader = launch.leader
        if leader is None or leader == first.pod:
            continue
        if any(one.pod == leader and one.job.rank in (0, None) for one in meeting.launches):
            continue
        finding = NO_LEADER.found(
            "error",
            f"{launch.job.host} is the pod {leader.name}, but {first.pod.name} has rank 0, and "
            "starts the store",
            [f"nothing would listen at {launch.job.host}"],
            "",
        )
        yield _at_the_endpoint(finding, launch, to_the_first_pod(meeting))
        return


def _check_ports(meeting: Meeting) -> Iterator[Fault]:
    first = meeting.first
    port = first.job.port
    if not (port and meeting.pod_count == meeting.size and first.leader == first.pod):
        return
    for launch in meeting.launches:
        record = launch.record
        # A cluster IP may lead from one port to another.
        if launch.job.port in (None, port) or (record and record.is_cluster_ip):
            continue
        finding = NO_LEADER.found(
            "error",
            f"{launch.pod.name} goes to port {launch.job.port}, where nothing listens",
            [f"{first.pod.name} starts the store on port {port}"],
            "",
        )
        edits = remedies.edits_of_value([launch], values.PORT, port)
        yield Fault(finding, launch.field_of(launch.locate(values.PORT)), edits)
        return


def name_of_rank_zero(meeting: Meeting) -> tuple[Launch, str] | None:
    """The pod that an elastic job would make rank 0, and the name that it would hand out."""
    for rendezvous in elastic_rendezvous_of(meeting.first.job.frameworks):
        nodes = [
            rendezvous.describe(launch.system, launch.job, node_of(launch), True)
            for launch in meeting.launches
        ]
        if rank_zero := rendezvous.rank_zero(nodes):
            return meeting.launches[rank_zero.position], rank_zero.name
    return None


def check_rank_zero(meeting: Meeting) -> Iterator[Result]:
    chosen = name_of_rank_zero(meeting)
    if chosen is None:
        return
    leader, name = chosen
    # In the pod, `preflight --fix` hands out an address where the name does not resolve.
    is_mended = any("--fix" in word.text.split() for word in leader.container.command.words)
    others = [one for one in meeting.launches if one is not leader and not resolves(one, name)]
    if not others or is_mended or leader.container.gaps.all_in(name):
        return
    if leader.pod.pod.dns_name and name == leader.container.full_name:
        yield from check_name(NeededName(name, meeting, others))
        return
    if name not in (leader.container.hostname, leader.container.full_name):
        return
    title = framework(leader.job.frameworks[0]).title
    finding = kinds.NO_SUBDOMAIN.found(
        "error",
        f"{title} hands out the name of rank 0, {name}, which the other pods cannot resolve",
        ["DNS has a pod's name only if it has a hostname, a subdomain and their Service"],
        "",
    )
    assumptions = []
    if leader.pod.has_fixed_hostname:
        assumptions = remedies.unless_in_the_cluster(leader.container.namespace, name)
    edits = [edit for launch in meeting.one_of_each_role for edit in _own_address_edits(launch)]
    yield Fault(finding, leader.role.role.subdomain_field, edits, assumptions)


def _own_address_edits(launch: Launch) -> Iterator[Edit]:
    request = RepairRequest((MASTER,), launch.pod.pod.address, "")
    for rendezvous in elastic_rendezvous_of(launch.job.frameworks):
        for name, value in rendezvous.repair(
            launch.system, launch.job, node_of(launch), request
        ).items():
            if value == request.address:
                yield remedies.new_variable(launch, name, path="status.podIP")
