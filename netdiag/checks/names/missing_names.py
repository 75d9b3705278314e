"""Names that do not resolve although the resolver works."""

from collections.abc import Iterator

from netdiag.checks.evidence import lookup_line, near_miss, own_name_lines, walk_lines
from netdiag.checks.kubernetes.kinds import WHY_UNPUBLISHED
from netdiag.checks.names.facts import (
    NameFacts,
    Unexplained,
    examples,
    is_name_of_a_pod,
    names_of,
    verb,
)
from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind
from netdiag.engine.host.hosts_file import PATH as HOSTS_PATH
from netdiag.engine.host.hosts_file import plain_name
from netdiag.engine.resolution.config import ResolverConfig
from netdiag.engine.resolution.dns_walk import is_answered_locally
from netdiag.engine.resolution.explained_names import ExplainedName
from netdiag.engine.resolution.own_names import is_localhost
from netdiag.engine.resolution.search import expansions

WAIT_SECONDS = 120

OWN_NAME_MISSING = FindingKind(
    "own-name-not-in-dns",
    "DNS lacks the host's own name",
    "The name is this host's own, as its hostname or its hosts file shows, but DNS "
    "has no record of it. Search suffixes are tried only on DNS, so a line in the "
    "hosts file with the long name does not make the short name resolve. The "
    "framework asks once whether the endpoint is this host, and is told no. Nobody "
    "then starts the store, and all nodes wait until they time out. Kubernetes "
    "publishes a pod's record only once the pod is ready, which can be seconds "
    "after its command starts.",
    "Wait for the record before the job starts, with `netdiag check-endpoint --wait 120 NAME`. "
    "Using the long name from the hosts file helps only on this host. If a pod's record never "
    f"appears, its Service is at fault. {WHY_UNPUBLISHED}",
    cause=causes.UNRESOLVED,
    why_the_job_runs="The job can begin once the record is published.",
)
UNRESOLVED = FindingKind(
    "name-unresolved",
    "a name does not resolve",
    "The system resolver gives no address for the name, and nothing shows that it is this host's. "
    "It is misspelt, lacks a suffix that the search list does not supply, or belongs to a peer "
    "whose record is not published yet. The job cannot dial it.",
    "Check the spelling against the queries in the evidence, or wait for the record.",
    cause=causes.UNRESOLVED,
)
IF_IT_NEVER_APPEARS = fixes.see_explanation("If it never appears", OWN_NAME_MISSING.id)


def check_missing_names(facts: NameFacts, unexplained: Unexplained) -> Iterator[Finding]:
    def is_unresolved(explained: ExplainedName) -> bool:
        return explained.name_verdict.verdict == "unresolved"

    def is_own(explained: ExplainedName) -> bool:
        return explained.name_verdict.own is not None and not is_localhost(explained.name)

    if own := unexplained.take(lambda e: is_unresolved(e) and is_own(e)):
        yield _own_name_missing(facts, own)
    elif unpublished := unexplained.take(lambda e: _is_known_only_here(facts, e)):
        yield _own_name_unpublished(facts, unpublished)
    if others := unexplained.take(is_unresolved):
        yield _unresolved(facts, others)


def failure_evidence(
    facts: NameFacts, group: list[ExplainedName], *, is_hostname: bool = False
) -> Iterator[str]:
    config = facts.config
    for explained in examples(group):
        own = explained.name_verdict.own
        # A finding about the hostname need not say that the name is the hostname.
        has_line_or_suffix = own and (own.entry or own.suffix)
        if has_line_or_suffix or not is_hostname:
            yield from own_name_lines(config, explained.name_verdict)
        if missed := near_miss(config, explained.name):
            yield missed.entry.line.cited()
            yield f"that line does not answer, because {missed.reason}"
        yield from walk_lines(config, explained) or [lookup_line(explained.name_verdict)]


def wait_command(*names: str) -> str:
    return fixes.command("netdiag", "check-endpoint", "--wait", WAIT_SECONDS, *names)


def wait_step(advice: str, group: list[ExplainedName]) -> str:
    return fixes.step(advice, wait_command(*(explained.name for explained in group[:8])))


def wait_for_dns_step(advice: str, name: str) -> str:
    why = "the final dot keeps the hosts file from answering"
    return fixes.step(f"{advice} ({why}):", wait_command(f"{name}."))


def _own_name_missing(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    first = group[0]
    own_name = first.name_verdict.own.name if first.name_verdict.own else first.name
    steps = [wait_step("Before the launch line, wait until the record is published:", group)]
    if is_name_of_a_pod(own_name):
        steps.append(IF_IT_NEVER_APPEARS)
    elif missed := near_miss(facts.config, first.name):
        advice = "The hosts file's name resolves here at once, but peers still need the record:"
        steps.append(fixes.alternative(advice, missed.spelling))
    elif facts.announcement:
        line = fixes.append_line(HOSTS_PATH, f"{facts.announcement.address} {first.name}")
        steps.append(
            fixes.alternative("Or, as root, add it to the hosts file of every node:", line)
        )
    return OWN_NAME_MISSING.found(
        "error",
        f"DNS has no record of {names_of(group)}, so a job here will not see that it means this "
        "host, and will wait for a master that never starts",
        failure_evidence(facts, group),
        fixes.fix(*steps),
    )


def _is_known_only_here(facts: NameFacts, explained: ExplainedName) -> bool:
    """Whether a name resolves to this host here, while DNS tells the peers that it is missing.

    Only a pod's name and a name with a final dot count. For any other name, all nodes may share
    a hosts file.
    """
    name_trace = explained.name_trace
    if name_trace is None or name_trace.walk.answer or explained.name_verdict.verdict != "local":
        return False
    name = plain_name(explained.name)
    is_pod_name = name_trace.trace.entries and is_name_of_a_pod(explained.name)
    is_meant_for_dns = explained.name.endswith(".") and is_answered_locally(facts.config, name)
    if not (is_pod_name or is_meant_for_dns):
        return False
    return any(r.name.lower() == name and r.status == "NXDOMAIN" for r in name_trace.walk.replies)


def _own_name_unpublished(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    first = group[0]
    entries = first.name_trace.trace.entries if first.name_trace else ()
    advice = "Before the launch line, wait until the record is published"
    return OWN_NAME_MISSING.found(
        "warning",
        f"only this host itself knows {names_of(group)}, so its peers cannot find it yet",
        [*(entry.line.cited() for entry in entries), *walk_lines(facts.config, first)],
        fixes.fix(
            wait_for_dns_step(advice, first.name),
            IF_IT_NEVER_APPEARS if is_name_of_a_pod(first.name) else None,
        ),
    )


def _unresolved(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    repair = _fix_for_lasting_mistake(facts.config, group[0].name)
    if repair is None:
        repair = wait_step("Check the spelling. If the peer is still starting, wait for it:", group)
    return UNRESOLVED.found(
        "error",
        f"{verb(group, 'does', 'do')} not resolve, so this host cannot connect there",
        failure_evidence(facts, group),
        repair,
    )


def _fix_for_lasting_mistake(config: ResolverConfig, name: str) -> str | None:
    """The fix for a name that no wait would make resolve, or None if waiting may help."""
    if missed := near_miss(config, name):
        return fixes.alternative("Use the name as the hosts file has it:", missed.spelling)
    if is_localhost(name):
        return fixes.step("As root:", fixes.append_line(HOSTS_PATH, f"127.0.0.1 {name}"))
    if "%" in name:
        return fixes.step(
            "The zone after % must be an interface here. List them:", "netdiag whoami -v"
        )
    if name.replace(".", "").isdigit():
        return fixes.step("This is no IPv4 address: that has four numbers, each from 0 to 255.")
    return _suggest_own_domain(config, name)


def _suggest_own_domain(config: ResolverConfig, name: str) -> str | None:
    """Suggest the name in this host's own domain, if the search list does not lead there."""
    domain = _own_domain(config)
    if not domain or name.endswith("."):
        return None
    written_domain = name.lower().partition(".")[2]
    if written_domain and not domain.startswith(f"{written_domain}."):
        return None
    full_name = f"{name.partition('.')[0]}.{domain}"
    tried = {
        form.name.lower() for form in expansions(name, config.resolv_conf, musl=config.is_musl)
    }
    if full_name.lower() in tried:
        return None
    advice = (
        f"The search list does not lead to this host's own domain, {domain}. If the name is in it:"
    )
    return fixes.alternative(advice, full_name)


def _own_domain(config: ResolverConfig) -> str | None:
    """The domain of this host's full name in the hosts file."""
    for entry in config.hosts.naming(config.hostname):
        _, dot, domain = entry.names[0].lower().partition(".")
        if dot:
            return domain
    return None
