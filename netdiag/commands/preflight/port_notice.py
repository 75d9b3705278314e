"""A node that stops where no meeting can be held tells the others, which cannot see why.

They cannot tell a leftover process on the job's port from the job's own server, on a node that runs
no preflight. And behind a cluster IP, they cannot tell that the first pod will never lead.
"""

import asyncio
import os
from contextlib import suppress

from netdiag.commands.peer_tests.dialling import connect
from netdiag.commands.peer_tests.wire import Broken, Channel, field
from netdiag.commands.preflight import messages
from netdiag.commands.preflight.place import DEFAULT_PORT
from netdiag.commands.preflight.verdict import PreflightVerdict
from netdiag.core.deadline import Deadline
from netdiag.core.limits import MAX_MESSAGE_BYTES, MAX_SPARE_CONNECTIONS
from netdiag.engine.host.listener import listen_everywhere

NOTICE_PORT = DEFAULT_PORT - 1
MAGIC = b"netdiag-notice\n"
SECONDS_FOR_AN_ANSWER = 1.0
SECONDS_FOR_LATE_NODES = 5.0
# This is longer than a node waits for its port to be freed.
SECONDS_FOR_THE_VERDICT = 90.0


def subject_of(job_id: str, port: int) -> str:
    """A node asks for a notice about this, so that it never gets another job's."""
    return f"{job_id} {port}"


class PortNotice:
    def __init__(self, subject: str, max_nodes: int, token: bytes) -> None:
        self._subject = subject
        self._max_nodes = max_nodes
        self._token = token
        self._server: asyncio.Server | None = None
        self._channels: set[Channel] = set()
        self._verdict: PreflightVerdict | None = None
        self._nodes_told = 0

    async def open(self, port: int) -> None:
        if not self._server:
            with suppress(OSError):  # Without a notice, the other nodes start unchecked.
                listener = listen_everywhere(port, 4096)
                self._server = await asyncio.start_server(self._serve, sock=listener)

    async def tell(self, verdict: PreflightVerdict) -> None:
        self._verdict = verdict
        deadline = Deadline(SECONDS_FOR_LATE_NODES)
        for channel in self._channels:
            channel.post(messages.Decided(verdict))
        while self._server and self._nodes_told < self._max_nodes - 1 and not deadline.passed():
            await asyncio.sleep(0.05)

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = None
        for channel in self._channels:
            channel.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        channel = Channel(reader, writer)
        with suppress(Broken, asyncio.CancelledError):
            writer.write(MAGIC)
            question = await channel.receive(SECONDS_FOR_LATE_NODES, "question")
            has_room = len(self._channels) < self._max_nodes + MAX_SPARE_CONNECTIONS
            if question.get("subject") == self._subject and has_room and self._server:
                channel.authenticate(self._token, field(question, "nonce", str), as_server=True)
                self._channels.add(channel)
                if self._verdict:
                    channel.post(messages.Decided(self._verdict))
                # The node closes the connection once it has the verdict, which ends this read.
                await channel.read(1, None)
        if self._verdict and channel in self._channels:
            self._nodes_told += 1
        self._channels.discard(channel)
        channel.close()


async def ask_for_notice(
    address: str, port: int, subject: str, token: bytes
) -> PreflightVerdict | None:
    """Return the verdict with which this job's preflight on that host has stopped, if it has."""
    try:
        channel = await connect(address, port, SECONDS_FOR_AN_ANSWER, small=True)
    except OSError:
        return None
    try:
        if await channel.read(len(MAGIC), SECONDS_FOR_AN_ANSWER) != MAGIC:
            return None
        nonce = os.urandom(16).hex()
        channel.send("question", subject=subject, nonce=nonce)
        channel.authenticate(token, nonce, as_server=False)
        channel.limit = MAX_MESSAGE_BYTES
        notice: messages.Decided = await channel.take(SECONDS_FOR_THE_VERDICT, messages.Decided)
        return notice.verdict if notice.verdict.is_sound() else None
    except Broken:
        return None
    finally:
        channel.close()
