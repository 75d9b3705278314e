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
    yield from _missing_routes(facts)
    yield from _unfinished_lookups(facts)
    yield from _untraced_names(facts)
    yield from _unread_files(facts)


def _missing_routes(facts: NameFacts) -> Iterator[NotRun]:
    for explained in facts.explained_names:
        for placement in explained.name_verdict.placements:
            if not placement.without_routes:
                continue
            reason = placement.without_routes.reason
            if placement.local is not None:
                reason += ", so locality goes by the addresses that this host holds"
            yield NotRun("the routing table's verdict", reason, needed=placement.local is None)


def _unfinished_lookups(facts: NameFacts) -> Iterator[NotRun]:
    """Report the lookups and DNS traces that did not finish, once for each reason."""
    names_by_gap: dict[NotRun, list[ExplainedName]] = {}
    for explained in facts.explained_names:
        lookup = explained.name_verdict.lookup
        name_trace = explained.name_trace
        if isinstance(lookup, Unknown):
            gap = NotRun("the lookup of", lookup.reason, needed=True)
        elif name_trace and name_trace.walk.unfinished:
            gap = NotRun("the DNS trace of", name_trace.walk.unfinished.reason)
        else:
            continue
        names_by_gap.setdefault(gap, []).append(explained)
    for gap, group in names_by_gap.items():
        yield gap._replace(check=f"{gap.check} {names_of(group)}")


def _untraced_names(facts: NameFacts) -> Iterator[NotRun]:
    untraced = [
        e for e in facts.explained_names if e.name_trace is None and not literal_address(e.name)
    ]
    if untraced:
        count = counted(len(untraced), "more name")
        yield NotRun(f"the DNS trace of {count}", "only -v traces them all")


def _unread_files(facts: NameFacts) -> Iterator[NotRun]:
    # A name that is not local may still be this host's own, by a hosts line that went unread.
    has_undecided_name = any(
        not (e.name_verdict.meant_for_this_host or literal_address(e.name))
        for e in facts.explained_names
    )
    for path, file in facts.config.unread_files.items():
        if isinstance(file, Unknown):
            is_needed = path == HOSTS_PATH and has_undecided_name
            yield NotRun(f"reading {path}", file.reason, needed=is_needed)
