"""What `fleet --save` keeps, and from which `fleet --from` works out the verdicts again."""

import os

from netdiag.commands.fleet.run import Survey
from netdiag.commands.snapshots.snapshot import read_versioned
from netdiag.core.codec import decode, encode, to_json
from netdiag.core.errors import BadInput
from netdiag.core.files import read_text
from netdiag.core.limits import MAX_SNAPSHOT_BYTES
from netdiag.engine.host.lines import as_plain_text

FILE, FORMAT_KEY, FORMAT = "fleet.json", "netdiag_fleet", 1


def files_to_save(survey: Survey, report: dict[str, object]) -> dict[str, str]:
    return {
        FILE: to_json({FORMAT_KEY: FORMAT, **encode(survey)}) + "\n",
        "verdict.json": to_json(report, indent=1) + "\n",
    }


def parse_survey(text: str, path: str) -> Survey:
    document = read_versioned(as_plain_text(text), path, FORMAT_KEY, FORMAT)
    try:
        survey: Survey = decode(Survey, document)
        if not survey.record.is_sound():
            raise TypeError
    except TypeError:
        raise BadInput(f"Cannot read {path}: its hosts or tests are damaged.") from None
    return survey


def read_survey(folder: str) -> Survey:
    path = os.path.join(folder, FILE)
    return parse_survey(read_text(path, MAX_SNAPSHOT_BYTES), path)
