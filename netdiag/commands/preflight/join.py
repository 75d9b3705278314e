"""One attempt to join the leader, and what had the port if that failed."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from netdiag.commands.peer_tests.dialling import connect
from netdiag.commands.peer_tests.wire import (
    MAGIC,
    PROTOCOL,
    Broken,
    Channel,
    Forged,
    field,
    in_thread,
)
from netdiag.commands.preflight.plan import Plan
from netdiag.core.deadline import Deadline
from netdiag.core.limits import HANDSHAKE_SECONDS, MAX_MESSAGE_BYTES
from netdiag.core.text import shortened
from netdiag.core.version import VERSION
from netdiag.engine.probes.identify import Answer, converse
from netdiag.facts.occupants import Obstacle, Occupant
from netdiag.integrations.frameworks.catalog import all_frameworks, framework

CONNECT_SECONDS = 1.2
# A leader greets within this, unless it is very busy. A store never does.
SECONDS_BEFORE_ASKING = 0.5
SECONDS_FOR_A_GREETING = 4.0


class Connection(NamedTuple):
    channel: Channel
    instance: str  # of the leader


async def join(address: str, plan: Plan, token: bytes, deadline: Deadline) -> Connection | Obstacle:
    try:
        channel = await connect(address, plan.port, CONNECT_SECONDS, small=True)
    except OSError as error:
        words = os.strerror(error.errno).lower() if error.errno else "no answer"
        return Obstacle(Occupant.NOTHING, words)
    found: Connection | Obstacle | None = None
    try:
        found = await _identify(channel, address, plan, deadline)
        found = found or await _shake_hands(channel, plan, token, deadline)
    except Forged as error:
        found = Obstacle(Occupant.OTHER_PREFLIGHT, f"{plan.endpoint} is open, but {error}")
    except Broken as error:
        words = f"a program accepted the connection to {plan.endpoint}, but then {error}"
        found = Obstacle(Occupant.SILENT, words)
    finally:
        if not isinstance(found, Connection):
            channel.close()
    return found


def _patience(most: float, deadline: Deadline) -> float:
    return min(most, max(deadline.left(), 2.0))


async def _identify(
    channel: Channel, address: str, plan: Plan, deadline: Deadline
) -> Obstacle | None:
    """None where a preflight has the port."""
    seconds = _patience(SECONDS_FOR_A_GREETING, deadline)
    opening = asyncio.ensure_future(channel.read(4, seconds))
    try:
        is_silent = not (await asyncio.wait([opening], timeout=SECONDS_BEFORE_ASKING))[0]
        if is_silent and (server := await in_thread(lambda: _jobs_server(address, plan, b""))):
            return server
        first = await opening
    finally:
        opening.cancel()
        opening.add_done_callback(lambda done: done.cancelled() or done.exception())
    if first != MAGIC[:4] and (server := _jobs_server(address, plan, first)):
        return server
    if first != MAGIC[:4] or first + await channel.read(len(MAGIC) - 4, seconds) != MAGIC:
        return Obstacle(Occupant.STRANGER, f"{plan.endpoint} is open, but another program has it")
    return None


async def _shake_hands(
    channel: Channel, plan: Plan, token: bytes, deadline: Deadline
) -> Connection | Obstacle:
    greeting = await channel.receive(_patience(HANDSHAKE_SECONDS, deadline), "greeting")
    nonce = os.urandom(16).hex()
    channel.writer.write(MAGIC[:4])
    channel.send("hello", protocol=PROTOCOL, version=VERSION, job=plan.job.job_id, nonce=nonce)
    if (other := str(greeting.get("job"))) != plan.job.job_id:
        await asyncio.sleep(0.1)  # a reset would overtake the hello, which that leader reports
        is_same_id = plan.job.run_id is None or other.endswith(f" {plan.job.run_id}")
        return Obstacle(
            Occupant.OTHER_PREFLIGHT if is_same_id else Occupant.OTHER_RENDEZVOUS,
            f"the preflight of another job ('{shortened(other.strip(), 40)}') has {plan.endpoint}",
        )
    channel.authenticate(token, field(greeting, "nonce", str) + nonce, as_server=False)
    channel.send("proof")
    await channel.receive(_patience(HANDSHAKE_SECONDS, deadline), "welcome")
    if greeting.get("protocol") != PROTOCOL:
        await asyncio.sleep(0.1)
        version = shortened(str(greeting.get("version")), 20)
        return Obstacle(Occupant.OTHER_VERSION, f"{version} on the leader")
    channel.limit = MAX_MESSAGE_BYTES
    return Connection(channel, field(greeting, "instance", str))


def _jobs_server(address: str, plan: Plan, greeting: bytes) -> Obstacle | None:
    def ask(question: bytes, is_whole: Callable[[bytes], object]) -> Answer:
        """On a connection of its own, since a server may ignore one that began otherwise."""
        return converse(address, plan.port, question, is_whole, Deadline(2), MAX_MESSAGE_BYTES)

    # A job of unknown kind most likely uses one of the frameworks that are taken by default.
    usual = [one for one in all_frameworks().values() if one.is_fallback][:1]
    for chosen in list(map(framework, plan.job.frameworks)) or usual:
        with suppress(OSError):
            system = plan.system(SECONDS_FOR_A_GREETING)
            if plan.may_be_jobs_port and (
                found := chosen.recognise_server(system, plan.job, plan.endpoint, greeting, ask)
            ):
                return found
    return None
