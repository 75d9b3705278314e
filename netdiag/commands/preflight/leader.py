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
from netdiag.commands.peer_tests.wire import MAGIC, Broken, Channel, in_thread, use_small_segments
from netdiag.commands.preflight.job_clients import has_held_off_a_client, hold_off_clients
from netdiag.commands.preflight.join_server import JoinServer
from netdiag.commands.preflight.leader_state import LeaderState, MeetingPhase, SendMessage
from netdiag.commands.preflight.place import place_of
from netdiag.commands.preflight.timing import SECONDS_BETWEEN_TICKS
from netdiag.core.codec import encode_message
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
        has_fragile_clients = any(
            rendezvous.dies_at_a_stranger for rendezvous in rendezvous_of(job.frameworks)
        )
        holds_off_clients = has_fragile_clients and bool(job.port) and self.state.config.has_command
        if holds_off_clients:
            hold_off_clients(listener)
        await self.server.open(listener)
        scout = asyncio.ensure_future(self._scout())
        try:
            while not self._is_done.is_set():
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._is_done.wait(), SECONDS_BETWEEN_TICKS)
                if holds_off_clients and has_held_off_a_client(listener):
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
        actions = self.state.actions
        self.state.actions = []
        for action in actions:
            if isinstance(action, SendMessage):
                self._send(action)
            else:
                self.server.stop_listening()
        if self.state.phase is MeetingPhase.DONE:
            self._is_done.set()

    def _send(self, action: SendMessage) -> None:
        body = encode_message(action.message)
        for link in action.links:
            if channel := self.server.channels.get(link):
                channel.send_packed(body)

    def _on_job_client(self, address: str) -> None:
        async def report_by_name() -> None:
            reverse = await in_thread(
                lambda: self._machine.afresh(Deadline(0.5)).reverse_lookup(address)
            )
            names = reverse.names if isinstance(reverse, ReverseLookup) else ()
            who = f"{names[0]} ({address})" if names else address
            self.state.saw_job_connect(who, time.monotonic())
            self._act()

        if self._place.may_be_jobs_port and self._naming is None:
            self._naming = asyncio.ensure_future(report_by_name())

    async def _scout(self) -> None:
        """Find out whether the absent hosts are down, or at a meeting of their own.

        This only connects and reads, and sends nothing to them.
        """
        job = self._job
        if not job.hosts:
            return
        # Each pass goes on where the last one stopped, so that every host gets its turn.
        hosts = itertools.cycle(job.hosts)
        while True:
            await asyncio.sleep(1)
            present = (member.node.listed_as for member in self.state.members.by_link.values())
            accounted_for = {job.listed_as, *self.state.rivals, *present}
            one_pass = itertools.islice(hosts, len(job.hosts))
            absent = (host for host in one_pass if host not in accounted_for)
            batch = itertools.islice(absent, HOSTS_ASKED_AT_ONCE)
            await asyncio.gather(*map(self._scout_host, batch))

    async def _scout_host(self, host: str) -> None:
        system = self._machine.afresh(Deadline(2), retry_seconds=0)
        lookup = await in_thread(lambda: system.lookup(host))
        if isinstance(lookup, Unknown):
            self.state.scouted(host, is_rival=False, is_gone=False)
            return
        if not lookup.addresses:
            self.state.scouted(host, is_rival=False, is_gone=True)
            return
        address = lookup.addresses[0]
        try:
            channel = await connect(address, self._place.port, CONNECT_SECONDS, small=True)
        except OSError as error:
            # A firewall can cause EHOSTUNREACH too, but it leaves no failed ARP entry.
            unanswered = known(self._machine.afresh(Deadline(1)).unanswered_neighbours())
            is_gone = error.errno == errno.EHOSTUNREACH and address in unanswered
            self.state.scouted(host, is_rival=False, is_gone=is_gone)
            return
        is_rival = await self._greets_as_rival(channel)
        channel.close()
        self.state.scouted(host, is_rival=is_rival, is_gone=False)

    async def _greets_as_rival(self, channel: Channel) -> bool:
        """True if the other end is another leader, with the same job id and the same hosts."""
        try:
            if await channel.read(len(MAGIC), 1) != MAGIC:
                return False
            greeting = await channel.receive(1, "greeting")
        except Broken:
            return False
        return (
            greeting.get("instance") != self.server.instance
            and greeting.get("job") == self._job.job_id
            and greeting.get("hosts") == self.server.hosts_id
        )
