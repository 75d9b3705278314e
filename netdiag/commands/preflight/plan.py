"""Whether and where this job's nodes meet."""

import hashlib
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from netdiag.commands.one_host.hidden_settings import with_hidden_settings
from netdiag.commands.one_host.job import JobFlags, read_job
from netdiag.commands.preflight.meeting_config import MeetingConfig
from netdiag.commands.preflight.messages import CommandId
from netdiag.commands.preflight.place import MeetingPlace, place_of
from netdiag.commands.preflight.request import Request
from netdiag.core.deadline import Deadline
from netdiag.core.evidence import Assumption
from netdiag.core.findings import NotRun
from netdiag.core.text import counted
from netdiag.engine.host.system import System
from netdiag.facts.assumptions import assumptions_of
from netdiag.facts.spec import JobSpec, ServerKind
from netdiag.integrations.launchers.catalog import with_variables_of


class Plan(NamedTuple):
    job: JobSpec
    # This is this host, with the job's variables. Call `afresh` for a System with a deadline.
    machine: System
    command_id: CommandId = CommandId()
    # This says why the nodes hold no meeting.
    no_meeting: str | None = None
    # There is no meeting, but the job's endpoint is worth a probe.
    should_probe: bool = False
    # The launcher's own settings contradict these flags of netdiag.
    overruled: tuple[NotRun, ...] = ()
    has_command: bool = False
    # Without a command, preflight is a test in which every fault is an error, so this is empty.
    assumptions: tuple[Assumption, ...] = ()

    @property
    def place(self) -> MeetingPlace:
        return place_of(self.job)

    def shares_log_with_leader(self, request: Request) -> bool:
        if request.has_own_report:
            return False
        allocation = self.job.allocation
        # A job with room for more nodes than write to this log may be led from somewhere else.
        is_whole_job_in_log = 0 < self.job.max_nodes <= allocation.tasks_in_one_log
        return is_whole_job_in_log or allocation.is_endpoint_in_log

    def meeting_config(self, request: Request) -> MeetingConfig:
        job = self.job
        return MeetingConfig(
            endpoint=str(self.place),
            min_nodes=job.min_nodes,
            max_nodes=job.max_nodes,
            hosts=job.hosts,
            allocation=job.allocation,
            has_command=self.has_command,
            is_jobs_port=bool(job.port),
            server=job.server.kind if job.port else ServerKind.UNKNOWN,
            is_read_from_launcher=bool(job.command.launcher),
            is_deadline_the_jobs=request.timeout is not None or job.server.patience is not None,
            tests=request.tests,
            assumptions=self.assumptions,
        )


def make_plan(
    system: System, command: Sequence[str], flags: JobFlags, lookups: Deadline | None
) -> Plan:
    """Read the job, and decide how to check it.

    `lookups` limits the search for this host among the job's hosts. It is None under --local.
    """
    job = read_job(system, command, flags, lookups)
    if command:
        job = with_hidden_settings(system, command, flags, job)
    if job.command.starts_others:
        job = job._replace(min_nodes=0, max_nodes=0).with_allocation(scheduled=None)
    if job.command.remote:  # The launcher's own hosts count, and not what the scheduler suggests.
        job = job._replace(guesses=frozenset())
    no_meeting = _why_no_meeting(job, is_local=not lookups)
    has_endpoint = bool(job.host and job.port)
    may_join_others = job.max_nodes != 1 and not job.command.starts_others
    needs_endpoint = bool(command and lookups and may_join_others)
    is_worth_a_probe = bool(flags.endpoint) or needs_endpoint
    return Plan(
        job=job,
        machine=with_variables_of(job, system),
        command_id=_command_id(command),
        no_meeting=no_meeting,
        should_probe=bool(no_meeting) and has_endpoint and is_worth_a_probe,
        overruled=_overruled(job, flags),
        has_command=bool(command),
        assumptions=assumptions_of(job) if command else (),
    )


def _why_no_meeting(job: JobSpec, *, is_local: bool) -> str | None:
    if job.max_nodes == 1:
        return "the job has one node"
    if is_local and not job.command.starts_others:
        return "--local was given"
    if job.no_meeting:
        return job.no_meeting
    if job.allocation.runs_alone:
        return "this is a batch script, which runs on one node; put netdiag behind srun"
    if not job.host or job.port == 0:
        return "no other nodes are known; to check them, give --hosts, or --nodes with --endpoint"
    if not job.max_nodes:
        return "the number of nodes is not known; to check them, give --nodes"
    return None


def _command_id(command: Sequence[str]) -> CommandId:
    text = "\0".join(command)
    without_numbers = re.sub("[0-9]+", "", text)
    return CommandId(exact=_short_hash(text), without_numbers=_short_hash(without_numbers))


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


def _overruled(job: JobSpec, flags: JobFlags) -> tuple[NotRun, ...]:
    if not job.command.launcher:
        return ()
    place = place_of(job)
    endpoint = flags.endpoint
    overruled = []
    if flags.nodes and not job.min_nodes <= flags.nodes <= job.max_nodes:
        overruled.append("--nodes")
    if endpoint and (endpoint.host, endpoint.port or place.port) != (job.host, place.port):
        overruled.append("--endpoint")
    if flags.port and flags.port != place.port:
        overruled.append("--port")
    reason = f"the launcher's own settings count: {counted(job.max_nodes, 'node')} at {place}"
    return tuple(NotRun(f"netdiag's {flag}", reason) for flag in overruled)
