"""Names that resolve, but not to where their user thinks."""

from collections.abc import Iterator

from netdiag.checks.evidence import (
    near_miss,
    own_name_lines,
    placement_words,
    reply_line,
    search_origin,
    source_lines,
)
from netdiag.checks.names.facts import NameFacts, Unexplained, examples, names_of, verb
from netdiag.checks.names.missing_names import wait_command, wait_for_dns_step, wait_step
from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind, Severity
from netdiag.core.text import listed
from netdiag.engine.host.addresses import is_ipv6, is_loopback, is_private
from netdiag.engine.host.answers import DnsReply
from netdiag.engine.host.hosts_file import PATH as HOSTS_PATH
from netdiag.engine.host.hosts_file import plain_name
from netdiag.engine.resolution.explained_names import ExplainedName
from netdiag.engine.resolution.own_names import first_label, is_kubernetes_service

CAPTURED = FindingKind(
    "search-suffix-captures-name",
    "a search suffix or wildcard answers for the name",
    "The resolver tries each search suffix and takes the first answer. Here a "
    "wildcard record, or a host of the same name under an earlier suffix, answers "
    "in place of the intended one. That happens most often while the intended "
    "record is still missing. The name resolves, so nothing waits, and the job "
    "connects to the wrong host.",
    "Give the job the full name with a final dot, which turns the search list off.",
    cause=causes.UNRESOLVED,
)
STALE = FindingKind(
    "own-name-stale",
    "this host's own name points at an old address",
    "The name is this host's own, but it resolves to an address that this host does not hold. "
    "After a pod restarts, DNS keeps its old address for some seconds. This host does not "
    "recognise itself in the name, and its peers dial an address where nobody listens.",
    "Wait for DNS to catch up before the job starts, or correct the record.",
    cause=causes.UNRESOLVED,
)
SHADOWED = FindingKind(
    "hosts-shadows-dns",
    "the hosts file overrides DNS",
    "The hosts file is read before DNS is asked, and it gives a different address. "
    "If its line is stale, this host connects to the wrong machine. Nodes without "
    "that line get the answer of DNS, so the nodes disagree about the name.",
    "Remove the line if DNS is right. If the line is deliberate, give it to every node.",
    cause=causes.UNRESOLVED,
)


def check_wrong_answers(facts: NameFacts, unexplained: Unexplained) -> Iterator[Finding]:
    if captured := unexplained.take(lambda e: _is_captured(facts, e)):
        # The untraced rest of a list has the wildcard's address too.
        shared = {
            tuple(e.name_verdict.addresses)
            for e in captured
            if e.name_trace and e.name_trace.wildcard
        }
        captured += unexplained.take(
            lambda e: not e.name_trace and tuple(e.name_verdict.addresses) in shared
        )
        yield _captured(facts, captured)
    if stale := unexplained.take(lambda e: e.name_verdict.own and e.name_verdict.foreign_addresses):
        yield _stale_here(facts, stale)
    elif stale := unexplained.take(lambda e: _is_stale_for_peers(facts, e)):
        yield _stale_for_peers(facts, stale)
    if shadowed := unexplained.take(_shadowed_answer):
        yield _shadowed(facts, shadowed)


def _dns_answer(explained: ExplainedName) -> DnsReply | None:
    return explained.name_trace.walk.answer if explained.name_trace else None


def _is_captured(facts: NameFacts, explained: ExplainedName) -> bool:
    name_trace, name_verdict = explained.name_trace, explained.name_verdict
    answer = _dns_answer(explained)
    if not (name_trace and answer and name_verdict.foreign_addresses) or name_trace.trace.entries:
        return False
    if not set(answer.addresses) & set(name_verdict.addresses):
        return False
    own = name_verdict.own
    under_another_suffix = own and own.suffix and plain_name(answer.name) != own.name
    return bool(name_trace.wildcard or name_trace.without_suffix or under_another_suffix)


def _captured(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    config = facts.config
    group = sorted(group, key=lambda explained: explained.name_verdict.own is None)
    evidence: list[str] = []
    for explained in examples(group):
        evidence += own_name_lines(config, explained.name_verdict)
        if name_trace := explained.name_trace:
            replies = (name_trace.walk.answer, name_trace.wildcard, name_trace.without_suffix)
            evidence += [reply_line(config, reply) for reply in replies if reply]
    first = group[0]
    own, name_trace = first.name_verdict.own, first.name_trace
    suffix = name_trace.walk.suffix if name_trace else None
    is_wildcard = bool(name_trace and name_trace.wildcard)
    culprit = "a wildcard record" if is_wildcard else "a namesake"
    if suffix:
        culprit += f" under the search suffix {suffix}"
        evidence.append(f"the suffix comes from {search_origin(config)}")

    earlier = [s for s in config.resolv_conf.search_list[:1] if s != suffix]
    intended: str | None
    if own:
        intended = own.name
    elif is_wildcard and suffix and earlier:
        intended = f"{first.name}.{earlier[0]}"
    else:
        intended = first.name if not is_wildcard else None
    if intended and intended != plain_name(facts.config.hostname):
        advice = "Give the job the full name with a final dot, so that no suffix can answer:"
        repair = fixes.alternative(advice, f"{intended.removesuffix('.')}.")
    else:
        repair = fixes.step(
            "Give the name a record or a hosts line of its own, or use the address."
        )
    # Many sites serve whole domains by a wildcard, and a user who spells the name out means it.
    severity: Severity = "error" if own else "warning" if suffix else "info"
    return CAPTURED.found(
        severity,
        f"{culprit} answers for {names_of(group)}, so the job would dial "
        f"{listed(first.name_verdict.foreign_addresses)}"
        + (" in place of this host" if own else ""),
        evidence,
        repair,
    )


def _stale_here(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    config, first = facts.config, group[0]
    evidence: list[str] = []
    for explained in examples(group):
        evidence += own_name_lines(config, explained.name_verdict)
        evidence += source_lines(config, explained)
        evidence += map(placement_words, explained.name_verdict.placements)
    if first.name_trace and first.name_trace.trace.entries:
        repair = _drop_lines(
            first, "As root, drop the stale line:", only=first.name_verdict.foreign_addresses
        )
    elif first.name_verdict.own and is_kubernetes_service(first.name_verdict.own.name):
        repair = fixes.fix(
            fixes.step(
                "This is a service's name. If the address is its cluster IP, no wait helps: make "
                "the service headless (clusterIP: None). Or tell torchrun, on this node alone:",
                fixes.export("PET_RDZV_CONF", "is_host=1"),
            ),
            fixes.alternative("If it is headless already, wait for DNS:", wait_command(first.name)),
        )
    else:
        missed = near_miss(config, first.name)
        repair = fixes.fix(
            wait_step("Before the launch line, wait until DNS has caught up:", group),
            missed
            and fixes.alternative(
                "The hosts file's name is right here, but not for peers:", missed[1]
            ),
        )
    if any(explained.name_verdict.verdict == "remote" for explained in group):
        severity: Severity = "error"
        effect = "so a job here will not see that it means this host"
    else:
        severity, effect = "warning", "so some connections will go where nobody listens"
    return STALE.found(
        severity,
        f"{verb(group, 'resolves', 'resolve')} to {listed(first.name_verdict.foreign_addresses)}, "
        f"which this host does not hold, {effect}",
        evidence,
        repair,
    )


def _shadowed_answer(explained: ExplainedName) -> DnsReply | None:
    """DNS's answer, where a hosts line replaces it with another of the same family."""
    name_trace, answer = explained.name_trace, _dns_answer(explained)
    if not (name_trace and answer and name_trace.trace.entries) or name_trace.wildcard:
        return None
    ours = name_trace.trace.addresses
    if set(ours) & set(answer.addresses):
        return None
    if not {is_ipv6(address) for address in ours} & {
        is_ipv6(address) for address in answer.addresses
    }:
        return None
    both_here = explained.name_verdict.verdict == "local" and all(
        p.local for p in name_trace.dns_placements
    )
    return None if both_here else answer


def _is_innocent(facts: NameFacts, explained: ExplainedName) -> bool:
    """Set-ups in which the two answers differ on purpose."""
    answer, name_trace = _dns_answer(explained), explained.name_trace
    if not (answer and name_trace):
        return True
    behind_nat = all(map(is_private, name_trace.trace.addresses)) and not any(
        map(is_private, answer.addresses)
    )
    suffix = name_trace.walk.suffix or ""
    is_namesake = bool(suffix) and suffix not in facts.config.resolv_conf.search_list[:1]
    is_service_of_this_pod = facts.is_hostname(explained) and ".svc." in suffix
    return behind_nat or is_namesake or is_service_of_this_pod


def _is_stale_for_peers(facts: NameFacts, explained: ExplainedName) -> bool:
    name_verdict = explained.name_verdict
    return (
        name_verdict.verdict == "local"
        and first_label(explained.name) == first_label(facts.config.hostname)
        and not any(map(is_loopback, name_verdict.addresses))
        and _shadowed_answer(explained) is not None
        and not _is_innocent(facts, explained)
    )


def _both_answers(facts: NameFacts, group: list[ExplainedName]) -> Iterator[str]:
    for explained in examples(group):
        yield from source_lines(facts.config, explained)
        if answer := _dns_answer(explained):
            yield reply_line(facts.config, answer)


def _stale_for_peers(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    answers = [answer for explained in group if (answer := _dns_answer(explained))]
    return STALE.found(
        "warning",
        f"DNS places {answers[0].name} at {listed(answers[0].addresses)}, which this host does not "
        "hold, so peers will dial the wrong address",
        _both_answers(facts, group),
        wait_for_dns_step("Correct the record. If it is only late, wait for it", answers[0].name),
    )


def _drop_lines(explained: ExplainedName, advice: str, only: list[str] | None = None) -> str:
    """Take the name off its hosts lines, and keep the other hosts' names there."""
    edits: list[tuple[int, str | None]] = []
    for entry in explained.name_trace.trace.entries if explained.name_trace else ():
        if only is None or entry.address in only:
            others = [n for n in entry.names if first_label(n) != first_label(explained.name)]
            edits.append(
                (entry.line.number, " ".join([entry.address, *others]) if others else None)
            )
    return fixes.step(advice, fixes.replace_lines(HOSTS_PATH, edits))


def _shadowed(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    suspect = [explained for explained in group if not _is_innocent(facts, explained)]
    group = suspect or group
    first = group[0]
    answer = _dns_answer(first)
    summary = (
        f"{HOSTS_PATH} places {first.name} at {listed(first.name_verdict.addresses)} and DNS at "
    )
    summary += listed(answer.addresses if answer else ())
    if len(group) > 1:
        summary += f" (and likewise {names_of(group[1:])})"
    return SHADOWED.found(
        "warning" if suspect else "info",
        f"{summary}, so nodes without that line go elsewhere",
        _both_answers(facts, group),
        _drop_lines(first, "If DNS is right, as root:")
        if suspect
        else fixes.step("Nothing, if that is intended, as with a public address behind NAT."),
    )
