"""What a scheduler declares."""

from typing import NamedTuple

from netdiag.engine.cluster.hosts import Cluster, Host
from netdiag.engine.host.system import System
from netdiag.integrations.base import Integration


class Master(NamedTuple):
    """The endpoint in the job's own variables, as it is written there."""

    variable: str  # The host stands in this one.
    host: str
    port: int | None
    usual_port: int


class Scheduler(Integration):
    """Give one that knows the hosts a low `order`. One without a title is left out of messages."""

    # This is its value of --via, if it can run a command on a host.
    transport: str | None = None
    # It reads the variables that the framework reads, and so can confirm another's hosts.
    reads_the_jobs_variables = False

    def read(self, system: System) -> Cluster | None:
        """The job's hosts, or None where this scheduler is not present."""
        raise NotImplementedError

    def master(self, system: System) -> Master | None:
        """Only a scheduler that reads the job's own variables has an answer."""
        return None

    def is_best_transport(self, system: System) -> bool:
        """Whether `--via auto` should choose it here."""
        return False

    def command_prefix(self, system: System, host: Host) -> list[str]:
        """The words that run the command behind them on that host."""
        raise NotImplementedError
