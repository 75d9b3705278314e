"""Check the job's size and its ranks against the pods that the manifest starts."""

from collections.abc import Iterator, Sequence

from netdiag.checks.job.allocation import check_scheduled, too_large
from netdiag.checks.manifests import remedies
from netdiag.checks.manifests.faults import Fault, Result
from netdiag.checks.manifests.servers import USUAL_PORT, node_of
from netdiag.checks.nodes.roster import MISSING, RANKS, check_roster
from netdiag.core import values
from netdiag.core.evidence import Assumption
from netdiag.core.findings import Finding, NotRun
from netdiag.core.text import counted, listed
from netdiag.engine.manifests.edits import Edit, ReplaceText, SetField
from netdiag.facts.node_facts import MeetingRecord
from netdiag.facts.planned_jobs import Launch, Meeting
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
        first = meeting.first
        if not (first.job.command.launcher or first.unknown):
            yield _unchecked(meeting, "no variable gives it", needed=False)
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
        yield _unchecked(meeting, "its pods go to different endpoints", needed=True)
    elif has_spare_pods:
        yield from check_spare_pods(meeting)
    elif meeting.pod_count < meeting.size:
        yield from _too_few_pods(meeting)
    else:
        yield from _check_parallelism(meeting)


def _unchecked(meeting: Meeting, reason: str, *, needed: bool) -> NotRun:
    return NotRun(f"the check of the size of {_titles(meeting)}", reason, needed)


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
    return Fault(finding, launch.field_of(launch.locate(values.SIZE)), _size_edits(meeting))


def _at_the_rank(finding: Finding, meeting: Meeting) -> Fault:
    launch = meeting.launches[-1]
    assumptions = []
    if not launch.job.command.launcher and meeting.size > meeting.pod_count:
        # A program that starts its own processes gives each its rank.
        assumptions = [ONE_PROCESS_A_POD]
    edits = _rank_edits(meeting)
    if edits and meeting.pod_count > max(one.job.max_nodes for one in meeting.launches):
        edits = _combined(_size_edits(meeting), edits)
    return Fault(finding, launch.field_of(launch.locate(values.RANK)), edits, assumptions)


def _rank_edits(meeting: Meeting) -> list[Edit]:
    roles = meeting.one_of_each_role
    if all(count == 1 for count in meeting.counts.values()) and meeting.counts:
        in_order = sorted(roles, key=lambda launch: launch.leader != launch.pod)
        wrong = [(rank, one) for rank, one in enumerate(in_order) if one.job.rank != rank]
        return [e for rank, one in wrong for e in remedies.edits_of_value([one], values.RANK, rank)]
    launch = roles[0]
    reference, edits = _index_reference(meeting)
    if reference is None:
        return []
    if written := launch.locate(values.RANK):
        changes = list(filter(None, [written.excerpt.edit_to(reference, where_used=True)]))
    else:
        changes = list(remedies.added_flags(launch, {values.RANK: reference}))
    return [*changes, *edits] if changes else []


def _index_reference(meeting: Meeting) -> tuple[str | None, list[Edit]]:
    """The text that gives each pod its index, and the edit that sets the variable for that."""
    launch = meeting.launches[0]
    role = launch.role.role
    has_one_range = role.group_size in (0, 1, meeting.pod_count)
    if len(meeting.roles) > 1 or not role.index_path or not has_one_range:
        return None, []
    edit = remedies.new_variable(launch, remedies.INDEX_VARIABLE, path=role.index_path)
    is_in_a_file = any(
        span.field.owner != launch.container.spec.owner and span.field.path[:1] == ("data",)
        for trail in launch.command.words[0].trails[:1]
        for span in trail
    )
    # The kubelet expands nothing in a ConfigMap's script, and there a shell does.
    name = remedies.INDEX_VARIABLE
    return (f"${name}" if is_in_a_file else f"$({name})"), [edit]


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
            rank_edits = _rank_edits(meeting)
            fault = fault._replace(edits=_combined(fault.edits, rank_edits) if rank_edits else [])
        yield fault


def _edits_for_one_job(meeting: Meeting) -> list[Edit]:
    launch = meeting.launches[0]
    reference, edits = _index_reference(meeting)
    better = remedies.name_for(launch.container.namespace, launch.pod, meeting.roles)
    if not (reference and better) or launch.locate(values.ENDPOINT):
        return []
    settings: dict[str, object] = {
        values.SIZE: meeting.pod_count,
        values.RANK: reference,
        values.ENDPOINT: f"{better.name}:{USUAL_PORT}",
    }
    flags = list(remedies.added_flags(launch, settings))
    return [*flags, *edits, *better.edits] if flags else []


def _too_few_pods(meeting: Meeting) -> Iterator[Result]:
    launch = meeting.first
    record = launch.system.record_for(launch.job.host or "")
    is_standing = launch.job.server.kind is ServerKind.STANDING
    if meeting.may_have_more or not (launch.leader or is_standing or (record and record.pods)):
        reason = f"netdiag has found only {meeting.pod_count:,} of its {meeting.size:,} nodes"
        yield _unchecked(meeting, reason, needed=True)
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
