"""The table of what each framework would announce."""

from collections.abc import Iterator

from netdiag.core.text import listed
from netdiag.facts.prediction import Prediction
from netdiag.facts.readings import Predictions
from netdiag.report.output import Row, table

# More names would leave no room for the outcome at 80 columns.
NAMES_PER_LINE = 4


def frameworks_json(predicted: Predictions) -> dict[str, object]:
    document: dict[str, object] = {
        "frameworks": [_prediction_json(prediction) for prediction in predicted.predictions]
    }
    for name, reading in predicted.readings.items():
        if reading.facts:
            document[name] = dict(reading.facts)
    return document


def _prediction_json(prediction: Prediction) -> dict[str, object]:
    return {
        "name": prediction.name,
        "address": prediction.address,
        "rule": prediction.rule,
        "usable": None if prediction.unknown else prediction.trouble is None,
        "trouble": prediction.trouble,
        "interfaces": [link.interface for link in prediction.links],
        "worker_address": prediction.worker_address,
    }


def _outcome(prediction: Prediction, verbose: bool) -> str:
    if prediction.unknown:
        return "unknown"
    if prediction.address is None:
        return f"FAILS: it {prediction.trouble}"
    if prediction.trouble:
        verdict = "DOUBTFUL" if prediction.is_doubtful else "NOT USABLE"
        return f"{verdict}: it {prediction.trouble} ({prediction.rule})"
    other_links = [link.interface or link.address for link in prediction.links[1:]]
    limit = 99 if verbose else 1
    others = f" + {listed(other_links, limit)}" if other_links else ""
    worker = f"; a worker here is {prediction.worker_address}" if prediction.worker_address else ""
    return f"ok: {prediction.address}{others} ({prediction.rule}){worker}"


def frameworks_rows(predicted: Predictions, verbose: bool) -> Iterator[Row]:
    """The table's rows, in which frameworks with the same outcome share a line."""
    by_outcome: dict[str, list[str]] = {}
    for prediction in predicted.predictions:
        by_outcome.setdefault(_outcome(prediction, verbose), []).append(prediction.name)
    readings = predicted.readings.values()
    pairs = [reading.row for reading in readings if reading.row]
    for outcome, names in by_outcome.items():
        for start in range(0, len(names), NAMES_PER_LINE):
            pairs.append((", ".join(names[start : start + NAMES_PER_LINE]), outcome))
    yield from table(pairs)
    yield from (Row(reading.note, "  ") for reading in readings if reading.note)
