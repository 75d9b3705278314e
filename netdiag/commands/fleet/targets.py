"""Which hosts to visit, and the command that reaches each."""

from collections.abc import Sequence
from typing import NamedTuple

from netdiag.commands.fleet.session import AGENT_COMMAND
from netdiag.commands.remote.choice import AUTO, KUBECTL, HostChoice
from netdiag.commands.remote.kubectl import Kubectl
from netdiag.commands.remote.transport import Transport, transport_for
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline
from netdiag.core.errors import BadInput
from netdiag.engine.cluster import kubernetes
from netdiag.engine.cluster.hosts import Host
from netdiag.engine.cluster.sources import read_given
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.own_names import position_in
from netdiag.integrations.schedulers.catalog import find_cluster


class Targets(NamedTuple):
    commands: dict[str, list[str]]  # The keys are the hosts' names, in the order given.
    # Each host chooses its own address by its route to one of these names or addresses.
    peers: tuple[str, ...]
    local_host: str | None = None  # This host needs no login, and so has this shell's variables.
    objects: kubernetes.Objects | None = None


def choose_targets(
    system: System, choice: HostChoice, deadline: Deadline, *, with_objects: bool
) -> Targets:
    """Choose the hosts or pods. With `with_objects`, also read the pods' Services and policies."""
    kubectl = Kubectl(choice.namespace, choice.selector, choice.container)
    if choice.via == KUBECTL or kubectl.namespace or kubectl.selector or kubectl.container:
        if choice.via not in (AUTO, KUBECTL):
            raise BadInput("--namespace, --selector and --container go only with --via kubectl.")
        given = read_given(system, choice.hosts, choice.hostfile)
        if not (given or choice.selector):
            raise BadInput("Choose the pods with --selector, or name them with --hosts.")
        # A slow API server must leave most of the time for the visits to the pods.
        patience = deadline.capped(max(DEFAULT_TIMEOUT, deadline.left() / 3))
        names = given.names if given else []
        return pods_as_targets(system, kubectl, names, patience, with_objects=with_objects)
    cluster = find_cluster(system, choice.hosts, choice.hostfile)
    if not (cluster and cluster.hosts):
        raise BadInput("Name the hosts with --hosts or --hostfile, or the pods with --selector.")
    return hosts_as_targets(system, cluster.hosts, transport_for(system, choice.via, choice.ssh))


def hosts_as_targets(system: System, hosts: Sequence[Host], transport: Transport) -> Targets:
    names = tuple(host.name for host in hosts)
    own_position = position_in(system, read_config(system), names)
    commands = {
        host.name: transport.command(host, position == own_position, AGENT_COMMAND)
        for position, host in enumerate(hosts)
    }
    local_host = next((name for name in names if commands[name] == AGENT_COMMAND), None)
    return Targets(commands, names, local_host)


def pods_as_targets(
    system: System,
    kubectl: Kubectl,
    names: Sequence[str],
    deadline: Deadline,
    *,
    with_objects: bool,
) -> Targets:
    resources = ["pods"]
    if with_objects:
        resources += ["services", "endpointslices", "networkpolicies"]
    answers = system.side_by_side(
        lambda resource: kubectl.get(resource, deadline, selected=resource == "pods"), resources
    )
    listings = dict(zip(resources, answers, strict=True))
    pods = _chosen_pods(kubernetes.parse_list(listings["pods"], kubernetes.parse_pod), names)
    if not names:
        names = [pod.name for pod in pods]
    if not names:
        raise BadInput(
            f"No running pod matches the selector '{kubectl.selector}' in that namespace."
        )
    targets = Targets(
        {name: [*kubectl.exec_prefix(name), *AGENT_COMMAND] for name in names},
        tuple(pod.address for pod in pods if pod.address),
    )
    if not with_objects:
        return targets
    services: tuple[kubernetes.Service, ...] | Unknown = Unknown("no pod could be read")
    if pods:
        services = kubernetes.parse_list(listings["services"], kubernetes.parse_service)
    slices = kubernetes.parse_list(listings["endpointslices"], kubernetes.parse_slice)
    policies = kubernetes.parse_list(listings["networkpolicies"], kubernetes.parse_policy)
    return targets._replace(objects=kubernetes.Objects(pods, services, slices, policies))


def _chosen_pods(
    listed: tuple[kubernetes.Pod, ...] | Unknown, names: Sequence[str]
) -> tuple[kubernetes.Pod, ...]:
    """The pods with these names, or without names, all that have not ended."""
    if isinstance(listed, Unknown):
        if not names:
            raise BadInput(f"Cannot list the pods: {listed.reason}.")
        return ()
    if names:
        return tuple(pod for pod in listed if pod.name in names)
    unfinished = (pod for pod in listed if pod.phase not in ("Succeeded", "Failed"))
    return tuple(pod for pod in unfinished if not pod.is_being_deleted)
