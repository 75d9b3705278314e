"""Run one host's workers. This code arrives on stdin, so the host needs only Python 3.8 or later.

The agent reads lines: first the task, then the workers' variables, then heartbeats. When its input
ends or the heartbeats stop, it ends every process that the workers started, so nothing outlives a
killed launcher. It writes frames, and ends each with a newline because srun holds back anything
else.
"""

from __future__ import annotations

import ctypes
import json
import os
import select
import selectors
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

FRAME = struct.Struct("!BII")  # A header holds the kind, the local rank and the data's length.
STDOUT, STDERR, EXITED, READY, ALIVE = range(1, 6)
HEARTBEAT_SECONDS = 2.0
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
# The library is loaded now, because loading it is not safe between fork and exec.
LIBC = ctypes.CDLL(None)
# Every process that a worker starts inherits this variable, with a value that is the agent's own.
MARKER = "NETDIAG_AGENT"
KILL_MARKED = """
import glob, os, sys
for _ in range(10):  # a process may fork before it is killed
    for path in glob.glob("/proc/[0-9]*/environ"):
        try:
            if sys.argv[1].encode() in open(path, "rb").read().split(b"\\0"):
                os.kill(int(path.split("/")[2]), 9)
        except OSError:
            pass
"""


def prctl(option: int, value: int) -> None:
    with suppress(AttributeError):  # Only Linux has prctl.
        LIBC.prctl(option, value, 0, 0, 0)


def _start_watchdog(marker: str) -> subprocess.Popen[bytes]:
    """Start a shell that kills all marked processes when the agent ends, even by SIGKILL.

    The shell waits for the agent's end of a pipe to close.
    """
    kill = [sys.executable, "-I", "-S", "-c", KILL_MARKED, f"{MARKER}={marker}"]
    return subprocess.Popen(
        ["sh", "-c", 'read -r _; exec "$@"', "netdiag-watchdog", *kill],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _send(kind: int, local_rank: int = 0, data: bytes = b"") -> None:
    sys.stdout.buffer.write(FRAME.pack(kind, local_rank, len(data)) + data + b"\n")
    sys.stdout.buffer.flush()


def _descendants() -> list[int]:
    """The agent's live descendants, even those in their own session, such as torchrun's workers."""
    if not os.path.isdir("/proc"):
        return []
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc"):
        with suppress(OSError, ValueError), open(f"/proc/{int(name)}/stat", "rb") as file:
            # The state and the parent follow the program's name, which is in parentheses.
            _, _, after_name = file.read().rpartition(b")")
            state, parent = after_name.split()[:2]
            if state != b"Z":
                children.setdefault(int(parent), []).append(int(name))
    descendants = list(children.get(os.getpid(), []))
    # The list grows during the loop, so the loop reaches every generation.
    for pid in descendants:
        descendants += children.get(pid, [])
    return descendants


class Agent:
    def __init__(self, task: dict[str, Any]) -> None:
        self.task = task
        self.workers: dict[int, subprocess.Popen[bytes]] = {}
        self.selector = selectors.DefaultSelector()
        self.start_lock = threading.Lock()
        self.marker = os.urandom(8).hex()
        self.watchdog = _start_watchdog(self.marker)

    def start(self, settings: list[dict[str, str]]) -> None:
        """Start one worker for each set of variables, and stop at the first that cannot run."""
        for local_rank, variables in enumerate(settings):
            try:
                with self.start_lock:
                    worker = self._start_worker(variables)
                    self.workers[local_rank] = worker
            except OSError as error:
                message = f"cannot run {self.task['command'][0]}: {error.strerror}\n"
                _send(STDERR, local_rank, message.encode(errors="replace"))
                _send(EXITED, local_rank, b"127")
                return
            for kind, pipe in ((STDOUT, worker.stdout), (STDERR, worker.stderr)):
                assert pipe
                os.set_blocking(pipe.fileno(), False)
                self.selector.register(pipe, selectors.EVENT_READ, (kind, local_rank))

    def _start_worker(self, variables: dict[str, str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            self.task["command"],
            env={**os.environ, **self.task["variables"], **variables, MARKER: self.marker},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            # A worker that clears its environment loses the marker, but still gets this signal.
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        )

    def forward_output(self, seconds: float, only_rank: int | None = None) -> bool:
        """Wait up to `seconds` for output, and send it on. Return True if a pipe was read."""
        has_read = False
        for key, _ in self.selector.select(seconds):
            kind, local_rank = key.data
            if only_rank is not None and local_rank != only_rank:
                continue
            has_read = True
            if data := os.read(key.fd, 65536):
                _send(kind, local_rank, data)
            else:
                self.selector.unregister(key.fileobj)
        return has_read

    def relay(self) -> None:
        """Send the workers' output, their exits and the agent's heartbeats until the agent ends."""
        running = dict(self.workers)
        next_poll = 0.0
        next_heartbeat = 0.0
        while True:
            self.forward_output(0.02)
            now = time.monotonic()
            if now >= next_poll:
                next_poll = now + 0.02
                ended = [rank for rank, worker in running.items() if worker.poll() is not None]
                for local_rank in ended:
                    self._report_exit(local_rank, running.pop(local_rank).returncode)
            if now >= next_heartbeat:
                next_heartbeat = now + HEARTBEAT_SECONDS
                _send(ALIVE)

    def _report_exit(self, local_rank: int, status: int) -> None:
        # The worker's last output is sent first. The reads are limited, because a child of the
        # worker may write for ever.
        for _ in range(32):
            if not self.forward_output(0, only_rank=local_rank):
                break
        _send(EXITED, local_rank, b"%d" % status)

    def watch_launcher(self) -> None:
        """End the agent when its stdin closes, or when no heartbeat comes in time."""
        stdin = 0
        while True:
            readable, _, _ = select.select([stdin], [], [], self.task["patience"])
            if not readable or not os.read(stdin, 4096):
                break
        self.end()

    def end(self) -> None:
        # The lock is never released, so no worker can start from here on.
        self.start_lock.acquire()
        self._signal_all(signal.SIGTERM, seconds=self.task["grace"])
        self._signal_all(signal.SIGKILL, seconds=2)
        self.watchdog.kill()
        self.watchdog.wait()
        time.sleep(0.03)  # This gives `relay` time to send the workers' last output.
        os._exit(0)

    def _signal_all(self, signal_number: int, seconds: float) -> None:
        """Signal the workers and all their descendants, and wait up to `seconds` for their end."""
        give_up_at = time.monotonic() + seconds
        signalled = set()
        for worker in self.workers.values():
            if worker.returncode is None:
                with suppress(OSError):
                    os.killpg(worker.pid, signal_number)
                    signalled.add(worker.pid)
        while True:
            alive = set(_descendants()) - {self.watchdog.pid}
            if not alive or time.monotonic() >= give_up_at:
                return
            for pid in alive - signalled:
                with suppress(OSError):
                    os.kill(pid, signal_number)
            signalled.update(alive)
            time.sleep(0.01)


def _address_and_port(tracker_address: str) -> dict[str, Any]:
    """This host's address on the route to the tracker, and a free port on this host."""
    family = socket.AF_INET6 if ":" in tracker_address else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as udp, socket.socket(family) as tcp:
        # Connecting a UDP socket sends nothing, but makes the kernel choose a source address.
        udp.connect((tracker_address, 1))
        tcp.bind(("", 0))
        return {"address": udp.getsockname()[0], "port": tcp.getsockname()[1]}


def main() -> None:
    agent = Agent(json.loads(sys.stdin.buffer.readline()))
    # Orphans become the agent's children, so that `end` finds them.
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    with suppress(OSError):
        os.chdir(agent.task["directory"])
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: threading.Thread(target=agent.end).start())
    _send(READY, data=json.dumps(_address_and_port(agent.task["tracker"])).encode())
    settings = json.loads(sys.stdin.buffer.readline() or "[]")
    threading.Thread(target=agent.watch_launcher).start()
    try:
        agent.start(settings)
        agent.relay()
    finally:
        agent.end()
