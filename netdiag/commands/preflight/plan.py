"""Whether and where this job's nodes meet."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netdiag.commands.one_host.hidden_settings import with_hidden_settings
from netdiag.commands.one_host.job import JobFlags, read_job
from netdiag.commands.peer_tests.confirmation import SECONDS_TO_CONFIRM
from netdiag.commands.preflight.messages import CommandId
from netdiag.commands.preflight.options import Options
from netdiag.commands.preflight.terms import Terms
from netdiag.core.deadline import Deadline
from netdiag.core.evidence import Assumption
from netdiag.core.findings import NotRun
from netdiag.core.text import counted
from netdiag.engine.host.addresses import with_port
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.facts.assumptions import assumptions_of
from netdiag.facts.spec import NOTHING, JobSpec, ServerKind

# Beside torch's two ports, which sites often open together, and below the ephemeral range.
DEFAULT_PORT = 29399


class Plan(NamedTuple):
    job: JobSpec
    machine: System  # only to take fresh ones from
    command_id: CommandId = CommandId()
    no_meeting: str | None = None  # why there is none
    should_probe: bool = False  # the endpoint, where there is no meeting
    overruled: tuple[NotRun, ...] = ()  # netdiag's flags that the launcher's own contradict
    has_command: bool = False
    assumptions: tuple[Assumption, ...] = ()  # none for a test, where every fault is an error

    @property
    def host(self) -> str:
        return self.job.host or ""

    @property
    def port(self) -> int:
        return self.job.port if self.job.port is not None else self.job.guessed_port or DEFAULT_PORT

    @property
    def endpoint(self) -> str:
        return with_port(self.host, self.port)

    @property
    def target(self) -> Endpoint:
        return Endpoint(self.endpoint, self.host, self.port)

    @property
    def may_be_jobs_port(self) -> bool:
        return bool(self.job.port or self.job.guessed_port)

    def terms(self, options: Options) -> Terms:
        job = self.job
        return Terms(
            endpoint=self.endpoint,
            min_nodes=job.min_nodes,
            max_nodes=job.max_nodes,
            hosts=job.hosts,
            caveat=job.caveat,
            is_too_large=job.is_too_large,
            has_command=self.has_command,
            is_jobs_port=bool(job.port),
            server=job.server if job.port else ServerKind.UNKNOWN,
            is_read_from_launcher=bool(job.launcher),
            is_deadline_the_jobs=options.is_timeout_given or job.patience is not None,
            mesh=options.mesh,
            bandwidth=options.bandwidth,
            min_bandwidth=options.min_bandwidth,
            assumptions=self.assumptions,
        )

    def system(self, seconds: float) -> System:
        """This host afresh, with the variables that the job will have."""
        return self.machine.afresh(Deadline(seconds), self.job.variables)

    def patient_system(self, seconds: float, repairs: Mapping[str, str] = NOTHING) -> System:
        """The same, for answers that may stop the job."""
        variables = {**repairs, **self.job.variables}
        return self.machine.afresh(Deadline(seconds), variables, retry_seconds=SECONDS_TO_CONFIRM)


def make_plan(
    system: System, command: Sequence[str], flags: JobFlags, lookups: Deadline | None
) -> Plan:
    """Without time for `lookups`, only this node is to be checked."""
    job = read_job(system, command, flags, lookups)
    if command:
        job = with_hidden_settings(system, command, flags, job)
    if job.starts_others:
        job = job._replace(min_nodes=0, max_nodes=0, scheduled=None)
    if job.remote:  # The launcher's own hosts count, and not what the scheduler suggests.
        job = job._replace(guesses=frozenset())
    plan = Plan(job, system, _command_id(command), _why_no_meeting(job, is_local=not lookups))
    is_relevant = command and lookups and job.max_nodes != 1 and not job.starts_others
    should_probe = plan.no_meeting and job.host and job.port and (flags.endpoint or is_relevant)
    return plan._replace(
        should_probe=bool(should_probe),
        overruled=_overruled(plan, flags),
        has_command=bool(command),
        assumptions=assumptions_of(job) if command else (),
    )


def _why_no_meeting(job: JobSpec, *, is_local: bool) -> str | None:
    if job.max_nodes == 1:
        return "the job has one node"
    if is_local and not job.starts_others:
        return "--local was given"
    if job.no_meeting:
        return job.no_meeting
    if job.runs_alone:
        return "this is a batch script, which runs on one node; put netdiag behind srun"
    if not job.host or job.port == 0:
        return "no other nodes are known; to check them, give --hosts, or --nodes with --endpoint"
    if not job.max_nodes:
        return "the number of nodes is not known; to check them, give --nodes"
    return None


def _command_id(command: Sequence[str]) -> CommandId:
    text = "\0".join(command)
    texts = (text, re.sub("[0-9]+", "", text))
    return CommandId(*(hashlib.sha256(os.fsencode(one)).hexdigest()[:8] for one in texts))


def _overruled(plan: Plan, flags: JobFlags) -> tuple[NotRun, ...]:
    job, endpoint = plan.job, flags.endpoint
    contradictions = {
        "--nodes": flags.nodes and not job.min_nodes <= flags.nodes <= job.max_nodes,
        "--endpoint": endpoint
        and (endpoint.host, endpoint.port or plan.port) != (job.host, plan.port),
        "--port": flags.port and flags.port != plan.port,
    }
    reason = (
        f"the launcher's own settings count: {counted(job.max_nodes, 'node')} at {plan.endpoint}"
    )
    overruled = (
        flag for flag, contradicts in contradictions.items() if contradicts and job.launcher
    )
    return tuple(NotRun(f"netdiag's {flag}", reason) for flag in overruled)
