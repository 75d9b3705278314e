"""Run the checks on names from causes to symptoms, so that each name is blamed on one cause."""

from collections.abc import Iterator

from netdiag.checks.kubernetes.in_pod import check_pod_dns, check_pod_names
from netdiag.checks.names.endpoints import check_endpoints, check_traces
from netdiag.checks.names.facts import NameFacts, Unexplained, names_of
from netdiag.checks.names.hostname import check_hostname
from netdiag.checks.names.missing_names import check_missing_names
from netdiag.checks.names.name_servers import check_name_servers
from netdiag.checks.names.resolver_files import check_resolver_files
from netdiag.checks.names.wrong_answers import check_wrong_answers
from netdiag.core.findings import CheckResults, NotRun
from netdiag.core.text import counted
from netdiag.engine.host.addresses import literal_address
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.hosts_file import PATH as HOSTS_PATH
from netdiag.engine.resolution.explained_names import ExplainedName

CAUSES_FIRST = (
    check_resolver_files,
    check_pod_dns,
    check_name_servers,
    check_hostname,
    check_pod_names,
    check_missing_names,
    check_wrong_answers,
    check_endpoints,
)


def check_names(facts: NameFacts) -> CheckResults:
    unexplained = Unexplained(facts.explained_names)
    findings = [finding for check in CAUSES_FIRST for finding in check(facts, unexplained)]
    return CheckResults((*findings, *check_traces(facts)), tuple(_not_run(facts)))


def _not_run(facts: NameFacts) -> Iterator[NotRun]:
    gaps: dict[tuple[str, str, bool], list[ExplainedName]] = {}
    untraced = 0
    for explained in facts.explained_names:
        name_verdict, name_trace = explained.name_verdict, explained.name_trace
        if isinstance(name_verdict.lookup, Unknown):
            gaps.setdefault(("the lookup of", name_verdict.lookup.reason, True), []).append(
                explained
            )
        elif name_trace and (cut := name_trace.walk.unfinished):
            gaps.setdefault(("the DNS trace of", cut.reason, False), []).append(explained)
        untraced += name_trace is None and not literal_address(explained.name)
        for placement in name_verdict.placements:
            if placement.without_routes:
                reason = placement.without_routes.reason
                if placement.local is not None:
                    reason += ", so locality goes by the addresses that this host holds"
                yield NotRun("the routing table's verdict", reason, placement.local is None)
    for (check, reason, needed), group in gaps.items():
        yield NotRun(f"{check} {names_of(group)}", reason, needed)
    if untraced:
        yield NotRun(
            f"the DNS trace of {counted(untraced, 'more name')}", "only -v traces them all"
        )

    # A name that is not local may still be this host's own, by a hosts line that went unread.
    undecided = any(
        not (e.name_verdict.meant_for_this_host or literal_address(e.name))
        for e in facts.explained_names
    )
    for path, file in facts.config.unread_files.items():
        if isinstance(file, Unknown):
            yield NotRun(f"reading {path}", file.reason, path == HOSTS_PATH and undecided)
