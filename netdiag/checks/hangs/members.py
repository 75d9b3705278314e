"""Hangs in which the network works: a process cannot run, has not come, or is elsewhere."""

from collections import Counter
from collections.abc import Iterator

from netdiag.checks.hangs import kinds
from netdiag.checks.hangs.hung_job import (
    SECONDS_UNTIL_OVERDUE,
    Explanation,
    HungJob,
    Part,
    lateness,
    span,
    waiting,
)
from netdiag.checks.nodes.roster import TWO_LEADERS
from netdiag.core import causes, fixes
from netdiag.core.findings import Severity
from netdiag.core.text import counted, listed
from netdiag.engine.resolution.ranges import named
from netdiag.facts.views import JobProcess, JobView

HALTED = {
    "stopped": "is stopped by a signal or a debugger",
    "frozen": "is frozen with its container or cgroup",
    "uninterruptible": "waits inside the kernel, most likely on a disk or a file server",
}
SHORTEST_SILENCE = 3.0


def halted_members(job: HungJob) -> list[tuple[Part, JobProcess]]:
    """Those that hold the job up come first, and among them the workers."""
    halted = [(p, m) for p in job.parts for m in p.job.members if m.activity in HALTED]
    return sorted(
        halted, key=lambda one: (not _holds_up(one[0].job, one[1]), one[1].role != "worker")
    )


def _holds_up(job: JobView, member: JobProcess) -> bool:
    if job.is_progressing or not member.is_needed:
        return False
    if member.activity == "uninterruptible":  # A slow fsync looks the same, until it is overdue.
        return member.waited is None or member.waited >= SECONDS_UNTIL_OVERDUE
    # The other ranks may spin while they wait for a worker, but not for a launcher or a child.
    return member.role == "worker" or not job.is_active


def check_halted(job: HungJob) -> Iterator[Explanation]:
    if not (halted := halted_members(job)):
        return
    part, member = halted[0]
    evidence = [
        f"on {p.node.hostname}, process {m.pid} is {m.activity}"
        + f" in {m.waits_in}" * bool(m.waits_in and m.activity == "uninterruptible")
        + f", with {counted(m.unread_bytes, 'byte')} unread" * bool(m.unread_bytes)
        for p, m in halted
    ]
    where = f"On {part.node.hostname},"
    repairs = {
        "stopped": fixes.step(f"{where} let it continue:", f"kill -CONT {member.pid}"),
        "frozen": fixes.step("Resume it, for example with `docker unpause` or `scontrol resume`."),
        "uninterruptible": fixes.step(
            f"{where} see which files it has open:", f"ls -l /proc/{member.pid}/fd"
        ),
    }
    claim, repair = f"{job.who(part, member)} {HALTED[member.activity]}", repairs[member.activity]
    if not _holds_up(part.job, member):
        summary = f"{claim}, but nothing shows that the job is stuck on it"
        yield Explanation(
            kinds.STOPPED.found("info", summary, evidence, repair), exact_cause=causes.NONE
        )
        return
    finding = kinds.STOPPED.found(
        "warning" if member.activity == "uninterruptible" else "error",
        f"{claim}, so the job waits for it",
        evidence,
        repair,
    )
    hosts = (p.node.hostname for p, m in halted if _holds_up(p.job, m))
    yield Explanation(finding, tuple(dict.fromkeys(hosts)))


def _lateness(job: HungJob, part: Part, member: JobProcess) -> Severity:
    """A rank that is still at work is late for a good reason."""
    if any(one.job.is_progressing for one in job.parts):
        return "info"
    if any(one.role == "worker" and one.activity == "busy" for one in part.job.members):
        return "info"
    return lateness(part.job, member.seconds_waiting)


def check_gathering(job: HungJob) -> Iterator[Explanation]:
    gatherings = [(part, part.job.gathering) for part in job.parts if part.job.gathering]
    if not gatherings:
        return
    servers = tuple(part.node.hostname for part, found in gatherings if found.is_server)
    if len(set(servers)) > 1:
        finding = TWO_LEADERS.found(
            "error",
            f"{named(servers)} have each started a server, and each waits there for the others",
            [f"each takes {gatherings[0][0].job.endpoint} for itself"],
            fixes.step("Give every node the same endpoint, and one that names a single host."),
        )
        yield Explanation(finding, servers)
        return
    part, found = max(gatherings, key=lambda pair: (pair[1].is_server, pair[1].arrived or 0))
    missing = found.missing or tuple(node.hostname for node in job.nodes if not node.jobs)
    evidence = [f"the nodes meet at {part.job.endpoint}"]
    if found.arrived is None:
        whom, count = "the other nodes", ""
        evidence.append("only the master can count who has joined, so run `netdiag why` there")
    else:
        whom = named(missing, 8) or counted(found.expected - found.arrived, "more node")
        count = f": {found.arrived} of {found.expected} nodes have joined"
        evidence.append(f"these have joined: {named(found.names, 8)}")
    finding = kinds.WAITING.found(
        _lateness(job, part, found.member),
        f"the job {waiting(found.member)} for {whom}{count}",
        evidence,
        fixes.alternative(
            "This node cannot see why the others are missing. If they have been started, run "
            "`netdiag why` on one of them, or look at all of the job's hosts from here:",
            "netdiag why --hosts HOSTS",
        ),
    )
    yield Explanation(finding, missing)


def check_connecting(job: HungJob) -> Iterator[Explanation]:
    workers = [(p, m) for p in job.parts for m in p.job.members if m.role == "worker"]
    connecting = [(p, m) for p, m in workers if m.is_connecting and m.activity == "idle"]
    if not connecting:
        return
    part, member = connecting[0]
    # Once one worker has all its connections, every worker has begun to connect.
    late = [(p, m) for p, m in workers if not m.is_connecting and not p.job.peers]
    whom = listed(job.who(p, m) for p, m in late) or "its peers"
    finding = kinds.WAITING.found(
        _lateness(job, part, member),
        f"{job.who(part, member)} {waiting(member)} for {whom} to connect",
        [f"it is still setting up, and is connected to {counted(part.job.peers, 'other node')}"],
        fixes.alternative(
            "A peer is late, or cannot get through. To see all nodes' sides:",
            "netdiag why --hosts HOSTS",
        ),
    )
    yield Explanation(finding, tuple({p.node.hostname: 0 for p, _ in late}))


def _way_of_waiting(member: JobProcess) -> str:
    if member.activity == "busy":
        return "computing"
    ways = {"futex": "blocked", "nanosleep": "sleeping", "poll": "polling", "select": "polling"}
    return next((way for word, way in ways.items() if word in member.waits_in), member.waits_in)


def check_outsiders(job: HungJob) -> Iterator[Explanation]:
    workers = [(p, m) for p in job.parts for m in p.job.members if m.role == "worker"]
    silence = min(part.job.seconds_silent for part in job.parts)
    ways = Counter(_way_of_waiting(member) for _, member in workers)
    if len(job.parts) < 2 or silence < SHORTEST_SILENCE or len(ways) < 2 or "" in ways:
        return
    # Gloo blocks in a collective. NCCL and MPI spin in one, which looks like computing.
    usual = next((way for way in ("blocked", "computing") if 2 * ways[way] >= len(workers)), None)
    if usual is None:
        return
    odd = [(p, m) for p, m in workers if _way_of_waiting(m) != usual]
    part, member = odd[0]
    finding = kinds.OUTSIDE.found(
        "info" if part.job.is_progressing else lateness(part.job._replace(patience=None), silence),
        f"the other ranks seem to wait for {listed(job.who(p, m) for p, m in odd)}, which is not "
        "in the collective, so the network is probably not the cause",
        [
            f"no data has moved for {span(silence)}",
            f"{job.who(part, member)} is {_way_of_waiting(member)}, and the others are {usual}",
        ],
        fixes.alternative(
            f"On {part.node.hostname}, see what it is doing:", f"py-spy dump --pid {member.pid}"
        ),
    )
    yield Explanation(finding, tuple({p.node.hostname: 0 for p, _ in odd}))
