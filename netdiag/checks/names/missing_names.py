"""Names that do not resolve although the resolver works."""

from collections.abc import Iterator

from netdiag.checks.evidence import lookup_line, near_miss, own_name_lines, walk_lines
from netdiag.checks.kubernetes.kinds import why_unpublished
from netdiag.checks.names.facts import (
    NameFacts,
    Unexplained,
    examples,
    kubernetes_service,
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
    "Wait for the record before the job starts, or publish it earlier. Using the "
    "long name from the hosts file helps only on this host.",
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


def check_missing_names(facts: NameFacts, unexplained: Unexplained) -> Iterator[Finding]:
    def is_own(explained: ExplainedName) -> bool:
        return explained.name_verdict.own is not None and not is_localhost(explained.name)

    if own := unexplained.take(lambda e: e.name_verdict.verdict == "unresolved" and is_own(e)):
        yield _own_name_missing(facts, own)
    elif unpublished := unexplained.take(lambda e: _is_known_only_here(facts, e)):
        yield _own_name_unpublished(facts, unpublished)
    if others := unexplained.take(lambda e: e.name_verdict.verdict == "unresolved"):
        yield _unresolved(facts, others)


def failure_evidence(
    facts: NameFacts, group: list[ExplainedName], *, is_hostname: bool = False
) -> Iterator[str]:
    config = facts.config
    for explained in examples(group):
        own = explained.name_verdict.own
        if not is_hostname or (own and (own.entry or own.suffix)):  # else it goes without saying
            yield from own_name_lines(config, explained.name_verdict)
        if missed := near_miss(config, explained.name):
            yield missed[0].line.cited()
            yield f"that line does not answer, because {missed[2]}"
        yield from walk_lines(config, explained) or [lookup_line(explained.name_verdict)]


def wait_command(*names: str) -> str:
    return fixes.command("netdiag", "check-endpoint", "--wait", WAIT_SECONDS, *names)


def wait_step(advice: str, group: list[ExplainedName]) -> str:
    return fixes.step(advice, wait_command(*(explained.name for explained in group[:8])))


def wait_for_dns_step(advice: str, name: str) -> str:
    why = "the final dot keeps the hosts file from answering"
    return fixes.step(f"{advice} ({why}):", wait_command(f"{name}."))


def _publish_step(name: str) -> str | None:
    if not (found := kubernetes_service(name)):
        return None
    return fixes.fix(
        why_unpublished(*found),
        fixes.step(
            "For later Volcano jobs, give the svc plugin --publish-not-ready-addresses. JobSet, "
            "LeaderWorkerSet and KubeRay already publish early."
        ),
    )


def _own_name_missing(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    first = group[0]
    own_name = first.name_verdict.own.name if first.name_verdict.own else first.name
    steps = [wait_step("Before the launch line, wait until the record is published:", group)]
    if missed := near_miss(facts.config, first.name):
        advice = "The hosts file's name resolves here at once, but peers still need the record:"
        steps.append(fixes.alternative(advice, missed[1]))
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
        fixes.fix(*steps, _publish_step(own_name)),
    )


def _is_known_only_here(facts: NameFacts, explained: ExplainedName) -> bool:
    """For a pod, or a name with a final dot. Elsewhere, all nodes may share a hosts file."""
    name_trace, name = explained.name_trace, plain_name(explained.name)
    is_pod = name_trace and name_trace.trace.entries and kubernetes_service(explained.name)
    asks_dns = explained.name.endswith(".") and is_answered_locally(facts.config, name)
    if not (name_trace and (is_pod or asks_dns)):
        return False
    denied = any(r.name.lower() == name and r.status == "NXDOMAIN" for r in name_trace.walk.replies)
    return explained.name_verdict.verdict == "local" and denied and not name_trace.walk.answer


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
            _publish_step(first.name),
        ),
    )


def _unresolved(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    return UNRESOLVED.found(
        "error",
        f"{verb(group, 'does', 'do')} not resolve, so this host cannot connect there",
        failure_evidence(facts, group),
        _lasting_mistake(facts.config, group[0].name)
        or wait_step("Check the spelling. If the peer is still starting, wait for it:", group),
    )


def _lasting_mistake(config: ResolverConfig, name: str) -> str | None:
    """The fix, where waiting would not help."""
    if missed := near_miss(config, name):
        return fixes.alternative("Use the name as the hosts file has it:", missed[1])
    if is_localhost(name):
        return fixes.step("As root:", fixes.append_line(HOSTS_PATH, f"127.0.0.1 {name}"))
    if "%" in name:
        return fixes.step(
            "The zone after % must be an interface here. List them:", "netdiag whoami -v"
        )
    if name.replace(".", "").isdigit():
        return fixes.step("This is no IPv4 address: that has four numbers, each from 0 to 255.")

    own = [entry.names[0].lower() for entry in config.hosts.naming(config.hostname)]
    domain = next((full.partition(".")[2] for full in own if "." in full), "")
    written = name.lower().partition(".")[2]
    if not domain or name.endswith(".") or (written and not domain.startswith(f"{written}.")):
        return None
    sibling = f"{name.partition('.')[0]}.{domain}"
    tried = {
        form.name.lower() for form in expansions(name, config.resolv_conf, musl=config.is_musl)
    }
    if sibling.lower() in tried:
        return None
    advice = (
        f"The search list does not lead to this host's own domain, {domain}. If the name is in it:"
    )
    return fixes.alternative(advice, sibling)
