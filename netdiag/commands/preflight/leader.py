"""Run the leader's state machine on real sockets and a real clock."""

import asyncio
import errno
import hashlib
import itertools
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from netdiag.commands.peer_tests.dialling import connect
from netdiag.commands.peer_tests.requests import CONNECT_SECONDS
from netdiag.commands.peer_tests.wire import MAGIC, Broken, in_thread, use_small_segments
from netdiag.commands.preflight.job_clients import has_held_off_a_client, hold_off_clients
from netdiag.commands.preflight.join_server import JoinServer
from netdiag.commands.preflight.leader_state import LeaderState, MeetingPhase, SendMessage
from netdiag.commands.preflight.place import place_of
from netdiag.commands.preflight.timing import SECONDS_BETWEEN_TICKS
from netdiag.core.codec import packed
from netdiag.core.deadline import Deadline
from netdiag.engine.host.answers import ReverseLookup, Unknown
from netdiag.engine.host.system import System, known
from netdiag.facts.node_facts import MeetingRecord
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import rendezvous_of

HOSTS_ASKED_AT_ONCE = 4


class Leader:
    def __init__(self, state: LeaderState, machine: System, job: JobSpec, token: bytes) -> None:
        self.state = state
        self._machine = machine
        self._job = job
        self._place = place_of(job)
        hosts_id = hashlib.sha256(repr(job.hosts).encode()).hexdigest()[:8]
        self.server = JoinServer(
            self.state,
            job.job_id,
            token,
            hosts_id,
            job.max_nodes,
            self._act,
            self._on_job_client,
        )
        self._is_done = asyncio.Event()
        self._naming: asyncio.Future[None] | None = None

    async def run(
        self, listener: socket.socket, on_record: Callable[[MeetingRecord], None]
    ) -> None:
        use_small_segments(listener)
        job = self._job
        is_fragile = any(one.dies_at_a_stranger for one in rendezvous_of(job.frameworks))
        is_guarded = is_fragile and job.port and self.state.config.has_command
        if is_guarded:
            hold_off_clients(listener)
        await self.server.open(listener)
        scout = asyncio.ensure_future(self._scout())
        try:
            while not self._is_done.is_set():
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._is_done.wait(), SECONDS_BETWEEN_TICKS)
                if is_guarded and has_held_off_a_client(listener):
                    self.state.held_off_a_client(time.monotonic())
                self.state.tick(time.monotonic())
                self._act()
            if self.state.record:
                on_record(self.state.record)
        finally:
            scout.cancel()
            self.server.stop_listening()
            for channel in self.server.channels.values():
                channel.close()

    def has_closed(self) -> bool:
        return self.state.phase is not MeetingPhase.GATHERING

    def _act(self) -> None:
        actions, self.state.actions = self.state.actions, []
        for action in actions:
            if not isinstance(action, SendMessage):
                self.server.stop_listening()
                continue
            body = packed(action.message)
            for channel in filter(None, map(self.server.channels.get, action.links)):
                channel.send_packed(body)
        if self.state.phase is MeetingPhase.DONE:
            self._is_done.set()

    def _on_job_client(self, address: str) -> None:
        async def name_it() -> None:
            found = await in_thread(
                lambda: self._machine.afresh(Deadline(0.5)).reverse_lookup(address)
            )
            names = found.names if isinstance(found, ReverseLookup) else ()
            who = f"{names[0]} ({address})" if names else address
            self.state.saw_job_connect(who, time.monotonic())
            self._act()

        if self._place.may_be_jobs_port:
            self._naming = self._naming or asyncio.ensure_future(name_it())

    async def _scout(self) -> None:
        """A host that stays away may be down, or at a meeting of its own. Nothing is sent to it."""
        job = self._job
        hosts = itertools.cycle(job.hosts)
        while job.hosts:
            await asyncio.sleep(1)
            present = (member.node.listed_as for member in self.state.members.by_link.values())
            done = {job.listed_as, *self.state.rivals, *present}
            away = (host for host in itertools.islice(hosts, len(job.hosts)) if host not in done)
            await asyncio.gather(*map(self._ask, itertools.islice(away, HOSTS_ASKED_AT_ONCE)))

    async def _ask(self, host: str) -> None:
        system = self._machine.afresh(Deadline(2), retry_seconds=0)
        lookup = await in_thread(lambda: system.lookup(host))
        is_rival, is_gone = False, not (isinstance(lookup, Unknown) or lookup.addresses)
        for address in () if isinstance(lookup, Unknown) else lookup.addresses[:1]:
            try:
                channel = await connect(address, self._place.port, CONNECT_SECONDS, small=True)
            except OSError as error:
                # A firewall can give this error too, but not a failed ARP entry.
                unanswered = known(self._machine.afresh(Deadline(1)).unanswered_neighbours())
                is_gone = error.errno == errno.EHOSTUNREACH and address in unanswered
                break
            with suppress(Broken):
                if await channel.read(len(MAGIC), 1) == MAGIC:
                    greeting = await channel.receive(1, "greeting")
                    is_other = greeting.get("instance") != self.server.instance
                    own = self._job.job_id, self.server.hosts_id
                    is_rival = is_other and (greeting.get("job"), greeting.get("hosts")) == own
            channel.close()
        self.state.scouted(host, is_rival=is_rival, is_gone=is_gone)
