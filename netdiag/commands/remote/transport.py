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
    via: str  # "ssh", "local", or a scheduler's transport
    ssh: Sequence[str] = ("ssh",)

    def command(self, host: Host, is_here: bool, agent: list[str]) -> list[str]:
        for scheduler in all_schedulers().values():
            if self.via == scheduler.transport:
                return [*scheduler.command_prefix(self.system, host), *agent]
        if self.via == "local" or (is_here and not (host.user or host.ssh_port)):
            return agent
        login = [
            *(["-l", host.user] if host.user else []),
            *(["-p", str(host.ssh_port)] if host.ssh_port else []),
        ]
        return [*self.ssh, *SSH_OPTIONS, *login, "--", host.name, shlex.join(agent)]


def transport_for(system: System, via: str, ssh: str) -> Transport:
    """The arguments are the values of --via and --ssh."""
    try:
        ssh_words = shlex.split(ssh) or ["ssh"]
    except ValueError as error:
        raise BadInput(f"Cannot read --ssh: {error}.") from None
    return Transport(system, best_transport(system) if via == AUTO else via, ssh_words)


def best_transport(system: System) -> str:
    preferred = (
        one.transport for one in all_schedulers().values() if one.is_best_transport(system)
    )
    return next(filter(None, preferred), "ssh")
