"""A node's decisions on its way to the verdict, as a state machine without I/O.

A node stops its job on the leader's verdict, or when what keeps it from the leader would keep the
job out too. Once it has joined a meeting, it never decides "failed" by itself: the others may have
had a verdict that it missed.
"""

from typing import NamedTuple

from netdiag.checks.nodes import leader as leader_checks
from netdiag.checks.nodes.roster import NODE_STAYS_AWAY, lost, superseded, versions_differ
from netdiag.commands.peer_tests.requests import LONGEST_DIAL
from netdiag.commands.preflight import messages
from netdiag.commands.preflight.meeting_config import MeetingConfig
from netdiag.commands.preflight.timing import GRACE_SECONDS, OUTAGE_SECONDS
from netdiag.commands.preflight.verdict import PreflightVerdict, failed
from netdiag.core.evidence import ONLY_STRICT_STOPS_IT, Assumption, weighed
from netdiag.core.findings import Finding
from netdiag.core.version import VERSION
from netdiag.facts.occupants import Obstacle, Occupant
from netdiag.facts.spec import ServerKind

# A lost leader may have been a stale attempt, or be restarting. Its successor gets this long.
SECONDS_FOR_A_NEW_LEADER = 5.0
# A program that holds the port gets this long to end, since it may be the previous job.
SECONDS_FOR_THE_PORT = 9.0
SECONDS_FOR_A_FINISHED_JOB = 60.0
# The node that should lead gets this long to say that the store on its port is a leftover.
SECONDS_FOR_A_NOTICE = 10.0
LEADER_IS_GONE = Assumption(
    "the leader has ended", "the others may have had its verdict, and started the job"
)
JOB_IS_BLOCKED_TOO = Assumption(
    "what has the port would keep the job out too", ONLY_STRICT_STOPS_IT
)
FOR_EVER = float("inf")


class StartUnchecked(NamedTuple):
    reason: str
    findings: tuple[Finding, ...] = ()
    is_needed: bool = True  # This is false where the job, by its nature, holds no meeting.


class Blocked(NamedTuple):
    """The node gives up. It looks into the obstacle, and `assumptions` says what that proves."""

    obstacle: Obstacle


MeetingEnd = PreflightVerdict | StartUnchecked | Blocked


class MemberState:
    def __init__(self, config: MeetingConfig, now: float, deadline: float) -> None:
        self._config = config
        self.deadline = deadline
        # The node looks for a leader until this time, which can come before the deadline.
        self.search_ends = deadline
        self.obstacle = Obstacle(Occupant.NOTHING, "")
        # Once the node has joined, a leader that is silent until this time counts as lost.
        self.silence_ends = now
        self._obstacle_began = now
        self._loss: str | None = None  # This says how a leader was lost.
        self._assumptions = config.assumptions

    def hurry(self, seconds: float, assumptions: tuple[Assumption, ...], now: float) -> None:
        """End the search within `seconds`, since no leader will come if these assumptions hold."""
        self.search_ends = min(self.search_ends, now + seconds)
        self._assumptions += assumptions

    def obstructed(self, obstacle: Obstacle, cannot_bind: bool, now: float) -> MeetingEnd | None:
        """Note a failed attempt to join. Return the ending, or None if the node should try again.

        `cannot_bind` is true if this node should lead, but cannot listen on the port.
        """
        if obstacle.occupant != self.obstacle.occupant or not self.obstacle.words:
            self._obstacle_began = now
        self.obstacle = obstacle
        patience, ending = self._patience(obstacle, cannot_bind)
        if now - self._obstacle_began < patience:
            if now < self.search_ends:
                return None
            if obstacle.occupant is Occupant.OTHER_STORE and isinstance(ending, StartUnchecked):
                return ending
            return self.give_up()
        if self._loss and isinstance(ending, Blocked):
            return self.give_up()
        return ending

    def give_up(self) -> MeetingEnd:
        if self._loss is None:
            return Blocked(self.obstacle)
        error = lost(f"the leader at {self._config.endpoint}", f"before the verdict: {self._loss}")
        return StartUnchecked(
            "this node lost the leader before the verdict", (weighed(error, [LEADER_IS_GONE]),)
        )

    def assumptions(self, *, cannot_bind: bool, is_host_gone: bool) -> tuple[Assumption, ...]:
        """The assumptions under which what has blocked this node would stop its job too."""
        if self._blocks_the_job(cannot_bind, is_host_gone):
            return self._assumptions
        if self.obstacle.occupant is Occupant.NOTHING and not cannot_bind:
            return (*self._assumptions, NODE_STAYS_AWAY)
        return (*self._assumptions, JOB_IS_BLOCKED_TOO)

    def _blocks_the_job(self, cannot_bind: bool, is_host_gone: bool) -> bool:
        config = self._config
        occupant = self.obstacle.occupant
        if not config.has_command:
            return True
        if occupant is Occupant.OTHER_PREFLIGHT:
            return False
        if cannot_bind:
            # If nothing answers at the endpoint, a server that binds only that address may get by.
            is_taken = occupant is not Occupant.NOTHING or config.is_read_from_launcher
            return is_taken and config.server in (ServerKind.OWN, ServerKind.SHARED)
        if occupant is Occupant.NOTHING:
            return config.is_absence_an_error(is_host_gone=is_host_gone)
        return config.is_read_from_launcher

    def joined(self, now: float) -> None:
        self.obstacle = Obstacle(Occupant.NOTHING, "")
        # A round of dials may be under way, and the leader is silent until it ends.
        self.silence_ends = now + LONGEST_DIAL + 2 * OUTAGE_SECONDS

    def received(self, message: messages.ToMember, now: float) -> PreflightVerdict | None:
        match message:
            case messages.Decided(verdict):
                return verdict
            case messages.Superseded():
                return failed(superseded())
            case messages.Deferred():
                self.search_ends = self.deadline = max(self.deadline, now + OUTAGE_SECONDS)
            case messages.Waiting() | messages.DialRound() | messages.RepairRound():
                longest_silence = max(self.deadline - now, 0) + 600
                self.silence_ends = now + min(message.seconds, longest_silence) + OUTAGE_SECONDS
        return None

    def lost_leader(self, how: str, now: float) -> None:
        """Note that the connection has ended, or that `silence_ends` has passed."""
        self._loss = how
        self.search_ends = now + SECONDS_FOR_A_NEW_LEADER

    def _patience(self, obstacle: Obstacle, cannot_bind: bool) -> tuple[float, MeetingEnd]:
        """How long the obstacle must last, and what follows then."""
        config = self._config
        blocked = Blocked(obstacle)
        match obstacle.occupant:
            case Occupant.OWN_JOB:
                is_needed = config.tests.mesh or config.server is not ServerKind.STANDING
                return 0, StartUnchecked(obstacle.words, is_needed=is_needed)
            case Occupant.OTHER_VERSION:
                differing = versions_differ([f"{VERSION} here", obstacle.words])
                reason = "the versions of netdiag cannot talk to each other"
                return 0, StartUnchecked(reason, (differing,))
            case Occupant.FINISHED_JOB:
                patience = SECONDS_FOR_A_FINISHED_JOB if cannot_bind else FOR_EVER
                return patience, blocked
            case Occupant.OTHER_STORE if config.server is ServerKind.SHARED:
                # The job's own store lacks its key for a moment.
                shared = leader_checks.shared_store(config.endpoint)
                return GRACE_SECONDS, StartUnchecked(obstacle.words, (shared,))
            case Occupant.OTHER_STORE if not (cannot_bind and config.is_read_from_launcher):
                patience = 0 if cannot_bind else SECONDS_FOR_A_NOTICE
                return patience, StartUnchecked(obstacle.words)
            case Occupant.STRANGER | Occupant.SILENT if config.server is ServerKind.STANDING:
                reason = f"something, maybe the job's server, already listens on {config.endpoint}"
                patience = GRACE_SECONDS if obstacle.occupant is Occupant.SILENT else 0
                return patience, StartUnchecked(reason)
            case Occupant.OTHER_PREFLIGHT:
                patience = OUTAGE_SECONDS if config.has_command else FOR_EVER
                return patience, blocked
            case Occupant.OTHER_RENDEZVOUS:
                # The other preflight's job may go on to start a store that c10d shares.
                is_final = cannot_bind and config.server is not ServerKind.SHARED
                patience = SECONDS_FOR_THE_PORT if is_final else FOR_EVER
                return patience, blocked
        if cannot_bind:
            return SECONDS_FOR_THE_PORT, blocked
        if obstacle.occupant is Occupant.NOTHING or config.is_read_from_launcher:
            return FOR_EVER, blocked
        if not config.has_command:
            return FOR_EVER, blocked
        # The occupant may be the job's own server, on a node that ran no preflight.
        if obstacle.occupant is Occupant.STRANGER:
            return SECONDS_FOR_A_NOTICE, blocked
        return OUTAGE_SECONDS, blocked
