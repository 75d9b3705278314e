"""The shell script that prints a transcript, for a host that has no Python."""

import shlex
import textwrap
from collections.abc import Iterable

from netdiag.commands.snapshots.transcript import ANY_PART_OF_A_NAME
from netdiag.engine.host.addresses import literal_address
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.facts.settings import LAUNCH_PORT_VARIABLE
from netdiag.integrations.catalog import all_integrations, host_variables

# These variables matter whatever the job's framework is.
GENERAL_VARIABLES = (
    "LOCALDOMAIN",
    "RES_OPTIONS",
    "RESOLV_MULTI",
    "*_proxy",
    "*_PROXY",
    LAUNCH_PORT_VARIABLE,
)
SCRIPT = r"""#!/bin/sh
# Prints the facts that `netdiag whoami --from` and `netdiag check-endpoint --from` read.
show() {{ echo "\$ $*"; "$@" 2>&1 || true; echo; }}
have() {{ command -v "$1" >/dev/null; }}
show uname -n
for file in hosts resolv.conf nsswitch.conf host.conf; do show cat "/etc/$file"; done
if have ip; then show ip addr; show ip route show table all
elif have ifconfig; then show ifconfig -a
else show hostname -I; fi
for folder in {folders}; do show ls "$folder"; done
# This leaves out the passwords and queries of URLs, and all of a list of settings but is_host.
variables() {{
  echo "\$ env | grep -E '^($1)='"
  env | grep -E "^($1)=" | sed -E -e 's#=([a-z0-9]+://)?.*@#=\1#; s#[?].*##' \
    -e 's/^([A-Z_]*_CONF=).*(is_host=[A-Za-z01]+).*/\1\2/' -e '/_CONF=is_host=/!s/_CONF=.*/_CONF=/'
  names="$names|$1"
}}
names=
{variables}
for file in {files}; do
  echo; echo "\$ cat $file"; grep -sE "^(${{names#|}})=" "$file" || true
done
have getent || exit 0
set -f
job=$(env | grep -E '^({hosts})=' | sed -E 's/[^=]*=(.*@)?//' | tr ',' '\n' | head -n 17)
for name in "$(uname -n)" {names} "$@"; do show getent ahosts "$name"; done
"""
# The variables' names are wrapped to this width, since a chat or a mail may break a longer line.
WIDTH_OF_NAMES = 76


def script_for(endpoints: list[Endpoint]) -> str:
    """The script's text. It looks up the endpoints, or else the hosts in the job's variables."""
    names = list(GENERAL_VARIABLES)
    folders: list[str] = []
    files: list[str] = []
    for integration in all_integrations():
        names += integration.variables.names
        folders += integration.variables.folders
        files += integration.variables.files
    name_lines = textwrap.wrap(" ".join(dict.fromkeys(names)), WIDTH_OF_NAMES)
    hosts = dict.fromkeys(e.host for e in endpoints if not literal_address(e.host))
    return SCRIPT.format(
        folders=shlex.join(dict.fromkeys(folders)),
        variables="\n".join(f"variables '{_pattern_for(line.split())}'" for line in name_lines),
        files=" ".join(f'"{path}"' for path in files),
        hosts=_pattern_for(host_variables()),
        names=shlex.join(hosts) if endpoints else "$job",
    )


def _pattern_for(names: Iterable[str]) -> str:
    return "|".join(name.replace("*", ANY_PART_OF_A_NAME) for name in names)
