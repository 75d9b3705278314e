"""Compare the collectives that the ranks have recorded, for `why` and for `explain`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netdiag.core.text import listed
from netdiag.facts.collectives import Call, GroupRecord, Rank, RankRecord, Standing

WITNESS = "the recorded collectives"
MAX_RANKS_NAMED = 16
MAX_RANKS_QUOTED = 3
# Ranks begin one collective within this time of each other, or it times out.
LONGEST_GAP = 600.0


class _Member(NamedTuple):
    record: RankRecord
    group: GroupRecord

    @property
    def last(self) -> int:
        return max((call.number for call in self.group.calls), default=0)

    def call(self, number: int) -> Call | None:
        return next((call for call in self.group.calls if call.number == number), None)


class _Wait(NamedTuple):
    """The collective in which one group is stuck."""

    standing: Standing
    waiting_ranks: frozenset[int]


def compare_records(records: Sequence[RankRecord]) -> Standing | None:
    """How the ranks stand, or None if the records show no wait."""
    records = _of_the_latest_job(records)
    names = dict.fromkeys(group.name for record in records for group in record.groups)
    waits = [wait for name in names if (wait := _wait_in(name, records))]
    standings = [wait.standing for wait in waits]
    if astray := [standing for standing in standings if standing.state == "astray"]:
        return astray[0]
    # A rank that waits in one group comes late to another, and is not the cause.
    waiting = {rank for wait in waits for rank in wait.waiting_ranks}
    waiting_for_peers = {record.rank for record in records if record.waits_for_a_peer}
    waiting |= waiting_for_peers
    late = [standing for standing in standings if standing.state == "late"]
    for standing in late:
        if free := tuple(rank for rank in standing.ranks if rank.number not in waiting):
            return standing._replace(ranks=free)
    for state in ("missing", "level"):
        if found := [standing for standing in standings if standing.state == state]:
            return found[0]
    if late and not waiting_for_peers:
        return late[0]._replace(state="astray", instead="a collective of another group")
    return None


def astray_words(standing: Standing) -> str:
    who = listed(rank.label for rank in standing.ranks)
    return f"{who} called {standing.instead}, where the other ranks called {standing.collective}"


def _of_the_latest_job(records: Sequence[RankRecord]) -> list[RankRecord]:
    """Leave out the dumps of earlier jobs, since all of a user's jobs write to the same files."""

    def latest(record: RankRecord) -> tuple[float, int, str]:
        times = (call.began for group in record.groups for call in group.calls)
        return max(times, default=0.0), record.rank, record.path

    in_time_order = sorted(records, key=latest)
    by_rank = {r.rank: r for r in in_time_order if _is_same_job(r, in_time_order[-1])}
    return [by_rank[rank] for rank in sorted(by_rank)]


def _is_same_job(record: RankRecord, newest: RankRecord) -> bool:
    """No rank of a group gets far ahead, so the records of one job have recent calls in common."""
    newest_groups = {group.name: group for group in newest.groups if group.is_comparable}
    for group in record.groups:
        other = newest_groups.get(group.name)
        if not (group.calls and group.is_comparable and other and other.calls):
            continue
        began = {call.number: call.began for call in other.calls}
        gaps = [
            abs(call.began - began[call.number]) for call in group.calls if call.number in began
        ]
        if not gaps or min(gaps) > LONGEST_GAP:
            return False
    return True


def _members(name: str, records: Sequence[RankRecord]) -> tuple[list[_Member], list[int]]:
    """The members of the group whose place in it is known, and the ranks that have no record."""
    own = {r.rank: group for r in records for group in r.groups if group.name == name}
    ranks = {rank for group in own.values() for rank in group.members} | own.keys()
    if any(group.has_all_ranks for group in own.values()):
        ranks |= {record.rank for record in records}
        if max(ranks) < 2 * len(records):  # A gap in the numbers is a rank without a dump.
            ranks |= set(range(max(ranks)))
    members = []
    for record in records:
        group = own.get(record.rank, GroupRecord(name))
        if record.rank in ranks and (group.calls or record.is_whole):
            members.append(_Member(record, group))
    return members, sorted(ranks - {record.rank for record in records})


def _wait_in(name: str, records: Sequence[RankRecord]) -> _Wait | None:
    members, unrecorded = _members(name, records)
    if not members or not all(member.group.is_comparable for member in members):
        return None
    is_prompt = all(member.group.is_prompt for member in members)
    # In a record that lags, a collective may have finished if the rank has begun a later one.
    unfinished = [
        member.group.waits_in
        for member in members
        if member.group.waits_in and (is_prompt or member.group.waits_in == member.last)
    ]
    if is_prompt and not unfinished:
        return None
    lowest = min(member.last for member in members)
    is_even = all(member.last == lowest for member in members)
    # Without the collectives' states, the ranks are taken to wait in the first that one lacks.
    number = min(unfinished, default=lowest if is_even else lowest + 1)
    waiting = [member for member in members if member.last >= number]
    waiting_ranks = frozenset(member.record.rank for member in waiting)
    for earlier in range(max(number - 2, 1), number + 1):
        if astray := _astray_in(earlier, members):
            return _Wait(astray, waiting_ranks)
    calls = [call for member in waiting if (call := member.call(number))]
    if not calls or (is_even and not is_prompt and not unrecorded):
        return None
    standing = Standing("level", WITNESS, collective=f"{calls[0].operation} {number}")
    evidence = [_line(waiting, "began", calls[0])]
    if late := [member for member in members if member.last < number]:
        evidence += _last_calls(late)
        have_finished = all(member.group.waits_in == 0 for member in late)
        standing = standing._replace(state="late", ranks=_ranks(late), have_finished=have_finished)
    elif unrecorded:
        ranks = tuple(Rank(rank) for rank in unrecorded[:MAX_RANKS_NAMED])
        standing = standing._replace(state="missing", ranks=ranks)
    return _Wait(standing._replace(evidence=tuple(evidence)), waiting_ranks)


def _astray_in(number: int, members: list[_Member]) -> Standing | None:
    calls = [(member, call) for member in members if (call := member.call(number))]
    kinds = Counter((call.operation, call.size) for _, call in calls)
    if len(kinds) < 2:
        return None
    (usual_kind, _), *_ = kinds.most_common()
    usual = [(member, call) for member, call in calls if (call.operation, call.size) == usual_kind]
    odd = [(member, call) for member, call in calls if (call.operation, call.size) != usual_kind]
    (_, usual_call), (_, odd_call) = usual[0], odd[0]
    evidence = [_line([member for member, _ in usual], "began", usual_call)]
    evidence += [_line([member], "began", call) for member, call in odd[:MAX_RANKS_QUOTED]]
    collective = f"{usual_call.operation} {number}"
    instead = f"{odd_call.operation} {number}"
    if odd_call.operation == usual_call.operation:
        collective = f"it with {usual_call.size}"
        instead += f" with {odd_call.size}"
    ranks = _ranks([member for member, _ in odd])
    return Standing("astray", WITNESS, ranks, collective, instead, tuple(evidence))


def _ranks(members: list[_Member]) -> tuple[Rank, ...]:
    return tuple(Rank(member.record.rank) for member in members[:MAX_RANKS_NAMED])


def _last_calls(members: list[_Member]) -> Iterator[str]:
    for member in members[:MAX_RANKS_QUOTED]:
        if call := member.call(member.last):
            yield _line([member], "last began", call)
        else:
            yield f"{member.record.path}: rank {member.record.rank} has begun no collective"


def _line(members: list[_Member], verb: str, call: Call) -> str:
    numbers = listed(str(member.record.rank) for member in members)
    who = f"rank {numbers}" if len(members) == 1 else f"ranks {numbers}"
    size = f" with {call.size}" if call.size else ""
    source = f" at {call.source}" if call.source else ""
    return f"{members[0].record.path}: {who} {verb} {call.operation} {call.number}{size}{source}"
