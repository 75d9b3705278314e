"""The command that runs an agent on a host. No host name can begin with a dash."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from netdiag.commands.remote.choice import AUTO
from netdiag.core.errors import BadInput
from netdiag.engine.cluster.hosts import Host
from netdiag.engine.host.system import System
from netdiag.integrations.schedulers.catalog import all_schedulers

SSH_OPTIONS = ("-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10")


class Transport(NamedTuple):
    system: System
    via: str  # This is "ssh", "local", or a scheduler's transport.
    ssh: Sequence[str] = ("ssh",)

    def command(self, host: Host, is_here: bool, agent: list[str]) -> list[str]:
        for scheduler in all_schedulers().values():
            if self.via == scheduler.transport:
                return [*scheduler.command_prefix(self.system, host), *agent]
        login = []
        if host.user:
            login += ["-l", host.user]
        if host.ssh_port:
            login += ["-p", str(host.ssh_port)]
        if self.via == "local" or (is_here and not login):
            return agent
        return [*self.ssh, *SSH_OPTIONS, *login, "--", host.name, shlex.join(agent)]


def transport_for(system: System, via: str, ssh: str) -> Transport:
    """The transport that the values of --via and --ssh ask for."""
    try:
        ssh_words = shlex.split(ssh) or ["ssh"]
    except ValueError as error:
        raise BadInput(f"Cannot read --ssh: {error}.") from None
    if via == AUTO:
        via = best_transport(system)
    return Transport(system, via, ssh_words)


def best_transport(system: System) -> str:
    for scheduler in all_schedulers().values():
        if scheduler.is_best_transport(system) and scheduler.transport:
            return scheduler.transport
    return "ssh"
