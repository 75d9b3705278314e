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
from netdiag.commands.remote.bootstrap import ONE_FILE, agent_command, code_message, read_greeting
from netdiag.engine.cluster.hosts import Host

# The arguments are the rank, whether the stream is stderr, and some whole lines.
OnOutput = Callable[[int, bool, bytes], None]
# The agent needs only the standard library, so no setting of the job may affect its Python.
AGENT_COMMAND = agent_command((3, 8), "-I -S")
LARGEST_FRAME = 1 << 20


class Exit(NamedTuple):
    link: "AgentLink"
    rank: int | None  # The rank is None if the agent itself has gone.
    status: int | None


class _Frame(NamedTuple):
    kind: int
    local_rank: int
    data: bytes


@cache
def _agent_code() -> bytes:
    source = resources.files("netdiag.commands.launch").joinpath("agent.py").read_bytes()
    return code_message(source, ONE_FILE)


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
        self.host = host
        self.first_rank = first_rank
        # Once the agent is ready, this holds its host's "address" and a free "port".
        self.address_and_port: dict[str, Any] | None = None
        # This holds each rank's last output. The key None holds the stderr of ssh and the agent.
        self.tails: dict[int | None, bytes] = {}
        self._on_output = on_output
        self._on_exit = on_exit
        # The keys are a rank and whether the stream is stderr.
        self._buffers: dict[tuple[int, bool], LineBuffer] = {}
        # This is None while a frame is handled, so our own slow output does not count as silence.
        self._last_heard: float | None = time.monotonic()
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        # The agent gets its own session, so that it can tidy up after a kill of our process group.
        self._process = subprocess.Popen(command, start_new_session=True, **pipes)  # type: ignore[call-overload]
        self._stderr_reader = threading.Thread(target=self._read_stderr, daemon=True)
        self._reader = threading.Thread(target=self._read, args=[task], daemon=True)
        self._stderr_reader.start()
        self._reader.start()

    @property
    def is_ready(self) -> bool:
        return bool(self.address_and_port)

    def silence(self) -> float:
        """The seconds since the agent was last heard."""
        last_heard = self._last_heard  # The reader's thread may change the attribute at any time.
        return 0.0 if last_heard is None else time.monotonic() - last_heard

    def send(self, *messages: object) -> None:
        self._write("".join(json.dumps(message) + "\n" for message in messages).encode())

    def _write(self, data: bytes) -> None:
        with suppress(OSError, ValueError):  # The agent has gone, which the reader reports.
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def hang_up(self) -> None:
        """Close the agent's stdin, which tells it to end its workers."""
        if self.address_and_port is None:
            # The agent has started no worker yet, and the reader's thread may be writing to it.
            self._kill()
        with suppress(OSError):
            self._process.stdin.close()

    def close(self, seconds: float) -> None:
        """Wait that long for the agent to end, and then kill the local process.

        A remote agent that missed the hang-up ends by itself, once the heartbeats stop.
        """
        self._reader.join(seconds)
        self._kill()
        self._process.wait()

    def _kill(self) -> None:
        if self._process.poll() is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _read_stderr(self) -> None:
        with self._process.stderr as stream:
            while piece := stream.read1(4096):
                self.tails[None] = (self.tails.get(None, b"") + piece)[-TAIL_BYTES:]

    def _start_agent(self, stream: IO[bytes], task: dict[str, Any]) -> None:
        greeting = None
        while greeting is None:
            line = stream.readline(65536)
            if not line:
                return
            greeting = read_greeting(line)
        if greeting.has_python:
            self._write(_agent_code())
            self.send(task)
        else:
            # Without Python, a shell reads stdin in place of the agent.
            self._write(b"echo 'This host has no Python 3.8 or later.' >&2; exit 127\n")

    def _read(self, task: dict[str, Any]) -> None:
        with self._process.stdout as stream:
            self._start_agent(stream, task)
            while frame := _read_frame(stream):
                self._last_heard = None
                self._handle(frame)
                self._last_heard = time.monotonic()
        for (rank, is_stderr), buffer in self._buffers.items():
            self._on_output(rank, is_stderr, buffer.rest())
        self._stderr_reader.join(1)
        self._on_exit(Exit(self, rank=None, status=None))

    def _handle(self, frame: _Frame) -> None:
        kind, local_rank, data = frame
        rank = self.first_rank + local_rank
        if kind in (agent.STDOUT, agent.STDERR):
            is_stderr = kind == agent.STDERR
            self.tails[rank] = (self.tails.get(rank, b"") + data[-TAIL_BYTES:])[-TAIL_BYTES:]
            buffer = self._buffers.setdefault((rank, is_stderr), LineBuffer())
            self._on_output(rank, is_stderr, buffer.whole_lines(data))
        elif kind == agent.EXITED:
            for is_stderr in (False, True):
                buffer = self._buffers.pop((rank, is_stderr), LineBuffer())
                self._on_output(rank, is_stderr, buffer.rest())
            self._on_exit(Exit(self, rank, status=int(data)))
        elif kind == agent.READY:
            self.address_and_port = json.loads(data)


def _read_frame(stream: IO[bytes]) -> _Frame | None:
    """Read the next frame. Return None if the stream ends, or the frame is too large."""
    header = stream.read(agent.FRAME.size)
    if len(header) < agent.FRAME.size:
        return None
    kind, local_rank, length = agent.FRAME.unpack(header)
    # A newline follows the data, and the length does not count it.
    data = stream.read(min(length, LARGEST_FRAME) + 1)
    if len(data) != length + 1:
        return None
    return _Frame(kind, local_rank, data[:-1])
