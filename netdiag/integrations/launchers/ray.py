"""`ray start` (Ray's `scripts/scripts.py`)."""

from collections.abc import Sequence
from typing import NamedTuple

from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.facts.spec import JobSpec
from netdiag.integrations.launcher import Launcher
from netdiag.integrations.launchers.flags import find_flags, is_subcommand, whole_number

HEAD_PORT = 6379


class RayFlags(NamedTuple):
    node_ip_address: str | None


class RayStart(Launcher):
    """Checks a head's port and address. A worker holds no meeting, and waits for that port."""

    name = "ray"
    called_as = ("ray start",)
    tested_with = "Ray 2.61"

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        if not is_subcommand(command, "ray", "start"):
            return None
        flags = find_flags(command[2:], "address", "port", "node_ip_address")
        job = job.given("ray's command", frameworks=(self.name,))
        job = job.with_command(details=RayFlags(flags.get("node_ip_address")))
        if "--head" in command:
            job = job.given("ray's command", port=whole_number(flags, "port", HEAD_PORT) or None)
            reason = "a Ray head starts alone, so put netdiag in front of each worker too"
            return job.with_server(port_flag="--port", starts_here=True)._replace(no_meeting=reason)
        if flags.get("address", "auto") == "auto":
            return job._replace(no_meeting="the command does not say where the Ray head is")
        head = parse_endpoint(flags["address"])
        job = job.given("ray's command", host=head.host, port=head.port or HEAD_PORT)
        reason = "a Ray worker joins a running head, so only the way to that head was tested"
        return job.with_server(is_awaited=True)._replace(no_meeting=reason)
