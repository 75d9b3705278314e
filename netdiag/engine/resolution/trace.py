"""Retrace a lookup through the sources of nsswitch.conf. It explains; `getaddrinfo` decides."""

from typing import NamedTuple

from netdiag.engine.host.addresses import literal_address
from netdiag.engine.host.answers import DnsReply, Unknown
from netdiag.engine.host.hosts_file import PATH as HOSTS_PATH
from netdiag.engine.host.hosts_file import HostsEntry
from netdiag.engine.host.system import System
from netdiag.engine.resolution.config import ResolverConfig
from netdiag.engine.resolution.dns_walk import DnsWalk, walk_dns


class HostsStep(NamedTuple):
    entries: tuple[HostsEntry, ...]


class ModuleStep(NamedTuple):
    """A source such as `myhostname` or `sss`. It is code, so the trace passes over it."""

    module: str


Step = HostsStep | ModuleStep | DnsReply


class Trace(NamedTuple):
    name: str
    steps: tuple[Step, ...] = ()
    addresses: tuple[str, ...] = ()
    entries: tuple[HostsEntry, ...] = ()  # the hosts lines that gave the addresses
    walk: DnsWalk | None = None  # None where the resolver does not get to DNS
    unfinished: Unknown | None = None

    @property
    def modules(self) -> list[str]:
        return [step.module for step in self.steps if isinstance(step, ModuleStep)]


def trace_name(system: System, config: ResolverConfig, name: str) -> Trace:
    if address := literal_address(name):
        return Trace(name, addresses=(address,))
    trace = Trace(name)
    for source in config.order.sources:
        if source.name == "files":
            trace, status = _from_hosts(trace, config)
        elif source.name == "dns":
            trace, status = _from_dns(trace, walk_dns(system, config, name))
        else:
            trace = trace._replace(steps=(*trace.steps, ModuleStep(source.name)))
            continue
        if trace.unfinished or status in source.returns_on:
            break
    return trace


def _from_hosts(trace: Trace, config: ResolverConfig) -> tuple[Trace, str]:
    unread = config.unread_files.get(HOSTS_PATH)
    if isinstance(unread, Unknown):
        return trace._replace(unfinished=Unknown(f"{HOSTS_PATH}: {unread.reason}")), "unavail"
    entries = tuple(config.hosts.answering(trace.name))
    trace = trace._replace(
        steps=(*trace.steps, HostsStep(entries)),
        addresses=tuple(dict.fromkeys(entry.address for entry in entries)),
        entries=entries,
    )
    if entries:
        return trace, "success"
    return trace, "unavail" if unread else "notfound"


def _from_dns(trace: Trace, walk: DnsWalk) -> tuple[Trace, str]:
    trace = trace._replace(
        steps=trace.steps + walk.replies,
        addresses=walk.answer.addresses if walk.answer else (),
        entries=(),
        walk=walk,
        unfinished=walk.unfinished,
    )
    if walk.answer:
        return trace, "success"
    # glibc goes by the errno of its last query.
    settled = not walk.replies or walk.replies[-1].status in ("NOERROR", "NXDOMAIN", "FORMERR")
    return trace, "notfound" if settled else "unavail"
