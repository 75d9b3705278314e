"""The launcher's end of one agent: a process, and threads that read it."""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import resources
from typing import IO, Any, NamedTuple

from netdiag.commands.launch import agent
from netdiag.commands.launch.lines import TAIL_BYTES, LineBuffer
from netdiag.commands.remote.bootstrap import agent_command, code_message, read_greeting, zipped
from netdiag.engine.cluster.hosts import Host

OnOutput = Callable[[int, bool, bytes], None]  # the rank, whether it is stderr, whole lines
# The agent needs only the standard library, so no setting of the job may affect its Python.
AGENT = agent_command((3, 8), "-I -S")
AGENT_MODULE = "netdiag_launch_agent"
LARGEST_FRAME = 1 << 20


class Exit(NamedTuple):
    link: "AgentLink"
    rank: int | None  # None where the agent itself has gone
    status: int | None


@cache
def _agent_code() -> bytes:
    source = resources.files("netdiag.commands.launch").joinpath("agent.py").read_text()
    return code_message(zipped([(f"{AGENT_MODULE}.py", source)]), AGENT_MODULE)


class AgentLink:
    def __init__(
        self,
        host: Host,
        first_rank: int,
        command: list[str],
        task: dict[str, Any],
        on_output: OnOutput,
        on_exit: Callable[[Exit], None],
    ) -> None:
        self.host, self.first_rank = host, first_rank
        self.way: dict[str, Any] | None = None  # its address and a free port, once it is ready
        self.tails: dict[int | None, bytes] = {}  # each rank's last output; None for ssh's own
        self._on_output, self._on_exit = on_output, on_exit
        self._heard: float | None = time.monotonic()  # None while our own output holds us up
        # In a session of its own, so that a kill of our process group leaves it to tidy up.
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._process = subprocess.Popen(command, start_new_session=True, **pipes)  # type: ignore[call-overload]
        self._complaints = threading.Thread(target=self._read_complaints, daemon=True)
        self._reader = threading.Thread(target=self._read, args=[task], daemon=True)
        self._complaints.start()
        self._reader.start()

    def silence(self) -> float:
        heard = self._heard
        return 0.0 if heard is None else time.monotonic() - heard

    def send(self, *messages: object) -> None:
        self._write("".join(json.dumps(message) + "\n" for message in messages).encode())

    def _write(self, data: bytes) -> None:
        with suppress(OSError, ValueError):  # The agent has gone, which the reader reports.
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def hang_up(self) -> None:
        if self.way is None:  # it started nothing, and a thread may be writing to it
            self._kill()
        with suppress(OSError):
            self._process.stdin.close()

    def close(self, seconds: float) -> None:
        """An agent that cannot be told ends by itself, when the heartbeats stay away."""
        self._reader.join(seconds)
        self._kill()
        self._process.wait()

    def _kill(self) -> None:
        if self._process.poll() is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _read_complaints(self) -> None:
        with self._process.stderr as stream:
            while piece := stream.read1(4096):
                self.tails[None] = (self.tails.get(None, b"") + piece)[-TAIL_BYTES:]

    def _start_agent(self, stream: IO[bytes], task: dict[str, Any]) -> None:
        greeting = None
        while greeting is None and (line := stream.readline(65536)):
            greeting = read_greeting(line)
        if greeting and greeting.has_python:
            self._write(_agent_code())
            self.send(task)
        elif greeting:
            self._write(b"echo 'This host has no Python 3.8 or later.' >&2; exit 127\n")

    def _read(self, task: dict[str, Any]) -> None:
        buffers: dict[tuple[int, bool], LineBuffer] = {}
        with self._process.stdout as stream:
            self._start_agent(stream, task)
            while frame := _read_frame(stream):
                self._heard = None
                self._handle(*frame, buffers)
                self._heard = time.monotonic()
        for (rank, is_stderr), buffer in buffers.items():
            self._on_output(rank, is_stderr, buffer.rest())
        self._complaints.join(1)
        self._on_exit(Exit(self, None, None))

    def _handle(
        self, kind: int, worker: int, data: bytes, buffers: dict[tuple[int, bool], LineBuffer]
    ) -> None:
        rank = self.first_rank + worker
        if kind in (agent.STDOUT, agent.STDERR):
            key = rank, kind == agent.STDERR
            self.tails[rank] = (self.tails.get(rank, b"") + data[-TAIL_BYTES:])[-TAIL_BYTES:]
            self._on_output(*key, buffers.setdefault(key, LineBuffer()).whole_lines(data))
        elif kind == agent.EXITED:
            for key in ((rank, False), (rank, True)):
                self._on_output(*key, buffers.pop(key, LineBuffer()).rest())
            self._on_exit(Exit(self, rank, int(data)))
        elif kind == agent.READY:
            self.way = json.loads(data)


def _read_frame(stream: IO[bytes]) -> tuple[int, int, bytes] | None:
    header = stream.read(agent.FRAME.size)
    if len(header) < agent.FRAME.size:
        return None
    kind, worker, length = agent.FRAME.unpack(header)
    data = stream.read(min(length, LARGEST_FRAME) + 1)
    return (kind, worker, data[:-1]) if len(data) == length + 1 else None
