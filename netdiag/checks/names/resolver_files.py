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
    for path, misreads in by_file.items():
        yield _misread_lines(facts, path, misreads, unexplained)
    if victims := unexplained.take(lambda e: _known_to_skipped_source(config, e)):
        yield _skipped_source(config, victims)


def _unreadable_files(config: ResolverConfig) -> Iterator[Finding]:
    for path, file in config.unread_files.items():
        if isinstance(file, Unknown):
            continue  # `check_names` reports this file as not run.
        if file.missing and path == nsswitch.PATH:
            continue  # Small images often lack nsswitch.conf, and the default order is sound.
        if file.missing and path == hosts_file.PATH:
            create = fixes.append_line(path, "127.0.0.1 localhost")
            repair = fixes.step("As root, create it:", create)
        elif file.missing:
            create = fixes.append_line(path, "nameserver ADDRESS")
            repair = fixes.alternative("As root, create it:", create)
        else:
            repair = fixes.step("As root, make it a file that all can read:", f"chmod 644 {path}")
        yield FILE_UNREADABLE.found(
            "info" if file.missing else "warning",
            f"{path} cannot be read, so the resolver goes without it",
            [f"open({path}): {file.error}"],
            repair,
        )


def _misread_lines(
    facts: NameFacts, path: str, misreads: list[Misread], unexplained: Unexplained
) -> Finding:
    config = facts.config
    harmful = [misread for misread in misreads if misread.harmful]
    if path == hosts_file.PATH:
        lost_names = _names_lost_from_hosts(facts, harmful)
        victims = unexplained.take(lambda e: has_failed(e) and e.name in lost_names)
        # A broken line about some printer is not this job's trouble.
        matters = _spoils_whole_file(harmful) or bool(lost_names)
    else:
        victims = unexplained.take(lambda e: has_failed(e) and _may_explain(path, harmful, e))
        matters = bool(harmful)
    severity: Severity = "warning" if matters else "info"

    to_repair = harmful or misreads
    first = to_repair[0]
    summary = f"{first.line.place} {first.reason}"
    if len(misreads) > 1:
        summary += f", and the resolver misreads {counted(len(misreads) - 1, 'more line')} there"
    # The harmful lines come first, and `found` drops their repeats.
    evidence = [f"{misread.line.cited()} ({misread.reason})" for misread in [*harmful, *misreads]]
    if path == resolv_conf.PATH and harmful and not config.resolv_conf.servers[0].line:
        evidence.append(f"with no name server left, the resolver asks {resolv_conf.DEFAULT_SERVER}")
    if victims:
        severity = "error"
        summary += f"; {verb(victims, 'does', 'do')} not resolve"
        evidence += [lookup_line(explained.name_verdict) for explained in examples(victims)]
    return LINE_MISREAD.found(severity, summary, evidence, _repair(path, to_repair))


def _spoils_whole_file(misreads: list[Misread]) -> bool:
    return any(misread.converter for misread in misreads)


def _names_lost_from_hosts(facts: NameFacts, harmful: list[Misread]) -> set[str]:
    """The checked names that the hosts file lists, but does not answer for due to these lines."""
    hosts = facts.config.hosts
    misread_words = {
        hosts_file.plain_name(word.strip(","))
        for misread in harmful
        for word in tidied(misread.line.text).split()
    }
    is_file_spoiled = _spoils_whole_file(harmful)
    lost_names = set()
    for explained in facts.explained_names:
        name = explained.name
        is_on_misread_line = hosts_file.plain_name(name) in misread_words
        is_in_spoiled_file = is_file_spoiled and hosts.naming(name)
        if (is_on_misread_line or is_in_spoiled_file) and not hosts.answering(name):
            lost_names.add(name)
    return lost_names


def _may_explain(path: str, harmful: list[Misread], explained: ExplainedName) -> bool:
    """Whether the misread lines may be the reason why a name does not resolve."""
    replies = explained.name_trace.walk.replies if explained.name_trace else ()
    if path == resolv_conf.PATH and any(reply.is_definite for reply in replies):
        # A lost `nameserver` line explains nothing, because another server has answered.
        return any(not tidied(m.line.text).lower().startswith("name") for m in harmful)
    return bool(harmful)


def _repair(path: str, misreads: list[Misread]) -> str:
    if not misreads[0].line.number:
        # Line 0 means that the setting comes from a variable, whose name is in `path`.
        return fixes.step(f"Put the setting in {resolv_conf.PATH} instead.", f"unset {path}")
    if converter := _converter_for(misreads):
        return fixes.step("As root, convert the file:", fixes.filter_file(path, converter))
    steps = []
    replacements = [(m.line.number, m.repaired) for m in misreads if m.repaired]
    if replacements:
        steps.append(fixes.step("As root:", fixes.replace_lines(path, replacements[:20])))
    unclear_lines = listed((str(m.line.number) for m in misreads if not m.repaired), 8)
    if unclear_lines:
        advice = f"As root, correct or delete these lines of {path}: {unclear_lines}."
        steps.append(fixes.step(advice))
    return fixes.fix(*steps)


def _converter_for(misreads: list[Misread]) -> str | None:
    """A shell filter that repairs all of these lines at once, if there is one."""
    if misreads[0].converter:
        return misreads[0].converter
    has_carriage_return = any(misread.line.text.endswith("\r") for misread in misreads)
    if has_carriage_return and all("CRLF" in misread.reason for misread in misreads):
        return "tr -d '\\r'"
    return None


def _known_to_skipped_source(config: ResolverConfig, explained: ExplainedName) -> bool:
    name_trace = explained.name_trace
    if explained.name_verdict.verdict != "unresolved" or name_trace is None:
        return False
    if name_trace.trace.addresses:
        # The trace found the name by passing over modules. The real lookup may end at one of them.
        modules = [s for s in config.order.sources if s.name in name_trace.trace.modules]
        return any(set(module.returns_on) - {"success"} for module in modules)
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
    right_line = " ".join(["hosts: files dns", *others])
    if line:
        edit = fixes.replace_lines(nsswitch.PATH, [(line.number, right_line)])
    else:
        edit = fixes.append_line(nsswitch.PATH, right_line)
    return SOURCE_SKIPPED.found(
        "error",
        f"{verb(victims, 'does', 'do')} not resolve, because {nsswitch.PATH} ends the lookup "
        "before the source that has the address",
        evidence,
        fixes.step("As root:", edit),
    )
