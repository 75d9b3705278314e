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
CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


class Shared(NamedTuple):
    verdict: PreflightVerdict
    variables: tuple[str, ...]  # that --fix has set, as NAME=value


def _address(job: JobSpec) -> str:
    """This is an abstract socket, which needs no writable folder and vanishes with its process."""
    launch = f"{os.getuid()} {job.job_id} {job.allocation.task.launch_id} {place_of(job)}"
    return "\0netdiag-" + hashlib.sha256(launch.encode(errors="replace")).hexdigest()[:32]


def _is_ours(writer: asyncio.StreamWriter) -> bool:
    raw = writer.get_extra_info("socket").getsockopt(
        socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size
    )
    return bool(CREDENTIALS.unpack(raw)[1] == os.getuid())


async def check_for_siblings(
    job: JobSpec, deadline: Deadline, check: Callable[[], Awaitable[VerdictAndRepairs]]
) -> VerdictAndRepairs:
    waiting: list[Channel] = []

    def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        waiting.append(Channel(reader, writer)) if _is_ours(writer) else writer.close()

    try:
        server = await asyncio.start_unix_server(admit, _address(job))
    except OSError:  # an earlier attempt has the name, and its meeting is this one's too
        return await check()
    verdict, repairs = unchecked("netdiag failed in this host's first task"), Repairs()
    try:
        patience = deadline.capped(SECONDS_FOR_SIBLINGS)
        while len(waiting) < job.allocation.task.on_this_host - 1 and not patience.passed():
            await asyncio.sleep(0.02)
        verdict, repairs = await check()
        return verdict, repairs
    finally:
        server.close()
        for channel in waiting:
            channel.post(Shared(verdict, tuple(f"{k}={v}" for k, v in repairs.variables.items())))
        for channel in waiting:
            with suppress(Broken):
                await channel.read(1, 2.0)  # until it has the verdict, and closes
            channel.close()


async def await_sibling(job: JobSpec, deadline: Deadline) -> VerdictAndRepairs:
    patience = deadline.capped(SECONDS_FOR_SIBLINGS)
    while not patience.passed():
        with suppress(OSError):
            reader, writer = await asyncio.open_unix_connection(_address(job))
            if _is_ours(writer):
                break
            writer.close()
        await asyncio.sleep(0.05)
    else:
        return unchecked(
            "this host's first task, which checks for all, could not be reached"
        ), Repairs()
    channel = Channel(reader, writer)
    channel.limit = MAX_MESSAGE_BYTES
    try:
        shared: Shared = await channel.take(None, Shared)  # that task has the deadline
        return shared.verdict, Repairs(dict(pair.split("=", 1) for pair in shared.variables))
    except Broken:
        return unchecked("this host's first task went away before the verdict"), Repairs()
    finally:
        channel.close()
