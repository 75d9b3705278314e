"""The files of `preflight --save`, from which the nodes can be compared again."""

import os
import re
from collections.abc import Sequence

from netdiag.commands.preflight.place import place_of
from netdiag.commands.snapshots.snapshot import snapshot_text, take_snapshot
from netdiag.core.deadline import Deadline
from netdiag.core.stored import Document, StoredFormat
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import choose_address
from netdiag.facts.node_facts import MeetingRecord
from netdiag.facts.spec import JobSpec

FILE = "meeting.json"
# The job waits while the snapshot is taken, so the limit is short.
SECONDS_FOR_A_SNAPSHOT = 3.0


def move_versions_to_predictions(document: Document) -> None:
    """Migrate a file of the first releases, which has torch's version on each node instead."""
    for node in document["nodes"]:
        for prediction in node.get("predictions", ()):
            if "torch" in node and not prediction.get("version"):
                prediction["version"] = node["torch"]


FORMAT = StoredFormat("netdiag_meeting", 1, "nodes or dials", move_versions_to_predictions)


def files_to_save(
    machine: System, job: JobSpec, records: Sequence[MeetingRecord]
) -> dict[str, str]:
    """The texts by file name. Only the leader has a record, and the nodes can share a folder."""
    if job.allocation.task.position:  # The first task of a host saves for the others.
        return {}
    system = machine.afresh(Deadline(SECONDS_FOR_A_SNAPSHOT), job.command.variables)
    endpoints = [place_of(job).endpoint] if job.host else []
    snapshot = snapshot_text(take_snapshot(system, endpoints))
    name = f"node-{system.hostname()}"
    if announcement := choose_address(system):  # Two nodes may have one hostname.
        name += f"-{announcement.address}"
    files = {re.sub(r"[^\w.-]", "_", name) + ".json": snapshot}
    if records:
        files[FILE] = FORMAT.text_of(records[-1])
    return files


def read_meeting(folder: str) -> MeetingRecord:
    return FORMAT.read(os.path.join(folder, FILE), MeetingRecord)
