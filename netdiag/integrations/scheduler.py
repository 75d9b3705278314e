"""What a scheduler declares."""

from collections.abc import Sequence
from typing import NamedTuple

from netdiag.engine.cluster.hosts import Cluster, Host
from netdiag.engine.cluster.programs import RunProgram
from netdiag.engine.cluster.workloads import Workload
from netdiag.engine.host.system import System
from netdiag.engine.manifests.documents import Document
from netdiag.engine.manifests.plans import Plan
from netdiag.facts.scheduled_job import ScheduledJob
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
    # `--job` finds these kinds of Kubernetes object by their name.
    workloads: tuple[Workload, ...] = ()
    # If this program is installed, `--job` asks this scheduler through `find_job`.
    client = ""
    # This matches the line that the scheduler writes into a job's log before it runs the job again.
    end_of_attempt = ""
    # This matches the default name of a job's log. Its one group is the job's id, a number.
    default_log_name = ""
    # `plan` needs objects of these resources, which the cluster may have in place of the manifest.
    related_resources: tuple[str, ...] = ()
    # Only this scheduler sets the variables that match this pattern, so no image has them.
    own_variables = ""

    def read(self, system: System) -> Cluster | None:
        """The job's hosts, or None where this scheduler is not present."""
        return None

    def master(self, system: System) -> Master | None:
        """The endpoint in the job's own variables, or None if this scheduler does not read them."""
        return None

    def plan(self, document: Document, related: Sequence[Document]) -> Plan:
        """The pods and Services that it would make of an object of one of its `workloads`.

        `related` holds the namespace's other objects, those of the manifest first.
        """
        raise NotImplementedError

    def is_best_transport(self, system: System) -> bool:
        """Whether `--via auto` should choose this scheduler on this host."""
        return False

    def command_prefix(self, system: System, host: Host) -> list[str]:
        """The words to put before a command so that it runs on that host."""
        raise NotImplementedError

    def find_job(self, name: str, run: RunProgram) -> ScheduledJob:
        """Ask about the job with this id or name. Raise BadInput if there is not just one."""
        raise NotImplementedError

    def join_prefix(self, system: System, job: ScheduledJob, host: str) -> list[str]:
        """The words to put before a command so that it runs inside that job, on that host."""
        raise NotImplementedError

    def user_prefix(self, job_id: str, host: str) -> list[str]:
        """The same in the short form that a fix shows, or nothing if users log in as usual."""
        return []

    def job_of_process(self, system: System, pid: int) -> str:
        """The id of the job to which the process belongs, or "" if it shows none."""
        return ""

    def gathers(self, system: System, descriptor: int) -> bool:
        """Whether what this process writes there goes into one log with the other tasks' output."""
        return False
