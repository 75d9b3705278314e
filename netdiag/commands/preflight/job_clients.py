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

SO_ATTACH_FILTER = 26
SO_MEMINFO = 55
DROPS = struct.Struct("32xI")  # The ninth counter of SO_MEMINFO counts the dropped packets.

# These are operations of classic BPF.
LOAD_BYTE = 0x30
LOAD_HALF = 0x28
AND = 0x54
IF_EQUAL = 0x15
IF_GREATER = 0x25
RETURN = 0x06

# These are offsets in the TCP header.
TCP_FLAGS = 13
FIRST_OPTION = 20

SYN = 0x02
ACK = 0x10
SEGMENT_SIZE_OPTION = 0x0204  # The option has kind 2 and length 4.

# A filter returns how many bytes of the packet to keep.
KEEP_PACKET = 0xFFFFFFFF
DROP_PACKET = 0

# Each row is an operation, how many rows to skip if it holds and if not, and its operand.
ONLY_SMALL_SYNS = (
    (LOAD_BYTE, 0, 0, TCP_FLAGS),
    (AND, 0, 0, SYN | ACK),
    (IF_EQUAL, 0, 4, SYN),
    (LOAD_HALF, 0, 0, FIRST_OPTION),
    (IF_EQUAL, 0, 3, SEGMENT_SIZE_OPTION),
    (LOAD_HALF, 0, 0, FIRST_OPTION + 2),
    (IF_GREATER, 1, 0, SMALL_SEGMENT),
    (RETURN, 0, 0, KEEP_PACKET),
    (RETURN, 0, 0, DROP_PACKET),
)


def hold_off_clients(listener: socket.socket) -> None:
    program = array.array("B", b"".join(struct.pack("HBBI", *row) for row in ONLY_SMALL_SYNS))
    with suppress(OSError):
        # If the kernel has no counter, nobody would notice a dropped SYN, so no filter is attached.
        listener.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, DROPS.size)
        program_address, _ = program.buffer_info()
        pointer = struct.pack("HP", len(ONLY_SMALL_SYNS), program_address)
        listener.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, pointer)


def has_held_off_a_client(listener: socket.socket) -> bool:
    with suppress(OSError, struct.error):
        (drops,) = DROPS.unpack(listener.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, DROPS.size))
        return bool(drops)
    return False
