"""The engine's results as sentences, for findings and reports alike."""

from itertools import groupby
from typing import NamedTuple

from netdiag.core.text import duration, listed
from netdiag.engine.host.addresses import is_loopback, is_unspecified, literal_address
from netdiag.engine.host.answers import (
    CLOSED,
    NOT_RECURSIVE,
    SILENT,
    UNREACHABLE,
    DnsReply,
    Unknown,
)
from netdiag.engine.host.hosts_file import PATH as HOSTS_PATH
from netdiag.engine.host.hosts_file import HostsEntry, plain_name
from netdiag.engine.resolution.config import ResolverConfig
from netdiag.engine.resolution.explained_names import ExplainedName
from netdiag.engine.resolution.locality import Placement
from netdiag.engine.resolution.routes import SourceRoute
from netdiag.engine.resolution.search import expansions
from netdiag.engine.resolution.verdicts import NameVerdict

STATUS_WORDS = {
    "NOERROR": "no address (empty NOERROR)",
    SILENT: "no answer",
    CLOSED: "port 53 is closed",
    UNREACHABLE: "the server is unreachable",
    NOT_RECURSIVE: "an empty answer, with recursion off",
}


class NearMiss(NamedTuple):
    """A hosts line that seems to cover a name, but that the resolver does not match with it."""

    entry: HostsEntry
    spelling: str  # The line spells the name this way.
    reason: str


def outcome(reply: DnsReply) -> str:
    result = ", ".join(reply.addresses) or STATUS_WORDS.get(reply.status, reply.status)
    if reply.aliases:
        result = f"alias of {reply.aliases[-1]}, {result}"
    failures = set(reply.statuses) - {"NOERROR"}
    if reply.addresses and failures:
        status = failures.pop()
        # The first status belongs to the A query, and the second to the AAAA query.
        failed_query = "AAAA" if reply.statuses[0] == "NOERROR" else "A"
        result += f", but {STATUS_WORDS.get(status, status)} for {failed_query}"
    return result


def reply_line(config: ResolverConfig, reply: DnsReply) -> str:
    server = config.server_label(reply.server)
    return f"{reply.name} at {server}: {outcome(reply)} ({duration(reply.seconds)})"


def walk_lines(config: ResolverConfig, explained: ExplainedName) -> list[str]:
    """The DNS queries for a name. Consecutive ones with one server and outcome share a line."""
    lines = []
    replies = explained.name_trace.walk.replies if explained.name_trace else ()
    for _, run in groupby(replies, lambda reply: (reply.server, outcome(reply))):
        first, *rest = run
        also = f", and the same for {len(rest)} more of its forms" if rest else ""
        lines.append(reply_line(config, first) + also)
    return lines


def lookup_line(name_verdict: NameVerdict) -> str:
    lookup = name_verdict.lookup
    if isinstance(lookup, Unknown):
        return f"getaddrinfo({name_verdict.name}): {lookup.reason}"
    result = listed(lookup.addresses, 6) or lookup.error
    return f"getaddrinfo({name_verdict.name}): {result}"


def source_lines(config: ResolverConfig, explained: ExplainedName) -> list[str]:
    """The hosts lines, DNS reply or lookup that a name's addresses came from."""
    name_trace = explained.name_trace
    if name_trace and name_trace.trace.entries:
        return [entry.line.cited() for entry in name_trace.trace.entries]
    if name_trace and name_trace.trace.addresses and name_trace.walk.answer:
        return [reply_line(config, name_trace.walk.answer)]
    return [lookup_line(explained.name_verdict)]


def search_origin(config: ResolverConfig) -> str:
    line = config.resolv_conf.search_line
    return line.place if line else "the hostname's domain"


def own_name_lines(config: ResolverConfig, name_verdict: NameVerdict) -> list[str]:
    """Say which hosts line and search suffix make a name this host's own, if it is."""
    own = name_verdict.own
    if own is None:
        return []
    form = "it"
    if own.suffix:
        form = f"with the search suffix {own.suffix} ({search_origin(config)}), it"
    if own.entry:
        return [f"{form} is the name of this host's {own.entry.address} on {own.entry.line.place}"]
    if own.name == plain_name(config.hostname):
        return [f"{form} is the hostname"]
    return [f"{form} is the hostname under the first search suffix ({search_origin(config)})"]


def near_miss(config: ResolverConfig, name: str) -> NearMiss | None:
    """The first hosts line that seems to cover a name, if no line answers for that name."""
    forms = [name, *(expansion.name for expansion in expansions(name, config.resolv_conf))]
    for form in forms:
        for entry in config.hosts.naming(form):
            spellings = [n for n in entry.readable_names if plain_name(n) == plain_name(form)]
            if not spellings or config.hosts.answering(name):
                continue
            spelling = spellings[0]
            if plain_name(form) != plain_name(name):
                reason = f"search suffixes are never tried on {HOSTS_PATH}"
            elif spelling.lower() != name.lower():
                reason = f"a final dot makes it another name in {HOSTS_PATH}"
            else:
                reason = f"musl matches letter case in {HOSTS_PATH}"
            return NearMiss(entry, spelling, reason)
    return None


def placement_words(placement: Placement) -> str:
    if placement.local is None:
        where = "could not be placed"
    elif is_unspecified(placement.address):
        where = "means whichever host uses it"
    elif is_loopback(placement.address):
        where = "is loopback"
    elif placement.local:
        where = "is this host's"
    else:
        where = "is not this host's"
    obstacle = f": {placement.obstacle}" if placement.obstacle else ""
    return f"{placement.address} {where}{obstacle}"


def reasons(config: ResolverConfig, explained: ExplainedName) -> list[str]:
    """Say why a name has its verdict, and why it is meant for this host."""
    name_verdict = explained.name_verdict
    if not name_verdict.placements:
        lines = [lookup_line(name_verdict)]
    elif literal_address(name_verdict.name):
        lines = []
    else:
        lines = source_lines(config, explained)
    lines += map(placement_words, name_verdict.placements)
    answered_by_hosts = explained.name_trace and explained.name_trace.trace.entries
    if not (answered_by_hosts and name_verdict.verdict == "local"):
        lines += own_name_lines(config, name_verdict)
    return lines


def on_interface(address: str, interface: str | None) -> str:
    return f"{address} on {interface}" if interface else address


def route_words(route: SourceRoute) -> str:
    if route.unknown:
        return f"unknown ({route.unknown.reason})"
    if route.source is None:
        return f"none ({route.error})"
    via = f" via {route.gateway}" if route.gateway else ""
    return on_interface(route.source, route.interface) + via


def route_line(route: SourceRoute) -> str:
    return f"the source towards {route.destination} is {route_words(route)}"
