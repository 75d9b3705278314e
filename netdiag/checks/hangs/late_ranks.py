"""Hangs in a collective: which rank is late or has strayed, and which only waits?"""

from collections import Counter
from collections.abc import Iterator, Sequence

from netdiag.checks.hangs import kinds
from netdiag.checks.hangs.hung_job import Explanation, HungJob, Part, lateness, span
from netdiag.checks.hangs.records import astray_words, compare_records
from netdiag.core import causes, fixes
from netdiag.core.findings import Severity
from netdiag.core.text import listed
from netdiag.engine.resolution.ranges import named
from netdiag.facts.collectives import Rank, Standing
from netdiag.facts.views import SHORTEST_SILENCE, JobProcess
from netdiag.integrations.frameworks.catalog import framework
from netdiag.integrations.schedulers.catalog import user_prefix

# A rank queues a collective well before its GPU comes to it, so a shorter wait may be a long step.
SECONDS_OF_A_LONG_STEP = 60.0
# Each key is a part of the name of a kernel function in which a thread sleeps.
WAIT_WORDS = {"futex": "blocked", "nanosleep": "sleeping", "poll": "polling", "select": "polling"}

Workers = list[tuple[Part, JobProcess]]


def standings_of(job: HungJob) -> list[Standing]:
    """The job's own accounts. The records come first, since they have the lines of source."""
    recorded = compare_records([record for part in job.parts for record in part.job.records])
    # A rank without a record may only be on a node that netdiag has not looked at.
    standings = [recorded] if recorded and recorded.state != "missing" else []
    standings += [part.job.standing for part in job.parts if part.job.standing]
    return [s._replace(ranks=tuple(_located(job, rank) for rank in s.ranks)) for s in standings]


def _worker_of(job: HungJob, rank: Rank) -> tuple[Part, JobProcess] | None:
    for part, member in job.workers:
        if rank.pid:
            is_the_same = member.pid == rank.pid and rank.address in part.node.addresses
        else:
            is_the_same = member.rank == rank.number
        if is_the_same:
            return part, member
    return None


def _located(job: HungJob, rank: Rank) -> Rank:
    """The rank with its host and process id, as far as the views show them."""
    if found := _worker_of(job, rank):
        part, member = found
        number = rank.number if member.rank is None else member.rank
        return Rank(number, rank.address, member.pid, part.node.hostname)
    return rank._replace(host=job.name_at(rank.address))


def _ranks_of(workers: Workers) -> list[Rank]:
    return [Rank(member.rank, pid=member.pid, host=part.node.hostname) for part, member in workers]


def hosts_of(ranks: Sequence[Rank]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (rank.host or rank.address for rank in ranks))))


def _stack_fix(job: HungJob, rank: Rank) -> str:
    if not rank.pid:
        return job.next_look(
            f"To find the host and process of {rank.label}:",
            fixes.step(f"No host that answered runs {rank.label}, so read its log."),
        )
    where = rank.host or rank.address
    dump = ("py-spy", "dump", "--pid", rank.pid)
    if rank.host and (prefix := user_prefix(job.owner, rank.host)):
        advice = f"See what it is doing on {where} (`pip install py-spy` if you lack it):"
        return fixes.alternative(advice, fixes.command(*prefix, *dump))
    advice = f"On {where}, see what it is doing (`pip install py-spy` if you lack it):"
    return fixes.alternative(advice, fixes.command(*dump))


def _severity(job: HungJob) -> Severity:
    if any(part.job.is_progressing for part in job.parts):
        return "info"
    return lateness(job.parts[0].job._replace(patience=None), job.seconds_silent)


def _is_wait_timed(job: HungJob) -> bool:
    """Whether it is known when the wait began. Under RDMA, only a watcher has seen that."""
    if any(part.job.rdma for part in job.parts):
        return job.seconds_silent >= SECONDS_OF_A_LONG_STEP
    return all(part.job.peers for part in job.parts) and job.seconds_silent >= 1


def _late(
    job: HungJob, ranks: Sequence[Rank], collective: str, evidence: Sequence[str], *, is_sure: bool
) -> Explanation:
    is_late, has_not = ("is", "it has") if len(ranks) == 1 else ("are", "they have")
    waited = f"have waited {span(job.seconds_silent)}" if _is_wait_timed(job) else "wait"
    network = "The network is working"
    if not is_sure:
        network = "A dead link can hold a rank up too, so look at its stack"
    finding = kinds.OUTSIDE.found(
        _severity(job),
        f"{listed(rank.label for rank in ranks)} {is_late} late: the other ranks {waited} in "
        f"{collective}, which {has_not} not begun. {network}",
        evidence,
        _stack_fix(job, ranks[0]),
    )
    cause = None if is_sure else causes.COLLECTIVE_TIMEOUT
    return Explanation(finding, hosts=hosts_of(ranks), exact_cause=cause, is_a_wait=True)


def check_astray(job: HungJob) -> Iterator[Explanation]:
    for standing in standings_of(job):
        if standing.state == "astray" and standing.ranks:
            finding = kinds.ASTRAY.found(
                "error",
                f"{astray_words(standing)}. The network is not the cause",
                standing.evidence,
                _stack_fix(job, standing.ranks[0]),
            )
            yield Explanation(finding, hosts=hosts_of(standing.ranks), is_a_wait=True)


def check_late(job: HungJob) -> Iterator[Explanation]:
    """Name the ranks that the job's own account shows to be late."""
    standings = standings_of(job)
    if any(standing.state == "advancing" for standing in standings):
        return
    for standing in standings:
        if standing.state != "late" or standing.has_error:
            continue
        # A rank that waits in a collective may just have queued fewer ahead than the others.
        late = [rank for rank in standing.ranks if not _is_seen_waiting(job, rank)]
        if not late:
            continue
        # A rank whose data link has died is stuck in the collective before, and so looks late too.
        # With only one link, the job's own answer has shown that it works.
        has_one_link = not any(part.job.rdma or part.job.has_data_links for part in job.parts)
        are_outside = standing.have_finished or all(_is_seen_outside(job, rank) for rank in late)
        is_sure = has_one_link or are_outside
        evidence = [*standing.evidence, *_state_lines(job, late[0])]
        yield _late(job, late, standing.collective, evidence, is_sure=is_sure)


def _state_lines(job: HungJob, rank: Rank) -> list[str]:
    found = _worker_of(job, rank)
    if found is None or not (state := _state_of(found[1])):
        return []
    if state == found[1].waits_in:
        return [f"{rank.label} waits in the kernel's {state}"]
    return [f"{rank.label} is {state}"]


def _is_seen_waiting(job: HungJob, rank: Rank) -> bool:
    found = _worker_of(job, rank)
    return found is not None and found[1].in_collective == "yes"


def _is_seen_outside(job: HungJob, rank: Rank) -> bool:
    found = _worker_of(job, rank)
    return found is not None and found[1].in_collective == "no" and _stands_out(*found)


def check_not_polling(job: HungJob) -> Iterator[Explanation]:
    """Name the ranks that are outside a collective, where the framework polls inside one."""
    if not all(part.job.is_silent or part.job.is_progressing for part in job.parts):
        return
    if job.seconds_silent < SHORTEST_SILENCE:
        return
    waiting = [m for _, m in job.workers if m.in_collective in ("yes", "setting-up")]
    late = [(p, m) for p, m in job.workers if m.in_collective == "no" and _stands_out(p, m)]
    if not waiting:
        # Data that a peer has sent shows that the peer has begun the collective.
        late = [(part, member) for part, member in late if member.has_unread_data]
    if not late:
        return
    part, member = late[0]
    evidence = [f"{job.who(part, member)} is {_state_of(member) or 'idle'}, outside any collective"]
    if member.has_unread_data:
        evidence.append("data from the other ranks has reached it, and waits unread")
    if waiting:
        evidence.append("the ranks that wait each have a thread that polls the network")
    yield _late(job, _ranks_of(late), "a collective", evidence, is_sure=True)


def _stands_out(part: Part, member: JobProcess) -> bool:
    """Whether a rank that does not poll must be outside the collective.

    Among several ranks on one host, only those that talk to other hosts poll the network.
    """
    others = [m for m in part.job.members if m.role == "worker" and m.pid != member.pid]
    if member.has_unread_data or not others:
        return True
    # A rank that waits for its GPU spins.
    busy = sum(other.activity == "busy" for other in others)
    return member.activity == "idle" and 2 * busy > len(others)


def _state_of(member: JobProcess) -> str:
    """A word for what the process does, or else its kernel function. It is empty if unknown."""
    if member.activity == "busy":
        return "computing"
    for function_name, word in WAIT_WORDS.items():
        if function_name in member.waits_in:
            return word
    return member.waits_in


def check_outsiders(job: HungJob) -> Iterator[Explanation]:
    """Name the ranks that do something else than most, where no observer says more."""
    workers = job.workers
    silence = job.seconds_silent
    if len(job.parts) < 2 or silence < SHORTEST_SILENCE or any(p.job.observed for p in job.parts):
        return
    count_by_state = Counter(_state_of(member) for _, member in workers)
    if len(count_by_state) < 2 or "" in count_by_state:
        return
    # Gloo blocks in a collective. MPI spins in one, which looks like computing.
    if 2 * count_by_state["blocked"] >= len(workers):
        usual_state = "blocked"
    elif 2 * count_by_state["computing"] >= len(workers):
        usual_state = "computing"
    else:
        return
    outsiders = [(p, m) for p, m in workers if _state_of(m) != usual_state]
    part, member = outsiders[0]
    ranks = _ranks_of(outsiders)
    finding = kinds.OUTSIDE.found(
        _severity(job),
        f"the other ranks seem to wait for {listed(job.who(p, m) for p, m in outsiders)}, which is "
        "not in the collective, so the network is probably not the cause",
        [
            f"no data has moved for {span(silence)}",
            f"{job.who(part, member)} is {_state_of(member)}, and the others are {usual_state}",
        ],
        _stack_fix(job, ranks[0]),
    )
    yield Explanation(finding, hosts=hosts_of(ranks), is_a_wait=True)


def check_setting_up(job: HungJob) -> Iterator[Explanation]:
    waiting = [
        (p, m) for p, m in job.workers if m.in_collective == "setting-up" and p.job.is_silent
    ]
    if not waiting:
        return
    part, member = waiting[0]
    absent = tuple(node.hostname for node in job.nodes if not node.jobs)
    evidence = [f"it spins inside {framework(part.job.observed).title}, and no data moves"]
    if absent:
        evidence.append(f"no part of the job runs on {named(absent)}")
    advice = "A peer is late, has another version, or cannot get through. To see all nodes' sides:"
    finding = kinds.WAITING.found(
        _severity(job),
        f"{job.who(part, member)} has waited {span(part.job.seconds_silent)} for "
        f"{named(absent) or 'its peers'} to connect",
        evidence,
        job.next_look(advice, fixes.step("Read the logs of the ranks that have not connected.")),
    )
    yield Explanation(finding, hosts=absent, is_a_wait=True)


def check_waiting(job: HungJob) -> Iterator[Explanation]:
    """Report a wait in a collective for which no other check has found the reason."""
    waiting = [(p, m) for p, m in job.workers if m.in_collective == "yes" and p.job.is_silent]
    if not waiting or any(part.job.is_moving_data for part in job.parts):
        return
    part, member = waiting[0]
    level = [standing for standing in standings_of(job) if standing.state == "level"]
    evidence = ["one of its threads polls the network, which it does only during a collective"]
    evidence += [line for standing in level for line in standing.evidence]
    if any(p.job.standing and p.job.standing.state == "level" for p in job.parts):
        open_question = (
            "No rank is behind in the count, so the network may have lost data, or a rank may be "
            "late for a send or a receive"
        )
    elif len(job.parts) > 1:
        open_question = "No node shows a late rank or a stuck connection"
    else:
        open_question = "This node cannot see whether a rank is late or the network has failed"
    waited = f"has waited {span(job.seconds_silent)}" if _is_wait_timed(job) else "waits"
    finding = kinds.IN_COLLECTIVE.found(
        _severity(job),
        f"{job.who(part, member)} {waited} in a collective, and no data moves. {open_question}",
        evidence,
        job.next_look(
            "To see all nodes' sides:",
            _stack_fix(job, Rank(member.rank, pid=member.pid, host=part.node.hostname)),
        ),
    )
    cause = None if job.seconds_silent >= SECONDS_OF_A_LONG_STEP else causes.NONE
    yield Explanation(finding, exact_cause=cause, is_a_wait=True)


def blocked_words(job: HungJob) -> str:
    """What a watcher can say of a job whose ranks block in a collective, or "" if none does."""
    for part, member in job.workers:
        is_blocked = _state_of(member) == "blocked" and not part.job.observed
        if not (is_blocked and part.job.is_silent and part.job.has_met):
            continue
        others = [(p, m) for p, m in job.workers if _state_of(m) != "blocked"]
        peers = listed(peer.label for peer in part.job.peer_hosts) or "another node"
        whom = listed(m.label for _, m in others) or f"a rank on {peers}"
        return (
            f"No data has moved for {span(job.seconds_silent)}. {member.label.capitalize()} is "
            f"blocked, as in a collective, and seems to wait for {whom}."
        )
    return ""
