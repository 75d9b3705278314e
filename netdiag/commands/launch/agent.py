"""Runs one host's workers. It arrives on stdin, so the host needs only some Python 3.8 or later.

In come lines: the task, the workers' variables, then heartbeats. When they end or stop, so does
every process that the workers started, which is how nothing outlives a killed launcher. Out go
frames, each ending in a newline because srun holds back anything else.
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

FRAME = struct.Struct("!BII")  # kind, worker, length
STDOUT, STDERR, EXITED, READY, ALIVE = range(1, 6)
HEARTBEAT_SECONDS = 2.0
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
LIBC = ctypes.CDLL(None)  # loaded now, because that is not safe between fork and exec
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
    with suppress(AttributeError):  # not Linux
        LIBC.prctl(option, value, 0, 0, 0)


def _start_watchdog(marker: str) -> subprocess.Popen[bytes]:
    """A shell that waits for the agent's end of a pipe to close, even by SIGKILL."""
    kill = [sys.executable, "-I", "-S", "-c", KILL_MARKED, f"{MARKER}={marker}"]
    return subprocess.Popen(
        ["sh", "-c", 'read -r _; exec "$@"', "netdiag-watchdog", *kill],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _send(kind: int, worker: int = 0, data: bytes = b"") -> None:
    sys.stdout.buffer.write(FRAME.pack(kind, worker, len(data)) + data + b"\n")
    sys.stdout.buffer.flush()


def _descendants() -> list[int]:
    """Also those that began a session of their own, as torchrun's workers do."""
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        with suppress(OSError, ValueError), open(f"/proc/{int(name)}/stat", "rb") as file:
            state, parent = file.read().rpartition(b")")[2].split()[:2]
            children.setdefault(int(parent), []).extend([int(name)] * (state != b"Z"))
    found = list(children.get(os.getpid(), []))
    for pid in found:
        found += children.get(pid, [])
    return found


class Agent:
    def __init__(self, task: dict[str, Any]) -> None:
        self.task = task
        self.workers: dict[int, subprocess.Popen[bytes]] = {}
        self.selector = selectors.DefaultSelector()
        self.starting = threading.Lock()
        self.marker = os.urandom(8).hex()
        self.watchdog = _start_watchdog(self.marker)

    def start(self, settings: list[dict[str, str]]) -> None:
        for number, variables in enumerate(settings):
            try:
                with self.starting:
                    self.workers[number] = worker = subprocess.Popen(
                        self.task["command"],
                        env={
                            **os.environ,
                            **self.task["variables"],
                            **variables,
                            MARKER: self.marker,
                        },
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.PIPE,
                        stderr=subprocess.PIPE,
                        start_new_session=True,
                        # For a worker that clears its environment, and so loses the marker.
                        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
                    )
            except OSError as error:
                _send(
                    STDERR,
                    number,
                    f"cannot run {self.task['command'][0]}: {error.strerror}\n".encode(
                        errors="replace"
                    ),
                )
                _send(EXITED, number, b"127")
                return
            for kind, pipe in ((STDOUT, worker.stdout), (STDERR, worker.stderr)):
                assert pipe
                os.set_blocking(pipe.fileno(), False)
                self.selector.register(pipe, selectors.EVENT_READ, (kind, number))

    def pump(self, seconds: float, only: int | None = None) -> bool:
        keys = [key for key, _ in self.selector.select(seconds) if only in (None, key.data[1])]
        for key in keys:
            if data := os.read(key.fd, 65536):
                _send(key.data[0], key.data[1], data)
            else:
                self.selector.unregister(key.fileobj)
        return bool(keys)

    def relay(self) -> None:
        running, beat, look = dict(self.workers), 0.0, 0.0
        while True:
            self.pump(0.02)
            if (now := time.monotonic()) >= look:
                look = now + 0.02
                for number in [
                    number for number, worker in running.items() if worker.poll() is not None
                ]:
                    for _ in range(32):  # its last words; a child of its own may write for ever
                        if not self.pump(0, only=number):
                            break
                    _send(EXITED, number, b"%d" % running.pop(number).returncode)
            if now >= beat:
                beat = now + HEARTBEAT_SECONDS
                _send(ALIVE)

    def watch_launcher(self) -> None:
        while select.select([0], [], [], self.task["patience"])[0] and os.read(0, 4096):
            pass
        self.end()

    def end(self) -> None:
        self.starting.acquire()  # for good: no worker may start from here on
        for number, seconds in ((signal.SIGTERM, self.task["grace"]), (signal.SIGKILL, 2)):
            end, told = time.monotonic() + seconds, set()
            for worker in self.workers.values():
                with suppress(OSError):
                    if worker.returncode is None:
                        os.killpg(worker.pid, number)
                        told.add(worker.pid)
            while (left := set(_descendants()) - {self.watchdog.pid}) and time.monotonic() < end:
                for pid in left - told:
                    with suppress(OSError):
                        os.kill(pid, number)
                told.update(left)
                time.sleep(0.01)
        self.watchdog.kill()
        self.watchdog.wait()
        time.sleep(0.03)  # for `relay` to pass on their last words
        os._exit(0)


def _way_to(address: str) -> dict[str, Any]:
    """This host's address on the way to the tracker, and a free port on it."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe, socket.socket(family) as holder:
        probe.connect((address, 1))
        holder.bind(("", 0))
        return {"address": probe.getsockname()[0], "port": holder.getsockname()[1]}


def main() -> None:
    agent = Agent(json.loads(sys.stdin.buffer.readline()))
    prctl(PR_SET_CHILD_SUBREAPER, 1)  # orphans come to us, so that `end` finds them
    with suppress(OSError):
        os.chdir(agent.task["directory"])
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: threading.Thread(target=agent.end).start())
    _send(READY, 0, json.dumps(_way_to(agent.task["tracker"])).encode())
    settings = json.loads(sys.stdin.buffer.readline() or "[]")
    threading.Thread(target=agent.watch_launcher).start()
    try:
        agent.start(settings)
        agent.relay()
    finally:
        agent.end()
