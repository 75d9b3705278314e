"""Keep the job's own clients from connecting to the leader, and notice that they try.

A client that dies when a stranger answers must not get a connection at all. Preflight's own
connections ask for small segments, so a socket filter (socket(7)) can drop every other SYN. The
client sends that again a second later, when the leader has given the port back.
"""

import array
import socket
import struct
from contextlib import suppress

from netdiag.commands.peer_tests.wire import SMALL_SEGMENT

SO_ATTACH_FILTER, SO_MEMINFO = 26, 55
DROPS = struct.Struct("32xI")  # of SO_MEMINFO's counters
LOAD_BYTE, LOAD_HALF, AND, IF_EQUAL, IF_GREATER, RETURN = 0x30, 0x28, 0x54, 0x15, 0x25, 0x06
TCP_FLAGS, FIRST_OPTION, SYN, ACK, SEGMENT_SIZE_OPTION = 13, 20, 0x02, 0x10, 0x0204
# Each row is an operation, how many rows to skip if it holds and if not, and its operand.
ONLY_SMALL_SYNS = (
    (LOAD_BYTE, 0, 0, TCP_FLAGS),
    (AND, 0, 0, SYN | ACK),
    (IF_EQUAL, 0, 4, SYN),
    (LOAD_HALF, 0, 0, FIRST_OPTION),
    (IF_EQUAL, 0, 3, SEGMENT_SIZE_OPTION),
    (LOAD_HALF, 0, 0, FIRST_OPTION + 2),
    (IF_GREATER, 1, 0, SMALL_SEGMENT),
    (RETURN, 0, 0, 0xFFFFFFFF),
    (RETURN, 0, 0, 0),
)


def hold_off_clients(listener: socket.socket) -> None:
    program = array.array("B", b"".join(struct.pack("HBBI", *row) for row in ONLY_SMALL_SYNS))
    with suppress(OSError):
        listener.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, DROPS.size)  # or nobody would notice
        pointer = struct.pack("HP", len(ONLY_SMALL_SYNS), program.buffer_info()[0])
        listener.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, pointer)


def has_held_off_a_client(listener: socket.socket) -> bool:
    with suppress(OSError, struct.error):
        return bool(DROPS.unpack(listener.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, DROPS.size))[0])
    return False
