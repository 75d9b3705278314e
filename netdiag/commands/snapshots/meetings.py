"""What `preflight --save` keeps, and from which the nodes can be compared again."""

import os
import re
from collections.abc import Sequence

from netdiag.commands.snapshots.snapshot import read_versioned, snapshot_text, take_snapshot
from netdiag.core.codec import decode, encode, to_json
from netdiag.core.errors import BadInput
from netdiag.core.files import read_text
from netdiag.core.limits import MAX_SNAPSHOT_BYTES
from netdiag.engine.host.lines import as_plain_text
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import choose_address
from netdiag.engine.resolution.endpoints import Endpoint
from netdiag.facts.node_facts import MeetingRecord

FILE, FORMAT_KEY, FORMAT = "meeting.json", "netdiag_meeting", 1
# The job waits for this.
SECONDS_FOR_A_SNAPSHOT = 3.0


def files_to_save(
    system: System,
    endpoints: list[Endpoint],
    verdict: dict[str, object],
    records: Sequence[MeetingRecord],
) -> dict[str, str]:
    """Their texts by name. Only the leader has a record, and the nodes can share a folder."""
    snapshot = snapshot_text(take_snapshot(system, endpoints))
    own = choose_address(system)  # two nodes may have one hostname
    name = re.sub(r"[^\w.-]", "_", f"node-{system.hostname()}" + (f"-{own.address}" if own else ""))
    files = {f"{name}.json": snapshot, "verdict.json": to_json(verdict, indent=1) + "\n"}
    if records:
        files[FILE] = to_json({FORMAT_KEY: FORMAT, **encode(records[-1])}) + "\n"
    return files


def read_meeting(folder: str) -> MeetingRecord:
    path = os.path.join(folder, FILE)
    document = read_versioned(
        as_plain_text(read_text(path, MAX_SNAPSHOT_BYTES)), path, FORMAT_KEY, FORMAT
    )
    try:
        record: MeetingRecord = decode(MeetingRecord, document)
        if not record.is_sound():
            raise TypeError
    except TypeError:
        raise BadInput(f"Cannot read {path}: its nodes or dials are damaged.") from None
    # Older records hold one version for each node, and none in its predictions.
    nodes = (
        node._replace(
            predictions=tuple(p._replace(version=p.version or node.torch) for p in node.predictions)
        )
        for node in record.nodes
    )
    return record._replace(nodes=tuple(nodes))
