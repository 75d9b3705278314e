"""The edits that give each pod of a job a rank of its own."""

from typing import NamedTuple

from netdiag.checks.manifests import remedies
from netdiag.core import values
from netdiag.engine.manifests.edits import Edit
from netdiag.facts.planned_jobs import Launch, Meeting

INDEX_VARIABLE = "POD_INDEX"


class Index(NamedTuple):
    """A variable that has another number in each pod of the job."""

    variable: str
    # These edits set the variable.
    edits: list[Edit]

    def reference_in(self, launch: Launch) -> str:
        # The kubelet expands nothing in a ConfigMap's script, and there a shell does.
        is_in_a_config_map = launch.field_of(None).path[:1] == ("data",)
        return f"${self.variable}" if is_in_a_config_map else f"$({self.variable})"


def index_of(meeting: Meeting) -> Index | None:
    launch = meeting.launches[0]
    role = launch.role.role
    written = (one.locate(values.RANK) for one in meeting.one_of_each_role)
    # The value of a variable can use only the variables that stand before it.
    if role.variables_come_first or not any(one and one.variable for one in written):
        for name in launch.pod.replica.variables:
            numbers = {one.pod.replica.variables.get(name, "") for one in meeting.launches}
            fit = all(one.isdecimal() and int(one) < meeting.pod_count for one in numbers)
            if fit and len(numbers) == len(meeting.launches):
                return Index(name, [])
    has_one_range = role.group_size in (0, 1, meeting.pod_count)
    if len(meeting.roles) > 1 or not role.index_path or not has_one_range:
        return None
    edit = remedies.new_variable(launch, INDEX_VARIABLE, path=role.index_path)
    return Index(INDEX_VARIABLE, [edit])


def rank_edits(meeting: Meeting) -> list[Edit]:
    index = index_of(meeting)
    if index is None:
        return _numbered_one_by_one(meeting)
    edits: list[Edit] = []
    for launch in meeting.one_of_each_role:
        reference = index.reference_in(launch)
        if written := launch.locate(values.RANK):
            edits += filter(None, [written.excerpt.edit_to(reference, where_used=True)])
        else:
            edits += remedies.added_flags(launch, {values.RANK: reference})
    return [*edits, *index.edits] if edits else []


def _numbered_one_by_one(meeting: Meeting) -> list[Edit]:
    if set(meeting.counts.values()) != {1}:
        return []
    edits = []
    leader_first = sorted(meeting.launches, key=lambda launch: launch.leader != launch.pod)
    for rank, launch in enumerate(leader_first):
        if launch.job.rank != rank:
            edits += remedies.edits_of_value([launch], values.RANK, rank)
    return edits
