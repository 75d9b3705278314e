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
from netdiag.engine.resolution.explained_names import ExplainedName
from netdiag.engine.resolution.trace import HostsStep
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
    libc = " ".join(config.libc).strip()
    if config.libc.name == "other":
        libc = "an unknown C library, traced by glibc's rules"
    yield "lookup order", f"{config.order.spelled() or 'none'} ({libc})"
    servers = ", ".join(config.server_label(server.address) for server in settings.servers)
    yield "name servers", servers + ("" if settings.servers[0].line else " (the default)")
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
        where = {"local": ", which is this host", "mixed": ", which includes this host"}
        answer = (
            f"resolves to {listed(name_verdict.addresses)}{where.get(name_verdict.verdict, '')}"
        )
    elif isinstance(name_verdict.lookup, Unknown):
        answer = f"may or may not resolve: {name_verdict.lookup.reason}"
    else:
        answer = "does not resolve"
    yield headline(f"{name_verdict.name} {answer}.")
    yield from (Row(), *table(resolver_pairs(config, verbose)), Row())
    yield from trace_rows(config, explained)
    if verbose and (name_trace := explained.name_trace):
        unasked = () if name_trace.trace.walk else name_trace.walk.replies
        others = (
            *unasked,
            *name_trace.second_opinions,
            name_trace.wildcard,
            name_trace.without_suffix,
        )
        yield from (Row(reply_line(config, reply), "  also asked: ") for reply in others if reply)


def trace_rows(config: ResolverConfig, explained: ExplainedName) -> Iterator[Row]:
    trace, name_verdict = trace_of(explained), explained.name_verdict
    steps = ["it is an address, so nothing is looked up"] if literal_address(trace.name) else []
    for step in trace.steps:
        if isinstance(step, DnsReply):
            steps.append(reply_line(config, step))
        elif isinstance(step, HostsStep):
            steps += [e.line.cited() for e in step.entries] or [f"{HOSTS_PATH}: no line has it"]
        else:
            steps.append(f"the NSS module {step.module}: not retraced")
    if trace.unfinished:
        steps.append(f"unfinished: {trace.unfinished.reason}")
    yield from (Row(text, f" {number:>2}. ") for number, text in enumerate(steps, 1))

    lookup = name_verdict.lookup
    if isinstance(lookup, Unknown):
        system = f"unknown: {lookup.reason}"
    else:
        result = ", ".join(map(placement_words, name_verdict.placements)) or lookup.error
        system = f"{result} ({duration(lookup.seconds)})"
    found = ", ".join(trace.addresses) or ("unknown" if trace.unfinished else "no address")
    yield from table([("the trace:", found), ("getaddrinfo:", system)])
