"""The command that starts an agent on a host.

It is the same for every job: the task follows on stdin, as JSON. So nothing that the user or a
discovery source wrote can become shell syntax, and host names cannot begin with a dash.
"""

import shlex
import sys
from collections.abc import Sequence
from typing import NamedTuple

from netdiag.engine.cluster.hosts import Host
from netdiag.engine.host.system import System
from netdiag.integrations.schedulers.catalog import all_schedulers

BOOTSTRAP = "import sys,json;exec(json.loads(sys.stdin.buffer.readline()))"
# This very Python where the hosts share it, and else any.
FIND_PYTHON = 'p=$0; [ -x "$p" ] || p=python3; exec "$p" -I -S -c "$1"'
LAUNCH_AGENT = ["sh", "-c", FIND_PYTHON, sys.executable, BOOTSTRAP]
SSH_OPTIONS = ("-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10")


class Transport(NamedTuple):
    system: System
    via: str  # "ssh", "local", or a scheduler's transport
    ssh: Sequence[str] = ("ssh",)

    def command(self, host: Host, is_here: bool, agent: list[str] = LAUNCH_AGENT) -> list[str]:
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


def best_transport(system: System) -> str:
    preferred = (
        one.transport for one in all_schedulers().values() if one.is_best_transport(system)
    )
    return next(filter(None, preferred), "ssh")
