"""Harmless questions to torch's TCPStore (its `TCPStoreBackend.hpp`). None of them changes it.

A store before torch 2.2 knows no greeting. It takes the eight bytes after the first for the length
of a key, and fills that much memory. So all questions make that length too large to allocate,
and such a store just closes the connection.
"""

import binascii
import os
import re
import struct
from contextlib import suppress

# Every client opens with a VALIDATE query and this number.
GREETING = b"\x00" + struct.pack("<I", 0x3C85F7CE)
GET, CHECK, COUNT_KEYS, PING = b"\x03", b"\x05", b"\x07", b"\x0d"
KEY_PRESENT, KEY_ABSENT = b"\x00", b"\x01"
PADDING, BYTES_OF_A_COUNT = COUNT_KEYS * 3, 8


def new_nonce() -> bytes:
    return bytes(byte | 0x80 for byte in os.urandom(4))


def ping(nonce: bytes) -> bytes:
    """The store echoes the four bytes of the nonce, from torch 2.5 on."""
    return GREETING + PING + nonce


def check(key: str) -> bytes:
    """Clients put a slash before their keys."""
    encoded = f"/{key}".encode(errors="surrogateescape")
    return GREETING + PADDING + CHECK + struct.pack("<QQ", 1, len(encoded)) + encoded


def result_of_check(answer: bytes) -> bytes:
    """KEY_PRESENT or KEY_ABSENT from a store, and nothing while the answer is not whole."""
    return answer[len(PADDING) * BYTES_OF_A_COUNT :]


def get(key: str) -> bytes:
    """Only for a key that is known to be present."""
    encoded = f"/{key}".encode(errors="surrogateescape")
    return GREETING + PADDING + GET + struct.pack("<Q", len(encoded)) + encoded


def value_of_get(answer: bytes) -> bytes:
    """Nothing while the answer is not whole."""
    rest = result_of_check(answer)
    length, value = rest[:BYTES_OF_A_COUNT], rest[BYTES_OF_A_COUNT:]
    return value if len(value) == int.from_bytes(length, "little") else b""


def is_client(opening: bytes) -> bool:
    """Whether a connection's first six bytes are torch's, and not those of a question above."""
    return opening[:-1] == GREETING and opening[-1:] != COUNT_KEYS


def rendezvous_key(run_id: str) -> str:
    return f"torch.rendezvous.{run_id}"


def exit_key(run_id: str) -> str:
    """Under the static backend, the last node to finish sets this."""
    return f"{run_id}/torchelastic/agent/terminal_state/last_member"


def is_closed_rendezvous(value: bytes) -> bool:
    """The value is a pickle in base64. It is searched for `closed = True`, and never loaded."""
    with suppress(binascii.Error):
        return bool(re.search(rb"closed(\x94|q.)?\x88", binascii.a2b_base64(value), re.S))
    return False


def nodes_in(value: bytes) -> list[str]:
    """The nodes of a rendezvous. The pickle's opcodes are only listed, and never run."""
    import pickletools

    memo: dict[object, object] = {}
    nodes: dict[str, None] = {}
    last: object = None
    with suppress(ValueError):
        for opcode, argument, _ in pickletools.genops(binascii.a2b_base64(value)):
            if opcode.name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
                memo[len(memo) if argument is None else argument] = last
            elif opcode.name != "FRAME":
                item = memo.get(argument) if opcode.name.endswith("GET") else argument
                if last in ("addr", "fqdn") and isinstance(item, str):
                    nodes[item] = None
                last = item
    return list(nodes)
