"""Decide which scheduler `--job` means, and ask it."""

from typing import NamedTuple

from netdiag.commands.remote.choice import AUTO, KUBECTL, HostChoice
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline
from netdiag.core.errors import BadInput
from netdiag.core.text import listed
from netdiag.engine.cluster.programs import run_program
from netdiag.engine.host.system import System
from netdiag.facts.scheduled_job import ScheduledJob
from netdiag.integrations.scheduler import Scheduler
from netdiag.integrations.schedulers.catalog import all_schedulers

# This holds even for `explain`, which has no --timeout.
LONGEST_WAIT = 120.0


class BatchJob(NamedTuple):
    """A job of a scheduler that gives out hosts, and not pods."""

    scheduler: Scheduler
    job: ScheduledJob


def patience_for_scheduler(deadline: Deadline) -> Deadline:
    """A slow scheduler must leave most of the time for the visits to the hosts."""
    return deadline.capped(min(max(DEFAULT_TIMEOUT, deadline.left() / 3), LONGEST_WAIT))


def is_for_pods(system: System, choice: HostChoice) -> bool:
    if choice.job is not None:
        if choice.hosts or choice.hostfile or choice.selector:
            raise BadInput("--job cannot go with --hosts, --hostfile or --selector.")
        if not choice.job.strip():
            raise BadInput("--job is empty. Is a variable unset?")
    if choice.has_kubectl_flags and choice.via not in (AUTO, KUBECTL):
        raise BadInput(
            "--namespace, --context, --selector and --container go only with --via kubectl."
        )
    if choice.via == KUBECTL or choice.has_kubectl_flags:
        return True
    if choice.job is None or choice.via != AUTO or choice.job.isdigit():
        return False
    has_kubectl = isinstance(system.program(KUBECTL), str)
    return has_kubectl and ("/" in choice.job or not _installed_schedulers(system))


def _installed_schedulers(system: System) -> list[Scheduler]:
    with_client = (scheduler for scheduler in all_schedulers().values() if scheduler.client)
    return [s for s in with_client if isinstance(system.program(s.client), str)]


def find_batch_job(system: System, name: str, deadline: Deadline) -> BatchJob:
    installed = _installed_schedulers(system)
    if not installed:
        clients = listed(s.client for s in all_schedulers().values() if s.client)
        raise BadInput(
            f"--job needs a scheduler to ask, and {clients} is not on the PATH. Run netdiag on a "
            "login node, or for Kubernetes install kubectl and add --namespace."
        )
    scheduler = installed[0]
    patience = patience_for_scheduler(deadline)
    job = scheduler.find_job(name.strip(), lambda words: run_program(words, patience))
    return BatchJob(scheduler, job)
