"""The report of `resolve`: the trace, and the system resolver's answer beside it."""

from collections.abc import Iterator

from netdiag.checks.evidence import placement_words, reply_line, search_origin
from netdiag.commands.one_host.endpoints import EndpointsDiagnosis
from netdiag.commands.one_host.resolve import resolution_of, trace_of
from netdiag.core.findings import CheckResults
from netdiag.core.text import duration, listed
from netdiag.engine.host.addresses import literal_address
from netdiag.engine.host.answers import DnsReply, Unknown
from netdiag.engine.host.hosts_file import PATH as HOSTS_PATH
from netdiag.engine.resolution.config import ResolverConfig
from netdiag.engine.resolution.explained_names import ExplainedName, NameTrace
from netdiag.engine.resolution.trace import HostsStep, Trace
from netdiag.report.output import Row, table
from netdiag.report.results import headline


def resolver_json(config: ResolverConfig) -> dict[str, object]:
    settings = config.resolv_conf
    return {
        "libc": config.libc.name,
        "order": [source.name for source in config.order.sources],
        "name_servers": [server.address for server in settings.servers],
        "servers_behind_stub": config.servers_behind_stub,
        "search": settings.search_list,
        "ndots": settings.ndots,
        "timeout": settings.timeout,
        "attempts": settings.attempts,
        "options": settings.flags,
    }


def resolver_pairs(config: ResolverConfig, verbose: bool) -> Iterator[tuple[str, str]]:
    settings = config.resolv_conf
    libc = f"{config.libc.name} {config.libc.version}".strip()
    if config.libc.name == "other":
        libc = "an unknown C library, traced by glibc's rules"
    yield "lookup order", f"{config.order.spelled() or 'none'} ({libc})"
    servers = ", ".join(config.server_label(server.address) for server in settings.servers)
    # A server that comes from no line of resolv.conf is the C library's default.
    if not settings.servers[0].line:
        servers += " (the default)"
    yield "name servers", servers
    search = " ".join(filter(None, settings.search_list))
    origin = f"{search_origin(config)}, " if search else ""
    yield "search", f"{search or 'none'} ({origin}ndots:{settings.ndots})"
    if verbose:
        numbers = f"timeout:{settings.timeout} attempts:{settings.attempts}"
        yield "options", " ".join([numbers, *settings.flags])


def resolve_json(diagnosis: EndpointsDiagnosis) -> dict[str, object]:
    (explained,) = diagnosis.explained_names.values()
    return {**vars(resolution_of(explained)), "resolver": resolver_json(diagnosis.config)}


def resolve_text(diagnosis: EndpointsDiagnosis, _: CheckResults, verbose: bool) -> Iterator[Row]:
    (explained,) = diagnosis.explained_names.values()
    config, name_verdict = diagnosis.config, explained.name_verdict
    if name_verdict.addresses:
        answer = f"resolves to {listed(name_verdict.addresses)}"
        if name_verdict.verdict == "local":
            answer += ", which is this host"
        elif name_verdict.verdict == "mixed":
            answer += ", which includes this host"
    elif isinstance(name_verdict.lookup, Unknown):
        answer = f"may or may not resolve: {name_verdict.lookup.reason}"
    else:
        answer = "does not resolve"
    yield headline(f"{name_verdict.name} {answer}.")
    yield Row()
    yield from table(resolver_pairs(config, verbose))
    yield Row()
    yield from trace_rows(config, explained)
    if verbose and explained.name_trace:
        for reply in _replies_beside_trace(explained.name_trace):
            yield Row(reply_line(config, reply), "  also asked: ")


def _replies_beside_trace(name_trace: NameTrace) -> list[DnsReply]:
    """The replies to queries that netdiag sent, but that the resolver would not send."""
    replies: list[DnsReply] = []
    # If the resolver gets as far as DNS, the trace's steps show these replies already.
    if not name_trace.trace.walk:
        replies += name_trace.walk.replies
    replies += name_trace.second_opinions
    if name_trace.wildcard:
        replies.append(name_trace.wildcard)
    if name_trace.without_suffix:
        replies.append(name_trace.without_suffix)
    return replies


def _step_lines(config: ResolverConfig, trace: Trace) -> Iterator[str]:
    if literal_address(trace.name):
        yield "it is an address, so nothing is looked up"
    for step in trace.steps:
        if isinstance(step, DnsReply):
            yield reply_line(config, step)
        elif isinstance(step, HostsStep):
            if step.entries:
                yield from (entry.line.cited() for entry in step.entries)
            else:
                yield f"{HOSTS_PATH}: no line has it"
        else:
            yield f"the NSS module {step.module}: not retraced"
    if trace.unfinished:
        yield f"unfinished: {trace.unfinished.reason}"


def trace_rows(config: ResolverConfig, explained: ExplainedName) -> Iterator[Row]:
    trace = trace_of(explained)
    for number, line in enumerate(_step_lines(config, trace), 1):
        yield Row(line, f" {number:>2}. ")

    name_verdict = explained.name_verdict
    lookup = name_verdict.lookup
    if isinstance(lookup, Unknown):
        system_answer = f"unknown: {lookup.reason}"
    else:
        result = ", ".join(map(placement_words, name_verdict.placements)) or lookup.error
        system_answer = f"{result} ({duration(lookup.seconds)})"
    no_address = "unknown" if trace.unfinished else "no address"
    traced_answer = ", ".join(trace.addresses) or no_address
    yield from table([("the trace:", traced_answer), ("getaddrinfo:", system_answer)])
