"""XGBoost's tracker protocol (its `src/collective/protocol.h`), unchanged since 2.1.

Each command takes a connection of its own. Both sides send the magic number. The worker then sends
a hello and one command, each a native int32 length and that much JSON.
"""

import json
import re
import struct
from typing import Any, NamedTuple

from netdiag.core.limits import MAX_GREETING_BYTES

INT32 = struct.Struct("=i")
MAGIC = INT32.pack(0xFF99)
# Workers exit only on 1. XGBoost's own tracker sends -1, which they ignore.
ABORT = INT32.pack(1)
UNRANKED_WORLD = -1

_decode_json = json.JSONDecoder(strict=False).decode


class ProtocolError(Exception):
    """The peer does not speak the protocol. The message completes "it ..."."""


class Hello(NamedTuple):
    rank: int
    world_size: int
    task_id: str


class Start(NamedTuple):
    port: int
    error_port: int


class Shutdown(NamedTuple):
    pass


class WorkerError(NamedTuple):
    message: str
    code: int


class Print(NamedTuple):
    message: str


Command = Start | Shutdown | WorkerError | Print


class Decoder:
    """One connection's bytes in, a hello and then a command out, however they are cut."""

    __slots__ = ("_buffer", "_stage", "max_message_bytes")

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._stage = 0  # how many of magic, hello and command have come
        self.max_message_bytes = MAX_GREETING_BYTES

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next_message(self) -> Hello | Command | None:
        """None means that more bytes are needed."""
        buffer = self._buffer
        if self._stage == 0:
            if not MAGIC.startswith(buffer[:4]):
                raise ProtocolError(_what_it_speaks(bytes(buffer[:8])))
            if len(buffer) < 4:
                return None
            del buffer[:4]
            self._stage = 1
        if self._stage == 3 and buffer:
            raise ProtocolError("sent more after its command")
        if len(buffer) < 4:
            return None
        (length,) = INT32.unpack_from(buffer)
        if not 0 < length <= self.max_message_bytes:
            raise ProtocolError(
                f"announced a message outside 1 to {self.max_message_bytes:,} bytes"
            )
        if len(buffer) < 4 + length:
            return None
        fields = _fields(buffer[4 : 4 + length].decode(errors="replace"))
        del buffer[: 4 + length]
        self._stage += 1
        return _hello(fields) if self._stage == 2 else _command(fields)


def _what_it_speaks(opening: bytes) -> str:
    if opening.startswith((b"GET ", b"HEAD", b"POST", b"PRI ")):
        return "spoke HTTP"
    return "did not begin with XGBoost's magic number"


def _fields(text: str) -> dict[str, Any]:
    try:
        try:
            fields = _decode_json(text)
        except json.JSONDecodeError:
            # Workers leave a backslash before `u` unescaped, as in C:\users.
            escaped = re.sub(r"\\\\|\\(?=u(?![0-9a-fA-F]{4}))", r"\\\\", text)
            fields = _decode_json(escaped)
    except (ValueError, RecursionError):
        raise ProtocolError("sent a message that is not JSON") from None
    if not isinstance(fields, dict):
        raise ProtocolError("sent a message that is not a JSON object")
    return fields


def _field(fields: dict[str, Any], key: str, kind: type) -> Any:
    value = fields.get(key)
    if type(value) is not kind:
        raise ProtocolError(f"sent a message without a valid `{key}`")
    return value


def _hello(fields: dict[str, Any]) -> Hello:
    return Hello(
        _field(fields, "rank", int),
        _field(fields, "world_size", int),
        _field(fields, "task_id", str),
    )


def _command(fields: dict[str, Any]) -> Command:
    match _field(fields, "cmd", int):
        case 1:
            start = Start(_field(fields, "port", int), _field(fields, "error_port", int))
            if not (0 < start.port < 65536 and 0 < start.error_port < 65536):
                raise ProtocolError("announced a port outside 1-65535")
            return start
        case 2:
            return Shutdown()
        case 3:
            return WorkerError(_field(fields, "msg", str), _field(fields, "code", int))
        case 4:
            return Print(_field(fields, "msg", str))
    raise ProtocolError("sent an unknown command")


def _framed(text: str) -> bytes:
    return INT32.pack(len(text)) + text.encode("ascii")


def world_size_message(world_size: int) -> bytes:
    return _framed(f'{{"world_size":{world_size}}}')


def next_worker_message(address: str, port: int, rank: int) -> bytes:
    """A worker learns its own rank from that of the next in the ring."""
    return _framed(f'{{"host":"{address}","port":{port},"rank":{rank}}}')
