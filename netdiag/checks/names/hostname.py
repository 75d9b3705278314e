"""Trouble with the hostname itself, which frameworks resolve to learn where to listen."""

from collections.abc import Iterator

from netdiag.checks.evidence import (
    lookup_line,
    on_interface,
    placement_words,
    reply_line,
    source_lines,
)
from netdiag.checks.names.facts import NameFacts, Unexplained
from netdiag.checks.names.missing_names import failure_evidence
from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind
from netdiag.core.text import listed
from netdiag.engine.host.addresses import is_loopback
from netdiag.engine.host.answers import ReverseLookup
from netdiag.engine.host.hosts_file import PATH as HOSTS_PATH
from netdiag.engine.host.nsswitch import PATH as NSSWITCH_PATH
from netdiag.engine.resolution.explained_names import ExplainedName
from netdiag.engine.resolution.identity import Identity
from netdiag.engine.resolution.own_names import first_label, is_localhost

# Kubernetes cuts at 63 and then drops a final dash or dot; the kernel holds 64.
CUT_LENGTHS = (62, 63, 64)

IF_IT_IS_USED = "The job fails only if its framework takes its address from the hostname."

UNRESOLVED = FindingKind(
    "hostname-unresolved",
    "the hostname does not resolve",
    "Neither the hosts file nor DNS knows this host's own name. torchrun's c10d backend stops "
    "with a `gaierror`, and Gloo falls back on 127.0.0.1, where no other node can reach it.",
    "Add the name and the host's real address to the hosts file, or to DNS.",
    cause=causes.UNRESOLVED,
    why_the_job_runs=IF_IT_IS_USED,
)
LOOPBACK = FindingKind(
    "hostname-is-loopback",
    "the hostname resolves to loopback",
    "Debian and Ubuntu map the hostname to 127.0.1.1, which is harmless on one "
    "machine. In a job on several machines, Gloo listens on that address and gives "
    "it to its peers, which then connect to themselves. torchrun also takes the "
    "host's real address for another machine's.",
    "Name the interface for the framework, or map the hostname to the host's real address.",
    cause=causes.LOOPBACK,
    why_the_job_runs=IF_IT_IS_USED,
)
NOT_LOCAL = FindingKind(
    "hostname-not-local",
    "the hostname points at an address that this host does not hold",
    "A stale hosts line or DNS record, or a public address behind NAT, gives the hostname an "
    "address that the kernel does not deliver here. A server cannot bind to it, and a framework "
    "that compares addresses concludes that this host is some other node.",
    "Correct the line or the record that the evidence cites.",
    cause=causes.UNRESOLVED,
    why_the_job_runs=IF_IT_IS_USED,
)
UNUSABLE = FindingKind(
    "hostname-address-unusable",
    "the hostname points at an address that peers cannot use",
    "The hostname's first address is this host's, but it is link-local, on a container bridge, or "
    "on an interface that is down. Gloo listens there and tells it to peers, which cannot connect.",
    "Name the interface for the framework, or map the hostname to the host's real address.",
    cause=causes.NO_INTERFACE,
    caused_by=("no-usable-address",),
    why_the_job_runs=IF_IT_IS_USED,
)
TRUNCATED = FindingKind(
    "hostname-truncated",
    "the hostname was cut at its length limit",
    "Kubernetes cuts a hostname at 63 characters, and Linux holds 64. What is left resolves to "
    "nothing, never equals the name that the scheduler hands out, and can be the same on several "
    "pods.",
    "Shorten the job's name.",
    cause=causes.UNRESOLVED,
    why_the_job_runs=IF_IT_IS_USED,
)
FQDN_UNUSABLE = FindingKind(
    "fqdn-unusable",
    "the host's full name does not lead back to it",
    "Python's `socket.getfqdn()` looks up the name of the hostname's first address,"
    " and torchrun gives that name to every worker as MASTER_ADDR. On this host the"
    " name is `localhost`, does not resolve, or belongs to another host. A stale "
    "reverse (PTR) record in DNS can cause that.",
    "In /etc/hosts, put the host's real name first on the line with its address, or"
    " correct the PTR record.",
    cause=causes.UNRESOLVED,
    why_the_job_runs=IF_IT_IS_USED,
)


def check_hostname(facts: NameFacts, unexplained: Unexplained) -> Iterator[Finding]:
    taken = unexplained.take(lambda e: facts.is_hostname(e) and is_troubled(e))
    longer = _uncut_name(facts)
    if longer:
        yield _truncated(facts, longer, taken)
    for explained in taken[:1]:
        verdict = explained.name_verdict.verdict
        if verdict == "unresolved" and not longer:
            yield _unresolvable(facts, explained)
        elif is_localhost(explained.name):
            yield _named_localhost(facts, explained)
        elif verdict == "local" and is_loopback(explained.name_verdict.addresses[0]):
            yield _loopback(facts, explained)
        elif verdict == "local":
            yield _unusable(facts, explained)
        elif verdict != "unresolved":
            yield _not_local(facts, explained)


def is_troubled(explained: ExplainedName) -> bool:
    name_verdict = explained.name_verdict
    if name_verdict.verdict == "local":
        return explained.drawback is not None or is_localhost(explained.name)
    captured = (
        explained.name_trace and explained.name_trace.wildcard and explained.name_trace.trace.walk
    )
    return name_verdict.verdict != "unknown" and not captured


def _uncut_name(facts: NameFacts) -> str | None:
    """The name of which the hostname is the stump, or the hostname where only its length tells."""
    hostname = facts.config.hostname.lower()
    if len(hostname) not in CUT_LENGTHS:
        return None
    names = [e.name_verdict.own.name for e in facts.explained_names if e.name_verdict.own]
    names += [
        name.lower()
        for entry in facts.config.hosts.entries
        if facts.announcement and entry.address == facts.announcement.address
        for name in entry.names
    ]
    # A label cannot go on past 63, so a dot after a plain hostname is just its domain.
    longer = (
        name
        for name in names
        if name.startswith(hostname) and name != hostname
        if "." in hostname or name[len(hostname)] != "."
    )
    at_limit = len(hostname) > CUT_LENGTHS[0] and facts.about_the_host
    return next(longer, hostname if at_limit else None)


def _truncated(facts: NameFacts, longer: str, troubled: list[ExplainedName]) -> Finding:
    hostname = facts.config.hostname
    evidence = [f"the hostname {hostname} has {len(hostname)} characters"]
    is_certain = longer != hostname.lower()
    if is_certain:
        evidence.append(f"it is the beginning of this host's name {longer}")
    failed = [e for e in troubled if e.name_verdict.verdict == "unresolved"]
    evidence += [lookup_line(explained.name_verdict) for explained in failed]
    summary = f"the hostname {'was' if is_certain else 'may have been'} cut at its length limit"
    if failed:
        summary += " and does not resolve, so torchrun fails and Gloo falls back on loopback"
    elif is_certain:
        summary += ", so it never equals the name that the scheduler hands out"
    return TRUNCATED.found(
        "error" if failed else "warning" if is_certain else "info",
        summary,
        evidence,
        fixes.fix(
            fixes.step("Shorten the job's name, so that its hostnames fit in 63 characters."),
            _map_to_real_address(facts, failed[0], "Until then, as root:") if failed else None,
        ),
    )


def _map_to_real_address(
    facts: NameFacts, explained: ExplainedName, advice: str, *, optional: bool = False
) -> str:
    """Move this host's names off the lines that misplace them, to one line that is right."""
    address = facts.announcement.address if facts.announcement else "127.0.1.1"
    label = first_label(explained.name)
    wrong = explained.name_trace.trace.entries if explained.name_trace else ()
    own = [name for entry in wrong for name in entry.names if first_label(name) == label]
    right = " ".join([address, *dict.fromkeys(own or [explained.name])])
    edits: list[tuple[int, str | None]] = []
    for entry in wrong:
        others = [name for name in entry.names if first_label(name) != label]
        edits.append((entry.line.number, " ".join([entry.address, *others]) if others else None))
    if edits and edits[-1][1] is None:
        commands = [fixes.replace_lines(HOSTS_PATH, [*edits[:-1], (edits[-1][0], right)])]
    else:
        commands = [fixes.replace_lines(HOSTS_PATH, edits)] if edits else []
        commands.append(fixes.append_line(HOSTS_PATH, right))
    if "files" not in (source.name for source in facts.config.order.sources):
        commands.append(
            fixes.append_line(NSSWITCH_PATH, f"hosts: files {facts.config.order.spelled()}")
        )
    return (fixes.alternative if optional else fixes.step)(advice, *commands)


def _without_root(facts: NameFacts) -> str | None:
    if not (facts.announcement and facts.announcement.interface):
        return None
    return fixes.export("GLOO_SOCKET_IFNAME", facts.announcement.interface)


def _unresolvable(facts: NameFacts, explained: ExplainedName) -> Finding:
    setting = _without_root(facts)
    return UNRESOLVED.found(
        "error",
        f"the hostname {explained.name} does not resolve, so torchrun fails and Gloo falls back "
        "on loopback",
        failure_evidence(facts, [explained], is_hostname=True),
        fixes.fix(
            _map_to_real_address(facts, explained, "As root:"),
            setting and fixes.alternative("Without root, tell Gloo where to listen:", setting),
        ),
    )


def _loopback(facts: NameFacts, explained: ExplainedName) -> Finding:
    evidence = source_lines(facts.config, explained)
    if (
        explained.name_trace
        and explained.name_trace.trace.entries
        and explained.name_trace.walk.answer
    ):
        evidence.append(reply_line(facts.config, explained.name_trace.walk.answer))
    if facts.announcement:
        address, interface, _ = facts.announcement
        evidence.append(f"peers could use {on_interface(address, interface)}")
    return LOOPBACK.found(
        "warning",
        f"{explained.name} resolves to {explained.name_verdict.addresses[0]}, so in a job on "
        "several nodes Gloo would listen where no other node can reach it",
        evidence,
        _listen_elsewhere(facts, explained),
    )


def _unusable(facts: NameFacts, explained: ExplainedName) -> Finding:
    return UNUSABLE.found(
        "warning",
        f"{explained.name} resolves to {explained.name_verdict.addresses[0]}, "
        f"{explained.drawback}, so Gloo would listen where no other node can reach it",
        source_lines(facts.config, explained),
        _listen_elsewhere(facts, explained),
    )


def _named_localhost(facts: NameFacts, explained: ExplainedName) -> Finding:
    setting = _without_root(facts)
    return LOOPBACK.found(
        "warning",
        f"the hostname is {explained.name}, which on every other node means that node",
        source_lines(facts.config, explained),
        fixes.fix(
            setting and fixes.step("Tell Gloo where to listen:", setting),
            fixes.alternative(
                "As root, give the host a name that its peers resolve:", "hostname NAME"
            ),
        ),
    )


def _listen_elsewhere(facts: NameFacts, explained: ExplainedName) -> str:
    if setting := _without_root(facts):
        return fixes.fix(
            fixes.step("Tell Gloo where to listen:", setting),
            _map_to_real_address(facts, explained, "Or, as root, for all programs:", optional=True),
        )
    if facts.announcement:
        return _map_to_real_address(facts, explained, "As root:")
    return fixes.step("For a job on several nodes, map the name to an address that peers reach.")


def _not_local(facts: NameFacts, explained: ExplainedName) -> Finding:
    name_verdict = explained.name_verdict
    from_hosts = explained.name_trace and explained.name_trace.trace.entries
    order = [
        source.name for source in facts.config.order.sources if source.name in ("files", "dns")
    ]
    if from_hosts or order[:1] == ["files"]:
        advice = "As root:" if from_hosts else "Correct the DNS record. Until then, as root:"
        repair = _map_to_real_address(facts, explained, advice)
    else:
        repair = fixes.step("Correct the DNS record, or put `files` first in /etc/nsswitch.conf.")
    return NOT_LOCAL.found(
        "error" if name_verdict.verdict == "remote" else "warning",
        f"the hostname {explained.name} resolves to {listed(name_verdict.foreign_addresses)}, "
        "which this host does not hold, so a server cannot listen there and peers are sent "
        "elsewhere",
        [*source_lines(facts.config, explained), *map(placement_words, name_verdict.placements)],
        repair,
    )


def has_unusable_fqdn(identity: Identity) -> bool:
    if identity.fqdn is identity.hostname or is_troubled(identity.hostname):
        return False
    return is_localhost(identity.fqdn.name) or identity.fqdn.name_verdict.verdict in (
        "unresolved",
        "remote",
    )


def unusable_fqdn(facts: NameFacts, identity: Identity) -> Finding:
    address = identity.hostname.name_verdict.addresses[0]
    names = identity.reverse.names if isinstance(identity.reverse, ReverseLookup) else ()
    return FQDN_UNUSABLE.found(
        "warning",
        f"this host's full name is {identity.fqdn.name}, which does not lead peers here, and "
        "torchrun would hand it out as MASTER_ADDR",
        [
            f"the reverse lookup of {address} gives {', '.join(names)}",
            lookup_line(identity.fqdn.name_verdict),
        ],
        fixes.fix(
            fixes.step("For torchrun 2.5 or later:", fixes.export("PET_LOCAL_ADDR", address)),
            fixes.alternative(
                f"Or correct the PTR record. Or, as root, make this the first line for {address}:",
                f"{address} {facts.config.hostname}",
            ),
        ),
    )
