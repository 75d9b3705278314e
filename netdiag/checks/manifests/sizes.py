"""Check the job's size and its ranks against the pods that the manifest starts."""

from collections.abc import Iterator, Sequence

from netdiag.checks.job.allocation import check_scheduled, too_large
from netdiag.checks.manifests import remedies
from netdiag.checks.manifests.faults import Fault, Result
from netdiag.checks.manifests.ranks import index_of, rank_edits
from netdiag.checks.manifests.servers import node_of
from netdiag.checks.nodes.roster import MISSING, RANKS, check_roster
from netdiag.core import values
from netdiag.core.evidence import Assumption
from netdiag.core.findings import Finding, NotRun
from netdiag.core.text import counted, listed
from netdiag.engine.manifests.edits import Edit, ReplaceText, SetField
from netdiag.facts.node_facts import MeetingRecord
from netdiag.facts.planned_jobs import Launch, Meeting
from netdiag.facts.settings import USUAL_MASTER_PORT
from netdiag.facts.spec import Scheduled, ServerKind

HAS_ALL_PODS = Assumption(
    "no other manifest adds pods to this job", "give netdiag all of the job's files at once"
)
ONE_PROCESS_A_POD = Assumption(
    "each pod starts one process", "a launcher such as torchrun states how many it starts"
)


def check_size(meeting: Meeting) -> Iterator[Result]:
    sized = [launch for launch in meeting.launches if launch.job.max_nodes]
    if not sized:
        return
    most = max(launch.job.max_nodes for launch in sized)
    record = MeetingRecord(tuple(map(node_of, sized)), max_nodes=most)
    conflicts = list(check_roster(record))
    has_spare_pods = meeting.pod_count > most
    if most == 1 and not any(launch.job.rank for launch in sized):
        # Each pod is the rank 0 of a job of its own, and those may well run.
        conflicts = []
    for finding in conflicts:
        if finding.id != RANKS.id:
            yield _at_the_size(finding, meeting, _odd_one(meeting, sized))
        elif has_spare_pods and _has_distinct_ranks(meeting):
            yield _at_the_size(finding, meeting, sized[-1])
        else:
            yield _at_the_rank(finding, meeting)
    if conflicts:
        return
    if not meeting.counts:
        yield _unchecked(meeting, "its pods go to different endpoints")
    elif has_spare_pods:
        yield from check_spare_pods(meeting)
    elif meeting.pod_count < meeting.size:
        yield from _too_few_pods(meeting)
    else:
        yield from _check_parallelism(meeting)


def _unchecked(meeting: Meeting, reason: str) -> NotRun:
    return NotRun(f"the check of the size of {_titles(meeting)}", reason, needed=True)


def _has_distinct_ranks(meeting: Meeting) -> bool:
    ranks = [launch.job.rank for launch in meeting.launches]
    return len(set(ranks)) == len(ranks)


def _odd_one(meeting: Meeting, sized: Sequence[Launch]) -> Launch:
    return next((one for one in sized if one.job.max_nodes != meeting.pod_count), sized[0])


def _size_edits(meeting: Meeting) -> list[Edit]:
    if not meeting.counts or meeting.may_have_more:
        return []
    wrong = [one for one in meeting.one_of_each_role if one.job.max_nodes != meeting.pod_count]
    return remedies.edits_of_value(wrong, values.SIZE, meeting.pod_count)


def _combined(first: Sequence[Edit], second: Sequence[Edit]) -> list[Edit]:
    """Where both would add a flag behind the same word, one edit adds the two."""
    edits = list(second)
    for edit in first:
        for position, other in enumerate(edits):
            if not (isinstance(edit, ReplaceText) and isinstance(other, ReplaceText)):
                continue
            if (edit.field.place, edit.old) == (other.field.place, other.old):
                edits[position] = other._replace(new=other.new.replace(edit.old, edit.new, 1))
                break
        else:
            edits.append(edit)
    return edits


def _at_the_size(finding: Finding, meeting: Meeting, launch: Launch) -> Fault:
    if finding.id == RANKS.id and "max_nodes" in launch.job.guesses:
        summary = f"the launcher is given no number of nodes, so {finding.summary}"
        finding = finding._replace(summary=summary)
    return Fault(finding, launch.field_of(launch.locate(values.SIZE)), _size_edits(meeting))


def _at_the_rank(finding: Finding, meeting: Meeting) -> Fault:
    launch = meeting.launches[-1]
    assumptions = []
    if not launch.job.command.launcher and meeting.size > meeting.pod_count:
        # A program that starts its own processes gives each its rank.
        assumptions = [ONE_PROCESS_A_POD]
    edits = rank_edits(meeting)
    if edits and meeting.pod_count > max(one.job.max_nodes for one in meeting.launches):
        edits = _combined(_size_edits(meeting), edits)
    return Fault(finding, launch.field_of(launch.locate(values.RANK)), edits, assumptions)


def _titles(meeting: Meeting) -> str:
    return listed(role.document.title for role in meeting.roles)


def _counts_evidence(meeting: Meeting) -> list[str]:
    return [
        f"{role.role.count_field.place}: {role.title} has {counted(count, 'pod')}"
        for role, count in meeting.counts.items()
    ]


def check_spare_pods(meeting: Meeting) -> Iterator[Fault]:
    launch = meeting.launches[0]
    job = launch.job.with_allocation(
        scheduled=Scheduled(_titles(meeting), meeting.pod_count, False)
    )
    if not meeting.is_split:
        # Pods that go to one endpoint are not meant to be a job each.
        job = job._replace(guesses=job.guesses | {"max_nodes"})
    for finding in check_scheduled(job).findings:
        finding = finding._replace(evidence=(*finding.evidence, *_counts_evidence(meeting)))
        fault = _at_the_size(finding, meeting, launch)
        if meeting.is_split:
            fault = fault._replace(edits=_edits_for_one_job(meeting))
        elif job.rank is not None:
            edits = rank_edits(meeting)
            fault = fault._replace(edits=_combined(fault.edits, edits) if edits else [])
        yield fault


def _edits_for_one_job(meeting: Meeting) -> list[Edit]:
    launch = meeting.launches[0]
    index = index_of(meeting)
    better = remedies.name_for(launch.container.namespace, launch.pod, meeting.roles)
    if not (index and better) or launch.locate(values.ENDPOINT):
        return []
    settings: dict[str, object] = {
        values.SIZE: meeting.pod_count,
        values.RANK: index.reference_in(launch),
        values.ENDPOINT: f"{better.name}:{USUAL_MASTER_PORT}",
    }
    flags = list(remedies.added_flags(launch, settings))
    return [*flags, *index.edits, *better.edits] if flags else []


def _too_few_pods(meeting: Meeting) -> Iterator[Result]:
    launch = meeting.first
    record = launch.record
    is_standing = launch.job.server.kind is ServerKind.STANDING
    if meeting.may_have_more or not (launch.leader or is_standing or (record and record.pods)):
        reason = f"netdiag has found only {meeting.pod_count:,} of its {meeting.size:,} nodes"
        yield _unchecked(meeting, reason)
        return
    assumptions = []
    if not launch.job.command.launcher:
        if meeting.size % meeting.pod_count == 0:
            # WORLD_SIZE counts processes, and a program may start one for each GPU.
            return
        assumptions.append(ONE_PROCESS_A_POD)
    if not any(role.plan.is_whole_job or len(role.pods) > 1 for role in meeting.roles):
        assumptions.append(HAS_ALL_PODS)
    caveat = f"the manifest starts only {counted(meeting.pod_count, 'pod')}"
    finding = too_large(launch.job._replace(min_nodes=meeting.size).with_allocation(caveat=caveat))
    finding = finding._replace(evidence=tuple(_counts_evidence(meeting)))
    fault = _at_the_size(finding, meeting, launch)
    written = launch.locate(values.SIZE)
    if written and written.excerpt.whole.text[: written.excerpt.start].endswith(":"):
        # Of a range such as 4:8, it is the lower end that is too high.
        whole, start, _ = written.excerpt
        start = len(whole.text[: start - 1].rstrip("0123456789"))
        edit = written.excerpt._replace(start=start).edit_to(f"{meeting.pod_count}:{written.text}")
        fault = fault._replace(edits=[edit] if edit else [])
    last = meeting.roles[-1]
    if not fault.edits and last.plan.is_whole_job and last.role.parallelism is None:
        # The operator gives the launcher its size, so only the number of pods can change.
        field = last.role.count_field
        more = SetField(field, field.number(1) + meeting.size - meeting.pod_count)
        fault = fault._replace(field=field, edits=[more])
    advice = "Give the launcher the number of pods, or start as many pods as it waits for."
    yield fault._replace(assumptions=assumptions, advice=advice)


def _check_parallelism(meeting: Meeting) -> Iterator[Fault]:
    running = meeting.pod_count
    edits: list[Edit] = []
    for planned, count in meeting.counts.items():
        role = planned.role
        if role.parallelism is not None and role.parallelism.number(1) < role.group_size:
            groups = max(count // role.group_size, 1)
            running -= count - min(count, groups * role.parallelism.number(1))
            edits.append(SetField(role.parallelism, role.group_size))
    if running < meeting.size and edits:
        summary = (
            f"the job waits for {meeting.size} nodes, but `parallelism` lets only {running} of "
            f"its {meeting.pod_count} pods run at once"
        )
        evidence = ["the next pod starts only when one has finished"]
        yield Fault(MISSING.found("error", summary, evidence, ""), edits[0].field, edits)
