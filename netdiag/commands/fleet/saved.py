"""What `fleet --save` keeps, and from which `fleet --from` works out the verdicts again."""

import os
import re

from netdiag.commands.fleet.run import Survey
from netdiag.commands.snapshots.meetings import move_versions_to_predictions
from netdiag.core.stored import Document, StoredFormat

FILE = "fleet.json"


def _from_format_1(document: Document) -> None:
    move_versions_to_predictions(document["record"])
    # Its gaps have only the whole reason, with its quotation and advice.
    for gap in document.get("gaps", ()):
        gap.setdefault("headline", re.split(r' \("|\. ', gap["not_run"]["reason"])[0])


FORMAT = StoredFormat("netdiag_fleet", 2, "hosts or tests", _from_format_1)


def files_to_save(survey: Survey) -> dict[str, str]:
    return {FILE: FORMAT.text_of(survey)}


def read_survey(folder: str, min_bandwidth: float | None = None) -> Survey:
    """Read a saved survey. A `min_bandwidth` replaces the one that it was taken with."""
    survey = FORMAT.read(os.path.join(folder, FILE), Survey)
    if min_bandwidth:
        return survey._replace(record=survey.record._replace(min_bandwidth=min_bandwidth))
    return survey
