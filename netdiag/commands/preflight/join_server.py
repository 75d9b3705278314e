"""The leader's server: greet whoever connects, and pass on what this job's nodes send."""

import asyncio
import itertools
import os
import socket
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

from netdiag.commands.peer_tests.wire import MAGIC, PROTOCOL, Broken, Channel, Forged, field
from netdiag.commands.preflight.leader_state import LeaderState
from netdiag.commands.preflight.messages import (
    Crashed,
    Described,
    Dialled,
    Join,
    Repaired,
    ToLeader,
)
from netdiag.core.limits import HANDSHAKE_SECONDS, MAX_MESSAGE_BYTES, MAX_SPARE_CONNECTIONS
from netdiag.core.text import shortened
from netdiag.core.version import VERSION
from netdiag.engine.host.addresses import address_of, unmapped
from netdiag.facts.node_facts import NodeFacts
from netdiag.integrations.frameworks.catalog import all_frameworks, rendezvous_of

OPENING = MAGIC[:4]
SECONDS_FOR_AN_OPENING = 0.3


def checked_node(node: NodeFacts, seen_as: str) -> NodeFacts:
    node = node._replace(seen_as=seen_as)
    if not node.is_sound():
        raise Broken("it reported something that is no address or framework")
    return node


class JoinServer:
    def __init__(
        self,
        state: LeaderState,
        job_id: str,
        token: bytes,
        hosts_id: str,
        max_nodes: int,
        on_event: Callable[[], None],
        on_job_client: Callable[[str], None],
    ) -> None:
        self.instance = os.urandom(8).hex()
        self.hosts_id = hosts_id
        # This holds the channels of the nodes that have joined. The key is the link.
        self.channels: dict[int, Channel] = {}
        self._state = state
        self._job_id = job_id
        self._token = token
        self._capacity = max_nodes + MAX_SPARE_CONNECTIONS
        self._on_event = on_event
        self._on_job_client = on_job_client
        self._unjoined: OrderedDict[Channel, None] = OrderedDict()
        self._links = itertools.count()

    async def open(self, listener: socket.socket) -> None:
        self._server = await asyncio.start_server(self._serve, sock=listener, backlog=4096)

    def stop_listening(self) -> None:
        self._server.close()
        for channel in self._unjoined:
            channel.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        channel = Channel(reader, writer)
        link = next(self._links)
        address = unmapped(address_of(writer.get_extra_info("peername") or ("0.0.0.0",)))
        self._unjoined[channel] = None
        if len(self._unjoined) + len(self.channels) > self._capacity:
            oldest, _ = self._unjoined.popitem(last=False)
            oldest.close()
        try:
            with suppress(Broken, asyncio.CancelledError):
                if await self._shake_hands(channel, address):
                    await self._relay_messages(channel, link, address)
        finally:
            self._unjoined.pop(channel, None)
            self.channels.pop(link, None)
            channel.close()
            self._state.left(link, time.monotonic())
            self._on_event()

    async def _relay_messages(self, channel: Channel, link: int, address: str) -> None:
        channel.limit = MAX_MESSAGE_BYTES
        join: Join = await channel.take(2 * HANDSHAKE_SECONDS, Join)
        join = join._replace(node=checked_node(join.node, address))
        self._unjoined.pop(channel, None)
        self.channels[link] = channel
        self._state.joined(link, join, time.monotonic())
        while True:
            self._on_event()
            message: ToLeader = await channel.take(None, Described, Dialled, Repaired, Crashed)
            if isinstance(message, Described | Repaired):
                checked_node(message.node, address)
            self._state.received(link, message, time.monotonic())

    async def _shake_hands(self, channel: Channel, address: str) -> bool:
        nonce = os.urandom(16).hex()
        channel.writer.write(MAGIC)
        identity = {"protocol": PROTOCOL, "version": VERSION, "job": self._job_id}
        channel.send(
            "greeting", **identity, nonce=nonce, instance=self.instance, hosts=self.hosts_id
        )
        # torch's client hangs on silence, but tries again after a close.
        opening = await channel.read(len(OPENING), HANDSHAKE_SECONDS)
        if opening != OPENING:
            with suppress(Broken):
                opening += await channel.read(2, SECONDS_FOR_AN_OPENING)
            if any(rendezvous.is_client(opening) for rendezvous in rendezvous_of(all_frameworks())):
                self._on_job_client(address)
            return False
        hello = await channel.receive(HANDSHAKE_SECONDS, "hello")
        if hello.get("job") != self._job_id:
            other_job = shortened(str(hello.get("job")).strip(), 40)
            self._state.turned_away(f"{address}, whose job id is '{other_job}'")
            return False
        channel.authenticate(self._token, nonce + field(hello, "nonce", str), as_server=True)
        channel.send("welcome")
        try:
            await channel.receive(HANDSHAKE_SECONDS, "proof")
        except Forged:
            self._state.turned_away(f"{address}, whose NETDIAG_TOKEN differs")
            # The node needs time to read the welcome, which shows it that the tokens differ.
            await channel.read(1, 1)
            return False
        if hello.get("protocol") != PROTOCOL:
            who = f"{shortened(str(hello.get('version')), 20)} at {address}"
            self._state.saw_other_version(who, time.monotonic())
            await channel.read(1, 1)
            return False
        return True
