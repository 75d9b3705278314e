"""Run one node's part of the meeting: lead if it should, join, dial, and get the verdict."""

import asyncio
import errno
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from netdiag.commands.one_host.node import (
    Repairs,
    describe,
    has_moved_server,
    introduce,
    propose,
    should_start_server,
)
from netdiag.commands.peer_tests.confirmation import SECONDS_TO_CONFIRM
from netdiag.commands.peer_tests.dialling import answer_dials, dial_all
from netdiag.commands.peer_tests.requests import DIALS_AT_ONCE, LOOKUP_SECONDS
from netdiag.commands.peer_tests.wire import Broken, Channel, in_thread
from netdiag.commands.preflight import messages
from netdiag.commands.preflight.join import Connection, join
from netdiag.commands.preflight.member_state import (
    Blocked,
    MeetingEnd,
    MemberState,
    StartUnchecked,
)
from netdiag.commands.preflight.plan import Plan
from netdiag.commands.preflight.port_notice import (
    NOTICE_PORT,
    PortNotice,
    ask_for_notice,
    subject_of,
)
from netdiag.commands.preflight.request import Request
from netdiag.commands.preflight.timing import GRACE_SECONDS
from netdiag.commands.preflight.verdict import PreflightVerdict
from netdiag.core.deadline import Deadline
from netdiag.core.findings import Finding, NotRun
from netdiag.core.limits import MAX_SPARE_CONNECTIONS
from netdiag.core.open_files import raise_file_limit
from netdiag.engine.host.addresses import address_of, unmapped
from netdiag.engine.host.listener import listen_everywhere
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import addresses_of
from netdiag.engine.resolution.config import read_config
from netdiag.facts.node_facts import MeetingRecord, NodeFacts
from netdiag.facts.occupants import Obstacle, Occupant

if TYPE_CHECKING:
    from netdiag.commands.preflight.leader import Leader

FIRST_PAUSE, LONGEST_PAUSE = 0.03, 0.5
UNRESOLVED = "its name does not resolve"
OTHER_PROGRAMS = (Occupant.SILENT, Occupant.STRANGER, Occupant.OTHER_STORE, Occupant.FINISHED_JOB)


class Meeting:
    def __init__(
        self,
        plan: Plan,
        request: Request,
        deadline: Deadline,
        host_checks: Awaitable[tuple[Finding, ...]],
        on_waiting: Callable[[str], None],
    ) -> None:
        self.repairs = Repairs()
        self.records: list[MeetingRecord] = []  # This node has led these meetings.
        self._plan = plan
        self._request = request
        self._place = plan.place
        self._config = plan.meeting_config(request)
        self._deadline = deadline
        self._host_checks, self._on_waiting = host_checks, on_waiting
        self._id = os.urandom(8).hex()
        now = time.monotonic()
        self._state = MemberState(self._config, now, now + deadline.left())
        self._should_lead = self._came_by_loopback = False
        self._leader: Leader | None = None
        self._leading: asyncio.Future[None] | None = None
        self._bind_error: OSError | None = None
        self._subject = subject_of(plan.job.job_id, self._place.port)
        self._notice = PortNotice(self._subject, plan.job.max_nodes, request.token)
        self._address = ""  # of the endpoint, as last tried
        self._has_looked_for_a_service = self._is_at_a_cluster_ip = False
        self._reason, self._reason_expires = UNRESOLVED, Deadline(0)

    async def hold(self) -> PreflightVerdict | StartUnchecked:
        answerer = await answer_dials(self._id, self._request.token)
        try:
            ending = await self._take_part(answerer.sockets[0].getsockname()[1])
            if isinstance(ending, Blocked):
                from netdiag.commands.preflight.blocked import explain

                await self._stop_leading()
                ending = await in_thread(
                    lambda: explain(
                        self._plan.machine, self._plan.job, self._state, self._bind_error
                    )
                )
                if isinstance(ending, PreflightVerdict):
                    if self._is_at_a_cluster_ip and self._plan.has_command:
                        await self._notice.open(self._place.port)  # No other port is forwarded.
                    await self._notice.tell(ending)
            return ending
        finally:
            answerer.close()
            self._notice.close()
            await self._stop_leading()

    def _time_left(self) -> Deadline:
        return Deadline(self._state.search_ends - time.monotonic())

    async def _take_part(self, port: int) -> MeetingEnd:
        pause, note = FIRST_PAUSE, Deadline(GRACE_SECONDS)
        while True:
            found = await self._find_leader()
            if isinstance(found, Connection):
                self._notice.close()
                obstacle = self._state.obstacle
                try:
                    if verdict := await self._attend(found, port):
                        return verdict
                    found.channel.close()
                    await self._stop_leading()  # the next meeting needs a leader of its own
                except Broken as error:
                    if self._came_by_loopback and self._leader and self._leader.state.verdict:
                        # Slow lookups made it late for its own meeting, so no leader was lost.
                        self._state.obstacle = obstacle
                        return self._after_own_meeting(self._leader)
                    self._state.lost_leader(str(error), time.monotonic())
                finally:
                    found.channel.close()
            elif not isinstance(found, Obstacle):
                return found
            elif ending := await self._obstructed(found):
                return ending
            elif note.passed():
                words = await self._reason_for(found)
                self._on_waiting(f"the leader at {self._place}: {words}")
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, LONGEST_PAUSE)

    async def _obstructed(self, obstacle: Obstacle) -> MeetingEnd | None:
        plan, state = self._plan, self._state
        is_taken = obstacle.occupant in OTHER_PROGRAMS and plan.job.port
        if is_taken and self._bind_error:
            await self._notice.open(NOTICE_PORT)
        elif is_taken or self._is_at_a_cluster_ip:
            port = self._place.port if self._is_at_a_cluster_ip else NOTICE_PORT
            if verdict := await ask_for_notice(
                self._address, port, self._subject, self._request.token
            ):
                return verdict
        is_refused = obstacle.occupant is Occupant.NOTHING and obstacle.words != UNRESOLVED
        if is_refused and not (self._should_lead or self._has_looked_for_a_service):
            self._has_looked_for_a_service = True
            if read_config(plan.machine).pod:
                from netdiag.commands.preflight.blocked import wait_at_a_cluster_ip

                if wait := await in_thread(
                    lambda: wait_at_a_cluster_ip(
                        plan.machine, plan.job, self._address, has_command=plan.has_command
                    )
                ):
                    self._is_at_a_cluster_ip = True
                    state.hurry(wait.seconds, wait.assumptions, time.monotonic())
        return state.obstructed(obstacle, bool(self._bind_error), time.monotonic())

    async def _reason_for(self, obstacle: Obstacle) -> str:
        """In a pod, a name can stay missing for minutes, and for reasons that are worth saying."""
        if self._is_at_a_cluster_ip:
            return f"{obstacle.words}, and that is a cluster IP, which no pod takes for its own"
        if obstacle.words != UNRESOLVED or not read_config(self._plan.machine).pod:
            return obstacle.words
        if self._reason_expires.passed():
            from netdiag.commands.one_host.endpoints import diagnose_endpoints

            system = self._plan.machine.afresh(Deadline(GRACE_SECONDS))
            found = await in_thread(lambda: diagnose_endpoints(system, [self._place.endpoint]))
            errors = (f.summary for f in found.results.findings if f.severity == "error")
            self._reason, self._reason_expires = next(errors, UNRESOLVED), Deadline(5)
        return self._reason

    async def _find_leader(self) -> Connection | Obstacle | MeetingEnd:
        plan = self._plan
        if self._leader and self._leader.has_closed():
            return await self._join_own_leader(self._leader)
        seconds = min(LOOKUP_SECONDS, max(self._time_left().left(), 1))
        system = plan.machine.afresh(Deadline(seconds), retry_seconds=0)
        if not self._should_lead:
            self._should_lead = await in_thread(partial(should_start_server, system, plan.job))
        if self._should_lead and not self._leader and (refusal := self._become_leader()):
            return refusal
        found: Connection | Obstacle = Obstacle(Occupant.NOTHING, UNRESOLVED)
        for address in (await in_thread(partial(addresses_of, system, self._place.host)))[:4]:
            found, self._address = await self._join(address), address
            if isinstance(found, Connection) or found.occupant is not Occupant.NOTHING:
                break
        if isinstance(found, Obstacle) and self._leader and self._time_left().passed():
            self._state.obstacle = found
            return await self._join_own_leader(self._leader)
        return found

    async def _join(self, address: str) -> Connection | Obstacle:
        plan = self._plan
        return await join(plan.machine, plan.job, address, self._request.token, self._time_left())

    async def _join_own_leader(self, leader: "Leader") -> Connection | MeetingEnd:
        """The endpoint has not led this node to itself, or the meeting ended before it came."""
        found = await self._join("127.0.0.1")
        if isinstance(found, Connection):
            self._came_by_loopback = True
            return found
        return self._after_own_meeting(leader)

    def _after_own_meeting(self, leader: "Leader") -> MeetingEnd:
        record, verdict = leader.state.record, leader.state.verdict
        if record and verdict and (record.abandoned or len(record.nodes) >= record.min_nodes):
            gap = NotRun("the tests of this node", "it came too late for its own meeting", True)
            return verdict._replace(results=verdict.results.plus_not_run(gap))
        return self._state.give_up()

    def _become_leader(self) -> MeetingEnd | None:
        from netdiag.checks.job.tracker import too_few_files
        from netdiag.commands.preflight.leader import Leader
        from netdiag.commands.preflight.leader_state import LeaderState

        size = self._plan.job.max_nodes
        free = raise_file_limit(size + MAX_SPARE_CONNECTIONS + 4 * DIALS_AT_ONCE)
        if (missing := size + 3 * min(size, DIALS_AT_ONCE) + 16 - free) > 0:
            warning = too_few_files(size, free, missing)._replace(severity="warning")
            return StartUnchecked("the leader may not open a file for each node", (warning,))
        try:
            listener = listen_everywhere(self._place.port, 4096)
        except OSError as error:
            self._bind_error = error
            # A taken port may be this job's other node on this host, or its live store.
            return None if error.errno == errno.EADDRINUSE else self._state.give_up()
        self._notice.close()
        self._bind_error = None
        plan, now = self._plan, time.monotonic()
        state = LeaderState(
            self._config, self._id, plan.command_id, now, now + self._deadline.left()
        )
        self._leader = Leader(state, plan.machine, plan.job, self._request.token)
        self._leading = asyncio.ensure_future(self._leader.run(listener, self.records.append))
        return None

    async def _stop_leading(self) -> None:
        """Members that have joined get their verdict first, even if this node needs none."""
        if self._leader and self._leading:
            if not (self._leader.state.members.by_link or self._leader.state.verdict):
                self._leading.cancel()
            await asyncio.wait([self._leading])
        self._leader = self._leading = None

    async def _attend(self, connection: Connection, port: int) -> PreflightVerdict | None:
        """None if the meeting was another command's. Raises Broken if the leader is lost."""
        channel, state = connection.channel, self._state
        known = await self._known_from(connection, port)
        channel.post(messages.Join(known, state.deadline - time.monotonic(), self._plan.command_id))
        state.joined(time.monotonic())
        work = asyncio.ensure_future(self._answer(channel, None, known))
        try:
            while True:
                message = await channel.take(
                    state.silence_ends - time.monotonic(), *messages.TO_MEMBER
                )
                if ending := state.received(message, time.monotonic()):
                    if not ending.is_sound():
                        raise Broken("it sent a verdict on nodes that it does not list")
                    return ending
                if isinstance(message, messages.Deferred):
                    return None
                if isinstance(message, messages.Waiting) and message.text:
                    self._on_waiting(message.text)
                elif isinstance(message, messages.DialRound | messages.RepairRound):
                    work.cancel()
                    # Beside this loop, so that a verdict or a new round can cut it short.
                    work = asyncio.ensure_future(self._answer(channel, message, known))
        finally:
            work.cancel()

    async def _answer(
        self,
        channel: Channel,
        request: messages.DialRound | messages.RepairRound | None,
        known: NodeFacts,
    ) -> None:
        """With no request, it sends the description that every member owes."""
        try:
            if request is None:
                channel.post(messages.Described(await self._describe(known)))
            elif isinstance(request, messages.DialRound):
                results = await dial_all(self._plan.machine, request.requests, self._request.token)
                channel.post(messages.Dialled(request.round, results))
            elif self._request.fix:
                job, before, node = self._plan.job, self.repairs, await self._describe(known)
                system = self._patient_system({})
                proposed = await in_thread(lambda: propose(system, job, node, request.request))
                self.repairs = Repairs(before.variables | proposed.variables, proposed.notes)
                has_changed = self.repairs.variables != before.variables
                has_moved = has_moved_server(job.frameworks, self.repairs.variables)
                node = await self._describe(known)
                channel.post(messages.Repaired(request.round, node, has_changed, has_moved))
        except Exception as error:  # our own bug must not stop the job, here or on the others
            channel.post(messages.Crashed(repr(error)))

    def _patient_system(self, repairs: Mapping[str, str]) -> System:
        """Its answers may stop the job, so it tries a failed lookup again."""
        # A wrapper in the command sets its variables after --fix has set its own.
        variables = {**repairs, **self._plan.job.command.variables}
        return self._plan.machine.afresh(Deadline(LOOKUP_SECONDS), variables, SECONDS_TO_CONFIRM)

    async def _describe(self, known: NodeFacts) -> NodeFacts:
        system = self._patient_system(self.repairs.variables)
        job = self._plan.job.with_command(repairs=self.repairs.variables)
        node = await in_thread(lambda: describe(system, job, known))
        return node._replace(
            host_findings=await asyncio.shield(self._host_checks),
            not_run=(*self.repairs.notes, *node.not_run),
        )

    async def _known_from(self, connection: Connection, port: int) -> NodeFacts:
        """What the plan and the connection to the leader show about this node."""
        plan, leader = self._plan, self._leader
        is_own = leader is not None and connection.instance == leader.server.instance
        if self._leading and not is_own:  # the endpoint leads to another leader, who will say so
            self._leading.cancel()
            self._leader = self._leading = None
        source, leader_at = (
            unmapped(address_of(connection.channel.writer.get_extra_info(end) or ("127.0.0.1",)))
            for end in ("sockname", "peername")
        )
        node = NodeFacts(
            id=self._id,
            port=port,
            min_nodes=plan.job.min_nodes,
            max_nodes=plan.job.max_nodes,
            rank=plan.job.rank,
            listed_as=plan.job.listed_as,
            leads=self._should_lead and (is_own or not plan.job.server.joins_endpoint_anyway),
            wants_fix=self._request.fix,
            source=source,
            leader_at=leader_at,
            assumptions=plan.assumptions,
        )
        node = introduce(plan.machine.afresh(Deadline(LOOKUP_SECONDS)), plan.job, node)
        if is_own and self._came_by_loopback and self._state.obstacle.words:
            from netdiag.commands.preflight.blocked import why_not_by_the_endpoint

            findings = await in_thread(
                lambda: why_not_by_the_endpoint(plan.machine, self._place, self._state)
            )
            return node._replace(findings=findings)
        return node
