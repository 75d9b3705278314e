"""Messages between nodes: a length, a MAC, and JSON.

The leader speaks first, so a node sends nothing to a port until it knows who has it. The greeting
and the hello keep their form in every protocol, so that versions can tell each other apart.
"""

import asyncio
import hashlib
import hmac
import json
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from netdiag.core.codec import decode, encode_message
from netdiag.core.limits import MAX_GREETING_BYTES
from netdiag.engine.probes.connect import RESET_ON_CLOSE

Message = dict[str, Any]
Result = TypeVar("Result")

MAGIC = b"netdiag-preflight\n"
PROTOCOL = 3
HEADER = struct.Struct("!I32s")
# This size fits any link, so the meeting itself survives the MTU black hole that it finds.
SMALL_SEGMENT = 536


class Broken(Exception):
    """The peer left, fell silent, or does not speak the protocol."""


class Forged(Broken):
    """The MAC is wrong: the peer has another token."""


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer
        self.limit = MAX_GREETING_BYTES
        self._send_key = b""
        self._receive_key = b""
        self._messages_sent = 0
        self._messages_received = 0
        # A reset leaves no socket in TIME_WAIT, which would keep XGBoost from binding the port.
        with suppress(OSError):
            writer.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE
            )

    def authenticate(self, token: bytes, nonces: str, *, as_server: bool) -> None:
        """Derive a key for each direction from the token and the nonces.

        From now on, only a peer with the token can write, and nobody can replay or reflect a
        message.
        """
        server_key = _mac(token, f"server {nonces}".encode(errors="replace"))
        client_key = _mac(token, f"client {nonces}".encode(errors="replace"))
        self._send_key = server_key if as_server else client_key
        self._receive_key = client_key if as_server else server_key

    def send(self, kind: str, **fields: object) -> None:
        self.send_packed(json.dumps({"type": kind, **fields}).encode())

    def post(self, message: Any) -> None:
        """Send a message that is a named tuple. The peer receives it with `take`."""
        self.send_packed(encode_message(message))

    async def take(self, seconds: float | None, *shapes: type) -> Any:
        """Receive a named tuple of one of these classes."""
        by_name = {shape.__name__: shape for shape in shapes}
        message = await self.receive(seconds, *by_name)
        return field(message, "fields", by_name[message["type"]])

    def send_packed(self, body: bytes) -> None:
        self._messages_sent += 1
        if not self.writer.is_closing():
            mac = _message_mac(self._send_key, self._messages_sent, body)
            self.writer.write(HEADER.pack(len(body), mac) + body)

    async def read(self, size: int, seconds: float | None) -> bytes:
        try:
            return await asyncio.wait_for(self.reader.readexactly(size), seconds)
        except asyncio.TimeoutError:
            raise Broken("it stopped answering") from None
        except (OSError, asyncio.IncompleteReadError):
            raise Broken("it closed the connection") from None

    async def receive(self, seconds: float | None, *kinds: str) -> Message:
        length, mac = HEADER.unpack(await self.read(HEADER.size, seconds))
        if length > self.limit:
            raise Broken("it does not speak netdiag's protocol")
        body = await self.read(length, seconds)
        self._messages_received += 1
        expected_mac = _message_mac(self._receive_key, self._messages_received, body)
        if not hmac.compare_digest(mac, expected_mac):
            raise Forged("its NETDIAG_TOKEN differs")
        with suppress(ValueError, RecursionError):
            message = json.loads(body)
            if isinstance(message, dict) and message.get("type") in kinds:
                return message
        raise Broken("it does not speak netdiag's protocol")

    def close(self) -> None:
        self.writer.transport.abort()


def _mac(key: bytes, data: bytes) -> bytes:
    return hmac.digest(key, data, hashlib.sha256)


def _message_mac(key: bytes, sequence_number: int, body: bytes) -> bytes:
    return _mac(key, b"%d " % sequence_number + body)


def field(message: Message, key: str, shape: Any) -> Any:
    try:
        return decode(shape, message[key])
    except (LookupError, TypeError):
        raise Broken(f"it sent a message without a valid `{key}`") from None


def use_small_segments(link: socket.socket) -> None:
    with suppress(OSError):
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, SMALL_SEGMENT)


async def in_thread(work: Callable[[], Result]) -> Result:
    """Run `work` on a thread. Unlike `asyncio.to_thread`, it cannot delay the end of the loop."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Result] = loop.create_future()

    def settle(setter: Callable[[Any], None], value: object) -> None:
        def set_unless_cancelled() -> None:
            if not future.done():
                setter(value)

        # The call raises RuntimeError if the loop has ended.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(set_unless_cancelled)

    def run() -> None:
        try:
            settle(future.set_result, work())
        except Exception as error:
            settle(future.set_exception, error)

    threading.Thread(target=run, daemon=True).start()
    return await future
