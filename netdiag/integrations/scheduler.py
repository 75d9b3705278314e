"""What a scheduler declares."""

from typing import NamedTuple

from netdiag.engine.cluster.hosts import Cluster, Host
from netdiag.engine.host.system import System
from netdiag.integrations.base import Integration


class Master(NamedTuple):
    """The endpoint in the job's own variables, as it is written there."""

    # This variable holds the host.
    variable: str
    host: str
    port: int | None
    usual_port: int


class Scheduler(Integration):
    """A source of the job's hosts, which may also run commands on them.

    Give a scheduler that knows the hosts a low `order`. Messages leave out one that has no title.
    """

    # This is the scheduler's value of --via, if it can run a command on a host.
    transport: str | None = None
    # The scheduler reads the same variables as the framework, so it can confirm the hosts that
    # another scheduler gives.
    reads_the_jobs_variables = False

    def read(self, system: System) -> Cluster | None:
        """The job's hosts, or None where this scheduler is not present."""
        raise NotImplementedError

    def master(self, system: System) -> Master | None:
        """The endpoint in the job's own variables, or None if this scheduler does not read them."""
        return None

    def is_best_transport(self, system: System) -> bool:
        """Whether `--via auto` should choose this scheduler on this host."""
        return False

    def command_prefix(self, system: System, host: Host) -> list[str]:
        """The words to put before a command so that it runs on that host."""
        raise NotImplementedError
