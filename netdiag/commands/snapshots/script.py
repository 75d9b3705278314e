"""The shell script that prints a transcript, for a host that has no Python."""

import shlex
import textwrap
from collections.abc import Iterable

from netdiag.commands.snapshots.transcript import ANY_PART_OF_A_NAME
from netdiag.engine.host.addresses import literal_address
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.facts.settings import LAUNCH_PORT_VARIABLE
from netdiag.integrations.catalog import all_integrations, host_variables

# These matter whatever the job's framework is.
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
# A chat or a mail may break a longer line.
WIDTH_OF_NAMES = 76


def script_for(endpoints: list[Endpoint]) -> str:
    """Without endpoints, the script looks up the hosts that the job's variables name."""
    declared = [one.variables for one in all_integrations()]
    names = dict.fromkeys((*GENERAL_VARIABLES, *(name for one in declared for name in one.names)))
    groups = [line.split() for line in textwrap.wrap(" ".join(names), WIDTH_OF_NAMES)]
    hosts = dict.fromkeys(one.host for one in endpoints if not literal_address(one.host))
    return SCRIPT.format(
        folders=shlex.join(dict.fromkeys(path for one in declared for path in one.folders)),
        variables="\n".join(f"variables '{_pattern_for(group)}'" for group in groups),
        files=" ".join(f'"{path}"' for one in declared for path in one.files),
        hosts=_pattern_for(host_variables()),
        names=shlex.join(hosts) if endpoints else "$job",
    )


def _pattern_for(names: Iterable[str]) -> str:
    return "|".join(name.replace("*", ANY_PART_OF_A_NAME) for name in names)
