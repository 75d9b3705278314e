"""Open what `--from` names: a snapshot, or a pasted transcript."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from netdiag.commands.snapshots.pasted_system import PastedSystem
from netdiag.commands.snapshots.snapshot import FORMAT, parse_snapshot
from netdiag.commands.snapshots.transcript import Transcript, is_among, parse_transcript
from netdiag.core.errors import BadInput
from netdiag.core.files import read_text
from netdiag.core.limits import MAX_SNAPSHOT_BYTES
from netdiag.core.saved_text import as_plain_text
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.replay import ReplayedSystem
from netdiag.engine.host.system import System
from netdiag.integrations.catalog import host_variables


class Origin(NamedTuple):
    system: System
    kind: str  # The kind is "snapshot" or "transcript".
    endpoints: tuple[str, ...]  # These are checked if the user names no endpoint.
    found: tuple[str, ...] = ()  # These name the parts that a transcript shows.
    transcript: Transcript | None = None
    is_redacted: bool = False

    def commands_to_ask_for(self, names: Sequence[str]) -> list[str]:
        """The commands whose output a transcript lacks, with the lookups of some of `names`."""
        if self.transcript is None:
            return []
        shown = _commands_shown(self.transcript)
        missing = [command for command, is_shown in shown.items() if not is_shown]
        if self.transcript.lacks_ip:
            missing = [command for command in missing if command != "ip route"]
            missing = ["hostname -I" if command == "ip addr" else command for command in missing]
        unknown = [name for name in names if isinstance(self.system.lookup(name), Unknown)]
        return missing + [f"getent ahosts {shlex.quote(name)}" for name in unknown[:3]]


def _commands_shown(transcript: Transcript) -> dict[str, bool]:
    """Whether the transcript shows the output of each command that a diagnosis needs."""
    return {
        "hostname": bool(transcript.hostname),
        "cat /etc/hosts": "/etc/hosts" in transcript.files,
        "cat /etc/resolv.conf": "/etc/resolv.conf" in transcript.files,
        "ip addr": bool(transcript.interfaces),
        "ip route": transcript.routes is not None,
    }


def open_origin(path: str) -> Origin:
    text = read_text(path, MAX_SNAPSHOT_BYTES)
    plain = as_plain_text(text).lstrip()
    if plain.startswith("{") or f'"{FORMAT.key}"' in plain[:4096]:
        return _open_snapshot(plain, path)
    return _open_transcript(text, path)


def _open_snapshot(text: str, path: str) -> Origin:
    # The JSON may have been pasted into a code block.
    start = max(text.find("{"), 0)
    end = text.rfind("}") + 1
    snapshot = parse_snapshot(text[start:end], path)
    system = ReplayedSystem(snapshot.answers)
    return Origin(system, "snapshot", snapshot.endpoints, is_redacted=snapshot.is_redacted)


def _open_transcript(text: str, path: str) -> Origin:
    transcript = parse_transcript(text)
    shown = _commands_shown(transcript)
    parts = [command for command, is_shown in shown.items() if is_shown]
    if not parts:
        raise BadInput(f"{path} is no snapshot, and shows none of: {', '.join(shown)}.")
    if transcript.variables:
        parts.append("variables")
    if transcript.lookups:
        parts.append("lookups")
    endpoints = tuple(_likely_endpoints(transcript))
    return Origin(PastedSystem(transcript), "transcript", endpoints, tuple(parts), transcript)


def _likely_endpoints(transcript: Transcript) -> list[str]:
    if transcript.echoed:
        return transcript.echoed
    looked_up = [name for name in transcript.lookups if name != transcript.hostname]
    if looked_up:
        return looked_up
    return [
        value
        for name, value in transcript.variables.items()
        if name.endswith("_HOSTS") or is_among(name, host_variables())
    ]
