"""Name servers that are dead, slow, refusing, or at odds with each other."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from netdiag.checks.evidence import lookup_line, own_name_lines, reply_line
from netdiag.checks.names.facts import NameFacts, Unexplained, examples, has_failed, names_of, verb
from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind, Severity
from netdiag.core.text import duration, listed
from netdiag.engine.host import resolv_conf
from netdiag.engine.host.addresses import is_private
from netdiag.engine.host.answers import SILENT, DnsReply
from netdiag.engine.host.hosts_file import plain_name
from netdiag.engine.host.lines import FileLine
from netdiag.engine.resolution.config import RESOLVED_STUBS, ResolverConfig
from netdiag.engine.resolution.explained_names import ExplainedName

# A cold lookup across the internet can take 300 ms.
SLOW_SECONDS = 0.5

DEAD = FindingKind(
    "name-server-dead",
    "a name server does not answer",
    "A name server in /etc/resolv.conf does not answer, cannot be reached, or has "
    "port 53 closed. If it is the only one, every name outside the hosts file "
    "fails, after 20 s with glibc's defaults. If a working server follows it, every"
    " query is delayed by a whole timeout, once for each search suffix.",
    "Remove the server from resolv.conf, or repair the way to it. In Kubernetes, look at the "
    "cluster's DNS pods and at network policies that block port 53.",
    cause=causes.UNRESOLVED,
    caused_by=("no-usable-address",),
    why_the_job_runs="The job starts more slowly, and fails if it needs a name from there.",
)
REFUSING = FindingKind(
    "name-server-refuses",
    "a name server refuses or fails the query",
    "The server answers REFUSED, SERVFAIL or the like, so nobody learns whether the name exists. "
    "It does not serve this network, or cannot reach the servers that it forwards to. After "
    "REFUSED, glibc skips the remaining search suffixes.",
    "Use a server that serves this host, or repair its access list or its forwarders.",
    cause=causes.UNRESOLVED,
)
SLOW = FindingKind(
    "name-server-slow",
    "a name server is slow",
    "An answer took half a second or more, or one of a lookup's two queries (A and AAAA) got none. "
    "Frameworks look names up many times while they start, once for each search suffix, so the "
    "delays add up to a rendezvous timeout.",
    "Use a closer or less loaded server. Where AAAA queries vanish, set the resolver's `no-aaaa` "
    "option (glibc 2.36 and later).",
    cause=causes.UNRESOLVED,
    why_the_job_runs="The job starts more slowly.",
)
DISAGREEING = FindingKind(
    "name-servers-disagree",
    "the name servers give different answers",
    'The resolver takes the first definite answer, even if that is "no such name". '
    "After one lost packet it asks the next server, and musl asks all of them at "
    "once. So the nodes can get different answers for one name. The usual cause is "
    "a public name server listed beside a private one.",
    "List only servers that know the cluster's names.",
    cause=causes.UNRESOLVED,
)


class _Dispute(NamedTuple):
    """Two definite replies about one name, which have no address in common."""

    with_addresses: DnsReply
    conflicting: DnsReply  # This reply has other addresses, or none.


def check_name_servers(facts: NameFacts, unexplained: Unexplained) -> Iterator[Finding]:
    if disputed := [e for e in facts.explained_names if _dispute(e)]:
        victims = unexplained.take(lambda e: has_failed(e) and _dispute(e))
        yield _disagreement(facts.config, disputed, victims)

    replies = [reply for explained in facts.explained_names for reply in _replies(explained)]
    working_servers = {reply.server for reply in replies if reply.is_definite}
    for kind, is_failure in ((DEAD, _is_unheard), (REFUSING, _is_refusal)):
        victims = _take_victims(unexplained, is_failure)
        # Forwarders in closed networks fail on outside suffixes, which harms nobody by itself.
        # So a working server's failure counts only if it stalls a lookup or makes a name fail.
        failures = [r for r in replies if is_failure(r) and r.server not in working_servers]
        failures += [r for r in _awaited(facts) if is_failure(r) and r.status == SILENT]
        for victim in victims:
            failures += filter(is_failure, _decisive_replies(victim))
        if failures and (victims or _has_configured_server(facts.config)):
            yield _failing_servers(facts, kind, failures, victims, working_servers)

    if slow := [reply for reply in replies if reply.is_definite and _is_slow(reply)]:
        yield _slow_servers(facts, slow)


def _replies(explained: ExplainedName) -> tuple[DnsReply, ...]:
    name_trace = explained.name_trace
    return name_trace.walk.replies + name_trace.second_opinions if name_trace else ()


def _awaited(facts: NameFacts) -> list[DnsReply]:
    """The replies that the job's own lookups wait for."""
    walks = [
        e.name_trace.trace.walk
        for e in facts.explained_names
        if e.name_trace and e.name_trace.trace.walk
    ]
    replies = [reply for walk in walks for reply in walk.replies]
    if facts.config.is_musl:
        # musl asks all servers at once, so one quick and definite reply is enough.
        settled = {reply.name for reply in replies if reply.is_definite and not _is_slow(reply)}
        return [reply for reply in replies if reply.name not in settled]
    return replies


def _has_configured_server(config: ResolverConfig) -> bool:
    return config.resolv_conf.servers[0].line is not None


def _is_unheard(reply: DnsReply) -> bool:
    return reply.is_unheard


def _is_refusal(reply: DnsReply) -> bool:
    # systemd-resolved declines single labels by design.
    by_design = reply.server in RESOLVED_STUBS and "." not in reply.name
    return not (reply.is_definite or reply.is_unheard or by_design)


def _is_slow(reply: DnsReply) -> bool:
    return reply.seconds >= SLOW_SECONDS


def _decisive_replies(explained: ExplainedName) -> list[DnsReply]:
    """The replies that made a name fail.

    They are the replies about the form of the name that should have resolved. If any of them is
    definite, no server is at fault, and the list is empty.
    """
    walk = explained.name_trace.trace.walk if explained.name_trace else None
    if not (has_failed(explained) and walk and walk.replies):
        return []
    own = explained.name_verdict.own
    asked_forms = [plain_name(reply.name) for reply in walk.replies]
    intended_form = asked_forms[0]
    if own and own.suffix and own.name in asked_forms:
        intended_form = own.name
    replies = [reply for reply in walk.replies if plain_name(reply.name) == intended_form]
    if any(reply.is_definite for reply in replies):
        return []
    return replies


def _take_victims(
    unexplained: Unexplained, is_failure: Callable[[DnsReply], bool]
) -> list[ExplainedName]:
    """Take the names that do not resolve because of such a failure."""
    victims = unexplained.take(lambda e: any(map(is_failure, _decisive_replies(e))))
    if victims:
        # Only some names of a long list are traced. The rest are taken to fail for the same reason.
        victims += unexplained.take(lambda e: has_failed(e) and e.name_trace is None)
    return victims


def _failing_servers(
    facts: NameFacts,
    kind: FindingKind,
    failures: list[DnsReply],
    victims: list[ExplainedName],
    working_servers: set[str],
) -> Finding:
    config = facts.config
    first_failure: dict[str, DnsReply] = {}
    for reply in failures:
        first_failure.setdefault(reply.server, reply)
    servers = [server for server in config.resolv_conf.servers if server.address in first_failure]

    labels = listed(config.server_label(server.address) for server in servers)
    if len(servers) > 1:
        summary = f"the name servers {labels} do not "
    else:
        summary = f"the name server {labels} does not "
    summary += "answer" if kind is DEAD else f"serve the query ({failures[0].status})"

    severity: Severity
    if victims:
        severity = "error"
        summary += f", so {verb(victims, 'does', 'do')} not resolve"
    elif any(reply.status == SILENT and reply in failures for reply in _awaited(facts)):
        severity = "warning"
        summary += f", so each query there stalls for {config.resolv_conf.timeout} s"
    elif kind is DEAD and facts.is_for_any_job and not working_servers:
        severity = "warning"
        summary += ", so only peers in the hosts file can be found by name"
    else:
        severity = "info"
        summary += "; nothing that was asked for here depends on that"

    evidence = []
    for server in servers:
        default = f"{resolv_conf.PATH} gives no name server, so the resolver asks {server.address}"
        evidence.append(server.line.cited() if server.line else default)
        evidence.append(reply_line(config, first_failure[server.address]))
    for explained in examples(victims):
        evidence += [
            lookup_line(explained.name_verdict),
            *own_name_lines(config, explained.name_verdict),
        ]

    lines_to_drop = [s.line for s in servers if s.line and s.address not in working_servers]
    has_spare = any(misread.reason == resolv_conf.SURPLUS_SERVER for misread in config.misread)
    if lines_to_drop and (working_servers or has_spare):
        repair = fixes.step(
            "As root, stop using it; resolv.conf has others:", _comment_out(lines_to_drop)
        )
    else:
        repair = _where_to_look(config)
    return kind.found(severity, summary, evidence, repair)


def _comment_out(lines: list[FileLine]) -> str:
    return fixes.replace_lines(resolv_conf.PATH, [(line.number, None) for line in lines])


def _where_to_look(config: ResolverConfig) -> str:
    if any(suffix.startswith("svc.") for suffix in config.resolv_conf.search_list):
        return fixes.step(
            "No setting in this pod helps. Look at the cluster's DNS pods, and at policies that "
            "block port 53:",
            "kubectl -n kube-system get pods -l k8s-app=kube-dns",
            "kubectl get networkpolicy --all-namespaces",
        )
    if config.resolv_conf.servers[0].address in RESOLVED_STUBS:
        return fixes.step(
            "See whether systemd-resolved runs, and whom it asks:", "resolvectl status"
        )
    return fixes.alternative(
        f"Give the job addresses in place of names. Or, as root, put a working server first in "
        f"{resolv_conf.PATH}:",
        "nameserver ADDRESS",
    )


def _slow_servers(facts: NameFacts, slow: list[DnsReply]) -> Finding:
    config = facts.config
    slowest = max(slow, key=lambda reply: reply.seconds)
    seconds_waited = sum(reply.seconds for reply in _awaited(facts) if reply in slow)
    server = config.server_label(slowest.server)
    if slowest.statuses[-1] == SILENT:
        summary = f"the name server {server} drops AAAA queries, so lookups wait for a timeout"
        repair = fixes.step(
            "With glibc 2.36 or later:", 'export RES_OPTIONS="$RES_OPTIONS no-aaaa"'
        )
    else:
        summary = f"the name server {server} took {duration(slowest.seconds)} to answer"
        summary += ", and a job that starts looks names up many times"
        repair = fixes.step(
            "Give the job addresses, or full names with a final dot, which cost one query each. "
            "Then look at the server's load."
        )
    evidence = [reply_line(config, reply) for reply in slow[:3]]
    return SLOW.found("warning" if seconds_waited else "info", summary, evidence, repair)


def _dispute(explained: ExplainedName) -> _Dispute | None:
    replies = [reply for reply in _replies(explained) if reply.is_definite]
    for reply in replies:
        for other in replies:
            if not reply.addresses or reply.name != other.name:
                continue
            # Public names are balanced over many addresses, so there only a denial counts.
            is_comparable = not other.addresses or any(map(is_private, reply.addresses))
            if is_comparable and set(reply.addresses).isdisjoint(other.addresses):
                return _Dispute(with_addresses=reply, conflicting=other)
    return None


def _disagreement(
    config: ResolverConfig, disputed: list[ExplainedName], victims: list[ExplainedName]
) -> Finding:
    disputes = [dispute for e in examples(victims or disputed) if (dispute := _dispute(e))]
    conflicting = disputes[0].conflicting
    summary = (
        f"the name servers {disputes[0].with_addresses.server} and {conflicting.server} "
        f"disagree about {names_of(disputed)}"
    )
    severity: Severity
    if victims:
        severity = "error"
        summary += ", and the resolver stops at the one that denies it"
    else:
        job_asks_dns = any(e.name_trace and e.name_trace.trace.walk for e in disputed)
        severity = "warning" if job_asks_dns else "info"
        summary += ", so the answer depends on which one a node hears from"

    evidence = []
    for dispute in disputes:
        evidence.append(reply_line(config, dispute.with_addresses))
        evidence.append(reply_line(config, dispute.conflicting))

    if conflicting.addresses:
        repair = fixes.step(
            "Compare the answers with the host's real address, and correct the stale server."
        )
    else:
        servers = config.resolv_conf.servers
        lines = [s.line for s in servers if s.address == conflicting.server and s.line]
        repair = fixes.step(
            f"As root, drop {conflicting.server}, which lacks the name:", _comment_out(lines)
        )
    return DISAGREEING.found(severity, summary, evidence, repair)
