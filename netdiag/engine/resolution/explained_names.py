"""Verdicts with their explanation: the trace, and the further queries that tell causes apart."""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

from netdiag.core.limits import MAX_TRACES_OF_A_KIND
from netdiag.engine.host.addresses import literal_address, unmapped
from netdiag.engine.host.answers import ANY_UNUSED_TYPE, DnsReply
from netdiag.engine.host.system import System
from netdiag.engine.resolution.config import RESOLVED_STUBS, ResolverConfig
from netdiag.engine.resolution.dns_walk import (
    BRIEF_PATIENCE,
    DnsWalk,
    ask,
    is_answered_locally,
    walk_dns,
    walk_past_stub,
)
from netdiag.engine.resolution.locality import Placement, place
from netdiag.engine.resolution.own_names import find_own_name, is_localhost
from netdiag.engine.resolution.routes import drawback_of_held
from netdiag.engine.resolution.search import Expansion
from netdiag.engine.resolution.trace import Trace, trace_name
from netdiag.engine.resolution.verdicts import NameVerdict, begin_lookups, judge

# Fixed rather than random, so that a record of the query can be replayed.
ABSENT_LABEL = "netdiag-no-such-name"


class NameTrace(NamedTuple):
    trace: Trace
    walk: DnsWalk = DnsWalk()  # what DNS says, whether or not the resolver gets to it
    dns_placements: tuple[Placement, ...] = ()
    second_opinions: tuple[DnsReply, ...] = ()  # from the servers that the walk did not need
    wildcard: DnsReply | None = None  # the same answer, for a name that cannot exist
    without_suffix: DnsReply | None = None  # another answer, for the name as it stands
    cached_for: int | None = None  # seconds for which DNS will go on denying a name that exists


class ExplainedName(NamedTuple):
    name_verdict: NameVerdict
    name_trace: NameTrace | None  # None for most names of a long list
    drawback: str | None = None  # why peers cannot use its first address, if that is this host's

    @property
    def name(self) -> str:
        return self.name_verdict.name


def explain_names(
    system: System,
    config: ResolverConfig,
    names: Iterable[str],
    *,
    trace_all: bool = False,
    patient: bool = False,
) -> dict[str, ExplainedName]:
    """`patient` gives a server its full timeout even where the hosts file has answered."""
    unique = list(dict.fromkeys(names))
    name_traces: dict[str, NameTrace] = {}

    def trace_each(*kinds: Iterable[str]) -> None:
        limit = None if trace_all else MAX_TRACES_OF_A_KIND
        fresh = (
            islice((name for name in kind if name not in name_traces), limit) for kind in kinds
        )
        chosen = list(dict.fromkeys(name for kind in fresh for name in kind))
        found = system.side_by_side(partial(trace_with_checks, system, config, patient), chosen)
        name_traces.update(zip(chosen, found, strict=True))

    begin_lookups(system, config, unique)
    # While the lookups run: behind a dead server they take all the time there is.
    named = [name for name in unique if not literal_address(name)]
    trace_each(
        (name for name in named if find_own_name(system, config, name)),
        (name for name in named if config.hosts.naming(name)),
        named,
    )
    name_verdicts = [judge(system, config, name) for name in unique]
    trace_each(
        (
            j.name
            for j in name_verdicts
            if j.verdict in ("unresolved", "mixed") and ":" not in j.name
        ),
        _sharing_an_address(name_verdicts),
    )
    return {
        j.name: ExplainedName(j, name_traces.get(j.name), _drawback(system, j))
        for j in name_verdicts
    }


def _drawback(system: System, name_verdict: NameVerdict) -> str | None:
    return (
        drawback_of_held(system, unmapped(name_verdict.addresses[0]))
        if name_verdict.verdict == "local"
        else None
    )


def _sharing_an_address(name_verdicts: list[NameVerdict]) -> Iterable[str]:
    """Names with one answer between them, which is what a wildcard gives."""
    first_with: dict[tuple[str, ...], str] = {}
    for name_verdict in name_verdicts:
        if name_verdict.addresses and not literal_address(name_verdict.name):
            first = first_with.setdefault(tuple(name_verdict.addresses), name_verdict.name)
            if first != name_verdict.name:
                yield from (first, name_verdict.name)


def trace_with_checks(
    system: System, config: ResolverConfig, patient: bool, name: str
) -> NameTrace:
    trace = trace_name(system, config, name)
    walk = trace.walk
    if walk is None:
        uses_dns = any(source.name in ("dns", "resolve") for source in config.order.sources)
        if literal_address(name) or is_localhost(name) or (trace.addresses and not uses_dns):
            return NameTrace(trace)
        walk = walk_dns(system, config, name, brief=not patient)
    is_local_answer = is_answered_locally(config, name)
    if is_local_answer and config.servers_behind_stub:
        upstream = walk_past_stub(system, config, name)
        if any(reply.is_definite for reply in upstream.replies):
            walk = upstream

    def replies(questions: Iterable[tuple[str, str]]) -> list[DnsReply]:
        sendable = [question for question in questions if Expansion(question[1]).fits_dns]
        answers = system.side_by_side(lambda question: ask(system, config, *question), sendable)
        return [answer for answer in answers if isinstance(answer, DnsReply)]

    asked = {(reply.server, reply.name) for reply in walk.replies}
    compared = (
        [walk.answer.name] if walk.answer else [r.name for r in walk.replies if r.is_definite]
    )
    servers = [server.address for server in config.resolv_conf.servers]
    if is_local_answer:
        servers = [server for server in servers if server not in RESOLVED_STUBS]
    everyone = [(server, asked_for) for asked_for in compared for server in servers]
    second_opinions = tuple(replies(q for q in dict.fromkeys(everyone) if q not in asked))
    answer = walk.answer
    if answer is None:
        return NameTrace(
            trace,
            walk,
            second_opinions=second_opinions,
            cached_for=_cached_for(system, config, walk),
        )

    parent = answer.name.partition(".")[2]
    wildcards = (
        reply
        for reply in replies([(answer.server, f"{ABSENT_LABEL}.{parent}")])
        if set(reply.addresses) & set(answer.addresses) and answer.name not in reply.aliases
    )
    # `pod.job` under the first suffix is the search list at its usual work.
    is_usual = name.count(".") == 1 and walk.suffix in config.resolv_conf.search_list[:1]
    may_stand_alone = walk.suffix and "." in name and not is_usual
    rivals = (
        reply
        for reply in replies([(answer.server, name)] if may_stand_alone else [])
        if reply.addresses and not set(reply.addresses) & set(answer.addresses)
    )
    placements = tuple(place(system, address) for address in answer.addresses)
    return NameTrace(
        trace, walk, placements, second_opinions, next(wildcards, None), next(rivals, None)
    )


def _cached_for(system: System, config: ResolverConfig, walk: DnsWalk) -> int | None:
    """Caches go by name and type. Only the cluster's DNS is known to answer any type truthfully."""
    denials = [
        r for r in walk.replies if r.status == "NXDOMAIN" and r.negative_ttl and ".svc." in r.name
    ]

    def exists(denial: DnsReply) -> bool:
        reply = system.query(denial.server, denial.name, ANY_UNUSED_TYPE, "udp", BRIEF_PATIENCE)
        return isinstance(reply, DnsReply) and reply.status == "NOERROR"

    return (
        next((denial.negative_ttl for denial in denials if exists(denial)), None)
        if config.pod
        else None
    )
