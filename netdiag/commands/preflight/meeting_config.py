"""The facts about a job that the meeting's decisions depend on, as plain values."""

from typing import NamedTuple

from netdiag.commands.peer_tests.settings import PeerTests
from netdiag.core.evidence import Assumption
from netdiag.facts.spec import Allocation, ServerKind


class MeetingConfig(NamedTuple):
    endpoint: str
    min_nodes: int
    max_nodes: int
    hosts: tuple[str, ...] = ()
    allocation: Allocation = Allocation()
    has_command: bool = True
    # This is false on netdiag's own port, which the job does not need.
    is_jobs_port: bool = True
    server: ServerKind = ServerKind.UNKNOWN
    # A launcher's command was read, so the job's server and id are certain.
    is_read_from_launcher: bool = False
    # The job would give up by the deadline, or the user has set it.
    is_deadline_the_jobs: bool = True
    tests: PeerTests = PeerTests()
    assumptions: tuple[Assumption, ...] = ()

    def is_absence_an_error(self, *, is_host_gone: bool) -> bool:
        """True if a node that does not come to the meeting counts as an error.

        The node may just run no preflight. Only on the job's port would its job's connections
        show that.
        """
        if not self.has_command:
            return True
        return self.is_deadline_the_jobs and (self.is_jobs_port or is_host_gone)
