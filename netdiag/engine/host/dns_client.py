"""Put one name to one server, as a stub resolver does. The only module that imports dnspython."""

import errno
import os
import random
import socket
import time
from collections.abc import Sequence
from contextlib import suppress

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.rcode
import dns.rdatatype

from netdiag.core.deadline import Deadline
from netdiag.engine.host.addresses import family_of, socket_address
from netdiag.engine.host.answers import (
    ANY_UNUSED_TYPE,
    CLOSED,
    NOT_RECURSIVE,
    SILENT,
    UNREACHABLE,
    DnsReply,
)
from netdiag.engine.host.icmp import hear_icmp

PORT = 53
# No record has these types. They are many, since a cache keeps the answer for each that is asked.
UNUSED_TYPES = range(4096, 32768)

Replies = dict[int, dns.message.Message]  # by the position of the query


def ask_server(server: str, name: str, types: str, transport: str, patience: float) -> DnsReply:
    absolute = dns.name.Name([*os.fsencode(name).split(b"."), b""])
    if types == ANY_UNUSED_TYPE:
        types = f"TYPE{random.choice(UNUSED_TYPES)}"
    queries = [dns.message.make_query(absolute, kind) for kind in types.split()]
    replies: Replies = {}
    failure = SILENT
    began, deadline = time.monotonic(), Deadline(patience)
    try:
        if transport == "udp":
            _over_udp(server, queries, replies, deadline)
        for position, query in enumerate(queries):
            if transport == "tcp" or (position in replies and _is_truncated(replies[position])):
                replies.pop(position, None)
                replies[position] = _over_tcp(server, query, deadline)
    except (TimeoutError, EOFError, dns.exception.DNSException):
        pass
    except OSError as error:
        failure = CLOSED if error.errno in (errno.ECONNREFUSED, errno.ECONNRESET) else UNREACHABLE
    seconds = time.monotonic() - began

    def records(*kinds: dns.rdatatype.RdataType) -> tuple[str, ...]:
        found = (
            record.to_text().removesuffix(".")
            for position in sorted(replies)
            for group in replies[position].answer
            if group.rdtype in kinds
            for record in group
        )
        return tuple(dict.fromkeys(found))

    statuses = tuple(_status(replies[i]) if i in replies else failure for i in range(len(queries)))
    addresses = records(dns.rdatatype.A, dns.rdatatype.AAAA)
    soa = [g.ttl for r in replies.values() for g in r.authority if g.rdtype == dns.rdatatype.SOA]
    aliases = records(dns.rdatatype.CNAME)
    return DnsReply(server, name, statuses, addresses, aliases, seconds, next(iter(soa), None))


def _over_udp(
    server: str, queries: Sequence[dns.message.Message], replies: Replies, deadline: Deadline
) -> None:
    """`dns.query.udp` takes one query at a time, and cannot tell a closed port from silence."""
    with socket.socket(family_of(server), socket.SOCK_DGRAM) as link:
        hear_icmp(link)  # as glibc does, to learn of "host unreachable" too
        link.connect(socket_address(server, PORT))
        # Twice, so that one lost packet does not condemn a server.
        for attempt in (deadline.capped(deadline.left() / 2), deadline):
            for position, query in enumerate(queries):
                if position not in replies:
                    link.send(query.to_wire())
            while len(replies) < len(queries) and (left := attempt.left()):
                link.settimeout(left)
                with suppress(TimeoutError, dns.exception.DNSException):
                    reply = _parse(link.recv(65535))
                    replies.update(
                        {i: reply for i, q in enumerate(queries) if q.is_response(reply)}
                    )


def _parse(packet: bytes) -> dns.message.Message:
    try:
        return dns.message.from_wire(packet, ignore_trailing=True, raise_on_truncation=True)
    except dns.message.Truncated as truncated:
        partial: dns.message.Message = truncated.kwargs["message"]
        return partial


def _over_tcp(server: str, query: dns.message.Message, deadline: Deadline) -> dns.message.Message:
    import dns.query

    return dns.query.tcp(query, server, timeout=deadline.left(), port=PORT)


def _is_truncated(reply: dns.message.Message) -> bool:
    return bool(reply.flags & dns.flags.TC)


def _status(reply: dns.message.Message) -> str:
    speaks_for_the_name = reply.flags & (dns.flags.AA | dns.flags.RA)
    if not (reply.rcode() or speaks_for_the_name or reply.answer or reply.additional):
        return NOT_RECURSIVE
    return dns.rcode.to_text(reply.rcode())
