"""Run all the checks of one namespace, each only where the earlier ones leave it a meaning."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from netdiag.checks.kubernetes.kinds import CLUSTER_IP
from netdiag.checks.manifests import readiness, servers, sizes, surroundings, variables
from netdiag.checks.manifests.faults import Fault, Result
from netdiag.checks.manifests.lengths import check_lengths
from netdiag.checks.manifests.names import NeededName, check_name
from netdiag.core import values
from netdiag.core.evidence import Assumption
from netdiag.core.findings import NotRun
from netdiag.engine.manifests.namespace import PlannedNamespace
from netdiag.engine.manifests.pods import PlannedRole
from netdiag.facts.planned_jobs import Launch, Meeting


def check_namespace(
    namespace: PlannedNamespace,
    launches: Mapping[PlannedRole, Sequence[Launch]],
    meetings: Sequence[Meeting],
) -> Iterator[Result]:
    yield from check_lengths(namespace)
    for document, plan in namespace.plans:
        yield from plan.not_run
        if not (plan.not_run or any(role.replicas for role in plan.roles)):
            yield NotRun(f"the checks of {document.title}", f"{document.title} has no pods")
    malformed: set[PlannedRole] = set()
    for role, of_role in launches.items():
        results = list(_check_role(role, of_role))
        yield from results
        if any(isinstance(result, Fault) for result in results):
            malformed.add(role)
        for launch in of_role:
            yield from readiness.check_init_waits(namespace, launch.pod)
        yield from surroundings.check_shared_memory(of_role[0])

    meetings = [meeting for meeting in meetings if malformed.isdisjoint(meeting.roles)]
    # Where some pods cannot resolve the endpoint, the one that can seems to meet nobody.
    misnamed: set[int] = set()
    for meeting in meetings:
        if results := list(_assuming(meeting, _check_endpoint(meeting))):
            yield from results
            if any(_is_grave(result) for result in results):
                misnamed.update(id(role.document) for role in meeting.roles)
    for meeting in meetings:
        is_misnamed = any(id(role.document) in misnamed for role in meeting.roles)
        if misnamed and meeting.pod_count < meeting.size:
            meeting = meeting._replace(may_have_more=True)
        yield from _assuming(meeting, _check_meeting(meeting, is_misnamed=is_misnamed))


def _is_grave(result: Result) -> bool:
    return isinstance(result, NotRun) or result.finding.id != CLUSTER_IP.id


def _with(assumptions: Sequence[Assumption], results: Iterable[Result]) -> Iterator[Result]:
    doubts = [one for one in assumptions if not one.about or values.ENDPOINT in one.about]
    for result in results:
        if isinstance(result, Fault):
            result = result._replace(assumptions=[*result.assumptions, *doubts])
        yield result


def _assuming(meeting: Meeting, results: Iterable[Result]) -> Iterator[Result]:
    return _with([one for launch in meeting.launches for one in launch.assumptions], results)


def _check_role(role: PlannedRole, launches: Sequence[Launch]) -> Iterator[Result]:
    for launch in launches:
        yield from _with(launch.assumptions, variables.check_unknown_values(launch))
        yield from _with(launch.assumptions, variables.check_endpoint_form(launch))
        if reason := _why_unchecked(launch):
            # A pod that stands alone, and shows no sign of a job, is as likely to be a database.
            is_one_of_several = sum(len(one.replicas) for one in role.plan.roles) > 1
            is_needed = is_one_of_several or bool(launch.job.host)
            yield NotRun(f"the check of what {role.document.title} starts", reason, is_needed)


def _why_unchecked(launch: Launch) -> str:
    job = launch.job
    if launch.doubt:
        return launch.doubt
    if job.command.starts_others:
        return "its launcher starts the other nodes itself, from hosts that only the pod knows"
    if job.no_meeting and not (job.host or job.server.starts_here or launch.unknown):
        return job.no_meeting
    if job.command.launcher or job.host or launch.unknown:
        return ""
    return "no launcher or variable says where its nodes meet"


def _check_endpoint(meeting: Meeting) -> Iterator[Result]:
    if meeting.is_split or _is_one_node(meeting):
        return
    for host in dict.fromkeys(launch.job.host or "" for launch in meeting.launches):
        users = [launch for launch in meeting.launches if launch.job.host == host]
        yield from check_name(NeededName(host, meeting, users))


def _is_one_node(meeting: Meeting) -> bool:
    first = meeting.first
    return first.job.max_nodes == 1 and first.leader == first.pod and meeting.pod_count == 1


def _check_meeting(meeting: Meeting, *, is_misnamed: bool) -> Iterator[Result]:
    if meeting.is_split:
        yield from _check_split(meeting)
        return
    results = list(sizes.check_size(meeting))
    faults = [result for result in results if isinstance(result, Fault)]
    # A wrong name splits the job, and so explains why some of its nodes seem to be missing.
    yield from faults if is_misnamed else results
    if _is_one_node(meeting):
        return
    if not (faults or is_misnamed):
        faults = list(servers.check_server(meeting))
        yield from faults
        if not faults:
            yield from servers.check_rank_zero(meeting)
    yield from readiness.check_readiness(meeting)
    if len(meeting.launches) > 1:
        yield from surroundings.check_network_policies(meeting)
        yield from surroundings.check_sidecar(meeting)
        for launch in meeting.one_of_each_role:
            yield from surroundings.check_interfaces(launch)


def _check_split(meeting: Meeting) -> Iterator[Fault]:
    job = meeting.first.job
    if meeting.size > 1 and (job.command.launcher or any(one.job.rank for one in meeting.launches)):
        yield servers.split_job(meeting)
    elif job.command.launcher and job.max_nodes == 1:
        yield from sizes.check_spare_pods(meeting)
