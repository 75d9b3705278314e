"""Walk the search list and the servers as the C library does.

dnspython's own resolver stops at SERVFAIL and REFUSED, where glibc goes on, so it would explain
a lookup that the job never makes. The rules follow glibc's `res_query.c` and `res_send.c`, and
musl's `lookup_name.c` and `res_msend.c`.
"""

import re
from typing import NamedTuple

from netdiag.engine.host.answers import (
    CLOSED,
    DEFINITE_STATUSES,
    NOT_RECURSIVE,
    SILENT,
    UNREACHABLE,
    DnsReply,
    Unknown,
)
from netdiag.engine.host.hosts_file import plain_name
from netdiag.engine.host.system import System
from netdiag.engine.resolution.config import ResolverConfig
from netdiag.engine.resolution.search import Expansion, expansions

# For queries on which the job's own lookup does not wait. Servers in a cluster take milliseconds.
BRIEF_PATIENCE = 1.0
GLIBC_TRIES_NEXT_SERVER = (
    "SERVFAIL",
    "NOTIMP",
    "REFUSED",
    NOT_RECURSIVE,
    SILENT,
    CLOSED,
    UNREACHABLE,
)
MUSL_ACCEPTS = (*DEFINITE_STATUSES, NOT_RECURSIVE)


class DnsWalk(NamedTuple):
    replies: tuple[DnsReply, ...] = ()
    answer: DnsReply | None = None  # the reply whose addresses the resolver returns
    suffix: str | None = None  # that led to the answer
    unfinished: Unknown | None = None


def ask(
    system: System, config: ResolverConfig, server: str, name: str, patience: float = BRIEF_PATIENCE
) -> DnsReply | Unknown:
    flags = config.resolv_conf.flags
    types = "A" if "no-aaaa" in flags else "A AAAA"
    return system.query(server, name, types, "tcp" if "use-vc" in flags else "udp", patience)


def walk_dns(system: System, config: ResolverConfig, name: str, *, brief: bool = False) -> DnsWalk:
    """`brief` is for a comparison with DNS, where the job's lookup never gets that far."""
    walker = _Walker(system, config, brief)
    candidates = expansions(name, config.resolv_conf, musl=config.is_musl)
    try:
        found = walker.as_musl(candidates) if config.is_musl else walker.as_glibc(name, candidates)
    except _NoAnswerYet as cut:
        return DnsWalk(tuple(walker.replies), unfinished=cut.args[0])
    if found and found[1].addresses:
        return DnsWalk(tuple(walker.replies), found[1], found[0].suffix or None)
    return DnsWalk(tuple(walker.replies))


def is_answered_locally(config: ResolverConfig, name: str) -> bool:
    """Whether systemd answers the name from this host's own data, even with a final dot."""
    modules = {source.name for source in config.order.sources}
    is_hostname = plain_name(name) == plain_name(config.hostname)
    if config.servers_behind_stub or "resolve" in modules:
        return is_hostname or bool(config.hosts.naming(plain_name(name)))
    return is_hostname and "myhostname" in modules


def walk_past_stub(system: System, config: ResolverConfig, name: str) -> DnsWalk:
    """What peers get from DNS. systemd-resolved's stub would answer from the hosts file."""
    if config.servers_behind_stub:
        stub = config.resolv_conf.servers[0]
        servers = tuple(stub._replace(address=address) for address in config.servers_behind_stub)
        config = config._replace(resolv_conf=config.resolv_conf._replace(servers=servers))
    return walk_dns(system, config, name, brief=True)


class _NoAnswerYet(Exception):
    pass


class _Walker:
    def __init__(self, system: System, config: ResolverConfig, brief: bool) -> None:
        self.system = system
        self.config = config
        self.brief = brief
        self.servers = [server.address for server in config.resolv_conf.servers]
        self.replies: list[DnsReply] = []

    def ask(self, server: str, name: str, patience: float) -> DnsReply:
        # The resolver sits out every silence in full; having seen one, the trace need not.
        was_silent = any(r.server == server and SILENT in r.statuses for r in self.replies)
        if self.brief or was_silent:
            patience = BRIEF_PATIENCE
        reply = ask(self.system, self.config, server, name, max(patience, BRIEF_PATIENCE))
        if isinstance(reply, Unknown):
            raise _NoAnswerYet(reply)
        return reply

    def as_glibc(self, name: str, candidates: list[Expansion]) -> tuple[Expansion, DnsReply] | None:
        if not (self.config.resolv_conf.attempts and re.fullmatch(r"\w[\w.-]*", name, re.ASCII)):
            return None
        skip_suffixes = tried_root = False
        for candidate in candidates:
            is_suffixed = candidate.suffix is not None
            if skip_suffixes if is_suffixed else tried_root:
                continue
            tried_root |= candidate.suffix == ""
            if not candidate.fits_dns:
                skip_suffixes |= is_suffixed
                continue
            replies = self.in_turn(candidate.name)
            last = replies[-1]
            # An alias counts as an answer even where it leads to no address.
            if last.addresses or (last.aliases and "NOERROR" in last.statuses):
                return candidate, last
            if last.is_definite or not is_suffixed:
                continue
            if all(reply.status in (CLOSED, UNREACHABLE) for reply in replies):
                return None
            # glibc looks at the last packet that it got, even one about an earlier name.
            heard = [reply.status for reply in self.replies if not reply.is_unheard]
            skip_suffixes = heard[-1:] != ["SERVFAIL"]
        return None

    def in_turn(self, name: str) -> list[DnsReply]:
        first = len(self.replies)
        timeout = self.config.resolv_conf.timeout
        for position, server in enumerate(self.servers):
            patience = (timeout << position) // len(self.servers) if position else timeout
            self.replies.append(reply := self.ask(server, name, patience))
            if reply.status not in GLIBC_TRIES_NEXT_SERVER:
                break
        return self.replies[first:]

    def as_musl(self, candidates: list[Expansion]) -> tuple[Expansion, DnsReply] | None:
        for candidate in candidates:
            if not candidate.fits_dns:
                continue
            reply = self.together(candidate.name)
            if reply is None:
                return None
            # NXDOMAIN for AAAA discards a good A record, unlike in glibc.
            if "NXDOMAIN" not in reply.statuses:
                return candidate, reply
        return None

    def together(self, name: str) -> DnsReply | None:
        """The fastest reply that musl accepts. One good server makes waiting for the rest moot."""

        def ask_all(patience: float) -> list[DnsReply]:
            return self.system.side_by_side(lambda s: self.ask(s, name, patience), self.servers)

        def accepted(replies: list[DnsReply]) -> list[DnsReply]:
            return [
                reply
                for reply in replies
                if reply.statuses[0] == "NXDOMAIN" or set(reply.statuses) <= set(MUSL_ACCEPTS)
            ]

        replies = ask_all(BRIEF_PATIENCE)
        if not accepted(replies):
            replies = ask_all(self.config.resolv_conf.timeout)
        self.replies += replies
        return min(accepted(replies), key=lambda reply: reply.seconds, default=None)
