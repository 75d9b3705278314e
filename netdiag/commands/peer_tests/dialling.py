"""Connect to a peer where its framework will listen, and answer peers that do the same."""

import asyncio
import errno
import os
import socket
from contextlib import suppress
from functools import partial

from netdiag.commands.peer_tests import throughput
from netdiag.commands.peer_tests.requests import (
    CONNECT_SECONDS,
    DIALS_AT_ONCE,
    LOOKUP_SECONDS,
    REPLY_SECONDS,
    STALL_SECONDS,
    DialRequest,
    DialResult,
)
from netdiag.commands.peer_tests.wire import Broken, Channel, field, in_thread, use_small_segments
from netdiag.core.deadline import Deadline
from netdiag.engine.host.addresses import (
    address_of,
    family_of,
    is_ipv6,
    is_link_local,
    is_loopback,
    socket_address,
    unmapped,
    without_zone,
)
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.listener import listen_everywhere
from netdiag.engine.host.system import System
from netdiag.engine.host.tcp_info import TcpInfo, info_of
from netdiag.engine.probes.states import OUR_OWN_TROUBLE
from netdiag.engine.resolution.announce import addresses_of
from netdiag.engine.resolution.locality import place
from netdiag.facts.node_facts import (
    BANDWIDTH,
    LOSS,
    MASTER,
    NAME,
    DialOutcome,
    Quality,
)
from netdiag.integrations.frameworks.catalog import framework

SECONDS_FOR_A_PEERS_NAME = 2.0  # only a warning depends on it
RETRY_SECONDS = 0.3
# A second attempt beside the first doubles the SYNs, and leaves the first its time on a slow link.
SECONDS_BEFORE_A_SECOND_ATTEMPT = 0.5
LARGEST_ECHO = 32 * 1024
# Enough tiny packets to show clear loss. Only a lossy link makes a dial wait for them.
PACKETS_FOR_LOSS, SECONDS_FOR_LOSS = 32, 0.7


async def connect(address: str, port: int, seconds: float, *, small: bool = False) -> Channel:
    """Raises OSError, or TimeoutError."""
    link = socket.socket(family_of(address := unmapped(address)))
    try:
        link.setblocking(False)
        if small:
            use_small_segments(link)
        connecting = asyncio.get_running_loop().sock_connect(link, socket_address(address, port))
        await asyncio.wait_for(connecting, seconds)
        if link.getsockname() == link.getpeername():  # it met itself on a free ephemeral port
            raise ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
        return Channel(*await asyncio.open_connection(sock=link))
    except BaseException as error:
        link.close()
        raise TimeoutError if isinstance(error, asyncio.TimeoutError) else error from None


async def _connect_twice(address: str, port: int) -> Channel:
    first = asyncio.ensure_future(connect(address, port, CONNECT_SECONDS))
    attempts, winner = [first], first
    try:
        if not (await asyncio.wait(attempts, timeout=SECONDS_BEFORE_A_SECOND_ATTEMPT))[0]:
            seconds = CONNECT_SECONDS - SECONDS_BEFORE_A_SECOND_ATTEMPT
            attempts.append(asyncio.ensure_future(connect(address, port, seconds)))
            done, _ = await asyncio.wait(attempts, return_when=asyncio.FIRST_COMPLETED)
            winner = min(done, key=lambda attempt: attempt.exception() is not None)
        return winner.result()
    finally:
        for attempt in attempts:
            if not attempt.cancel() and not attempt.exception() and attempt is not winner:
                attempt.result().close()


def _echo_bytes(channel: Channel) -> int:
    """Two full packets. More would show nothing new, and would take long on a slow link."""
    with suppress(OSError):
        link = channel.writer.get_extra_info("socket")
        return min(2 * int(link.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)), LARGEST_ECHO)
    return LARGEST_ECHO


async def answer_dials(node: str, token: bytes) -> asyncio.Server:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        channel, patience = Channel(reader, writer), 5 * REPLY_SECONDS + STALL_SECONDS
        with suppress(Broken, asyncio.CancelledError):
            dial = await channel.receive(REPLY_SECONDS, "dial")
            channel.authenticate(token, field(dial, "nonce", str), as_server=True)
            arrived_at = address_of(writer.get_extra_info("sockname") or ("::",))
            channel.send("here", node=node, at_loopback=is_loopback(arrived_at))
            if dial.get("measures"):
                await _receive_stream(channel)
                raise Broken("the test is over")
            size = min(max(field(dial, "size", int), 1), LARGEST_ECHO)
            writer.write(await channel.read(size, patience))
            await channel.read(2 * PACKETS_FOR_LOSS + 1, patience)  # until the peer closes
        channel.close()

    return await asyncio.start_server(answer, sock=listen_everywhere(0, 1024), backlog=1024)


async def _receive_stream(channel: Channel) -> None:
    """Only after a message that proves the token, since the test loads this host."""
    await channel.receive(REPLY_SECONDS, "start")
    with listen_everywhere(0, 2 * throughput.CONNECTIONS_FOR_LOSS) as listener:
        channel.send("listening", port=listener.getsockname()[1])
        channel.send(
            "received", is_cpu_bound=await in_thread(partial(throughput.receive, listener))
        )
        await channel.read(1, REPLY_SECONDS)  # until the peer has counted its losses


async def _send_stream(channel: Channel, address: str) -> DialResult:
    try:
        channel.send("start")
        port = field(await channel.receive(REPLY_SECONDS, "listening"), "port", int)
        quality = await in_thread(partial(throughput.measure, address, port))
        is_held = field(await channel.receive(REPLY_SECONDS, "received"), "is_cpu_bound", bool)
    except (Broken, OSError, OverflowError):
        return DialResult(DialOutcome.NO_REPLY)
    return DialResult(
        DialOutcome.OK, quality=quality._replace(is_cpu_bound=quality.is_cpu_bound or is_held)
    )


async def _send_burst(link: socket.socket) -> TcpInfo | None:
    throughput.send_packets(link, PACKETS_FOR_LOSS, 1)
    deadline, pause = Deadline(SECONDS_FOR_LOSS), 0.001
    # The acknowledgement of the last packets may be delayed, and is not worth waiting for.
    while (now := info_of(link)) and (now.unsent_bytes or now.selectively_acked or now.retransmits):
        if deadline.passed():
            break
        await asyncio.sleep(pause := pause * 1.5)
    return now


async def _quality(channel: Channel, earlier: TcpInfo | None) -> Quality:
    """One packet that overtakes the others makes TCP resend a whole burst, so loss must recur."""
    if earlier and not earlier.counts_loss:
        return Quality(unmeasured=LOSS)
    with suppress(OSError), channel.writer.get_extra_info("socket").dup() as link:
        if earlier and (first := await _send_burst(link)):
            if first.lost - earlier.lost < 2:
                return throughput.quality_since(earlier, first)
            if second := await _send_burst(link):
                has_recurred = second.lost > first.lost
                return throughput.quality_since(earlier if has_recurred else first, second)
    return Quality()


async def dial_all(
    machine: System, requests: tuple[DialRequest, ...], token: bytes
) -> tuple[DialResult, ...]:
    room = asyncio.Semaphore(DIALS_AT_ONCE)

    async def run(request: DialRequest) -> DialResult:
        async with room:
            return await _run(machine, request, token)

    return tuple(await asyncio.gather(*map(run, requests)))


async def _run(machine: System, request: DialRequest, token: bytes) -> DialResult:
    if request.purpose == NAME:
        system = machine.afresh(Deadline(SECONDS_FOR_A_PEERS_NAME))
        return DialResult(
            DialOutcome.OK, await in_thread(partial(addresses_of, system, request.host))
        )
    if request.purpose != MASTER:
        return await _dial(machine, request.host, request, token)
    patience = Deadline(request.wait)
    while True:
        lookup = await in_thread(
            partial(machine.afresh(Deadline(LOOKUP_SECONDS), retry_seconds=0).lookup, request.host)
        )
        if isinstance(lookup, Unknown):
            return DialResult(DialOutcome.LOOKUP_TIMED_OUT)
        if lookup.addresses or patience.passed():
            break
        await asyncio.sleep(RETRY_SECONDS)
    result = DialResult(DialOutcome.UNRESOLVED)
    for address in lookup.addresses[:3]:
        result = await _dial(machine, address, request, token)
        if result.outcome in (DialOutcome.OK, DialOutcome.STALLS, DialOutcome.NO_REPLY):
            break
    return result._replace(addresses=lookup.addresses)


async def _dial(machine: System, address: str, request: DialRequest, token: bytes) -> DialResult:
    if not request.is_same_machine:
        # That port here is not the peer's, and may be anybody's, so it is left alone.
        if is_ipv6(address) and is_link_local(address):
            return DialResult(DialOutcome.LINK_LOCAL)
        if place(machine.afresh(Deadline(1)), without_zone(address)).local:
            return DialResult(DialOutcome.OWN_HOST)
    try:
        channel = await _connect_twice(address, request.port)
    except TimeoutError:
        return DialResult(DialOutcome.DROPPED)
    except OSError as error:
        if error.errno in OUR_OWN_TROUBLE:
            return DialResult(DialOutcome.NO_REPLY)
        return DialResult(
            DialOutcome.REFUSED if error.errno == errno.ECONNREFUSED else DialOutcome.UNREACHABLE
        )
    try:
        return await _exchange(channel, address, request, token)
    finally:
        channel.close()


async def _exchange(
    channel: Channel, address: str, request: DialRequest, token: bytes
) -> DialResult:
    handshake = info_of(channel.writer.get_extra_info("socket"))
    clock, size = Deadline(REPLY_SECONDS), _echo_bytes(channel)
    channel.send(
        "dial",
        nonce=(nonce := os.urandom(16).hex()),
        size=size,
        measures=request.purpose == BANDWIDTH,
    )
    channel.authenticate(token, nonce, as_server=False)
    try:
        reply = await channel.receive(REPLY_SECONDS, "here")
    except Broken:
        return DialResult(DialOutcome.NO_REPLY if clock.passed() else DialOutcome.WRONG_NODE)
    if reply.get("node") != request.node:
        return DialResult(DialOutcome.WRONG_NODE)
    if request.purpose == BANDWIDTH:
        return await _send_stream(channel, address)
    is_redirected = reply.get("at_loopback") and not is_loopback(address)
    if is_redirected and framework(request.purpose).sockets.binds_one_address:
        return DialResult(DialOutcome.PROXIED)
    clock = Deadline(STALL_SECONDS + min(4 * (REPLY_SECONDS - clock.left()), REPLY_SECONDS))
    channel.writer.write(bytes(size))
    try:
        # The echo begins with a full packet, so its first byte proves both directions.
        await channel.read(1, clock.left())
    except Broken:
        return DialResult(DialOutcome.STALLS if clock.passed() else DialOutcome.NO_REPLY)
    return DialResult(DialOutcome.OK, quality=await _quality(channel, handshake))
