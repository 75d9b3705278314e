"""Endpoints that resolve as configured, but are a poor place for a job to meet."""

import re
from collections.abc import Iterator
from typing import Literal

from netdiag.checks.evidence import (
    lookup_line,
    own_name_lines,
    placement_words,
    reasons,
    source_lines,
)
from netdiag.checks.names.facts import NameFacts, Unexplained, examples, names_of, verb
from netdiag.checks.network.routes import NO_ROUTE, ONE_HOST_ADVICE, ROUTE_ADVICE
from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind
from netdiag.core.text import listed
from netdiag.engine.host.addresses import (
    is_link_local,
    is_loopback,
    is_unspecified,
    literal_address,
)
from netdiag.engine.resolution.explained_names import ExplainedName
from netdiag.engine.resolution.own_names import first_label, is_localhost
from netdiag.engine.resolution.trace import Trace

Expectation = Literal["local", "remote"]

IF_PEERS_USE_IT = "The job fails only if other nodes connect to that endpoint."

MIXED = FindingKind(
    "endpoint-mixed",
    "the endpoint is this host and others too",
    "Some of the name's addresses are this host's and some are not, as with a service that lists "
    "all its pods. Every one of those nodes can take itself for the master, and each connection "
    "may reach a different one.",
    "Give the job a name that belongs to one node.",
    cause=causes.MISMATCH,
    why_the_job_runs=IF_PEERS_USE_IT,
)
LOOPBACK = FindingKind(
    "endpoint-is-loopback",
    "the endpoint's name resolves to loopback",
    "A name other than `localhost` resolves to a loopback address. A server that binds to the "
    "name cannot be reached from other nodes, and every node with the same hosts line takes "
    "itself for the endpoint.",
    "Use the host's real address, or correct the hosts line.",
    cause=causes.LOOPBACK,
    why_the_job_runs=IF_PEERS_USE_IT,
)
UNUSABLE = FindingKind(
    "endpoint-address-unusable",
    "the endpoint is an address of this host that peers cannot use",
    "The address is this host's, but on an interface that is down, or on one that repeats on every "
    "node, such as `docker0` or IPVS's `kube-ipvs0`. Peers cannot reach this host there, and each "
    "may take the endpoint for itself.",
    "Use the address that `netdiag whoami --address` prints on the master.",
    cause=causes.UNREACHABLE,
    why_the_job_runs=IF_PEERS_USE_IT,
)
SHARED = FindingKind(
    "nodes-share-address",
    "two nodes' names lead to one address",
    "Names that differ only in their number resolve to the same address. One record or hosts line "
    "is stale, as when a new pod inherits the address of a deleted one. That host takes itself for "
    "both nodes, and the other is never reached.",
    "Correct the stale line or record. In Kubernetes it expires within about 30 s.",
    cause=causes.UNRESOLVED,
    why_the_job_runs=IF_PEERS_USE_IT,
)
ODD_SPELLING = FindingKind(
    "address-misread",
    "the endpoint is read as another address than it seems",
    "The C library reads a leading zero as octal, so 010.0.0.1 is 8.0.0.1, and takes a bare "
    "number for an address, so a port without its host becomes one. The job dials that address.",
    "Write four decimal numbers without leading zeros, and check for an unset variable.",
    cause=causes.UNRESOLVED,
    why_the_job_runs=IF_PEERS_USE_IT,
)
NEEDS_SUFFIX = FindingKind(
    "own-name-needs-search-suffix",
    "the endpoint is this host only by way of a search suffix",
    "The endpoint resolves to this host, but as text it is neither the hostname nor the full "
    "name. torch before 2.0 compares the text, so no node starts the store. Later versions "
    "resolve the name, and succeed only if its DNS record exists when they start.",
    "On this node alone, pass `--rdzv_conf is_host=1` to torchrun. Or use the full name.",
    cause=causes.NONE,
)
TRACE_DISAGREES = FindingKind(
    "trace-disagrees",
    "the system resolver and the trace disagree",
    "The system resolver gave a different answer from the one that its files and "
    "name servers lead to. The cause can be a cache such as nscd, which remembers a"
    " missing name for 20 s. It can also be a source in nsswitch.conf that netdiag "
    "does not follow, or a record that has just changed. The job will get the "
    "system resolver's answer, so that one counts.",
    "Run the command again. If the difference stays, flush the cache or look at the module.",
    cause=causes.NONE,
)
UNEXPECTED = FindingKind(
    "endpoint-not-as-expected",
    "the endpoint is not where `--expect` says",
    "`--expect local` passes if the endpoint is meant for this host. `--expect "
    "remote` passes if it resolves only to other hosts, and is not one of this "
    "host's own names.",
    "Run the command on the intended node, or correct the endpoint.",
    cause=causes.MISMATCH,
)

MASTER_ADDRESS_ADVICE = fixes.alternative(
    "Give the job the master's own name, or what this prints there:", "netdiag whoami --address"
)


def check_endpoints(facts: NameFacts, unexplained: Unexplained) -> Iterator[Finding]:
    if misread := unexplained.take(_is_misread_address):
        yield _misread_address(misread)
    if unroutable := unexplained.take(_is_unroutable):
        yield _unroutable(unroutable)
    if mixed := unexplained.take(lambda e: e.name_verdict.verdict == "mixed"):
        yield _mixed(facts, mixed)
    if on_loopback := unexplained.take(_is_named_loopback):
        yield _loopback(facts, on_loopback)
    if unusable := unexplained.take(_is_unusable):
        yield _unusable(facts, unusable)
    yield from _shared_addresses(facts, unexplained)
    if suffixed := unexplained.take(_needs_suffix):
        yield _suffix_needed(facts, suffixed[0])


def _is_misread_address(explained: ExplainedName) -> bool:
    name = explained.name
    address = literal_address(name)
    if address is None or ":" in name:
        return False
    if is_loopback(address) or name == "0":
        return False
    return address != _without_leading_zeros(name)


def _without_leading_zeros(address: str) -> str:
    return ".".join(part.lstrip("0") or "0" for part in address.split("."))


def _misread_address(group: list[ExplainedName]) -> Finding:
    first = group[0]
    meant = _without_leading_zeros(first.name)
    has_four_parts = len(first.name.split(".")) == 4
    if has_four_parts and literal_address(meant) == meant:
        repair = fixes.alternative("If this was meant, write it so:", meant)
    else:
        repair = fixes.step("Write HOST:PORT, or all four numbers. Is a variable unset?")
    return ODD_SPELLING.found(
        "warning",
        f"{first.name} is read as {literal_address(first.name)}, and the job would dial that",
        [lookup_line(explained.name_verdict) for explained in group],
        repair,
    )


def _is_unroutable(explained: ExplainedName) -> bool:
    # One usable address is enough: an IPv6 record on an IPv4 network fails over at once.
    placements = explained.name_verdict.placements
    return bool(placements) and all(placement.obstacle for placement in placements)


def _unroutable(group: list[ExplainedName]) -> Finding:
    placements = [placement for e in group for placement in e.name_verdict.placements]
    if placements[0].local:
        repair = fixes.step("As root:", "ip link set lo up")
    elif "route" in (placements[0].obstacle or ""):
        repair = ROUTE_ADVICE
    else:
        repair = ONE_HOST_ADVICE
    return NO_ROUTE.found(
        "error",
        f"this host cannot send to {names_of(group)}, so every connection there fails at once",
        map(placement_words, placements),
        repair,
    )


def _mixed(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    return MIXED.found(
        "warning",
        f"{verb(group, 'resolves', 'resolve')} to this host and also to "
        f"{listed(group[0].name_verdict.foreign_addresses)}, so several nodes may act as the "
        "master",
        [line for explained in examples(group) for line in reasons(facts.config, explained)],
        MASTER_ADDRESS_ADVICE,
    )


def _is_named_loopback(explained: ExplainedName) -> bool:
    """Whether a name resolves to loopback although its spelling does not show that."""
    if literal_address(explained.name) or is_localhost(explained.name):
        return False
    addresses = explained.name_verdict.addresses
    return bool(addresses) and is_loopback(addresses[0])


def _loopback(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    return LOOPBACK.found(
        "warning",
        f"{verb(group, 'resolves', 'resolve')} to {group[0].name_verdict.addresses[0]}, so other "
        "nodes cannot reach a server that binds to that name",
        [line for explained in examples(group) for line in source_lines(facts.config, explained)],
        MASTER_ADDRESS_ADVICE,
    )


def _is_unusable(explained: ExplainedName) -> bool:
    if explained.drawback is None:
        return False
    address = explained.name_verdict.addresses[0]
    if is_loopback(address):
        return False
    if literal_address(explained.name):
        # A user who writes out a wildcard or link-local address can see what it is.
        return not (is_unspecified(address) or is_link_local(address))
    return True


def _unusable(facts: NameFacts, group: list[ExplainedName]) -> Finding:
    first = group[0]
    return UNUSABLE.found(
        "warning",
        f"{first.name} is this host's {first.name_verdict.addresses[0]}, {first.drawback}, so "
        "other nodes cannot meet here by it",
        [line for explained in examples(group) for line in reasons(facts.config, explained)],
        MASTER_ADDRESS_ADVICE,
    )


def _shared_addresses(facts: NameFacts, unexplained: Unexplained) -> Iterator[Finding]:
    """Report names that differ only in their number, and that lead to the same host.

    Names that differ in more, such as `head` and `node1`, are taken for aliases.
    """
    hostname = facts.config.hostname
    # Each group maps first labels to names, so a node's short and full names count as one.
    siblings: dict[tuple[str, ...], dict[str, str]] = {
        (_without_numbers(hostname), "here"): {first_label(hostname): hostname}
    }
    for explained in facts.explained_names:
        if _is_node_name(explained, hostname):
            names = siblings.setdefault(_sibling_key(explained), {})
            names[first_label(explained.name)] = explained.name

    def shares_address(explained: ExplainedName) -> bool:
        return _is_node_name(explained, hostname) and len(siblings[_sibling_key(explained)]) > 1

    if group := unexplained.take(shares_address):
        first = group[0]
        yield SHARED.found(
            "warning",
            f"{listed(siblings[_sibling_key(first)].values())} lead to the same "
            f"{listed(first.name_verdict.addresses)}, so one host would act as several nodes",
            [line for e in examples(group) for line in source_lines(facts.config, e)],
            fixes.step("Correct the stale line or record. If a pod was just replaced, wait 30 s."),
        )


def _is_node_name(explained: ExplainedName, hostname: str) -> bool:
    """Whether a name resolves, and is meant to stand for a node of its own."""
    name = explained.name
    if not explained.name_verdict.addresses or literal_address(name) or is_localhost(name):
        return False
    # A DNS alias, or a hosts line that gives this host a second name, is deliberate.
    answer = explained.name_trace.walk.answer if explained.name_trace else None
    is_alias = answer and answer.aliases
    is_second_name = explained.name_verdict.own and first_label(name) != first_label(hostname)
    return not (is_alias or is_second_name)


def _sibling_key(explained: ExplainedName) -> tuple[str, ...]:
    """A key that is equal for names that differ only in their number and lead to one host."""
    name_verdict = explained.name_verdict
    where = ["here"] if name_verdict.verdict == "local" else sorted(name_verdict.addresses)
    return (_without_numbers(explained.name), *where)


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "0", first_label(name))


def _needs_suffix(explained: ExplainedName) -> bool:
    own = explained.name_verdict.own
    if own is None or not own.suffix:
        return False
    return explained.name_verdict.verdict in ("local", "unknown")


def _suffix_needed(facts: NameFacts, explained: ExplainedName) -> Finding:
    return NEEDS_SUFFIX.found(
        "info",
        f"torch before 2.0 would not see that {explained.name} is this host, because it "
        "compares the names as text",
        [
            f"the hostname is {facts.config.hostname}",
            *own_name_lines(facts.config, explained.name_verdict),
        ],
        fixes.step(
            "For such a torchrun, on this node alone:", fixes.export("PET_RDZV_CONF", "is_host=1")
        ),
    )


def check_traces(facts: NameFacts) -> Iterator[Finding]:
    evidence: list[str] = []
    differing: list[ExplainedName] = []
    for explained in facts.explained_names:
        trace = explained.name_trace.trace if explained.name_trace else None
        if trace is None or trace.unfinished or explained.name_verdict.verdict == "unknown":
            continue
        if _trace_agrees(trace, explained.name_verdict.addresses):
            continue
        differing.append(explained)
        evidence += [
            lookup_line(explained.name_verdict),
            f"the trace gives {listed(trace.addresses) or 'nothing'}",
        ]
        evidence += [f"the NSS module {module} was not retraced" for module in trace.modules]
    if differing:
        yield TRACE_DISAGREES.found(
            "info",
            f"the system resolver and the trace disagree about {names_of(differing)}; the job "
            "gets the resolver's answer",
            evidence,
            fixes.alternative(
                "Run this again. If nscd caches the old answer, as root:", "nscd -i hosts"
            ),
        )


def _trace_agrees(trace: Trace, resolved_addresses: list[str]) -> bool:
    if trace.addresses:
        return bool(set(trace.addresses) & set(resolved_addresses))
    # A module such as myhostname fills in for a name that nothing else knows, by design.
    return not resolved_addresses or bool(trace.modules)


def check_expectation(facts: NameFacts, expected: Expectation) -> Iterator[Finding]:
    def fails(explained: ExplainedName) -> bool:
        name_verdict = explained.name_verdict
        if name_verdict.meant_for_this_host:
            return expected == "remote"
        return name_verdict.verdict not in ("unknown", expected)

    if group := list(filter(fails, facts.explained_names)):
        wanted = "this host" if expected == "local" else "another host"
        yield UNEXPECTED.found(
            "error",
            f"{verb(group, 'was', 'were')} expected to be {wanted}",
            [line for explained in examples(group) for line in reasons(facts.config, explained)],
            fixes.step(
                "Correct the endpoint, or the node. To see this host's names:", "netdiag whoami"
            ),
        )
