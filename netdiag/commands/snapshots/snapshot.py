"""A host's answers as a versioned file."""

from datetime import datetime, timezone
from typing import NamedTuple

from netdiag.commands.one_host.endpoints import diagnose_endpoints
from netdiag.commands.one_host.frameworks import for_frameworks
from netdiag.commands.one_host.route import diagnose_route
from netdiag.commands.one_host.whoami import diagnose_host
from netdiag.core.codec import to_json
from netdiag.core.stored import StoredFormat
from netdiag.core.version import VERSION
from netdiag.engine.host.replay import Record, record_of
from netdiag.engine.host.system import System
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import all_frameworks, with_backends

FORMAT = StoredFormat("netdiag_snapshot", 1, "endpoints or answers")
# A snapshot holds every answer that any command might need for up to this many endpoints.
ENDPOINTS_IN_FULL = 64


class Snapshot(NamedTuple):
    endpoints: tuple[str, ...]
    answers: Record
    is_redacted: bool = False


class _StoredSnapshot(NamedTuple):
    endpoints: tuple[str, ...]
    answers: Record
    redacted: bool = False

    def is_sound(self) -> bool:
        # `ReplayedSystem` checks each answer, and can name the one that is damaged.
        return True


def take_snapshot(system: System, endpoints: list[Endpoint]) -> Snapshot:
    """Run every diagnosis and record its answers, so that nothing is kept that no check reads."""

    def ask_about(endpoint: Endpoint) -> None:
        diagnosis = diagnose_endpoints(system, [endpoint])
        for_frameworks(system, diagnosis, [], JobSpec(tuple(all_frameworks())))
        diagnose_route(system, endpoint.host)

    wait_for_host = system.in_background(lambda: diagnose_host(system))
    if endpoints:
        wait_for_endpoints = system.in_background(lambda: diagnose_endpoints(system, endpoints))
        system.side_by_side(ask_about, endpoints[:ENDPOINTS_IN_FULL])
        wait_for_endpoints()
    wait_for_host()
    diagnose_route(system, None)
    for name, framework in all_frameworks().items():
        framework.read_host(system, JobSpec())
        with_backends(system, [name])
    return Snapshot(tuple(endpoint.input for endpoint in endpoints), record_of(system))


def snapshot_text(snapshot: Snapshot) -> str:
    """The snapshot as JSON with one answer on each line, so that it reads and diffs well."""
    head = {
        FORMAT.key: FORMAT.version,
        "netdiag": VERSION,
        "taken": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "redacted": snapshot.is_redacted,
        "endpoints": snapshot.endpoints,
    }
    fields = "".join(f' "{key}": {to_json(value)},\n' for key, value in head.items())
    answers = ",\n".join(f"  {to_json(answer)}" for answer in snapshot.answers)
    return f'{{\n{fields} "answers": [\n{answers}\n ]\n}}\n'


def parse_snapshot(text: str, path: str) -> Snapshot:
    stored = FORMAT.parse(text, path, _StoredSnapshot)
    return Snapshot(stored.endpoints, stored.answers, stored.redacted)
