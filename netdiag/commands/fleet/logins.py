"""Log in to many hosts, no faster than a jump host lets, and try again where that can help."""

import asyncio
import random
import time
from collections.abc import Awaitable
from typing import TypeVar

from netdiag.checks.nodes.unreached import is_silence, is_turned_away
from netdiag.commands.fleet.session import Lost, Session
from netdiag.commands.peer_tests.confirmation import SECONDS_BETWEEN_ROUNDS, SECONDS_TO_CONFIRM
from netdiag.core.deadline import Deadline
from netdiag.core.limits import MAX_LOGINS_AT_ONCE

Result = TypeVar("Result")
SECONDS_FOR_A_SLOT = 2.0  # After this time, a login that hangs lets the next one start.
# By default, sshd begins to drop connections once 10 are not yet authenticated.
FEWEST_AT_ONCE = 4
# Each login that is not turned away adds this many slots. Each one that is halves their number.
GROWTH_BY_LOGIN = 0.25
MAX_ATTEMPTS = 8


class Silent(Lost):
    """The host has not answered on the network for longer than an outage that a job outlasts."""


async def in_time(session: Session, work: Awaitable[Result]) -> Result:
    try:
        return await asyncio.wait_for(work, session.patience.left())
    except asyncio.TimeoutError:
        raise Lost(session.why_it_is_late()) from None


class Logins:
    def __init__(self, seconds_each: float, deadline: Deadline) -> None:
        self._seconds_each = seconds_each
        self._deadline = deadline
        self._slots = asyncio.Semaphore(MAX_LOGINS_AT_ONCE)
        self._slot_count = MAX_LOGINS_AT_ONCE
        self._wanted_slots = float(MAX_LOGINS_AT_ONCE)

    async def log_in(self, session: Session, lifetime: float) -> bool:
        """Open the session, with retries. Return False if the host has no Python 3.10."""
        refusals = 0
        silent_since = None
        while True:
            try:
                return await self._attempt(session, lifetime)
            except Lost as problem:
                if is_silence(str(problem)):
                    if not silent_since:
                        silent_since = session.began
                    if time.monotonic() - silent_since >= SECONDS_TO_CONFIRM:
                        raise Silent(str(problem)) from None
                else:
                    refusals += 1
                    if refusals == MAX_ATTEMPTS or not is_turned_away(str(problem)):
                        raise
            await session.close(is_answering=False)
            await asyncio.sleep(random.uniform(0.2, SECONDS_BETWEEN_ROUNDS))

    async def _attempt(self, session: Session, lifetime: float) -> bool:
        await self._slots.acquire()
        session.began = time.monotonic()
        session.patience = self._deadline.capped(self._seconds_each)
        opening = asyncio.ensure_future(in_time(session, session.open(lifetime)))
        try:
            await asyncio.wait([opening], timeout=SECONDS_FOR_A_SLOT)
        except asyncio.CancelledError:
            opening.cancel()
            raise
        problem = opening.exception() if opening.done() else None
        self._free_slot(is_refused=problem is not None and is_turned_away(str(problem)))
        return await opening

    def _free_slot(self, *, is_refused: bool) -> None:
        if is_refused:
            self._wanted_slots = max(self._wanted_slots / 2, FEWEST_AT_ONCE)
        else:
            self._wanted_slots = min(self._wanted_slots + GROWTH_BY_LOGIN, MAX_LOGINS_AT_ONCE)
        # A semaphore cannot shrink, so a used slot is given back only while there are too few.
        self._slot_count -= 1
        while self._slot_count < int(self._wanted_slots):
            self._slot_count += 1
            self._slots.release()
