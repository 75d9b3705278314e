"""The options by which `fleet` and `why` choose their hosts, and how to reach them."""

import shlex
from enum import Enum
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline
from netdiag.core.errors import BadInput
from netdiag.engine.host.system import System

if TYPE_CHECKING:
    from netdiag.commands.fleet.targets import Targets


class Reach(str, Enum):
    AUTO = "auto"
    LOCAL = "local"
    SSH = "ssh"
    SRUN = "srun"
    KUBECTL = "kubectl"


ViaOption = Annotated[
    Reach,
    typer.Option(
        metavar="auto|ssh|srun|kubectl",
        help="How to reach the hosts. auto is kubectl with --selector, srun in a Slurm job, and "
        "else ssh.",
    ),
]
Ssh = Annotated[str, typer.Option(metavar="COMMAND", help="The ssh command, with your options.")]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="The pods' namespace.")
]
SelectorOption = Annotated[
    str | None,
    typer.Option("--selector", "-l", metavar="LABELS", help="Choose pods by label, as in kubectl."),
]
Container = Annotated[
    str | None, typer.Option("--container", "-c", metavar="NAME", help="The container in each pod.")
]


def ssh_words(ssh: str) -> list[str]:
    try:
        return shlex.split(ssh) or ["ssh"]
    except ValueError as error:
        raise BadInput(f"Cannot read --ssh: {error}.") from None


class RemoteFlags(NamedTuple):
    hosts: list[str] | None
    hostfile: str | None
    via: Reach
    ssh: str
    namespace: str | None
    selector: str | None
    container: str | None

    @property
    def are_given(self) -> bool:
        given = self.hosts, self.hostfile, self.namespace, self.selector, self.container
        return self.via is not Reach.AUTO or any(value is not None for value in given)

    def targets(self, system: System, deadline: Deadline, *, with_objects: bool) -> "Targets":
        from netdiag.commands.fleet.targets import hosts_as_targets, pods_as_targets
        from netdiag.commands.remote.kubectl import Kubectl
        from netdiag.commands.remote.transport import Transport, best_transport
        from netdiag.engine.cluster.sources import read_given
        from netdiag.integrations.schedulers.catalog import find_cluster

        kubectl = Kubectl(self.namespace, self.selector, self.container)
        if self.via is Reach.KUBECTL or any(kubectl):
            if self.via not in (Reach.AUTO, Reach.KUBECTL):
                raise BadInput(
                    "--namespace, --selector and --container go only with --via kubectl."
                )
            given = read_given(system, self.hosts, self.hostfile)
            if not (given or self.selector):
                raise BadInput("Choose the pods with --selector, or name them with --hosts.")
            patience = deadline.capped(max(DEFAULT_TIMEOUT, deadline.left() / 3))
            names = given.names if given else []
            return pods_as_targets(system, kubectl, names, patience, with_objects=with_objects)
        cluster = find_cluster(system, self.hosts, self.hostfile)
        if not (cluster and cluster.hosts):
            raise BadInput(
                "Name the hosts with --hosts or --hostfile, or the pods with --selector."
            )
        via = best_transport(system) if self.via is Reach.AUTO else self.via.value
        return hosts_as_targets(system, cluster.hosts, Transport(system, via, ssh_words(self.ssh)))
