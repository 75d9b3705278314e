"""Faults in the resolver's own files."""

from collections.abc import Iterator

from netdiag.checks.evidence import lookup_line, own_name_lines, reply_line
from netdiag.checks.names.facts import NameFacts, Unexplained, examples, has_failed, verb
from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind, Severity
from netdiag.core.text import counted, listed
from netdiag.engine.host import hosts_file, nsswitch, resolv_conf
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.lines import Misread, tidied
from netdiag.engine.resolution.config import ResolverConfig
from netdiag.engine.resolution.explained_names import ExplainedName

LINE_MISREAD = FindingKind(
    "resolver-line-misread",
    "the resolver ignores or misreads a line of its files",
    "The C library skips what it cannot read in resolv.conf, hosts and nsswitch.conf, and says "
    "nothing. CRLF line ends lose every name server in glibc, a byte order mark spoils the first "
    "line, indented lines of resolv.conf are ignored, and so is a fourth name server. The file "
    "looks right while names fail to resolve.",
    "Save the file as plain UTF-8 with LF line ends, and repair the lines that the finding cites.",
    cause=causes.UNRESOLVED,
)
FILE_UNREADABLE = FindingKind(
    "resolver-file-unreadable",
    "one of the resolver's files cannot be read",
    "resolv.conf, hosts or nsswitch.conf is missing, closed to this user, or past netdiag's size "
    "limit. Without resolv.conf the resolver asks 127.0.0.1. Without hosts, even `localhost` "
    "depends on DNS. A file that only root can read gives root and the job different answers.",
    "Restore the file, and make it readable by everyone.",
    cause=causes.UNRESOLVED,
)
SOURCE_SKIPPED = FindingKind(
    "nsswitch-skips-source",
    "nsswitch.conf keeps the resolver from the source that knows the name",
    "The hosts file or DNS has the name, but the `hosts:` line of nsswitch.conf does not list "
    "that source, or ends the lookup before it with an action such as `[NOTFOUND=return]`. `dig` "
    "finds the name and the job does not. `mdns4_minimal` does this to every name in `.local`.",
    "Put `files dns` first on the `hosts:` line.",
    cause=causes.UNRESOLVED,
)


def check_resolver_files(facts: NameFacts, unexplained: Unexplained) -> Iterator[Finding]:
    config = facts.config
    yield from _unreadable_files(config)
    by_file: dict[str, list[Misread]] = {}
    for misread in config.misread:
        by_file.setdefault(misread.line.path, []).append(misread)
    for path, lines in by_file.items():
        yield _misread_lines(facts, path, lines, unexplained)
    if victims := unexplained.take(lambda e: _known_to_skipped_source(config, e)):
        yield _skipped_source(config, victims)


def _unreadable_files(config: ResolverConfig) -> Iterator[Finding]:
    for path, file in config.unread_files.items():
        if isinstance(file, Unknown):
            continue  # reported as not run
        if file.missing and path == nsswitch.PATH:
            continue  # usual in small images, and the default is sound
        if file.missing:
            content = "127.0.0.1 localhost" if path == hosts_file.PATH else "nameserver ADDRESS"
            give = fixes.step if path == hosts_file.PATH else fixes.alternative
            repair = give("As root, create it:", fixes.append_line(path, content))
        else:
            repair = fixes.step("As root, make it a file that all can read:", f"chmod 644 {path}")
        yield FILE_UNREADABLE.found(
            "info" if file.missing else "warning",
            f"{path} cannot be read, so the resolver goes without it",
            [f"open({path}): {file.error}"],
            repair,
        )


def _misread_lines(
    facts: NameFacts, path: str, lines: list[Misread], unexplained: Unexplained
) -> Finding:
    harmful = [misread for misread in lines if misread.harmful]
    severity: Severity = "warning" if harmful else "info"
    if path == hosts_file.PATH:
        # A broken line about some printer is not this job's trouble.
        lost = {
            hosts_file.plain_name(word.strip(","))
            for m in harmful
            for word in tidied(m.line.text).split()
        }
        whole_file = any(misread.converter for misread in harmful)

        def is_lost(explained: ExplainedName) -> bool:
            name = explained.name
            named = hosts_file.plain_name(name) in lost or (
                whole_file and facts.config.hosts.naming(name)
            )
            return bool(named and not facts.config.hosts.answering(name))

        victims = unexplained.take(lambda e: has_failed(e) and is_lost(e))
        if not (whole_file or any(map(is_lost, facts.explained_names))):
            severity = "info"
    else:
        victims = unexplained.take(lambda e: has_failed(e) and _may_be_why(path, harmful, e))

    first = (harmful or lines)[0]
    summary = f"{first.line.place} {first.reason}"
    if len(lines) > 1:
        summary += f", and the resolver misreads {counted(len(lines) - 1, 'more line')} there"
    evidence = [f"{misread.line.cited()} ({misread.reason})" for misread in [*harmful, *lines]]
    if path == resolv_conf.PATH and harmful and not facts.config.resolv_conf.servers[0].line:
        evidence.append(f"with no name server left, the resolver asks {resolv_conf.DEFAULT_SERVER}")
    if victims:
        severity = "error"
        summary += f"; {verb(victims, 'does', 'do')} not resolve"
        evidence += [lookup_line(explained.name_verdict) for explained in examples(victims)]
    return LINE_MISREAD.found(severity, summary, evidence, _repair(path, harmful or lines))


def _may_be_why(path: str, harmful: list[Misread], explained: ExplainedName) -> bool:
    """A lost name server explains nothing where another one answered."""
    replies = explained.name_trace.walk.replies if explained.name_trace else ()
    if path == resolv_conf.PATH and any(reply.is_definite for reply in replies):
        return any(not tidied(m.line.text).lower().startswith("name") for m in harmful)
    return bool(harmful)


def _repair(path: str, lines: list[Misread]) -> str:
    first = lines[0]
    if not first.line.number:
        return fixes.step(f"Put the setting in {resolv_conf.PATH} instead.", f"unset {path}")
    converter = first.converter
    if not converter and any(misread.line.text.endswith("\r") for misread in lines):
        converter = "tr -d '\\r'" if all("CRLF" in misread.reason for misread in lines) else None
    if converter:
        return fixes.step("As root, convert the file:", fixes.filter_file(path, converter))
    clear = [(m.line.number, m.repaired) for m in lines if m.repaired][:20]
    unclear = listed((str(m.line.number) for m in lines if not m.repaired), 8)
    return fixes.fix(
        fixes.step("As root:", fixes.replace_lines(path, clear)) if clear else None,
        fixes.step(f"As root, correct or delete these lines of {path}: {unclear}.")
        if unclear
        else None,
    )


def _known_to_skipped_source(config: ResolverConfig, explained: ExplainedName) -> bool:
    name_trace = explained.name_trace
    if explained.name_verdict.verdict != "unresolved" or name_trace is None:
        return False
    if name_trace.trace.addresses:  # the trace got there by passing over a module
        ahead = [
            source for source in config.order.sources if source.name in name_trace.trace.modules
        ]
        return any(set(source.returns_on) - {"success"} for source in ahead)
    return bool(name_trace.walk.answer or config.hosts.answering(explained.name))


def _skipped_source(config: ResolverConfig, victims: list[ExplainedName]) -> Finding:
    line = config.order.line
    evidence = [line.cited() if line else f"the default order is {config.order.spelled()}"]
    for explained in examples(victims):
        evidence += [entry.line.cited() for entry in config.hosts.answering(explained.name)]
        if explained.name_trace and explained.name_trace.walk.answer:
            evidence.append(reply_line(config, explained.name_trace.walk.answer))
        evidence += [
            lookup_line(explained.name_verdict),
            *own_name_lines(config, explained.name_verdict),
        ]
    others = [source.name for source in config.order.sources if source.name not in ("files", "dns")]
    wanted = " ".join(["hosts: files dns", *others])
    if line:
        edit = fixes.replace_lines(nsswitch.PATH, [(line.number, wanted)])
    else:
        edit = fixes.append_line(nsswitch.PATH, wanted)
    return SOURCE_SKIPPED.found(
        "error",
        f"{verb(victims, 'does', 'do')} not resolve, because {nsswitch.PATH} ends the lookup "
        "before the source that has the address",
        evidence,
        fixes.step("As root:", edit),
    )
