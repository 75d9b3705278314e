"""Say why this node could not meet its leader, and whether that would stop the job too."""

from typing import NamedTuple

from netdiag.checks.job.allocation import too_large
from netdiag.checks.kubernetes.in_pod import service_as_endpoint
from netdiag.checks.network.listeners import cannot_listen
from netdiag.checks.network.ports import CLOSED, ELSEWHERE
from netdiag.checks.nodes import leader as leader_checks
from netdiag.commands.one_host.endpoints import diagnose_endpoints
from netdiag.commands.one_host.probe import diagnose_ports
from netdiag.commands.preflight.member_state import MemberState, StartUnchecked
from netdiag.commands.preflight.place import MeetingPlace, place_of
from netdiag.commands.preflight.timing import GRACE_SECONDS, SECONDS_ON_A_GUESS, SECONDS_TO_EXPLAIN
from netdiag.commands.preflight.verdict import PreflightVerdict
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline
from netdiag.core.evidence import ONLY_STRICT_STOPS_IT, Assumption, weigh
from netdiag.core.findings import CheckResults, Finding
from netdiag.engine.host.answers import Lookup, ReverseLookup
from netdiag.engine.host.system import System
from netdiag.engine.probes.extras import WantedTests
from netdiag.engine.probes.probe import Probe
from netdiag.engine.resolution.announce import addresses_of
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.engine.resolution.locality import place
from netdiag.engine.resolution.own_names import first_label, is_kubernetes_service
from netdiag.facts.occupants import Occupant
from netdiag.facts.spec import JobSpec


class ShortWait(NamedTuple):
    seconds: float
    assumptions: tuple[Assumption, ...]


def explain(
    machine: System, job: JobSpec, state: MemberState, bind_error: OSError | None
) -> PreflightVerdict | StartUnchecked:
    meeting = place_of(job)
    is_host_gone = False
    reason = f"this node could not meet the leader at {meeting}"
    if bind_error:
        sockets = machine.afresh(Deadline(DEFAULT_TIMEOUT)).tcp_sockets()
        flag = job.server.port_flag if job.port else "netdiag's --port"
        findings = [cannot_listen("::", meeting.port, bind_error, sockets, flag)]
        reason = f"this node could not listen on port {meeting.port}"
    elif state.obstacle.occupant is not Occupant.NOTHING:
        findings = [leader_checks.turned_away(str(meeting), state.obstacle.words)]
    else:
        probes, results = diagnose_ports(
            machine, [meeting.endpoint], Deadline(SECONDS_TO_EXPLAIN), WantedTests()
        )
        probe = probes[0]
        if probe.outcome.state == "open":
            return StartUnchecked(f"{meeting} opened only after the deadline")
        is_host_gone = probe.outcome.state in ("unresolved", "unreachable")
        findings = _why_not_open(machine, job, probe, results)
        if job.allocation.is_too_small:
            findings = [too_large(job)]
    assumptions = state.assumptions(cannot_bind=bind_error is not None, is_host_gone=is_host_gone)
    results = weigh(CheckResults(tuple(findings)), assumptions)
    if results.status() == "failed":
        return PreflightVerdict(results)
    return StartUnchecked(reason, results.findings)


def wait_at_a_cluster_ip(
    machine: System, job: JobSpec, address: str, *, has_command: bool
) -> ShortWait | None:
    """Return a shorter wait for the leader if `address` is a Service's cluster IP, or else None.

    No pod takes a cluster IP for its own, so only a pod with the Service's name would lead.
    """
    system = machine.afresh(Deadline(SECONDS_TO_EXPLAIN))
    service = _service_of(system, job)
    if not (service and _is_cluster_ip(system, service, address)):
        return None
    config = read_config(system)
    name = first_label(service)
    is_named_after_service = config.hostname.startswith(f"{name}-")
    is_in_subdomain = config.pod is not None and config.pod.subdomain == name
    is_behind_service = is_named_after_service or is_in_subdomain
    # Another pod cannot see whether the first was told to start the server.
    is_first_pod = config.hostname.partition(".")[0].endswith("-0")
    if not has_command or (is_behind_service and is_first_pod and job.command.launcher):
        return ShortWait(GRACE_SECONDS, ())
    assumption = Assumption(
        f"no pod behind the Service {name} starts the job's server", ONLY_STRICT_STOPS_IT
    )
    return ShortWait(SECONDS_ON_A_GUESS - SECONDS_TO_EXPLAIN, (assumption,))


def _service_of(system: System, job: JobSpec) -> str | None:
    """The full name of the Service at the job's endpoint, if that name decides who leads."""
    lookup = system.lookup(job.host or "")
    if not isinstance(lookup, Lookup):
        return None
    full_name = lookup.canonical_name or ""
    if job.server.starts_here is None and is_kubernetes_service(full_name):
        return full_name
    return None


def _is_cluster_ip(system: System, service: str, address: str) -> bool:
    """A pod's address has the pod's own name, and only a cluster IP has the Service's."""
    reverse = system.reverse_lookup(address)
    return isinstance(reverse, ReverseLookup) and service in reverse.names


def _why_not_open(
    machine: System, job: JobSpec, probe: Probe, results: CheckResults
) -> list[Finding]:
    meeting = place_of(job)
    errors = [finding for finding in results.findings if finding.severity == "error"]
    if not errors:
        return [leader_checks.turned_away(str(meeting), probe.outcome.detail)]
    if probe.address is None:
        return errors  # These already explain why the name does not resolve.
    system = machine.afresh(Deadline(SECONDS_TO_EXPLAIN / 3))
    if errors[0].id in (CLOSED.id, ELSEWHERE.id):
        own_rank = job.rank if place(system, probe.address).local else None
        finding = leader_checks.no_leader(str(meeting), errors[0].evidence, own_rank)
    else:
        finding = leader_checks.unreachable(errors[0])
    if full_name := _service_of(system, job):
        is_cluster_ip = _is_cluster_ip(system, full_name, probe.address)
        advice = service_as_endpoint(full_name, addresses_of(system, meeting.host), is_cluster_ip)
        kind = "a Service with a cluster IP" if is_cluster_ip else "a Service, and not one pod"
        finding = finding._replace(summary=f"{finding.summary}, which is {kind}", fix=advice)
    return [finding]


def why_not_by_the_endpoint(
    machine: System, meeting: MeetingPlace, state: MemberState
) -> tuple[Finding, ...]:
    """Explain why this node, which leads, could not reach itself through the endpoint."""
    system = machine.afresh(Deadline(SECONDS_TO_EXPLAIN))
    diagnosis = diagnose_endpoints(system, [Endpoint(str(meeting), meeting.host)])
    errors = tuple(f for f in diagnosis.results.findings if f.severity == "error")
    findings = errors or (leader_checks.leads_elsewhere(str(meeting), state.obstacle.words),)
    assumptions = state.assumptions(cannot_bind=False, is_host_gone=bool(errors))
    return weigh(CheckResults(findings), assumptions).findings
