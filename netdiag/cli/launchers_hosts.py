"""For preflight in front of a launcher that starts the other nodes: check them as `fleet` does."""

from netdiag.checks.nodes.compare import has_fault
from netdiag.commands.fleet.launchers_job import as_meeting, settings_to_try
from netdiag.commands.fleet.patience import USUAL_TIMEOUT, patience_for_preflight
from netdiag.commands.fleet.run import FleetOptions, survey
from netdiag.commands.fleet.targets import hosts_as_targets
from netdiag.commands.one_host.node import Repairs
from netdiag.commands.preflight.options import Request
from netdiag.commands.preflight.plan import Plan
from netdiag.commands.remote.transport import Transport, best_transport
from netdiag.core.findings import NotRun
from netdiag.facts.node_facts import MeetingRecord
from netdiag.report.fleet import progress


def check_launchers_hosts(plan: Plan, request: Request) -> tuple[MeetingRecord, Repairs]:
    remote, system = plan.job.remote, plan.system(USUAL_TIMEOUT)
    assert remote
    transport = Transport(system, remote.via or best_transport(system), remote.ssh)
    targets = hosts_as_targets(system, remote.hosts, transport)

    def check(settings: dict[str, str]) -> MeetingRecord:
        options = FleetOptions(
            frameworks=request.flags.frameworks or remote.frameworks,
            variables=(*remote.variables, *(f"{name}={value}" for name, value in settings.items())),
            mesh=request.mesh,
            bandwidth=request.bandwidth,
            min_bandwidth=request.min_bandwidth,
            is_for_any_job=False,
        )
        patience = patience_for_preflight(request.timeout, len(remote.hosts))
        with progress() as on_progress:
            return as_meeting(survey(targets, options, patience, on_progress), plan.assumptions)

    record = check({})
    if not (request.fix and has_fault(record)):
        return record, Repairs()
    settings = settings_to_try(record, remote)
    if isinstance(settings, str):
        return record._replace(not_run=(*record.not_run, NotRun("--fix", settings))), Repairs()
    repaired = check(settings)
    if has_fault(repaired):
        gap = NotRun("--fix", f"{' and '.join(settings)} did not help")
        return record._replace(not_run=(*record.not_run, gap)), Repairs()
    return repaired, Repairs(settings)
