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
    if captured := _take_captured(unexplained):
        yield _captured(facts, captured)
    if stale := unexplained.take(lambda e: e.name_verdict.own and e.name_verdict.foreign_addresses):
        yield _stale_here(facts, stale)
    elif stale := unexplained.take(lambda e: _is_stale_for_peers(facts, e)):
        yield _stale_for_peers(facts, stale)
    if shadowed := unexplained.take(_is_shadowed):
        yield _shadowed(facts, shadowed)


def _take_captured(unexplained: Unexplained) -> list[ExplainedName]:
    captured = unexplained.take(_is_captured)
    if not captured:
        return []
    # Only some names of a long list are traced. The rest are known by the wildcard's addresses.
    wildcard_addresses = {
        tuple(e.name_verdict.addresses) for e in captured if e.name_trace and e.name_trace.wildcard
    }
    untraced = unexplained.take(
        lambda e: not e.name_trace and tuple(e.name_verdict.addresses) in wildcard_addresses
    )
    return captured + untraced


def _dns_answer(explained: ExplainedName) -> DnsReply | None:
    return explained.name_trace.walk.answer if explained.name_trace else None


def _is_captured(explained: ExplainedName) -> bool:
    """Whether a wildcard, or a namesake under a search suffix, leads a name to another host."""
    name_trace = explained.name_trace
    name_verdict = explained.name_verdict
    if name_trace is None or name_trace.trace.entries or not name_verdict.foreign_addresses:
        return False
    answer = name_trace.walk.answer
    if answer is None or set(answer.addresses).isdisjoint(name_verdict.addresses):
        return False
    own = name_verdict.own
    under_another_suffix = own and own.suffix and plain_name(answer.name) != own.name
    return bool(name_trace.wildcard or name_trace.without_suffix or under_another_suffix)


def _captured(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    config = facts.config
    # This host's own names come first, because the first name decides the severity and the fix.
    group = sorted(group, key=lambda explained: explained.name_verdict.own is None)
    evidence: list[str] = []
    for explained in examples(group):
        evidence += own_name_lines(config, explained.name_verdict)
        if name_trace := explained.name_trace:
            replies = (name_trace.walk.answer, name_trace.wildcard, name_trace.without_suffix)
            evidence += [reply_line(config, reply) for reply in replies if reply]

    first = group[0]
    suffix = first.name_trace.walk.suffix if first.name_trace else None
    is_wildcard = bool(first.name_trace and first.name_trace.wildcard)
    culprit = "a wildcard record" if is_wildcard else "a namesake"
    if suffix:
        culprit += f" under the search suffix {suffix}"
        evidence.append(f"the suffix comes from {search_origin(config)}")
    summary = (
        f"{culprit} answers for {names_of(group)}, so the job would dial "
        f"{listed(first.name_verdict.foreign_addresses)}"
    )

    severity: Severity
    if first.name_verdict.own:
        severity = "error"
        summary += " in place of this host"
    elif suffix:
        severity = "warning"
    else:
        # Many sites serve whole domains by a wildcard, and a user who spells the name out means it.
        severity = "info"

    intended = _intended_name(facts, first, suffix, is_wildcard)
    if intended and intended != plain_name(config.hostname):
        advice = "Give the job the full name with a final dot, so that no suffix can answer:"
        repair = fixes.alternative(advice, f"{intended.removesuffix('.')}.")
    else:
        repair = fixes.step(
            "Give the name a record or a hosts line of its own, or use the address."
        )
    return CAPTURED.found(severity, summary, evidence, repair)


def _intended_name(
    facts: NameFacts, explained: ExplainedName, capturing_suffix: str | None, is_wildcard: bool
) -> str | None:
    """The full name that the user most likely meant by a captured name, if that can be told."""
    if explained.name_verdict.own:
        return explained.name_verdict.own.name
    if not is_wildcard:
        return explained.name
    search_list = facts.config.resolv_conf.search_list
    if capturing_suffix and search_list and search_list[0] != capturing_suffix:
        return f"{explained.name}.{search_list[0]}"
    return None


def _stale_here(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    evidence: list[str] = []
    for explained in examples(group):
        evidence += own_name_lines(facts.config, explained.name_verdict)
        evidence += source_lines(facts.config, explained)
        evidence += map(placement_words, explained.name_verdict.placements)
    severity: Severity
    if any(explained.name_verdict.verdict == "remote" for explained in group):
        severity = "error"
        effect = "so a job here will not see that it means this host"
    else:
        severity = "warning"
        effect = "so some connections will go where nobody listens"
    stale_addresses = listed(group[0].name_verdict.foreign_addresses)
    return STALE.found(
        severity,
        f"{verb(group, 'resolves', 'resolve')} to {stale_addresses}, "
        f"which this host does not hold, {effect}",
        evidence,
        _fix_for_stale_name(facts, group),
    )


def _fix_for_stale_name(facts: NameFacts, group: list[ExplainedName]) -> str:
    first = group[0]
    if first.name_trace and first.name_trace.trace.entries:
        stale_addresses = first.name_verdict.foreign_addresses
        return _drop_lines(first, "As root, drop the stale line:", only_addresses=stale_addresses)
    if first.name_verdict.own and is_kubernetes_service(first.name_verdict.own.name):
        return fixes.fix(
            fixes.step(
                "This is a service's name. If the address is its cluster IP, no wait helps: make "
                "the service headless (clusterIP: None). Or tell torchrun, on this node alone:",
                fixes.export("PET_RDZV_CONF", "is_host=1"),
            ),
            fixes.alternative("If it is headless already, wait for DNS:", wait_command(first.name)),
        )
    steps = [wait_step("Before the launch line, wait until DNS has caught up:", group)]
    if missed := near_miss(facts.config, first.name):
        advice = "The hosts file's name is right here, but not for peers:"
        steps.append(fixes.alternative(advice, missed.spelling))
    return fixes.fix(*steps)


def _is_shadowed(explained: ExplainedName) -> bool:
    """Whether a hosts line replaces the answer of DNS with another of the same IP version."""
    name_trace = explained.name_trace
    if name_trace is None or not name_trace.trace.entries or name_trace.wildcard:
        return False
    answer = name_trace.walk.answer
    if answer is None:
        return False
    hosts_addresses = name_trace.trace.addresses
    if set(hosts_addresses) & set(answer.addresses):
        return False
    if _ip_versions(hosts_addresses).isdisjoint(_ip_versions(answer.addresses)):
        return False
    dns_leads_here = all(placement.local for placement in name_trace.dns_placements)
    both_lead_here = explained.name_verdict.verdict == "local" and dns_leads_here
    return not both_lead_here


def _ip_versions(addresses: tuple[str, ...]) -> set[int]:
    return {6 if is_ipv6(address) else 4 for address in addresses}


def _differs_on_purpose(facts: NameFacts, explained: ExplainedName) -> bool:
    """Whether the set-up is one in which the hosts file and DNS are meant to differ."""
    answer = _dns_answer(explained)
    name_trace = explained.name_trace
    if not (answer and name_trace):
        return True
    is_private_in_hosts = all(map(is_private, name_trace.trace.addresses))
    is_public_in_dns = not any(map(is_private, answer.addresses))
    behind_nat = is_private_in_hosts and is_public_in_dns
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
        and _is_shadowed(explained)
        and not _differs_on_purpose(facts, explained)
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


def _drop_lines(
    explained: ExplainedName, advice: str, only_addresses: list[str] | None = None
) -> str:
    """A fix that takes a name off its hosts lines, and keeps the other hosts' names there."""
    entries = explained.name_trace.trace.entries if explained.name_trace else ()
    label = first_label(explained.name)
    edits: list[tuple[int, str | None]] = []
    for entry in entries:
        if only_addresses is not None and entry.address not in only_addresses:
            continue
        other_names = [name for name in entry.names if first_label(name) != label]
        new_text = " ".join([entry.address, *other_names]) if other_names else None
        edits.append((entry.line.number, new_text))
    return fixes.step(advice, fixes.replace_lines(HOSTS_PATH, edits))


def _shadowed(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    severity: Severity
    if suspect := [explained for explained in group if not _differs_on_purpose(facts, explained)]:
        group = suspect
        severity = "warning"
        repair = _drop_lines(group[0], "If DNS is right, as root:")
    else:
        severity = "info"
        repair = fixes.step("Nothing, if that is intended, as with a public address behind NAT.")
    first = group[0]
    answer = _dns_answer(first)
    dns_addresses = answer.addresses if answer else ()
    summary = (
        f"{HOSTS_PATH} places {first.name} at {listed(first.name_verdict.addresses)} "
        f"and DNS at {listed(dns_addresses)}"
    )
    if len(group) > 1:
        summary += f" (and likewise {names_of(group[1:])})"
    summary += ", so nodes without that line go elsewhere"
    return SHADOWED.found(severity, summary, _both_answers(facts, group), repair)
