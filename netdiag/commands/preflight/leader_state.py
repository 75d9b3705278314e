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

from netdiag.checks.names.facts import kubernetes_service
from netdiag.checks.nodes.compare import compare, has_fault
from netdiag.checks.nodes.roster import MISSING, absent, check_roster, is_outvoted, shortfall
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
# How often the tests start again because the nodes changed.
MAX_RESTARTS = 5
# For a node to look itself up, and for its answer to arrive.
SECONDS_TO_DESCRIBE = 2 * LOOKUP_SECONDS + timing.OUTAGE_SECONDS


class MeetingPhase(Enum):
    GATHERING = auto()
    CLOSING = auto()  # the leader's own node may still come in, by loopback
    DESCRIBING = auto()  # a node joins first, and its own lookups may be slow
    DIALLING = auto()
    PAUSED = auto()
    REPAIRING = auto()
    RELEASING = auto()
    DONE = auto()


class SendMessage(NamedTuple):
    links: tuple[int, ...]
    message: ToMember


class StopListening(NamedTuple):
    """Comes before any verdict, since the job needs the port."""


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
        self.config, self._began, self._deadline = config, now, deadline
        self._due = deadline  # when the present phase ends
        self._next_note = now + timing.GRACE_SECONDS
        self._last_arrival = now
        self._departed: dict[str, bool] = {}  # by name: whether it left during the tests
        self._strangers: dict[str, None] = {}
        self._gone_hosts: set[str] = set()
        self._other_version: str | None = None
        self._tested: list[Member] = []
        self._positions: dict[int, int] = {}  # of the tested members, by link
        self._rounds = DialRounds((), ())
        self._awaited: set[int] = set()  # the links that owe an answer in this phase
        self._round = self._restarts = 0
        self._has_repaired = self._has_changed = False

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
        if self.verdict:  # a departure above was one restart too many
            self._send([member], messages.Decided(self.verdict))
        elif self.phase is MeetingPhase.CLOSING and member.node.leads:
            self._start_tests(now)
        # Choosing among the members for each arrival would cost N x N.
        elif (
            self.phase is MeetingPhase.GATHERING
            and len(self.members.by_link) >= self.config.max_nodes
        ):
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
                    self._end_round(now)
            case messages.Repaired(self._round) if (
                self.phase is MeetingPhase.REPAIRING and link in self._awaited
            ):
                self._note_repair(member, message, now)

    def left(self, link: int, now: float) -> None:
        if (member := self.members.by_link.get(link)) is None:
            return
        self.members.remove(member)
        if self.verdict:
            self.phase = self.phase if self.members.by_link else MeetingPhase.DONE
            return
        self._departed[member.node.name] = was_tested = member in self._tested
        if was_tested:
            if not self.config.is_jobs_port and self.config.has_command:
                # It may have started its job, which would not show on this port.
                self._deadline = min(self._deadline, now + timing.OUTAGE_SECONDS)
            self._gather_again(now)

    def saw_job_connect(self, who: str, now: float) -> None:
        """The job's own client has come to the port, and will not wait for long."""
        if not self.verdict and self.config.has_command:
            self._decide(now, f"{who} has already started the job, without these checks")

    def held_off_a_client(self, now: float) -> None:
        """It sends its SYN again soon, and must find the job's own server then."""
        if not self.verdict and self.config.has_command:
            self._decide(now, "something, maybe a worker without preflight, is trying to connect")

    def saw_other_version(self, who: str, now: float) -> None:
        self._other_version, self._last_arrival = who, now

    def turned_away(self, stranger: str) -> None:
        if len(self._strangers) < MAX_STRANGERS_NOTED:
            self._strangers[stranger] = None

    def scouted(self, host: str, *, is_rival: bool, is_gone: bool) -> None:
        self.rivals += [host] * (is_rival and host not in self.rivals)
        (self._gone_hosts.add if is_gone else self._gone_hosts.discard)(host)

    def tick(self, now: float) -> None:
        if self.phase is MeetingPhase.GATHERING:
            self._review(now)
        elif now < self._due:
            if self.phase is MeetingPhase.RELEASING:
                self._send(list(self.members.by_link.values()), messages.Ping())
            elif self.phase is MeetingPhase.DESCRIBING and now >= self._next_note:
                slow = names(self.members.by_link[link].node for link in self._awaited)
                self._say_waiting(f"{slow}, whose own lookups are slow", now)
        elif self.phase is MeetingPhase.CLOSING:
            self._start_tests(now)
        elif self.phase is MeetingPhase.PAUSED:
            self._start_round(now)
        elif self.phase is MeetingPhase.RELEASING:
            self.phase = MeetingPhase.DONE
        elif self.phase is not MeetingPhase.DONE:
            silent = names(self.members.by_link[link].node for link in self._awaited)
            self._decide(now, gap=NotRun(f"the tests from {silent}", "no results came back", True))

    def _review(self, now: float) -> None:
        config, chosen, record = self.config, self.members.chosen(), self._record(now)
        is_broken = any(f.id != MISSING.id and f.severity == "error" for f in check_roster(record))
        is_broken &= not record.lost  # a node that was lost may be restarted
        if len(chosen) >= config.max_nodes:
            may_be_mixed = not config.is_jobs_port and self.members.has_other_command()
            due = self._last_arrival + timing.SECONDS_FOR_THE_SAME_COMMAND * may_be_mixed
        elif is_outvoted(record):
            due = self._last_arrival + timing.OUTAGE_SECONDS
        elif is_broken or self._other_version or len(chosen) >= config.min_nodes:
            due = self._last_arrival + timing.GRACE_SECONDS
        else:
            due = self._deadline
        if now >= min(due, self._deadline, *(member.deadline for member in chosen)):
            if any(member.node.leads for member in chosen):
                self._start_tests(now)
            else:
                self.phase, self._due = MeetingPhase.CLOSING, now + timing.GRACE_SECONDS
        elif now >= self._next_note:
            text = ""
            if len(chosen) < config.min_nodes:
                text = f"{absent(record)}: {len(chosen)} of {config.min_nodes} are here"
                text += f", and {why}" if (why := shortfall(record)) else ""
            self._say_waiting(text, now)

    def _say_waiting(self, text: str, now: float) -> None:
        self._next_note = now + timing.SECONDS_BETWEEN_NOTES
        note = messages.Waiting(text, timing.SECONDS_BETWEEN_NOTES + timing.GRACE_SECONDS)
        self._send(list(self.members.by_link.values()), note)

    def _gather_again(self, now: float) -> None:
        self._tested, self._rounds, self._awaited = [], DialRounds((), ()), set()
        self._restarts += 1
        self.phase, self._last_arrival, self._has_repaired = MeetingPhase.GATHERING, now, False
        if self._restarts > MAX_RESTARTS:
            self._decide(now, "nodes kept coming and going")

    def _start_tests(self, now: float) -> None:
        if self._other_version:
            self._decide(now, "the versions of netdiag cannot talk to each other")
            return
        self._tested = self._tested or self.members.chosen()
        self._awaited = {member.link for member in self._tested if not member.is_described}
        if self._awaited:
            self.phase, self._due = MeetingPhase.DESCRIBING, now + SECONDS_TO_DESCRIBE
            self._next_note = now + timing.GRACE_SECONDS
            return
        nodes = [member.node for member in self._tested]
        self._positions = {member.link: position for position, member in enumerate(self._tested)}
        dials = plan_dials(
            nodes, self.config.tests.mesh, is_whole=len(nodes) >= self.config.min_nodes
        )
        self._rounds = DialRounds(nodes, dials, self._wait_for_name)
        self._start_round(now)

    def _wait_for_name(self, dial: Dial, now: float) -> float:
        """Kubernetes publishes late. Elsewhere, a name that is missing now stays missing."""
        if dial.purpose != MASTER or not dial.is_main:
            return 0
        if kubernetes_service(dial.host) or _awaits_its_record(self._tested[dial.target].node):
            return max(self._tested[dial.source].deadline - now, 0)
        return 0

    def _start_round(self, now: float) -> None:
        if self._rounds.is_settled:
            self._end_tests(now)
            return
        requests, seconds = self._rounds.begin(now)
        seconds += timing.OUTAGE_SECONDS
        self.phase, self._due, self._round = MeetingPhase.DIALLING, now + seconds, self._round + 1
        self._awaited = {self._tested[position].link for position in requests}
        for position, own in requests.items():
            self._send([self._tested[position]], messages.DialRound(self._round, own, seconds))
        idle = [m for link, m in self.members.by_link.items() if link not in self._awaited]
        self._send(idle, messages.Waiting("", seconds))

    def _end_round(self, now: float) -> None:
        if self._awaited:
            return
        self._rounds.end_round()
        if self._rounds.is_settled:
            self._end_tests(now)
        else:
            self.phase, self._due = MeetingPhase.PAUSED, self._rounds.next_round
            self.tick(now)

    def _end_tests(self, now: float) -> None:
        record, is_measuring = self._record(now), self._rounds.is_measuring
        may_measure = self.config.tests.bandwidth and (is_measuring or not has_fault(record))
        if may_measure and self._rounds.add_measurements():
            self._start_round(now)
            return
        nodes = record.nodes
        is_wanted = nodes and not self._has_repaired and all(node.wants_fix for node in nodes)
        if (
            not is_wanted
            or is_measuring
            or any(f.severity == "error" for f in check_roster(record))
            or not has_fault(record)
        ):
            self._decide(now)
        else:
            self._start_repairs(record, now)

    def _start_repairs(self, record: MeetingRecord, now: float) -> None:
        nodes, seconds = record.nodes, SECONDS_TO_DESCRIBE
        self.phase, self._due, self._round = MeetingPhase.REPAIRING, now + seconds, self._round + 1
        self._awaited = {member.link for member in self._tested}
        self._has_repaired, self._has_changed = True, False
        for member, request in zip(self._tested, plan_repairs(nodes, record.dials), strict=True):
            self._send([member], messages.RepairRound(self._round, request, seconds))

    def _note_repair(self, member: Member, reply: messages.Repaired, now: float) -> None:
        self._awaited.remove(member.link)
        seen_as = member.node.seen_as
        if reply.has_moved:
            seen_as = meeting_address(member.node, [other.node for other in self._tested])
        member.node = reply.node._replace(id=member.node.id, seen_as=seen_as)
        self._has_changed |= reply.has_changed
        if not self._awaited:
            self._start_tests(now) if self._has_changed else self._decide(now)

    def _record(self, now: float) -> MeetingRecord:
        config = self.config
        nodes = tuple(member.node for member in self._tested or self.members.chosen())
        is_short = len(nodes) < config.min_nodes
        is_gone = bool(self._gone_hosts - {node.listed_as for node in nodes})
        return MeetingRecord(
            endpoint=config.endpoint,
            min_nodes=config.min_nodes,
            max_nodes=config.max_nodes,
            nodes=nodes,
            hosts=config.hosts,
            dials=self._rounds.results(),
            waited=now - self._began,
            departed=tuple(self._departed),
            lost=tuple(name for name, tested in self._departed.items() if tested and is_short),
            rivals=tuple(self.rivals),
            strangers=tuple(self._strangers),
            caveat=config.allocation.caveat,
            is_too_large=config.allocation.is_too_small,
            may_run_anyway=not config.is_absence_an_error(is_host_gone=is_gone),
            other_version=self._other_version or "",
            min_bandwidth=config.tests.min_bandwidth,
        )

    def _decide(self, now: float, abandoned: str = "", gap: NotRun | None = None) -> None:
        """`abandoned` says why the checks end early, in which case nothing may stop the job."""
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
            gap = NotRun("the tests of this process", "it was not needed to complete the job", True)
            results = self.verdict.results.plus_not_run(gap)
            self._send(others, messages.Decided(self.verdict._replace(results=results)))
        else:
            self._send(others, messages.Deferred())
        self.phase = MeetingPhase.RELEASING if everyone else MeetingPhase.DONE
        self._due = now + timing.OUTAGE_SECONDS + len(everyone) / 200

    def _send(self, members: list[Member], message: ToMember) -> None:
        if members:
            self.actions.append(SendMessage(tuple(member.link for member in members), message))


def _awaits_its_record(node: NodeFacts) -> bool:
    """A pod whose name a Service of its own will publish, as under Kubeflow."""
    names_trouble = (p.trouble for p in node.predictions if announces_name(p.name))
    return node.is_pod and not any(names_trouble)
