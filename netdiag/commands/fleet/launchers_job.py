"""Read a survey of the hosts that a launcher will start as the meeting of that one job. No I/O."""

import re
from collections.abc import Sequence

from netdiag.checks.nodes.unreached import UNREACHED
from netdiag.commands.fleet.run import Survey
from netdiag.core.evidence import Assumption
from netdiag.core.findings import CheckResults, NotRun
from netdiag.engine.resolution.ranges import named
from netdiag.facts.node_facts import MeetingRecord
from netdiag.facts.spec import RemoteHosts
from netdiag.integrations.frameworks.catalog import framework


def as_meeting(survey: Survey, assumptions: Sequence[Assumption]) -> MeetingRecord:
    """Only what was tested between the nodes shows that this very job would fail."""
    nodes = tuple(
        node._replace(
            findings=(),
            host_findings=CheckResults((*node.findings, *node.host_findings)).softened().findings,
            assumptions=tuple(assumptions),
        )
        for node in survey.record.nodes
    )
    not_run = [*(gap.not_run for gap in survey.gaps), *survey.not_run]
    if survey.unreached:
        reason = "it does not answer, though the launcher may know another way"
        not_run.insert(0, NotRun(f"the checks of {named(survey.unreached)}", reason, needed=True))
    others = (blame.finding for blame in survey.blames if blame.finding.id != UNREACHED.id)
    findings = CheckResults(tuple(others)).softened().findings
    return survey.record._replace(nodes=nodes, not_run=tuple(not_run), findings=findings)


def settings_to_try(record: MeetingRecord, remote: RemoteHosts) -> dict[str, str] | str:
    """For --fix, or why there are none. A launcher gives all its hosts the same values."""
    by_node = []
    for node in record.nodes:
        settings: dict[str, str] = {}
        for prediction in node.predictions:
            if prediction.setting:
                return f"you have set {prediction.setting}, so it stays"
            if node.good and node.good.interface:
                settings |= framework(prediction.name).pin(node.good)
        by_node.append(settings)
    if not any(by_node):
        return "netdiag knows no setting that would help; name the framework with --for"
    if any(settings != by_node[0] for settings in by_node):
        return "the hosts would need different settings"
    if stuck := [name for name in by_node[0] if not re.fullmatch(remote.can_pass, name)]:
        return f"the launcher would not pass {stuck[0]} on to its hosts"
    return by_node[0]
