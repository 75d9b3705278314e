"""The checks of one node that meets nobody."""

import errno
from collections.abc import Collection, Iterator

from netdiag.checks.job.frameworks import BAD_SETTING, FAILS, UNUSABLE, framework_trouble
from netdiag.checks.job.settings import MASTER_MALFORMED
from netdiag.checks.network.listeners import cannot_listen
from netdiag.commands.one_host.endpoints import diagnose_endpoints
from netdiag.commands.one_host.frameworks import for_frameworks
from netdiag.commands.one_host.whoami import diagnose_host
from netdiag.commands.peer_tests.confirmation import SECONDS_TO_CONFIRM
from netdiag.commands.peer_tests.requests import LOOKUP_SECONDS
from netdiag.commands.preflight.place import place_of
from netdiag.core.deadline import Deadline
from netdiag.core.evidence import Assumption, weighed
from netdiag.core.findings import CheckResults, Finding, NotRun
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.listener import listen_everywhere
from netdiag.engine.host.patient import TIMED_OUT
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import choose_address
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import framework, in_this_job, predict

FRAMEWORK_FINDING_IDS = (FAILS.id, UNUSABLE.id, BAD_SETTING.id, MASTER_MALFORMED.id)
HAS_PEERS = Assumption(
    "the job has other nodes and needs this to reach them", "only a meeting of the nodes shows that"
)
LOOKUP_FAILS_AGAIN = Assumption(
    "the lookup would fail again", "a second attempt did not confirm that"
)


def check_alone(
    machine: System, job: JobSpec, deadline: Deadline, *, has_command: bool
) -> CheckResults:
    """Check this node. With a command, only what is sure to break that job may be an error."""
    system = machine.afresh(Deadline(min(LOOKUP_SECONDS, max(deadline.left(), 1))))
    results = _check(system, job, has_command)
    would_stop_job = has_command and results.status() == "failed"
    if not (would_stop_job and _has_failed_lookup(system)):
        return results
    # A lookup has failed, and one lost packet must not stop a job.
    system = machine.afresh(Deadline(LOOKUP_SECONDS), retry_seconds=SECONDS_TO_CONFIRM)
    confirmed = [f for f in _check(system, job, has_command).findings if f.severity == "error"]
    if TIMED_OUT in system.answers.values():
        confirmed = list(_certain_failures(system, job))
        results = results.plus_not_run(NotRun("a lookup", TIMED_OUT.reason, needed=True))
    return _assuming(LOOKUP_FAILS_AGAIN, results, unless={finding.id for finding in confirmed})


def _has_failed_lookup(system: System) -> bool:
    for (method, *_), answer in system.answers.items():
        if "lookup" in method and (isinstance(answer, Unknown) or answer.error):
            return True
    return False


def _assuming(
    assumption: Assumption, results: CheckResults, unless: Collection[str]
) -> CheckResults:
    """Turn errors into warnings that name the assumption, unless their id is in `unless`."""
    findings = (
        finding if finding.id in unless else weighed(finding, [assumption])
        for finding in results.findings
    )
    return results._replace(findings=tuple(findings))


def _check(system: System, job: JobSpec, has_command: bool) -> CheckResults:
    place = place_of(job)
    is_one_node = job.max_nodes == 1
    results = CheckResults(tuple(_certain_failures(system, job)))
    if not (has_command and is_one_node):
        host_results = diagnose_host(system, job, is_for_any_job=False).results
        results = _merged(results, _assuming_peers(host_results, job, has_command))
    if _will_listen_on_port(job):
        results = results.plus(*_port_in_use(system, place.port, job.server.port_flag))
    if not job.host or job.server.is_standalone:
        return results
    diagnosis = diagnose_endpoints(system, [place.endpoint])
    if job.frameworks and not (job.server.run_id and job.no_meeting):
        diagnosis = for_frameworks(system, diagnosis, [str(place)], job)
    if not is_one_node:
        return _merged(results, _assuming_peers(diagnosis.results, job, has_command))
    # For a job on one node, loopback is as good as any other address.
    errors = (
        f for f in diagnosis.results.findings if f.severity == "error" and f.id != UNUSABLE.id
    )
    return _merged(results, diagnosis.results._replace(findings=tuple(errors)))


def _assuming_peers(results: CheckResults, job: JobSpec, has_command: bool) -> CheckResults:
    """Without a meeting, nothing shows that this job has peers, or that it needs the names."""
    if not has_command:
        return results
    certain_ids = FRAMEWORK_FINDING_IDS if job.min_nodes > 1 else (MASTER_MALFORMED.id,)
    return _assuming(HAS_PEERS, results, unless=certain_ids)


def _will_listen_on_port(job: JobSpec) -> bool:
    """True if this node must bind the job's port, and the job by its nature holds no meeting."""
    server = job.server
    if not (server.starts_here and job.port):
        return False
    if server.joins_endpoint_anyway or server.is_standalone:
        return False
    return job.max_nodes == 1 or bool(job.no_meeting)


def _certain_failures(system: System, job: JobSpec) -> Iterator[Finding]:
    for name in job.frameworks:
        prediction = in_this_job(predict(system, name, job), loopback_will_do=True)
        if prediction.trouble and not (framework(name).sockets.workers_go_by_route and job.host):
            yield framework_trouble(prediction, "error", choose_address(system))
        yield from framework(name).read_host(system, job).errors


def _port_in_use(system: System, port: int, port_flag: str) -> Iterator[Finding]:
    try:
        listen_everywhere(port, 1).close()
    except OSError as error:
        sockets = system.tcp_sockets() if error.errno == errno.EADDRINUSE else ()
        yield cannot_listen("::", port, error, sockets, port_flag)


def _merged(first: CheckResults, second: CheckResults) -> CheckResults:
    seen = {(finding.id, finding.summary) for finding in first.findings}
    unseen = (finding for finding in second.findings if (finding.id, finding.summary) not in seen)
    return CheckResults((*first.findings, *unseen), (*first.not_run, *second.not_run))
