"""Work out which pods would meet. A few pods of each role are read, however many it has."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from netdiag.commands.manifests.launches import read_launch
from netdiag.commands.one_host.job import JobFlags
from netdiag.core.deadline import Deadline
from netdiag.engine.manifests.namespace import PlannedNamespace
from netdiag.engine.manifests.pods import PlannedPod, PlannedRole
from netdiag.facts.planned_jobs import Launch, Meeting

MAX_PODS_READ_IN_FULL = 8


class PlannedJobs(NamedTuple):
    launches: Mapping[PlannedRole, Sequence[Launch]]
    meetings: Sequence[Meeting]
    # The deadline passed before these roles were read.
    left_out: Sequence[PlannedRole]


def read_jobs(
    namespace: PlannedNamespace, flags: JobFlags, deadline: Deadline
) -> Iterator[PlannedJobs]:
    """A script may start several jobs in turn, such as a short test and then the real one."""
    first = _read_turn(namespace, flags, deadline, 0)
    yield first
    turns = max((one.turns for of_role in first.launches.values() for one in of_role), default=1)
    for turn in range(1, turns):
        yield _read_turn(namespace, flags, deadline, turn)


def _read_turn(
    namespace: PlannedNamespace, flags: JobFlags, deadline: Deadline, turn: int
) -> PlannedJobs:
    launches: dict[PlannedRole, list[Launch]] = {}
    left_out = []
    for role in namespace.roles:
        if deadline.passed():
            left_out.append(role)
        elif not role.role.is_helper:
            launches[role] = [read_launch(namespace, pod, flags, turn) for pod in _sample_of(role)]
    if left_out:
        return PlannedJobs(launches, (), left_out)
    for launch in [launch for of_role in launches.values() for launch in of_role]:
        leader = launch.leader
        of_role = launches.get(leader.role) if leader else None
        if leader and of_role and all(one.pod != leader for one in of_role):
            of_role.append(read_launch(namespace, leader, flags, turn))
    return PlannedJobs(launches, list(_meetings(launches)), ())


def _sample_of(role: PlannedRole) -> list[PlannedPod]:
    """The first and last pods, and those around the place where an index starts again."""
    pods = role.pods
    if len(pods) <= MAX_PODS_READ_IN_FULL:
        return pods
    group = role.role.group_size
    positions = {0, 1, group - 1, group, group + 1, len(pods) - 1}
    return [pods[position] for position in sorted(positions) if 0 <= position < len(pods)]


def _place_of(launch: Launch) -> Hashable:
    if leader := launch.leader:
        return leader.pod.address
    return (launch.job.host or "").lower()


def _meetings(launches: Mapping[PlannedRole, Sequence[Launch]]) -> Iterator[Meeting]:
    by_place: dict[Hashable, list[Launch]] = defaultdict(list)
    unread: list[Launch] = []
    for of_role in launches.values():
        for launch in of_role:
            if launch.job.host:
                by_place[_place_of(launch)].append(launch)
            else:
                unread.append(launch)
    alone: dict[int, list[Launch]] = defaultdict(list)
    for members in by_place.values():
        first = members[0]
        if len(members) == 1 and first.leader == first.pod:
            alone[id(first.role.document)].append(first)
            continue
        yield Meeting(members, _counts(members, launches), _may_have_more(members, unread))
    for members in alone.values():
        counts = _counts(members, launches)
        yield Meeting(members, counts, _may_have_more(members, unread), is_split=len(members) > 1)


def _counts(
    members: Sequence[Launch], launches: Mapping[PlannedRole, Sequence[Launch]]
) -> dict[PlannedRole, int]:
    positions_by_role: dict[PlannedRole, set[int]] = defaultdict(set)
    for member in members:
        positions_by_role[member.role].add(member.pod.position)
    counts = {}
    for role, positions in positions_by_role.items():
        sampled = {launch.pod.position for launch in launches[role]}
        group = role.role.group_size or len(role.pods)
        same_group = {one for one in sampled if one // group == min(positions) // group}
        if len(sampled) == len(role.pods):
            counts[role] = len(positions)
        elif positions == sampled:
            counts[role] = len(role.pods)
        elif positions == same_group and len(positions) > 1:
            counts[role] = group
        else:
            return {}
    return counts


def _may_have_more(members: Sequence[Launch], unread: Sequence[Launch]) -> bool:
    documents = {id(member.role.document) for member in members}
    return any(
        id(launch.role.document) in documents
        or launch.pod == members[0].leader
        or bool(launch.job.command.launcher or launch.unknown)
        for launch in unread
    )
