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
from netdiag.core.findings import Finding, FindingKind, Severity
from netdiag.core.text import listed
from netdiag.engine.host.addresses import is_loopback
from netdiag.engine.host.answers import ReverseLookup
from netdiag.engine.host.hosts_file import PATH as HOSTS_PATH
from netdiag.engine.host.nsswitch import PATH as NSSWITCH_PATH
from netdiag.engine.resolution.explained_names import ExplainedName
from netdiag.engine.resolution.identity import Identity
from netdiag.engine.resolution.own_names import first_label, is_localhost

# Kubernetes cuts a hostname at 63 characters, and then drops a final dash or dot.
# The kernel holds 64.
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
    caused_by=("no-usable-address",),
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
    troubled = unexplained.take(lambda e: facts.is_hostname(e) and is_troubled(e))
    uncut_name = _uncut_name(facts)
    if uncut_name:
        yield _truncated(facts, uncut_name, troubled)
    if not troubled:
        return
    explained = troubled[0]
    verdict = explained.name_verdict.verdict
    if verdict == "unresolved" and not uncut_name:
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
    """Whether `check_hostname` has a fault to report about a hostname that resolves this way."""
    verdict = explained.name_verdict.verdict
    if verdict == "local":
        return explained.drawback is not None or is_localhost(explained.name)
    if verdict == "unknown":
        return False
    # `check_wrong_answers` reports a name for which a DNS wildcard answers.
    name_trace = explained.name_trace
    is_captured = name_trace and name_trace.wildcard and name_trace.trace.walk
    return not is_captured


def _uncut_name(facts: NameFacts) -> str | None:
    """The longer name from which the hostname was cut, or None if nothing suggests a cut.

    If only the hostname's length suggests a cut, the result is the hostname itself.
    """
    hostname = facts.config.hostname.lower()
    if len(hostname) not in CUT_LENGTHS:
        return None
    for name in _own_names(facts):
        if name == hostname or not name.startswith(hostname):
            continue
        # A label cannot go on past 63, so a dot after a plain hostname just begins its domain.
        only_adds_domain = "." not in hostname and name[len(hostname)] == "."
        if not only_adds_domain:
            return name
    if facts.about_the_host and len(hostname) > min(CUT_LENGTHS):
        return hostname
    return None


def _own_names(facts: NameFacts) -> list[str]:
    names = [e.name_verdict.own.name for e in facts.explained_names if e.name_verdict.own]
    if facts.announcement:
        for entry in facts.config.hosts.entries:
            if entry.address == facts.announcement.address:
                names += [name.lower() for name in entry.names]
    return names


def _truncated(facts: NameFacts, uncut_name: str, troubled: list[ExplainedName]) -> Finding:
    hostname = facts.config.hostname
    evidence = [f"the hostname {hostname} has {len(hostname)} characters"]
    is_certain = uncut_name != hostname.lower()
    if is_certain:
        evidence.append(f"it is the beginning of this host's name {uncut_name}")
    unresolved = [e for e in troubled if e.name_verdict.verdict == "unresolved"]
    evidence += [lookup_line(explained.name_verdict) for explained in unresolved]

    severity: Severity = "info"
    summary = f"the hostname {'was' if is_certain else 'may have been'} cut at its length limit"
    steps = [fixes.step("Shorten the job's name, so that its hostnames fit in 63 characters.")]
    if unresolved:
        severity = "error"
        summary += " and does not resolve, so torchrun fails and Gloo falls back on loopback"
        steps.append(_map_to_real_address(facts, unresolved[0], "Until then, as root:"))
    elif is_certain:
        severity = "warning"
        summary += ", so it never equals the name that the scheduler hands out"
    return TRUNCATED.found(severity, summary, evidence, fixes.fix(*steps))


def _map_to_real_address(
    facts: NameFacts, explained: ExplainedName, advice: str, *, optional: bool = False
) -> str:
    """A fix that moves this host's names off the wrong hosts lines, to one line that is right."""
    address = facts.announcement.address if facts.announcement else "127.0.1.1"
    commands = _hosts_file_commands(explained, address)
    order = facts.config.order
    if not any(source.name == "files" for source in order.sources):
        commands.append(fixes.append_line(NSSWITCH_PATH, f"hosts: files {order.spelled()}"))
    if optional:
        return fixes.alternative(advice, *commands)
    return fixes.step(advice, *commands)


def _hosts_file_commands(explained: ExplainedName, address: str) -> list[str]:
    """Commands that map a name to `address`, and leave other hosts' names on their lines."""
    wrong_entries = explained.name_trace.trace.entries if explained.name_trace else ()
    if not wrong_entries:
        return [fixes.append_line(HOSTS_PATH, f"{address} {explained.name}")]

    label = first_label(explained.name)
    own_names: list[str] = []
    edits: list[tuple[int, str | None]] = []
    for entry in wrong_entries:
        own_names += [name for name in entry.names if first_label(name) == label]
        other_names = [name for name in entry.names if first_label(name) != label]
        new_text = " ".join([entry.address, *other_names]) if other_names else None
        edits.append((entry.line.number, new_text))
    right_line = " ".join([address, *dict.fromkeys(own_names or [explained.name])])

    last_number, last_text = edits[-1]
    if last_text is None:
        # No name is left on the last wrong line, so the right line can take its place.
        edits[-1] = (last_number, right_line)
        return [fixes.replace_lines(HOSTS_PATH, edits)]
    return [fixes.replace_lines(HOSTS_PATH, edits), fixes.append_line(HOSTS_PATH, right_line)]


def _gloo_interface_export(facts: NameFacts) -> str | None:
    if not (facts.announcement and facts.announcement.interface):
        return None
    return fixes.export("GLOO_SOCKET_IFNAME", facts.announcement.interface)


def _unresolvable(facts: NameFacts, explained: ExplainedName) -> Finding:
    steps = [_map_to_real_address(facts, explained, "As root:")]
    if export := _gloo_interface_export(facts):
        steps.append(fixes.alternative("Without root, tell Gloo where to listen:", export))
    return UNRESOLVED.found(
        "error",
        f"the hostname {explained.name} does not resolve, so torchrun fails and Gloo falls back "
        "on loopback",
        failure_evidence(facts, [explained], is_hostname=True),
        fixes.fix(*steps),
    )


def _loopback(facts: NameFacts, explained: ExplainedName) -> Finding:
    evidence = source_lines(facts.config, explained)
    name_trace = explained.name_trace
    if name_trace and name_trace.trace.entries and name_trace.walk.answer:
        evidence.append(reply_line(facts.config, name_trace.walk.answer))
    if facts.announcement:
        usable = on_interface(facts.announcement.address, facts.announcement.interface)
        evidence.append(f"peers could use {usable}")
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
    steps = []
    if export := _gloo_interface_export(facts):
        steps.append(fixes.step("Tell Gloo where to listen:", export))
    steps.append(
        fixes.alternative("As root, give the host a name that its peers resolve:", "hostname NAME")
    )
    return LOOPBACK.found(
        "warning",
        f"the hostname is {explained.name}, which on every other node means that node",
        source_lines(facts.config, explained),
        fixes.fix(*steps),
    )


def _listen_elsewhere(facts: NameFacts, explained: ExplainedName) -> str:
    if export := _gloo_interface_export(facts):
        return fixes.fix(
            fixes.step("Tell Gloo where to listen:", export),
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
    if from_hosts:
        repair = _map_to_real_address(facts, explained, "As root:")
    elif order and order[0] == "files":
        advice = "Correct the DNS record. Until then, as root:"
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
    verdict = identity.fqdn.name_verdict.verdict
    return is_localhost(identity.fqdn.name) or verdict in ("unresolved", "remote")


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
