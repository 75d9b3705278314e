"""Which hosts to visit, and the command that reaches each."""

from collections.abc import Sequence
from typing import NamedTuple

from netdiag.commands.fleet.session import AGENT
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
    commands: dict[str, list[str]]  # by name, in the order given
    peers: tuple[str, ...]  # by which the hosts can find the route to each other
    run_here: str | None = None  # the host that needs no login, and so has this shell's variables
    objects: kubernetes.Objects | None = None


def choose_targets(
    system: System, choice: HostChoice, deadline: Deadline, *, with_objects: bool
) -> Targets:
    """With `with_objects`, it also reads the Services and policies of pods."""
    kubectl = Kubectl(choice.namespace, choice.selector, choice.container)
    if choice.via == KUBECTL or any(kubectl):
        if choice.via not in (AUTO, KUBECTL):
            raise BadInput("--namespace, --selector and --container go only with --via kubectl.")
        given = read_given(system, choice.hosts, choice.hostfile)
        if not (given or choice.selector):
            raise BadInput("Choose the pods with --selector, or name them with --hosts.")
        patience = deadline.capped(max(DEFAULT_TIMEOUT, deadline.left() / 3))
        names = given.names if given else []
        return pods_as_targets(system, kubectl, names, patience, with_objects=with_objects)
    cluster = find_cluster(system, choice.hosts, choice.hostfile)
    if not (cluster and cluster.hosts):
        raise BadInput("Name the hosts with --hosts or --hostfile, or the pods with --selector.")
    return hosts_as_targets(system, cluster.hosts, transport_for(system, choice.via, choice.ssh))


def hosts_as_targets(system: System, hosts: Sequence[Host], transport: Transport) -> Targets:
    names = tuple(host.name for host in hosts)
    here = position_in(system, read_config(system), names)
    commands = {
        host.name: transport.command(host, at == here, AGENT) for at, host in enumerate(hosts)
    }
    return Targets(commands, names, next((n for n in names if commands[n] == AGENT), None))


def pods_as_targets(
    system: System,
    kubectl: Kubectl,
    names: Sequence[str],
    deadline: Deadline,
    *,
    with_objects: bool,
) -> Targets:
    resources = ("pods", "services", "endpointslices", "networkpolicies")[
        : 4 if with_objects else 1
    ]
    lists = system.side_by_side(lambda r: kubectl.get(r, deadline, selected=r == "pods"), resources)
    found = kubernetes.parse_list(lists[0], kubernetes.parse_pod)
    if isinstance(found, Unknown) and not names:
        raise BadInput(f"Cannot list the pods: {found.reason}.")
    pods = () if isinstance(found, Unknown) else found
    if names:
        pods = tuple(pod for pod in pods if pod.name in names)
    else:
        pods = tuple(pod for pod in pods if pod.phase not in ("Succeeded", "Failed"))
        pods = tuple(pod for pod in pods if not pod.is_being_deleted)
    if not (names := names or [pod.name for pod in pods]):
        raise BadInput(
            f"No running pod matches the selector '{kubectl.selector}' in that namespace."
        )
    targets = Targets(
        {name: [*kubectl.exec_prefix(name), *AGENT] for name in names},
        tuple(pod.address for pod in pods if pod.address),
    )
    if not with_objects:
        return targets
    objects = kubernetes.Objects(
        pods,
        kubernetes.parse_list(lists[1], kubernetes.parse_service)
        if pods
        else Unknown("no pod could be read"),
        kubernetes.parse_list(lists[2], kubernetes.parse_slice),
        kubernetes.parse_list(lists[3], kubernetes.parse_policy),
    )
    return targets._replace(objects=objects)
