"""Open what `--from` names: a snapshot, or a pasted transcript."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from netdiag.commands.snapshots.pasted_system import PastedSystem
from netdiag.commands.snapshots.snapshot import FORMAT_KEY, parse_snapshot
from netdiag.commands.snapshots.transcript import Transcript, parse_transcript
from netdiag.core.errors import BadInput
from netdiag.core.files import read_text
from netdiag.core.limits import MAX_SNAPSHOT_BYTES
from netdiag.engine.host.addresses import literal_address
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.lines import as_plain_text
from netdiag.engine.host.replay import ReplayedSystem
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import Endpoint

SCRIPT = """\
#!/bin/sh
# Prints the facts that `netdiag whoami --from` and `netdiag check-endpoint --from` read.
show() { echo "\\$ $*"; "$@" 2>&1; echo; }
have() { command -v "$1" >/dev/null; }
show uname -n
for file in hosts resolv.conf nsswitch.conf host.conf; do show cat "/etc/$file"; done
if have ip; then show ip addr; show ip route show table all
elif have ifconfig; then show ifconfig -a
else show hostname -I; fi
echo '$ env'
names='LOCALDOMAIN|RES_OPTIONS|RESOLV_MULTI|HOME|MASTER_(ADDR|PORT)|VC_.*_HOSTS|DMLC_TRACKER_URI'
names="$names|NCCL_(SOCKET_.*|COMM_ID|CONF_FILE|IB_DISABLE|NET)|GLOO_SOCKET_IFNAME|OMPI_MCA_btl_.*"
names="$names|PET_(NNODES|NODE_RANK|(MASTER|LOCAL)_.*|RDZV_(BACKEND|ENDPOINT))|TORCHELASTIC_RUN_ID"
names="$names|(RAY|DASK_SCHEDULER)_ADDRESS|(HOROVOD|OMPI_COMM_WORLD)_RANK|.*_proxy|.*_PROXY"
# Without the passwords and queries of URLs, and with only is_host of the rendezvous settings.
env | grep -E "^($names)=" | sed -E 's#=([a-z0-9]+://)?.*@#=\\1#; s#[?].*##'
env | sed -nE 's/^(PET_RDZV_CONF=).*(is_host=[A-Za-z01]+).*/\\1\\2/p'
for file in /etc/nccl.conf "${NCCL_CONF_FILE:-$HOME/.nccl.conf}"; do
  echo; echo "\\$ cat $file"; grep -sE "^($names)=" "$file" || true
done
have getent || exit 0
set -f
job=$(env | sed -n 's/^VC_[A-Z0-9_]*_HOSTS=//p' | tr ',' '\\n' | head -n 16)
for name in "$(uname -n)" %s "$@"; do show getent ahosts "$name"; done
"""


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
    if plain.startswith("{") or f'"{FORMAT_KEY}"' in plain[:4096]:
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
        if name.endswith("_HOSTS") or name == "MASTER_ADDR"
    ]
    endpoints = shown.echoed or [name for name in shown.lookups if name != shown.hostname] or lists
    return Origin(PastedSystem(shown), "transcript", tuple(endpoints), tuple(found), shown)


def script_for(endpoints: list[Endpoint]) -> str:
    names = shlex.join(dict.fromkeys(e.host for e in endpoints if not literal_address(e.host)))
    return SCRIPT % (names if endpoints else "$MASTER_ADDR $job")
