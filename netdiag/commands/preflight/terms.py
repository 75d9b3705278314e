"""The facts about a job that the meeting's decisions depend on, as plain values."""

from typing import NamedTuple

from netdiag.core.evidence import Assumption
from netdiag.facts.spec import ServerKind


class Terms(NamedTuple):
    endpoint: str
    min_nodes: int
    max_nodes: int
    hosts: tuple[str, ...] = ()
    caveat: str = ""
    is_too_large: bool = False
    has_command: bool = True
    is_jobs_port: bool = True  # False on netdiag's own port, which the job does not need
    server: ServerKind = ServerKind.UNKNOWN
    is_read_from_launcher: bool = False  # so the job's server and id are certain
    is_deadline_the_jobs: bool = True  # the job would give up by then, or the user said so
    mesh: bool = False
    bandwidth: bool = False
    min_bandwidth: float | None = None
    assumptions: tuple[Assumption, ...] = ()

    def is_absence_an_error(self, *, is_host_gone: bool) -> bool:
        """On the job's port, a node without preflight shows itself by its job's connections."""
        if not self.has_command:
            return True
        return self.is_deadline_the_jobs and (self.is_jobs_port or is_host_gone)
