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
from netdiag.engine.probes.identify import Answer, send_and_read
from netdiag.facts.occupants import Obstacle, Occupant
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import (
    first_matching,
    rendezvous_of,
)

CONNECT_SECONDS = 1.2
# A leader greets within this time, unless it is very busy. A store never greets.
SECONDS_BEFORE_ASKING = 0.5
SECONDS_FOR_A_GREETING = 4.0
SECONDS_FOR_AN_ANSWER = 2.0
SECONDS_TO_ASK_AGAIN = 0.5


class Connection(NamedTuple):
    channel: Channel
    instance: str  # This random id tells one leader from another.


async def join(
    machine: System, job: JobSpec, address: str, token: bytes, deadline: Deadline
) -> Connection | Obstacle:
    """Try to join the leader at `address`, on the port where the job's nodes meet."""
    place = place_of(job)
    try:
        channel = await connect(address, place.port, CONNECT_SECONDS, small=True)
    except OSError as error:
        words = os.strerror(error.errno).lower() if error.errno else "no answer"
        return Obstacle(Occupant.NOTHING, words)
    outcome: Connection | Obstacle | None = None
    recognise = partial(_recognise_jobs_server, machine, job, address)
    try:
        outcome = await _identify(channel, place, recognise, deadline)
        if outcome is None:
            outcome = await _shake_hands(channel, job, token, deadline)
    except Forged as error:
        outcome = Obstacle(Occupant.OTHER_PREFLIGHT, f"{place} is open, but {error}")
    except Broken as error:
        words = f"a program accepted the connection to {place}, but then {error}"
        outcome = Obstacle(Occupant.SILENT, words)
    finally:
        if not isinstance(outcome, Connection):
            channel.close()
    if isinstance(outcome, Obstacle) and outcome.occupant is Occupant.SILENT:
        # A server that takes one connection at a time could not answer while that one was open.
        last_try = Deadline(SECONDS_TO_ASK_AGAIN)
        return await in_thread(lambda: recognise(b"", last_try)) or outcome
    return outcome


def _seconds_to_wait(at_most: float, deadline: Deadline) -> float:
    return min(at_most, max(deadline.left(), 2.0))


async def _identify(
    channel: Channel,
    place: MeetingPlace,
    recognise: Callable[[bytes], Obstacle | None],
    deadline: Deadline,
) -> Obstacle | None:
    """Say what has the port, or return None if it is a preflight.

    `recognise` knows the job's server by its greeting, which is empty if the server is silent.
    """
    seconds = _seconds_to_wait(SECONDS_FOR_A_GREETING, deadline)
    reading = asyncio.ensure_future(channel.read(4, seconds))
    try:
        done, _ = await asyncio.wait([reading], timeout=SECONDS_BEFORE_ASKING)
        if not done:
            server = await in_thread(lambda: recognise(b""))
            if server:
                return server
        opening = await reading
    finally:
        reading.cancel()
        reading.add_done_callback(_discard_exception)
    stranger = Obstacle(Occupant.STRANGER, f"{place} is open, but another program has it")
    if opening != MAGIC[:4]:
        return recognise(opening) or stranger
    rest = await channel.read(len(MAGIC) - 4, seconds)
    if opening + rest != MAGIC:
        return stranger
    return None


def _discard_exception(task: asyncio.Future[bytes]) -> None:
    """Retrieve the task's exception, since asyncio logs one that nobody has retrieved."""
    if not task.cancelled():
        task.exception()


async def _shake_hands(
    channel: Channel, job: JobSpec, token: bytes, deadline: Deadline
) -> Connection | Obstacle:
    greeting = await channel.receive(_seconds_to_wait(HANDSHAKE_SECONDS, deadline), "greeting")
    nonce = os.urandom(16).hex()
    channel.writer.write(MAGIC[:4])
    channel.send("hello", protocol=PROTOCOL, version=VERSION, job=job.job_id, nonce=nonce)
    leaders_job = str(greeting.get("job"))
    if leaders_job != job.job_id:
        # Without a pause, the reset would overtake the hello, which that leader reports.
        await asyncio.sleep(0.1)
        is_same_id = job.server.run_id is None or leaders_job.endswith(f" {job.server.run_id}")
        shown_id = shortened(leaders_job.strip(), 40)
        return Obstacle(
            Occupant.OTHER_PREFLIGHT if is_same_id else Occupant.OTHER_RENDEZVOUS,
            f"the preflight of another job ('{shown_id}') has {place_of(job)}",
        )
    channel.authenticate(token, field(greeting, "nonce", str) + nonce, as_server=False)
    channel.send("proof")
    await channel.receive(_seconds_to_wait(HANDSHAKE_SECONDS, deadline), "welcome")
    if greeting.get("protocol") != PROTOCOL:
        await asyncio.sleep(0.1)
        version = shortened(str(greeting.get("version")), 20)
        return Obstacle(Occupant.OTHER_VERSION, f"{version} on the leader")
    channel.limit = MAX_MESSAGE_BYTES
    return Connection(channel, field(greeting, "instance", str))


def _recognise_jobs_server(
    machine: System, job: JobSpec, address: str, greeting: bytes, deadline: Deadline | None = None
) -> Obstacle | None:
    place = place_of(job)
    if not place.may_be_jobs_port:
        return None

    def ask(question: bytes, is_whole: Callable[[bytes], object]) -> Answer:
        """Use a new connection, since a server may ignore one that began in another way."""
        patience = deadline or Deadline(SECONDS_FOR_AN_ANSWER)
        return send_and_read(address, place.port, question, is_whole, patience, MAX_MESSAGE_BYTES)

    # A job of unknown kind most likely uses the framework that is taken by default.
    frameworks = job.frameworks or first_matching(lambda framework: framework.detection.is_fallback)
    for rendezvous in rendezvous_of(frameworks):
        system = machine.afresh(Deadline(SECONDS_FOR_A_GREETING))
        with suppress(OSError):
            if server := rendezvous.recognise_server(system, job, str(place), greeting, ask):
                return server
    return None
