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
    kind: str  # "snapshot" or "transcript"
    endpoints: tuple[str, ...]  # to check where the user names none
    found: tuple[str, ...] = ()
    transcript: Transcript | None = None
    is_redacted: bool = False

    def commands_to_ask_for(self, names: Sequence[str]) -> list[str]:
        if (shown := self.transcript) is None:
            return []
        missing = [command for command, is_there in _parts(shown).items() if not is_there]
        if shown.lacks_ip:
            missing = ["hostname -I" if c == "ip addr" else c for c in missing if c != "ip route"]
        unknown = [n for n in names if isinstance(self.system.lookup(n), Unknown)]
        return missing + [f"getent ahosts {shlex.quote(name)}" for name in unknown[:3]]


def _parts(shown: Transcript) -> dict[str, object]:
    files = {f"cat {path}": path in shown.files for path in ("/etc/hosts", "/etc/resolv.conf")}
    return {
        "hostname": shown.hostname,
        **files,
        "ip addr": shown.interfaces,
        "ip route": shown.routes is not None,
    }


def open_origin(path: str) -> Origin:
    text = read_text(path, MAX_SNAPSHOT_BYTES)
    plain = as_plain_text(text).lstrip()
    if plain.startswith("{") or f'"{FORMAT.key}"' in plain[:4096]:
        body = plain[max(plain.find("{"), 0) : plain.rfind("}") + 1]  # it may stand in a code block
        snapshot = parse_snapshot(body, path)
        system = ReplayedSystem(snapshot.answers)
        return Origin(system, "snapshot", snapshot.endpoints, is_redacted=snapshot.is_redacted)
    shown = parse_transcript(text)
    found = [command for command, is_there in _parts(shown).items() if is_there]
    if not found:
        raise BadInput(f"{path} is no snapshot, and shows none of: {', '.join(_parts(shown))}.")
    found += ["variables"] * bool(shown.variables) + ["lookups"] * bool(shown.lookups)
    lists = [
        value
        for name, value in shown.variables.items()
        if name.endswith("_HOSTS") or is_among(name, host_variables())
    ]
    endpoints = shown.echoed or [name for name in shown.lookups if name != shown.hostname] or lists
    return Origin(PastedSystem(shown), "transcript", tuple(endpoints), tuple(found), shown)
