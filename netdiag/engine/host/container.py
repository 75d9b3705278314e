"""A container with a network namespace of its own, as its host sees it through /proc.

Only root may enter that namespace. From outside, its sockets show their state, queues and
retransmissions, but not how much data each has moved or when. Nothing can be sent from there.
"""

import socket
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress

from netdiag.core.deadline import Deadline
from netdiag.core.limits import MAX_SECONDS
from netdiag.engine.host.addresses import is_unspecified, unmapped
from netdiag.engine.host.answers import (
    FileText,
    Interface,
    InterfaceAddress,
    TcpConnection,
    Unknown,
)
from netdiag.engine.host.processes import TICKS_A_SECOND
from netdiag.engine.host.system import Question, System, known
from netdiag.engine.host.tcp_info import (
    OPEN_STATES,
    STATES,
    ZERO_WINDOW_TIMER,
    parse_info,
    seconds_unanswered,
)

OUTSIDE = Unknown("netdiag runs outside the job's container")
# The host's answers to these questions would be about another network.
ABOUT_THE_NETWORK = (
    *("lookup", "reverse_lookup", "query", "route", "udp_source", "can_send_from"),
    *("tcp_sockets", "unanswered_neighbours"),
)


class ContainerSystem(System):
    def __init__(self, host: System, pid: int) -> None:
        """`pid` is any process in the container."""
        super().__init__()
        self._host = host
        self._pid = pid

    def afresh(
        self,
        deadline: Deadline,
        variables: Mapping[str, str | None] | None = None,
        retry_seconds: float | None = None,
    ) -> System:
        return ContainerSystem(self._host.afresh(deadline, variables, retry_seconds), self._pid)

    def _find_out(self, question: Question, patience: float) -> object:
        kind, *arguments = question
        if kind in ABOUT_THE_NETWORK:
            return OUTSIDE
        if kind == "shares_network":
            network = self._host.namespace(self._pid, "net")
            return self._host.namespace(int(arguments[0]), "net") == network
        if kind == "tcp_connections":
            return (*parse_sockets(self._table("tcp")), *parse_sockets(self._table("tcp6")))
        if kind == "interfaces":
            in_use = {connection.address for connection in known(self.tcp_connections())}
            addresses = (InterfaceAddress(a) for a in sorted(in_use) if not is_unspecified(a))
            return (Interface("", tuple(addresses)),)
        if kind == "file" and arguments[0].startswith("/etc/"):
            return self._host.file(f"/proc/{self._pid}/root{arguments[0]}")
        return self._host._ask(*question, patience=patience)

    def interface_bytes(self) -> int:
        """All bytes that have entered or left the container so far."""
        total = 0
        for line in self._table("dev").splitlines():
            name, _, counters = line.partition(":")
            numbers = counters.split()
            if name.strip() != "lo" and len(numbers) > 8:
                total += int(numbers[0]) + int(numbers[8])
        return total

    def _table(self, name: str) -> str:
        file = self._host.file(f"/proc/{self._pid}/net/{name}")
        return file.text if isinstance(file, FileText) else ""


def parse_sockets(table: str) -> Iterator[TcpConnection]:
    """Read /proc/net/tcp or tcp6, which the kernel's `proc_net_tcp.rst` describes."""
    for line in table.splitlines()[1:]:
        # The line of a connection that is only being accepted or closed has fewer fields.
        with suppress(ValueError, IndexError):
            connection = _parse_socket(line.split())
            if connection.state in OPEN_STATES:
                yield connection


def _parse_socket(fields: list[str]) -> TcpConnection:
    address, port = _parse_end(fields[1])
    peer, peer_port = _parse_end(fields[2])
    state = STATES.get(int(fields[3], 16), "")
    unsent, unread = (int(count, 16) for count in fields[4].split(":"))
    timer, ticks_to_next_try = (int(number, 16) for number in fields[5].split(":"))
    retransmits = int(fields[6], 16)
    info = parse_info(b"")._replace(
        retransmits=retransmits,
        backoff=retransmits,
        rto_microseconds=int(fields[12]) * 1_000_000 // TICKS_A_SECOND,
        milliseconds_since_ack=MAX_SECONDS * 1000,
    )
    return TcpConnection(
        state=state,
        address=address,
        port=port,
        peer=peer,
        peer_port=peer_port,
        inode=int(fields[9]),
        user=int(fields[7]),
        unread=unread,
        unsent=unsent,
        # The table lacks the next three. These values prove neither a silence nor a live peer.
        bytes_moved=0,
        seconds_since_data=0.0,
        seconds_since_ack=MAX_SECONDS,
        retransmits=retransmits,
        seconds_unanswered=seconds_unanswered(state, info, ticks_to_next_try / TICKS_A_SECOND),
        is_peer_full=timer == ZERO_WINDOW_TIMER,
    )


def _parse_end(text: str) -> tuple[str, int]:
    """The kernel prints an address as 32-bit words in the machine's own byte order."""
    digits, _, port = text.partition(":")
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    packed = b"".join(struct.pack("=I", word) for word in words)
    family = socket.AF_INET if len(packed) == 4 else socket.AF_INET6
    return unmapped(socket.inet_ntop(family, packed)), int(port, 16)
