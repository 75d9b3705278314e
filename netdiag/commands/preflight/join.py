"""One attempt to join the leader, and what had the port if that failed."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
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
from netdiag.commands.preflight.place import MeetingPlace, place_of
from netdiag.core.deadline import Deadline
from netdiag.core.limits import HANDSHAKE_SECONDS, MAX_MESSAGE_BYTES
from netdiag.core.text import shortened
from netdiag.core.version import VERSION
from netdiag.engine.host.system import System
from netdiag.engine.probes.identify import Answer, converse
from netdiag.facts.occupants import Obstacle, Occupant
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import (
    first_matching,
    rendezvous_of,
)

CONNECT_SECONDS = 1.2
# A leader greets within this, unless it is very busy. A store never does.
SECONDS_BEFORE_ASKING = 0.5
SECONDS_FOR_A_GREETING = 4.0


class Connection(NamedTuple):
    channel: Channel
    instance: str  # of the leader


async def join(
    machine: System, job: JobSpec, address: str, token: bytes, deadline: Deadline
) -> Connection | Obstacle:
    """`address` is one of those that the job's endpoint resolves to."""
    place = place_of(job)
    try:
        channel = await connect(address, place.port, CONNECT_SECONDS, small=True)
    except OSError as error:
        words = os.strerror(error.errno).lower() if error.errno else "no answer"
        return Obstacle(Occupant.NOTHING, words)
    found: Connection | Obstacle | None = None
    try:
        found = await _identify(
            channel, place, partial(_jobs_server, machine, job, address), deadline
        )
        found = found or await _shake_hands(channel, job, token, deadline)
    except Forged as error:
        found = Obstacle(Occupant.OTHER_PREFLIGHT, f"{place} is open, but {error}")
    except Broken as error:
        words = f"a program accepted the connection to {place}, but then {error}"
        found = Obstacle(Occupant.SILENT, words)
    finally:
        if not isinstance(found, Connection):
            channel.close()
    return found


def _patience(most: float, deadline: Deadline) -> float:
    return min(most, max(deadline.left(), 2.0))


async def _identify(
    channel: Channel,
    place: MeetingPlace,
    recognise: Callable[[bytes], Obstacle | None],
    deadline: Deadline,
) -> Obstacle | None:
    """None where a preflight has the port. `recognise` knows the job's server by its greeting."""
    seconds = _patience(SECONDS_FOR_A_GREETING, deadline)
    opening = asyncio.ensure_future(channel.read(4, seconds))
    try:
        is_silent = not (await asyncio.wait([opening], timeout=SECONDS_BEFORE_ASKING))[0]
        if is_silent and (server := await in_thread(lambda: recognise(b""))):
            return server
        first = await opening
    finally:
        opening.cancel()
        opening.add_done_callback(lambda done: done.cancelled() or done.exception())
    if first != MAGIC[:4] and (server := recognise(first)):
        return server
    if first != MAGIC[:4] or first + await channel.read(len(MAGIC) - 4, seconds) != MAGIC:
        return Obstacle(Occupant.STRANGER, f"{place} is open, but another program has it")
    return None


async def _shake_hands(
    channel: Channel, job: JobSpec, token: bytes, deadline: Deadline
) -> Connection | Obstacle:
    greeting = await channel.receive(_patience(HANDSHAKE_SECONDS, deadline), "greeting")
    nonce = os.urandom(16).hex()
    channel.writer.write(MAGIC[:4])
    channel.send("hello", protocol=PROTOCOL, version=VERSION, job=job.job_id, nonce=nonce)
    if (other := str(greeting.get("job"))) != job.job_id:
        await asyncio.sleep(0.1)  # a reset would overtake the hello, which that leader reports
        is_same_id = job.server.run_id is None or other.endswith(f" {job.server.run_id}")
        return Obstacle(
            Occupant.OTHER_PREFLIGHT if is_same_id else Occupant.OTHER_RENDEZVOUS,
            f"the preflight of another job ('{shortened(other.strip(), 40)}') has {place_of(job)}",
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


def _jobs_server(machine: System, job: JobSpec, address: str, greeting: bytes) -> Obstacle | None:
    place = place_of(job)
    if not place.may_be_jobs_port:
        return None

    def ask(question: bytes, is_whole: Callable[[bytes], object]) -> Answer:
        """Use a new connection, since a server may ignore one that began in another way."""
        return converse(address, place.port, question, is_whole, Deadline(2), MAX_MESSAGE_BYTES)

    # A job of unknown kind most likely uses the framework that is taken by default.
    frameworks = job.frameworks or first_matching(lambda one: one.detection.is_fallback)
    for rendezvous in rendezvous_of(frameworks):
        system = machine.afresh(Deadline(SECONDS_FOR_A_GREETING))
        with suppress(OSError):
            if found := rendezvous.recognise_server(system, job, str(place), greeting, ask):
                return found
    return None
