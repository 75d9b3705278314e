"""Ask a discovery source for the hosts, once. A failure is returned, and never raised."""

import json
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from importlib import resources
from typing import Any, NamedTuple

from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.limits import MAX_FILE_BYTES
from netdiag.core.text import shortened
from netdiag.engine.cluster.host_files import parse_host_file
from netdiag.engine.cluster.hosts import Host, merged, parse_slots, split_host
from netdiag.engine.host.addresses import is_ipv6
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import UNSET_HINT, parse_endpoint


class DiscoveryFailure(NamedTuple):
    message: str
    traceback: str = ""


def classify(source: str) -> tuple[str, list[str]]:
    """The kind of a source, which is "script", "file", "class" or "dns", and its arguments.

    A path is a script if it can be run, and a host file if not. It need not exist yet.
    """
    if not source.strip():
        raise BadInput(f"The discovery source is empty: {UNSET_HINT}")
    if not os.path.exists(source) and " " in source:
        with suppress(ValueError):
            words = shlex.split(source)
            if shutil.which(words[0]):
                return "script", words
    if os.path.exists(source) or "/" in source:
        if _is_program(source):
            return "script", [os.path.abspath(source)]
        return "file", [source]
    if match := re.fullmatch(r"([A-Za-z_][\w.]*):([A-Za-z_][\w.]*)", source):
        module, class_name = match.groups()
        return "class", [module, class_name]
    return "dns", [parse_endpoint(source).host]


def _is_program(path: str) -> bool:
    # On some mounts every file is executable, so the content and the name decide, not the mode.
    opening = b""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            opening = file.read(4)
    return opening.startswith((b"#!", b"\x7fELF")) or path.endswith(".sh")


class Discovery:
    def __init__(self, system: System, source: str, default_slots: int = 1) -> None:
        self._system = system
        self.kind, self._arguments = classify(source)
        self._default_slots = default_slots
        self._child: subprocess.Popen[bytes] | None = None

    def poll(self, seconds: float) -> tuple[Host, ...] | DiscoveryFailure:
        try:
            if self.kind == "dns":
                return self._from_dns(seconds)
            return self._from_child(seconds)
        except BadInput as error:
            return DiscoveryFailure(f"ValueError: {error}")
        except OSError as error:
            return DiscoveryFailure(f"{type(error).__name__}: {error}")

    def close(self) -> None:
        if child := self._child:
            self._child = None
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()

    def _from_dns(self, seconds: float) -> tuple[Host, ...] | DiscoveryFailure:
        lookup = self._system.afresh(Deadline(seconds)).lookup(self._arguments[0])
        if isinstance(lookup, Unknown) or not lookup.addresses:
            reason = lookup.reason if isinstance(lookup, Unknown) else lookup.error
            return DiscoveryFailure(
                f"gaierror: it is no file, and as a name it gives no address: {reason}"
            )
        # A dual-stack service lists each pod twice.
        ipv4_addresses = [address for address in lookup.addresses if not is_ipv6(address)]
        addresses = ipv4_addresses or lookup.addresses
        return tuple(Host(address, self._default_slots) for address in sorted(addresses))

    def _from_child(self, seconds: float) -> tuple[Host, ...] | DiscoveryFailure:
        answer = self._ask_child(seconds)
        if "error" in answer:
            return DiscoveryFailure(answer["error"], answer.get("traceback", ""))
        if "slots" in answer:
            return merged(_host(name, slots) for name, slots in answer["slots"].items() if slots)
        where = self._arguments[0] if self.kind == "file" else "its output"
        hosts = parse_host_file(answer["text"], where, default_slots=self._default_slots)
        # A file is empty for a moment whenever someone rewrites it.
        if not hosts and self.kind != "script":
            return DiscoveryFailure("the file lists no host")
        return hosts

    def _start_child(self) -> subprocess.Popen[bytes]:
        code = resources.files("netdiag.engine.cluster").joinpath("discovery_child.py").read_text()
        import_path = [os.getcwd(), *sys.path]
        task = json.dumps([self.kind, self._arguments, MAX_FILE_BYTES, import_path])
        return subprocess.Popen(
            [sys.executable, "-c", code, task],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    def _ask_child(self, seconds: float) -> dict[str, Any]:
        if self._child is None or self._child.poll() is not None:
            self.close()
            self._child = self._start_child()
        child = self._child
        deadline = Deadline(seconds)
        assert child.stdin
        assert child.stdout
        child.stdin.write(b"poll\n")
        poller = select.poll()
        poller.register(child.stdout, select.POLLIN)
        line = bytearray()
        while not line.endswith(b"\n"):
            if not poller.poll(deadline.left() * 1000):
                self.close()
                return {"error": f"TimeoutError: it gave no answer in {seconds:g} s, and was ended"}
            piece = child.stdout.read(65536)
            if not piece:
                self.close()
                return {"error": f"its process ended with status {child.returncode}"}
            line += piece
        answer: dict[str, Any] = json.loads(line)
        return answer


def _host(word: str, slots: int) -> Host:
    try:
        user, name, _ = split_host(word)
        return Host(name, parse_slots(str(slots)), user)
    except BadInput as problem:
        raise BadInput(f"it returned '{shortened(word, 60)}': {problem}") from None
