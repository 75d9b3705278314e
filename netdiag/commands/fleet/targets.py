"""Which hosts to visit, and the command that reaches each."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from netdiag.checks.kubernetes.pod_states import PodState
from netdiag.commands.fleet.session import AGENT_COMMAND
from netdiag.commands.remote.choice import AUTO, HostChoice
from netdiag.commands.remote.job_lookup import (
    BatchJob,
    find_batch_job,
    is_for_pods,
)
from netdiag.commands.remote.pods import PodSet, read_pods
from netdiag.commands.remote.transport import Transport, transport_for
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.engine.cluster import kubernetes
from netdiag.engine.cluster.hosts import Host
from netdiag.engine.host.system import System
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.own_names import position_in
from netdiag.facts.scheduled_job import PodPlace
from netdiag.integrations.schedulers.catalog import find_cluster


class Targets(NamedTuple):
    commands: dict[str, list[str]]  # The keys are the hosts' names, in the order given.
    # Each host chooses its own address by its route to one of these names or addresses.
    peers: tuple[str, ...]
    local_host: str | None = None  # This host needs no login, and so has this shell's variables.
    objects: kubernetes.Objects | None = None
    pods: tuple[PodPlace, ...] = ()
    # Each of these pods runs no container to enter. The words say how it stands.
    not_running: Mapping[str, str] = MappingProxyType({})


def choose_targets(system: System, choice: HostChoice, deadline: Deadline) -> Targets:
    if is_for_pods(system, choice):
        return _unfinished_pods(read_pods(system, choice, deadline), choice)
    if choice.job:
        return job_as_targets(system, find_batch_job(system, choice.job, deadline), choice)
    cluster = find_cluster(system, choice.hosts, choice.hostfile)
    if not (cluster and cluster.hosts):
        raise BadInput("Name the hosts with --hosts or --hostfile, or a job with --job.")
    return hosts_as_targets(system, cluster.hosts, transport_for(system, choice.via, choice.ssh))


def job_as_targets(system: System, found: BatchJob, choice: HostChoice) -> Targets:
    """Join the job's allocation. One that has ended is gone, so its hosts are reached as usual."""
    scheduler, job = found
    if not job.hosts:
        raise BadInput(f"{job.claim}. So it has no hosts to check.")
    if job.state == "running" and choice.via in (AUTO, scheduler.transport):
        commands = {
            host: [*scheduler.join_prefix(system, job, host), *AGENT_COMMAND] for host in job.hosts
        }
        return Targets(commands, tuple(job.hosts))
    hosts = [Host(name) for name in job.hosts]
    return hosts_as_targets(system, hosts, transport_for(system, choice.via, choice.ssh))


def hosts_as_targets(system: System, hosts: Sequence[Host], transport: Transport) -> Targets:
    names = tuple(host.name for host in hosts)
    own_position = position_in(system, read_config(system), names)
    commands = {
        host.name: transport.command(host, position == own_position, AGENT_COMMAND)
        for position, host in enumerate(hosts)
    }
    local_host = next((name for name in names if commands[name] == AGENT_COMMAND), None)
    return Targets(commands, names, local_host)


def pods_as_targets(pods: PodSet, states: Sequence[PodState], choice: HostChoice) -> Targets:
    containers = {one.pod.name: one.container.name if one.container else None for one in states}
    containers.update(dict.fromkeys(pods.unread, choice.container))
    return Targets(
        commands={
            name: [*pods.kubectl.exec_prefix(name, container), *AGENT_COMMAND]
            for name, container in containers.items()
        },
        peers=tuple(one.pod.address for one in states if one.pod.address),
        pods=tuple(place for place in pods.places if place.name in containers),
    )


def _unfinished_pods(pods: PodSet, choice: HostChoice) -> Targets:
    states = pods.attempts.current
    if not (choice.hosts or choice.hostfile):
        states = [one for one in states if one.state not in ("finished", "failed", "terminating")]
    if not (states or pods.unread):
        raise BadInput(
            f"No pod of {pods.title} is running. To learn what became of it, run this again with "
            "`why` in place of `fleet`."
        )
    not_running = {
        one.pod.name: one.words for one in states if one.is_in_init or not one.can_be_entered
    }
    targets = pods_as_targets(pods, states, choice)
    return targets._replace(objects=pods.objects, not_running=not_running)
