"""The dials of a meeting, and those of the failed ones that no finding explains yet."""

from collections.abc import Callable, Iterable

from netdiag.core.evidence import Assumption
from netdiag.core.findings import Finding
from netdiag.engine.resolution.announce import Announcement, with_interfaces
from netdiag.facts.node_facts import (
    BANDWIDTH,
    NAME,
    Dial,
    DialOutcome,
    NodeFacts,
    PeerResults,
    names,
)
from netdiag.facts.prediction import Prediction
from netdiag.facts.reachability import by_target, working_interfaces
from netdiag.integrations.frameworks.catalog import framework

OUTCOME_WORDS = {
    DialOutcome.OWN_HOST: "that address leads back to the node that tried to connect",
    DialOutcome.PROXIED: "a proxy delivered the connection to loopback",
    DialOutcome.WRONG_NODE: "another host or program answered",
    DialOutcome.STALLS: "small messages pass, and large ones never arrive",
    DialOutcome.UNRESOLVED: "the name does not resolve",
}


def sends_data_to(dial: Dial) -> Assumption:
    """The assumption for a failed dial to an address that the framework may or may not use."""
    return Assumption(
        f"{framework(dial.purpose).title} sends data to {dial.host}, which is not certain",
        "the job hangs if it does, unless you apply the fix",
    )


class Failures:
    """Each check takes the failed dials that it explains, so that one cause gives one finding."""

    def __init__(self, tested: PeerResults) -> None:
        self.tested = tested
        self.nodes = tested.nodes
        self.blamed: dict[Finding, tuple[str, ...]] = {}
        self.dials = [
            d for d in tested.dials if not d.outcome.is_untested and d.purpose != BANDWIDTH
        ]
        self._dials_to = by_target(self.dials)
        failed = [
            dial for dial in self.dials if dial.outcome != DialOutcome.OK and dial.purpose != NAME
        ]
        self._unneeded: set[Dial] = set()
        needed: set[Dial] = set()
        for purpose in {dial.purpose for dial in failed}:
            dials = [dial for dial in self.dials if dial.purpose == purpose]
            needed.update(framework(purpose).needed_dials(self.nodes, dials))
            # In a fleet, any node may get any rank, so no dial is unneeded.
            if not tested.is_for_any_job:
                self._unneeded.update(framework(purpose).unneeded_dials(self.nodes, dials))
        self.failed = []
        for dial in failed:
            is_main = (dial.is_main or dial in needed) and dial not in self._unneeded
            self.failed.append(dial._replace(is_main=is_main))

    def are_all_unneeded(self, dials: list[Dial]) -> bool:
        """Whether the framework connects in the other direction for each of these dials."""
        return all(dial._replace(is_main=True) in self._unneeded for dial in dials)

    def reachable(self, position: int, prediction: Prediction) -> Announcement | None:
        """What a fix should tell the node's framework to use. It keeps each link that works."""
        node = self.nodes[position]
        if node.good and framework(prediction.name).sockets.may_use_every_link:
            dials = self._dials_to.get(position, ())
            return with_interfaces(node.good, working_interfaces(node, dials))
        return node.good

    def blame(self, finding: Finding, nodes: Iterable[NodeFacts]) -> Finding:
        """Record the nodes that are at fault for the finding, and return the finding."""
        self.blamed[finding] = tuple(node.name for node in nodes)
        return finding

    def take(self, applies: Callable[[Dial], bool]) -> list[Dial]:
        """Remove and return the failed dials that match, so that no later check reports them."""
        taken = [dial for dial in self.failed if applies(dial)]
        self.failed = [dial for dial in self.failed if not applies(dial)]
        return taken

    def lines(self, dials: list[Dial]) -> list[str]:
        """The dials as lines of evidence, with one line for each target, host and outcome."""
        sources: dict[tuple[int, str, DialOutcome], list[NodeFacts]] = {}
        for dial in dials:
            key = (dial.target, dial.host, dial.outcome)
            sources.setdefault(key, []).append(self.nodes[dial.source])
        return [
            f"{names(group)} to {self.nodes[target].name} at {host}: "
            f"{OUTCOME_WORDS.get(outcome, outcome.value)}"
            for (target, host, outcome), group in sources.items()
        ]
