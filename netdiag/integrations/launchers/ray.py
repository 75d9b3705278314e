"""`ray start` (Ray's `scripts/scripts.py`)."""

from collections.abc import Sequence

from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import parse_endpoint
from netdiag.facts.spec import JobSpec
from netdiag.integrations.base import Launcher
from netdiag.integrations.launchers.flags import find_flags, is_subcommand, whole_number

HEAD_PORT = 6379


class RayStart(Launcher):
    """Checks a head's port and address. A worker holds no meeting, and waits for that port."""

    name, called_as, tested_with = "ray", ("ray start",), "Ray 2.61"

    def read(self, system: System, command: Sequence[str], job: JobSpec) -> JobSpec | None:
        if not is_subcommand(command, "ray", "start"):
            return None
        flags = find_flags(command[2:], "address", "port", "node_ip_address")
        job = job.given(
            "ray's command", frameworks=(self.name,), details=flags.get("node_ip_address")
        )
        if "--head" in command:
            return job.given(
                "ray's command",
                port=whole_number(flags, "port", HEAD_PORT) or None,
                port_flag="--port",
                starts_server=True,
                no_meeting="a Ray head starts alone, so put netdiag in front of each worker too",
            )
        reason = "a Ray worker joins a running head, so only the way to that head was tested"
        if flags.get("address", "auto") == "auto":
            return job._replace(no_meeting="the command does not say where the Ray head is")
        _, host, port = parse_endpoint(flags["address"])
        return job.given(
            "ray's command",
            host=host,
            port=port or HEAD_PORT,
            no_meeting=reason,
            waits_for_server=True,
        )
