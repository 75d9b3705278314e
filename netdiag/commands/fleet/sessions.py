"""The sessions with all hosts. One host's trouble never stops the others."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from netdiag.commands.fleet.logins import Silent
from netdiag.commands.fleet.session import Lost, Session
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_FLEET_HOSTS
from netdiag.core.open_files import raise_file_limit

Result = TypeVar("Result")
# The arguments are the stage, the number of hosts that are done, and the number of all its hosts.
OnProgress = Callable[[str, int, int], None]
FILES_FOR_A_HOST = 4
SPARE_FILES = 64


class Sessions:
    """A context in which SIGINT and SIGTERM also end every ssh."""

    def __init__(self, commands: Mapping[str, list[str]], on_progress: OnProgress) -> None:
        if len(commands) > MAX_FLEET_HOSTS:
            raise BadInput(
                f"There are {len(commands):,} hosts, and the limit is {MAX_FLEET_HOSTS:,}, because "
                "each needs a process here. Check them in parts."
            )
        wanted = FILES_FOR_A_HOST * len(commands) + SPARE_FILES
        if raise_file_limit(wanted) < wanted:
            raise BadInput(
                f"These hosts need {wanted:,} open files; raise `ulimit -Hn`, or check fewer."
            )
        self.by_name = {name: Session(name, command) for name, command in commands.items()}
        self.lost: dict[str, str] = {}  # This maps the name of each lost host to the reason.
        self.silent: set[str] = set()  # These lost hosts do not answer on the network.
        self._on_progress = on_progress
        self._handlers: dict[int, Any] = {}

    async def __aenter__(self) -> "Sessions":
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not signal.SIG_IGN:
                self._handlers[number] = signal.signal(number, self._interrupted)
        return self

    async def __aexit__(self, *_: object) -> None:
        closing = (
            session.close(is_answering=session.name not in self.lost)
            for session in self.by_name.values()
        )
        await asyncio.gather(*closing)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _interrupted(self, number: int, _: object) -> None:
        for session in self.by_name.values():
            session.signal(signal.SIGTERM)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    async def gather(
        self, stage: str, work: Mapping[str, Awaitable[Result]], deadline: Deadline
    ) -> dict[str, Result]:
        """The results of the hosts that answer in time. The others are lost from here on."""
        results: dict[str, Result] = {}
        finished: asyncio.Queue[str] = asyncio.Queue()

        async def run(name: str) -> None:
            try:
                results[name] = await work[name]
            except Lost as problem:
                self.lost[name] = str(problem)
                if isinstance(problem, Silent):
                    self.silent.add(name)
            finally:
                finished.put_nowait(name)

        tasks = {name: asyncio.ensure_future(run(name)) for name in work}
        for done in range(len(work)):
            self._on_progress(stage, done, len(work))
            try:
                name = await asyncio.wait_for(finished.get(), deadline.left() + 0.01)
                tasks.pop(name).result()  # This raises any error of the task other than Lost.
            except asyncio.TimeoutError:
                break
        for name, task in tasks.items():
            if task.cancel():
                self.lost[name] = self.by_name[name].why_it_is_late()
        return results
