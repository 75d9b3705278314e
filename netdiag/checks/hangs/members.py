"""Hangs in which the network works: a process cannot run, has not come, or is elsewhere."""

from collections.abc import Iterator

from netdiag.checks.hangs import kinds
from netdiag.checks.hangs.hung_job import (
    SECONDS_UNTIL_OVERDUE,
    Explanation,
    HungJob,
    Part,
    lateness,
    waiting,
)
from netdiag.checks.nodes.roster import TWO_LEADERS
from netdiag.core import causes, fixes
from netdiag.core.findings import Severity
from netdiag.core.text import counted, listed
from netdiag.engine.resolution.ranges import named
from netdiag.facts.views import Gathering, JobProcess, JobView

HALTED = {
    "stopped": "is stopped by a signal or a debugger",
    "frozen": "is frozen with its container or cgroup",
    "uninterruptible": "waits inside the kernel, most likely on a disk or a file server",
}


def halted_members(job: HungJob) -> list[tuple[Part, JobProcess]]:
    """The processes that cannot run. Those that hold the job up come first, workers foremost."""

    def order(pair: tuple[Part, JobProcess]) -> tuple[bool, bool]:
        part, member = pair
        return not _holds_up(part.job, member), member.role != "worker"

    halted = [(p, m) for p in job.parts for m in p.job.members if m.activity in HALTED]
    return sorted(halted, key=order)


def _hostnames(members: list[tuple[Part, JobProcess]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part.node.hostname for part, _ in members))


def _holds_up(job: JobView, member: JobProcess) -> bool:
    if job.is_progressing or not member.is_needed:
        return False
    if member.activity == "uninterruptible":  # A slow fsync looks the same, until it is overdue.
        return member.waited is None or member.waited >= SECONDS_UNTIL_OVERDUE
    # The other ranks may spin while they wait for a worker, but not for a launcher or a child.
    return member.role == "worker" or not job.is_active


def check_halted(job: HungJob) -> Iterator[Explanation]:
    halted = halted_members(job)
    if not halted:
        return
    evidence = [_halted_evidence(part, member) for part, member in halted]
    part, member = halted[0]
    claim = f"{job.who(part, member)} {HALTED[member.activity]}"
    repair = _halted_fix(part, member)
    if _may_be_suspended(job):
        repair = fixes.step(
            f"{job.owner.scheduler} may have suspended the job, and given its nodes to another. "
            "So before you let the process continue, ask:",
            fixes.command("netdiag", "why", "--job", job.owner.id),
        )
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
    holding_up = [(p, m) for p, m in halted if _holds_up(p.job, m)]
    yield Explanation(finding, hosts=_hostnames(holding_up))


def _may_be_suspended(job: HungJob) -> bool:
    if job.is_known_to_run or not job.owner.id:
        return False
    members = (member for part in job.parts for member in part.job.members)
    return all(member.activity in ("stopped", "frozen") for member in members)


def _halted_evidence(part: Part, member: JobProcess) -> str:
    line = f"on {part.node.hostname}, process {member.pid} is {member.activity}"
    if member.waits_in and member.activity == "uninterruptible":
        line += f" in {member.waits_in}"
    if member.unread_bytes:
        line += f", with {counted(member.unread_bytes, 'byte')} unread"
    return line


def _halted_fix(part: Part, member: JobProcess) -> str:
    where = f"On {part.node.hostname},"
    if member.activity == "stopped":
        return fixes.step(f"{where} let it continue:", f"kill -CONT {member.pid}")
    if member.activity == "frozen":
        return fixes.step("Resume it, for example with `docker unpause` or `scontrol resume`.")
    return fixes.step(f"{where} see which files it has open:", f"ls -l /proc/{member.pid}/fd")


def _lateness(job: HungJob, part: Part, member: JobProcess) -> Severity:
    """The severity of the member's wait. A rank that still works is late for a good reason."""
    if any(other.job.is_progressing for other in job.parts):
        return "info"
    if any(other.role == "worker" and other.activity == "busy" for other in part.job.members):
        return "info"
    return lateness(part.job, member.seconds_waiting)


def check_gathering(job: HungJob) -> Iterator[Explanation]:
    gatherings = [(part, part.job.gathering) for part in job.parts if part.job.gathering]
    if not gatherings:
        return
    servers = tuple(part.node.hostname for part, gathering in gatherings if gathering.is_server)
    if len(set(servers)) > 1:
        first_part, _ = gatherings[0]
        finding = TWO_LEADERS.found(
            "error",
            f"{named(servers)} have each started a server, and each waits there for the others",
            [f"each takes {first_part.job.endpoint} for itself"],
            fixes.step("Give every node the same endpoint, and one that names a single host."),
        )
        yield Explanation(finding, hosts=servers)
        return
    part, gathering = max(gatherings, key=_how_well_informed)
    missing = gathering.missing or tuple(node.hostname for node in job.nodes if not node.jobs)
    evidence = [f"the nodes meet at {part.job.endpoint}"]
    if gathering.arrived is None:
        whom = "the other nodes"
        count = ""
        evidence.append("only the master can count who has joined")
    else:
        whom = named(missing, 8) or counted(gathering.expected - gathering.arrived, "more node")
        count = f": {gathering.arrived} of {gathering.expected} nodes have joined"
        evidence.append(f"these have joined: {named(gathering.names, 8)}")
    idle_hosts = [node.hostname for node in job.nodes if not (node.jobs or node.unreached)]
    if idle_hosts:
        evidence.append(f"no part of the job runs on {named(idle_hosts)}")
    subject = "the job's preflight" if part.job.is_preflight else "the job"
    finding = kinds.WAITING.found(
        _lateness(job, part, gathering.member),
        f"{subject} {waiting(gathering.member)} for {whom}{count}",
        evidence,
        job.next_look(
            "This node cannot see why the others are missing. To look at all of the job's hosts:",
            fixes.step(
                "Check that the job's command was started on every node, and with the right "
                "number of nodes. Then read the logs of those that are missing."
            ),
        ),
    )
    yield Explanation(finding, hosts=missing)


def _how_well_informed(pair: tuple[Part, Gathering]) -> tuple[bool, int]:
    """A sort key that is highest for the server, and next for the node that counts most nodes."""
    _, gathering = pair
    return gathering.is_server, gathering.arrived or 0


def check_connecting(job: HungJob) -> Iterator[Explanation]:
    workers = job.workers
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
        job.next_look(
            "A peer is late, or cannot get through. To see all nodes' sides:",
            fixes.step("No node shows a stuck connection, so read the logs of the late ranks."),
        ),
    )
    yield Explanation(finding, hosts=_hostnames(late))
