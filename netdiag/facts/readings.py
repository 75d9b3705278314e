"""What the frameworks make of this host or of an endpoint, for `whoami` and `--for`."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from netdiag.core.findings import CheckResults, Finding, NotRun
from netdiag.facts.node_facts import Trait
from netdiag.facts.prediction import Prediction
from netdiag.facts.rdma import RdmaUse
from netdiag.facts.spec import NOTHING


class Reading(NamedTuple):
    """What one framework has to say beyond the address that it would announce."""

    results: CheckResults = CheckResults()
    # The JSON report has these under the framework's name.
    facts: Mapping[str, object] = NOTHING
    # The text report has this label and text above the table of predictions, and the note below.
    row: tuple[str, str] | None = None
    note: str | None = None
    # These are compared between nodes.
    traits: tuple[Trait, ...] = ()
    # These comparisons cannot be made, since this node lacks their trait.
    uncompared: tuple[NotRun, ...] = ()
    # The nodes test these ports between them. `untested` says why the host's RDMA is left out.
    rdma: RdmaUse | None = None
    untested: tuple[NotRun, ...] = ()

    @property
    def errors(self) -> list[Finding]:
        """The findings that make any job fail that uses the framework on this host."""
        return [finding for finding in self.results.findings if finding.severity == "error"]


def rdma_use_in(readings: Iterable[Reading]) -> RdmaUse | None:
    return next((reading.rdma for reading in readings if reading.rdma), None)


class Predictions(NamedTuple):
    predictions: list[Prediction]
    readings: Mapping[str, Reading] = NOTHING  # The key is the framework's name.
    # The job uses these frameworks, as `--for` says. If there are none, it may use any.
    chosen: tuple[str, ...] = ()
