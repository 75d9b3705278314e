"""Several tasks on one host: the first checks, and the others await its verdict."""

import asyncio
import hashlib
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from netdiag.commands.one_host.node import Repairs
from netdiag.commands.peer_tests.wire import Broken, Channel
from netdiag.commands.preflight.place import place_of
from netdiag.commands.preflight.verdict import PreflightVerdict, unchecked
from netdiag.core.deadline import Deadline
from netdiag.core.limits import MAX_MESSAGE_BYTES
from netdiag.facts.spec import JobSpec

VerdictAndRepairs = tuple[PreflightVerdict, Repairs]
# Tasks of one host start together. One in a container of its own would never be heard from.
SECONDS_FOR_SIBLINGS = 20.0
CREDENTIALS = struct.Struct("iII")


class Shared(NamedTuple):
    verdict: PreflightVerdict
    variables: tuple[str, ...]  # --fix has set these. Each has the form NAME=value.


def _address(job: JobSpec) -> str:
    """The name of an abstract socket, which needs no writable folder and ends with its process."""
    launch = f"{os.getuid()} {job.job_id} {job.allocation.task.launch_id} {place_of(job)}"
    return "\0netdiag-" + hashlib.sha256(launch.encode(errors="replace")).hexdigest()[:32]


def _is_same_user(writer: asyncio.StreamWriter) -> bool:
    raw = writer.get_extra_info("socket").getsockopt(
        socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size
    )
    _pid, uid, _gid = CREDENTIALS.unpack(raw)
    return bool(uid == os.getuid())


async def check_for_siblings(
    job: JobSpec, deadline: Deadline, check: Callable[[], Awaitable[VerdictAndRepairs]]
) -> VerdictAndRepairs:
    """Run `check` in the host's first task, and send the result to its other tasks."""
    waiting: list[Channel] = []

    def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if _is_same_user(writer):
            waiting.append(Channel(reader, writer))
        else:
            writer.close()

    try:
        server = await asyncio.start_unix_server(admit, _address(job))
    except OSError:
        # An earlier attempt has the socket's name, and its meeting is this attempt's too.
        return await check()
    # The other tasks get these if `check` raises.
    verdict = unchecked("netdiag failed in this host's first task")
    repairs = Repairs()
    try:
        patience = deadline.capped(SECONDS_FOR_SIBLINGS)
        while len(waiting) < job.allocation.task.on_this_host - 1 and not patience.passed():
            await asyncio.sleep(0.02)
        verdict, repairs = await check()
        return verdict, repairs
    finally:
        server.close()
        variables = tuple(f"{name}={value}" for name, value in repairs.variables.items())
        for channel in waiting:
            channel.post(Shared(verdict, variables))
        for channel in waiting:
            with suppress(Broken):
                # The task closes the connection once it has the verdict, which ends this read.
                await channel.read(1, 2.0)
            channel.close()


async def _connect_to_first_task(job: JobSpec, deadline: Deadline) -> Channel | None:
    patience = deadline.capped(SECONDS_FOR_SIBLINGS)
    while not patience.passed():
        with suppress(OSError):
            reader, writer = await asyncio.open_unix_connection(_address(job))
            if _is_same_user(writer):
                return Channel(reader, writer)
            writer.close()
        await asyncio.sleep(0.05)
    return None


async def await_sibling(job: JobSpec, deadline: Deadline) -> VerdictAndRepairs | str:
    """Return the first task's result, or the reason why there is none."""
    channel = await _connect_to_first_task(job, deadline)
    if channel is None:
        return "this host's first task, which checks for all, could not be reached"
    channel.limit = MAX_MESSAGE_BYTES
    try:
        # The first task keeps to the deadline, so this wait needs none.
        shared: Shared = await channel.take(None, Shared)
        return shared.verdict, Repairs(dict(pair.split("=", 1) for pair in shared.variables))
    except Broken:
        return "this host's first task went away before the verdict"
    finally:
        channel.close()
