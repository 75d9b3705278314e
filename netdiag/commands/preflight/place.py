"""Where a job's nodes meet for preflight: at the job's own endpoint, as far as that is known."""

from typing import NamedTuple

from netdiag.engine.host.addresses import with_port
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.facts.spec import JobSpec

# Sites often open a range around torch's ports, 29400 and 29500. This one is not ephemeral.
DEFAULT_PORT = 29399


class MeetingPlace(NamedTuple):
    host: str  # This is empty where the job names no host.
    port: int
    # This is false if netdiag has picked the port, so that the job's server cannot be there.
    may_be_jobs_port: bool

    def __str__(self) -> str:
        return with_port(self.host, self.port)

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(str(self), self.host, self.port)


def place_of(job: JobSpec) -> MeetingPlace:
    port = job.port
    if port is None:
        port = job.server.guessed_port or DEFAULT_PORT
    may_be_jobs_port = bool(job.port or job.server.guessed_port)
    return MeetingPlace(job.host or "", port, may_be_jobs_port)
