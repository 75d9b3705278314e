"""List what netdiag assumes about a job, going by the origin of each of its values."""

from collections.abc import Iterator

from netdiag.core import values
from netdiag.core.evidence import Assumption
from netdiag.facts.spec import JobSpec


def assumptions_of(job: JobSpec) -> tuple[Assumption, ...]:
    return (*_about_fields(job), *job.assumptions)


def _about_fields(job: JobSpec) -> Iterator[Assumption]:
    if "max_nodes" in job.guesses and job.max_nodes > 1:
        claim = f"the job has {job.max_nodes:,} nodes, going by {job.origins['max_nodes']}"
        yield Assumption(claim, "--nodes states that", (values.SIZE,))
    if "host" in job.guesses:
        claim = f"the nodes meet at {job.host}, going by {job.origins['host']}"
        yield Assumption(claim, "--endpoint states that", (values.ENDPOINT,))
    if "port" in job.guesses:
        claim = f"the job's port is {job.port}, going by {job.origins['port']}"
        yield Assumption(claim, "--port states that", (values.PORT,))
    if "frameworks" in job.guesses and job.frameworks:
        claim = f"the job uses {' and '.join(job.frameworks)}, going by {job.origins['frameworks']}"
        yield Assumption(claim, "--for states that", (values.FRAMEWORK,))
