"""Who this host thinks it is: its names, what they resolve to, and its addresses."""

from typing import NamedTuple

from netdiag.engine.host.answers import Interface, ReverseLookup, Unknown
from netdiag.engine.host.hosts_file import HostsEntry
from netdiag.engine.host.system import System
from netdiag.engine.resolution.announce import Announcement, choose_address
from netdiag.engine.resolution.config import ResolverConfig
from netdiag.engine.resolution.explained_names import ExplainedName, explain_names
from netdiag.engine.resolution.locality import holders
from netdiag.engine.resolution.routes import (
    PRIVATE_TARGET,
    PUBLIC_TARGET_V6,
    SourceRoute,
    route_towards,
)


class Identity(NamedTuple):
    hostname: ExplainedName
    fqdn: ExplainedName  # of what Python's `socket.getfqdn()` gives, which frameworks hand out
    reverse: ReverseLookup | Unknown | None  # of the hostname's first address, if it has one
    entries: tuple[HostsEntry, ...]  # the hosts lines that name this host or hold its address
    interfaces: tuple[Interface, ...] | Unknown
    route: SourceRoute
    route_v6: SourceRoute
    announcement: Announcement | None


def identify(system: System, config: ResolverConfig) -> Identity:
    def resolve_backwards() -> tuple[ReverseLookup | Unknown | None, ExplainedName | None]:
        lookup = system.lookup(config.hostname)
        if isinstance(lookup, Unknown) or not lookup.addresses:
            return None, None
        reverse = system.reverse_lookup(lookup.addresses[0])
        name = fqdn_from(config.hostname, reverse)
        return reverse, None if name == config.hostname else explain_names(
            system, config, [name], patient=True
        )[name]

    interfaces = system.interfaces()
    system.begin_lookups([config.hostname])
    # Side by side, because behind a dead server either half can take all the time there is.
    backwards = system.in_background(resolve_backwards)
    hostname = explain_names(system, config, [config.hostname], patient=True)[config.hostname]
    reverse, fqdn = backwards()
    fqdn = fqdn or hostname

    held = holders(system).keys() - {"127.0.0.1", "::1"}
    entries = {*config.hosts.naming(hostname.name), *config.hosts.naming(fqdn.name)}
    entries.update(entry for entry in config.hosts.entries if entry.address in held)
    return Identity(
        hostname,
        fqdn,
        reverse,
        tuple(sorted(entries)),
        interfaces,
        route_towards(system, PRIVATE_TARGET),
        route_towards(system, PUBLIC_TARGET_V6),
        choose_address(system),
    )


def fqdn_from(hostname: str, reverse: ReverseLookup | Unknown | None) -> str:
    """As `socket.getfqdn()`: a reverse name, one with a dot if possible, else the hostname."""
    names = reverse.names if isinstance(reverse, ReverseLookup) else ()
    return next((name for name in names if "." in name), names[0] if names else hostname)
