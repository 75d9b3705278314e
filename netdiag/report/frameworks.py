"""The table of what each framework would announce."""

from collections.abc import Iterator

from netdiag.core.text import listed
from netdiag.facts.prediction import Prediction
from netdiag.facts.readings import Predictions
from netdiag.report.output import Row, table

NAMES_A_LINE = 4  # more would leave no room for the outcome at 80 columns


def frameworks_json(found: Predictions) -> dict[str, object]:
    document: dict[str, object] = {
        "frameworks": [
            {
                "name": p.name,
                "address": p.address,
                "rule": p.rule,
                "usable": None if p.unknown else p.trouble is None,
                "trouble": p.trouble,
                "interfaces": [link.interface for link in p.links],
                "worker_address": p.worker_address,
            }
            for p in found.predictions
        ]
    }
    return document | {name: dict(one.facts) for name, one in found.readings.items() if one.facts}


def _outcome(prediction: Prediction, verbose: bool) -> str:
    if prediction.unknown:
        return "unknown"
    if prediction.address is None:
        return f"FAILS: it {prediction.trouble}"
    names = [link.interface or link.address for link in prediction.links[1:]]
    others = f" + {listed(names, 99 if verbose else 1)}" if names else ""
    if prediction.trouble:
        verdict = "DOUBTFUL" if prediction.is_doubtful else "NOT USABLE"
        return f"{verdict}: it {prediction.trouble} ({prediction.rule})"
    worker = f"; a worker here is {prediction.worker_address}" if prediction.worker_address else ""
    return f"ok: {prediction.address}{others} ({prediction.rule}){worker}"


def frameworks_rows(found: Predictions, verbose: bool) -> Iterator[Row]:
    """Frameworks that agree share a line."""
    by_outcome: dict[str, list[str]] = {}
    for prediction in found.predictions:
        by_outcome.setdefault(_outcome(prediction, verbose), []).append(prediction.name)
    pairs = [
        (", ".join(names[start : start + NAMES_A_LINE]), outcome)
        for outcome, names in by_outcome.items()
        for start in range(0, len(names), NAMES_A_LINE)
    ]
    readings = found.readings.values()
    yield from table([*(reading.row for reading in readings if reading.row), *pairs])
    yield from (Row(reading.note, "  ") for reading in readings if reading.note)
