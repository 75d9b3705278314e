"""The leader's decisions, as a state machine without I/O.

    GATHERING -> CLOSING -> DESCRIBING -> DIALLING <-> PAUSED   until `DialRounds` is settled
        ^                                  |    ^
        |                                  |   REPAIRING        once, under --fix
        |                                  v
        |                              RELEASING -> DONE        until each member has the verdict
        +-- when a node that was being tested leaves

Events are method calls that take the time. What to do is left in `actions`. A verdict fails the job
only on confirmed evidence; every doubt gives one that says what was not checked.
"""

from enum import Enum, auto
from typing import NamedTuple

from netdiag.checks.names.facts import is_name_of_a_pod
from netdiag.checks.nodes.compare import compare, has_fault, is_worth_repairing
from netdiag.checks.nodes.roster import (
    MISSING,
    check_roster,
    describe_missing_nodes,
    is_outvoted,
    why_nodes_may_never_come,
)
from netdiag.commands.peer_tests.exchange_plan import plan_exchanges
from netdiag.commands.peer_tests.plan import meeting_address, plan_dials, plan_repairs
from netdiag.commands.peer_tests.requests import LOOKUP_SECONDS
from netdiag.commands.peer_tests.rounds import DialRounds
from netdiag.commands.preflight import messages, timing
from netdiag.commands.preflight.meeting_config import MeetingConfig
from netdiag.commands.preflight.members import Member, Members
from netdiag.commands.preflight.messages import CommandId, ToLeader, ToMember
from netdiag.commands.preflight.verdict import PreflightVerdict, verdict_of
from netdiag.core.findings import NotRun
from netdiag.core.limits import MAX_SECONDS
from netdiag.facts.node_facts import MASTER, Dial, MeetingRecord, NodeFacts, names
from netdiag.integrations.frameworks.catalog import announces_name

MAX_STRANGERS_NOTED = 4
# The tests start again at most this often because the nodes have changed.
MAX_RESTARTS = 5
# A node gets this long to look itself up, and for its answer to arrive.
SECONDS_TO_DESCRIBE = 2 * LOOKUP_SECONDS + timing.OUTAGE_SECONDS


class MeetingPhase(Enum):
    GATHERING = auto()
    CLOSING = auto()  # The leader's own node may still come in, by loopback.
    DESCRIBING = auto()  # A node describes itself after it has joined, since lookups may be slow.
    DIALLING = auto()
    PAUSED = auto()
    REPAIRING = auto()
    RELEASING = auto()
    DONE = auto()


class SendMessage(NamedTuple):
    links: tuple[int, ...]
    message: ToMember


class StopListening(NamedTuple):
    """This action comes before any verdict is sent, since the job needs the port."""


class LeaderState:
    def __init__(
        self,
        config: MeetingConfig,
        own_id: str,
        own_command: CommandId,
        now: float,
        deadline: float,
    ) -> None:
        self.phase = MeetingPhase.GATHERING
        self.actions: list[SendMessage | StopListening] = []
        self.members = Members(config, own_id, own_command)
        self.record: MeetingRecord | None = None
        self.verdict: PreflightVerdict | None = None
        self.rivals: list[str] = []
        self.config = config
        self._began = now
        self._deadline = deadline
        self._phase_ends = deadline
        self._next_note = now + timing.GRACE_SECONDS
        self._last_arrival = now
        # For the name of each node that has left, this says whether it left during the tests.
        self._departed: dict[str, bool] = {}
        self._strangers: dict[str, None] = {}
        self._gone_hosts: set[str] = set()
        self._other_version: str | None = None
        self._tested: list[Member] = []
        self._positions: dict[int, int] = {}  # This maps a link to its position in `_tested`.
        self._rounds = DialRounds((), ())
        self._awaited: set[int] = set()  # These links owe an answer in this phase.
        self._round = 0
        self._restarts = 0
        self._has_repaired = False
        self._has_changed = False

    def joined(self, link: int, join: messages.Join, now: float) -> None:
        if self.verdict:
            return
        if earlier := self.members.earlier_connection_of(join.node):
            self.left(earlier.link, now)
        member = Member(link, join.node, join.command, now + min(join.seconds_left, MAX_SECONDS))
        if stale := self.members.stale_attempt(member):
            self._send([stale], messages.Superseded())
            if stale is member:
                return
            self.left(stale.link, now)
        self.members.add(member)
        self._departed.pop(member.node.name, None)
        self._last_arrival = now
        # Choosing among the members for each arrival would cost N x N, so this only counts them.
        may_be_complete = len(self.members.by_link) >= self.config.max_nodes
        if self.verdict:
            # A call of `left` above has caused one restart too many.
            self._send([member], messages.Decided(self.verdict))
        elif self.phase is MeetingPhase.CLOSING and member.node.leads:
            self._start_tests(now)
        elif self.phase is MeetingPhase.GATHERING and may_be_complete:
            self._review(now)
        elif 0 < len(self._tested) < self.config.max_nodes and member in self.members.chosen():
            self._gather_again(now)

    def received(self, link: int, message: ToLeader, now: float) -> None:
        member = self.members.by_link.get(link)
        if member is None or self.verdict:
            return
        match message:
            case messages.Crashed(error):
                self._decide(now, f"netdiag failed on {member.node.name}: {error}")
            case messages.Described(node) if not member.is_described:
                member.describe(node)
                self._awaited.discard(link)
                if self.phase is MeetingPhase.DESCRIBING and not self._awaited:
                    self._start_tests(now)
            case messages.Dialled(self._round, results) if (
                self.phase is MeetingPhase.DIALLING and link in self._awaited
            ):
                if self._rounds.note(self._positions[link], results):
                    self._awaited.remove(link)
                    if not self._awaited:
                        self._end_round(now)
            case messages.Repaired(self._round) if (
                self.phase is MeetingPhase.REPAIRING and link in self._awaited
            ):
                self._note_repair(member, message, now)

    def left(self, link: int, now: float) -> None:
        member = self.members.by_link.get(link)
        if member is None:
            return
        self.members.remove(member)
        if self.verdict:
            if not self.members.by_link:
                self.phase = MeetingPhase.DONE
            return
        was_tested = member in self._tested
        self._departed[member.node.name] = was_tested
        if was_tested:
            if not self.config.is_jobs_port and self.config.has_command:
                # The node may have started its job, which would not show on this port.
                self._deadline = min(self._deadline, now + timing.OUTAGE_SECONDS)
            self._gather_again(now)

    def saw_job_connect(self, who: str, now: float) -> None:
        """End the checks, since the job's own client is at the port, and will not wait long."""
        if not self.verdict and self.config.has_command:
            self._decide(now, f"{who} has already started the job, without these checks")

    def held_off_a_client(self, now: float) -> None:
        """End the checks, since the client soon tries again, and must find the job's own server."""
        if not self.verdict and self.config.has_command:
            self._decide(now, "something, maybe a worker without preflight, is trying to connect")

    def saw_other_version(self, who: str, now: float) -> None:
        self._other_version = who
        self._last_arrival = now

    def turned_away(self, stranger: str) -> None:
        if len(self._strangers) < MAX_STRANGERS_NOTED:
            self._strangers[stranger] = None

    def scouted(self, host: str, *, is_rival: bool, is_gone: bool) -> None:
        if is_rival and host not in self.rivals:
            self.rivals.append(host)
        if is_gone:
            self._gone_hosts.add(host)
        else:
            self._gone_hosts.discard(host)

    def tick(self, now: float) -> None:
        if self.phase is MeetingPhase.GATHERING:
            self._review(now)
        elif now < self._phase_ends:
            if self.phase is MeetingPhase.RELEASING:
                self._send(list(self.members.by_link.values()), messages.Ping())
            elif self.phase is MeetingPhase.DESCRIBING and now >= self._next_note:
                self._say_waiting(f"{self._awaited_names()}, whose own lookups are slow", now)
        elif self.phase is MeetingPhase.CLOSING:
            self._start_tests(now)
        elif self.phase is MeetingPhase.PAUSED:
            self._start_round(now)
        elif self.phase is MeetingPhase.RELEASING:
            self.phase = MeetingPhase.DONE
        elif self.phase is not MeetingPhase.DONE:
            check = f"the tests from {self._awaited_names()}"
            self._decide(now, gap=NotRun(check, "no results came back", needed=True))

    def _enter(self, phase: MeetingPhase, *, until: float) -> None:
        self.phase = phase
        self._phase_ends = until

    def _awaited_names(self) -> str:
        return names(self.members.by_link[link].node for link in self._awaited)

    def _review(self, now: float) -> None:
        """End the gathering if it is time, or else tell the members who is still missing."""
        min_nodes = self.config.min_nodes
        chosen = self.members.chosen()
        record = self._record(now)
        gathering_ends = self._gathering_ends(record, len(chosen))
        if now >= min(gathering_ends, self._deadline, *(member.deadline for member in chosen)):
            if any(member.node.leads for member in chosen):
                self._start_tests(now)
            else:
                self._enter(MeetingPhase.CLOSING, until=now + timing.GRACE_SECONDS)
        elif now >= self._next_note:
            text = ""
            if len(chosen) < min_nodes:
                text = f"{describe_missing_nodes(record)}: {len(chosen)} of {min_nodes} are here"
                if why := why_nodes_may_never_come(record):
                    text += f", and {why}"
            self._say_waiting(text, now)

    def _gathering_ends(self, record: MeetingRecord, node_count: int) -> float:
        """The time until which it is worth waiting for more nodes."""
        config = self.config
        has_error = any(f.id != MISSING.id and f.severity == "error" for f in check_roster(record))
        is_broken = has_error and not record.lost  # A node that was lost may be restarted.
        if node_count >= config.max_nodes:
            if not config.is_jobs_port and self.members.has_other_command():
                return self._last_arrival + timing.SECONDS_FOR_THE_SAME_COMMAND
            return self._last_arrival
        if is_outvoted(record):
            return self._last_arrival + timing.OUTAGE_SECONDS
        if is_broken or self._other_version or node_count >= config.min_nodes:
            return self._last_arrival + timing.GRACE_SECONDS
        return self._deadline

    def _say_waiting(self, text: str, now: float) -> None:
        self._next_note = now + timing.SECONDS_BETWEEN_NOTES
        note = messages.Waiting(text, timing.SECONDS_BETWEEN_NOTES + timing.GRACE_SECONDS)
        self._send(list(self.members.by_link.values()), note)

    def _gather_again(self, now: float) -> None:
        self._tested = []
        self._rounds = DialRounds((), ())
        self._awaited = set()
        self._restarts += 1
        self.phase = MeetingPhase.GATHERING
        self._last_arrival = now
        self._has_repaired = False
        if self._restarts > MAX_RESTARTS:
            self._decide(now, "nodes kept coming and going")

    def _start_tests(self, now: float) -> None:
        if self._other_version:
            self._decide(now, "the versions of netdiag cannot talk to each other")
            return
        if not self._tested:
            self._tested = self.members.chosen()
        self._awaited = {member.link for member in self._tested if not member.is_described}
        if self._awaited:
            self._enter(MeetingPhase.DESCRIBING, until=now + SECONDS_TO_DESCRIBE)
            self._next_note = now + timing.GRACE_SECONDS
            return
        nodes = [member.node for member in self._tested]
        self._positions = {member.link: position for position, member in enumerate(self._tested)}
        dials = plan_dials(
            nodes, self.config.tests.mesh, is_whole=len(nodes) >= self.config.min_nodes
        )
        exchanges = plan_exchanges(nodes, self.config.tests.mesh)
        self._rounds = DialRounds(nodes, [*dials, *exchanges], self._wait_for_name)
        self._start_round(now)

    def _wait_for_name(self, dial: Dial, now: float) -> float:
        """The seconds that a dial may wait for its name to resolve.

        Kubernetes publishes names late. Elsewhere, a name that is missing now stays missing.
        """
        if dial.purpose != MASTER or not dial.is_main:
            return 0
        if is_name_of_a_pod(dial.host) or _awaits_its_record(self._tested[dial.target].node):
            return max(self._tested[dial.source].deadline - now, 0)
        return 0

    def _start_round(self, now: float) -> None:
        if self._rounds.is_settled:
            self._end_tests(now)
            return
        requests, seconds = self._rounds.begin(now)
        seconds += timing.OUTAGE_SECONDS
        self._enter(MeetingPhase.DIALLING, until=now + seconds)
        self._round += 1
        self._awaited = {self._tested[position].link for position in requests}
        for position, dials in requests.items():
            self._send([self._tested[position]], messages.DialRound(self._round, dials, seconds))
        idle = [m for link, m in self.members.by_link.items() if link not in self._awaited]
        self._send(idle, messages.Waiting("", seconds))

    def _end_round(self, now: float) -> None:
        self._rounds.end_round()
        if self._rounds.is_settled:
            self._end_tests(now)
        else:
            self._enter(MeetingPhase.PAUSED, until=self._rounds.next_round)
            self.tick(now)

    def _end_tests(self, now: float) -> None:
        record = self._record(now)
        is_measuring = self._rounds.is_measuring
        may_measure = self.config.tests.bandwidth and (is_measuring or not has_fault(record))
        if may_measure and self._rounds.add_measurements():
            self._start_round(now)
        elif not is_measuring and self._should_repair(record):
            self._start_repairs(record, now)
        else:
            self._decide(now)

    def _should_repair(self, record: MeetingRecord) -> bool:
        if self._has_repaired or not record.nodes:
            return False
        if not all(node.wants_fix for node in record.nodes):
            return False
        if any(finding.severity == "error" for finding in check_roster(record)):
            return False
        return is_worth_repairing(record)

    def _start_repairs(self, record: MeetingRecord, now: float) -> None:
        self._enter(MeetingPhase.REPAIRING, until=now + SECONDS_TO_DESCRIBE)
        self._round += 1
        self._awaited = {member.link for member in self._tested}
        self._has_repaired = True
        self._has_changed = False
        requests = plan_repairs(record.peer_results)
        for member, request in zip(self._tested, requests, strict=True):
            self._send([member], messages.RepairRound(self._round, request, SECONDS_TO_DESCRIBE))

    def _note_repair(self, member: Member, reply: messages.Repaired, now: float) -> None:
        self._awaited.remove(member.link)
        seen_as = member.node.seen_as
        if reply.has_moved:
            seen_as = meeting_address(member.node, [other.node for other in self._tested])
        member.node = reply.node._replace(id=member.node.id, seen_as=seen_as)
        if reply.has_changed:
            self._has_changed = True
        if self._awaited:
            return
        if self._has_changed:
            self._start_tests(now)
        else:
            self._decide(now)

    def _record(self, now: float) -> MeetingRecord:
        config = self.config
        nodes = tuple(member.node for member in self._tested or self.members.chosen())
        lost: tuple[str, ...] = ()
        if len(nodes) < config.min_nodes:
            lost = tuple(name for name, was_tested in self._departed.items() if was_tested)
        is_host_gone = bool(self._gone_hosts - {node.listed_as for node in nodes})
        return MeetingRecord(
            endpoint=config.endpoint,
            min_nodes=config.min_nodes,
            max_nodes=config.max_nodes,
            nodes=nodes,
            hosts=config.hosts,
            dials=self._rounds.results(),
            waited=now - self._began,
            departed=tuple(self._departed),
            lost=lost,
            rivals=tuple(self.rivals),
            strangers=tuple(self._strangers),
            caveat=config.allocation.caveat,
            is_too_large=config.allocation.is_too_small,
            may_run_anyway=not config.is_absence_an_error(is_host_gone=is_host_gone),
            other_version=self._other_version or "",
            min_bandwidth=config.tests.min_bandwidth,
            exchanges=self._rounds.exchanges(),
            has_command=config.has_command,
        )

    def _decide(self, now: float, abandoned: str = "", gap: NotRun | None = None) -> None:
        """Work out the verdict, and send it to the members.

        `abandoned` says why the checks end early, in which case nothing may stop the job.
        """
        gaps = (gap,) if gap else ()
        self.record = self._record(now)._replace(abandoned=abandoned, not_run=gaps)
        self.verdict = verdict_of(
            self.record.peer_results, compare(self.record), self.config.tests.mesh
        )
        everyone = list(self.members.by_link.values())
        included = set(everyone if abandoned else self._tested)
        self.actions.append(StopListening())
        self._send([m for m in everyone if m in included], messages.Decided(self.verdict))
        others = [member for member in everyone if member not in included]
        if self.config.is_jobs_port:
            reason = "it was not needed to complete the job"
            untested = NotRun("the tests of this process", reason, needed=True)
            results = self.verdict.results.plus_not_run(untested)
            self._send(others, messages.Decided(self.verdict._replace(results=results)))
        else:
            self._send(others, messages.Deferred())
        phase = MeetingPhase.RELEASING if everyone else MeetingPhase.DONE
        self._enter(phase, until=now + timing.OUTAGE_SECONDS + len(everyone) / 200)

    def _send(self, members: list[Member], message: ToMember) -> None:
        if members:
            self.actions.append(SendMessage(tuple(member.link for member in members), message))


def _awaits_its_record(node: NodeFacts) -> bool:
    """True for a pod whose name a Service of its own will publish, as under Kubeflow."""
    names_trouble = (p.trouble for p in node.predictions if announces_name(p.name))
    return node.is_pod and not any(names_trouble)
