"""Is a name one of this host's own, whatever DNS says about it?"""

from collections.abc import Sequence
from typing import NamedTuple

from netdiag.engine.host.addresses import is_loopback_literal, literal_address
from netdiag.engine.host.hosts_file import HostsEntry, plain_name
from netdiag.engine.host.system import System
from netdiag.engine.resolution.config import ResolverConfig
from netdiag.engine.resolution.locality import place
from netdiag.engine.resolution.search import Expansion, expansions


class OwnName(NamedTuple):
    """The form of a name that this host bears."""

    name: str
    suffix: str | None  # the search suffix that leads to this form
    entry: HostsEntry | None  # None for the hostname, bare or under the first search suffix
    exclusive: bool = True  # False for an alias that other hosts may bear too


def find_own_name(system: System, config: ResolverConfig, name: str) -> OwnName | None:
    """Whole names are compared, never prefixes or first labels: those match other jobs' pods."""
    if literal_address(name):
        return None
    settings = config.resolv_conf._replace(search_list=config.intended_search_list)
    forms = [Expansion(name), *expansions(name, settings, musl=config.is_musl)]
    hostname = plain_name(config.hostname)
    # Under a later suffix, the same short name is a namesake in another domain.
    hostnames = [hostname, *(plain_name(f"{hostname}.{s}") for s in settings.search_list[:1])]
    for form in forms:
        plain = plain_name(form.name)
        is_hostname = bool(hostname) and plain in hostnames
        entries = config.hosts.naming(plain)
        local = [entry for entry in entries if _is_own_line(system, entry, hostname)]
        if local:
            exclusive = (
                is_hostname
                or first_label(plain) == first_label(hostname)
                or (
                    len(local) == len(entries)
                    and plain_name(local[0].names[0]) == plain
                    and not is_kubernetes_service(plain)
                )
            )
            return OwnName(plain, form.suffix or None, local[0], exclusive)
        if is_hostname:
            return OwnName(plain, form.suffix or None, None)
    return None


def _is_own_line(system: System, entry: HostsEntry, hostname: str) -> bool:
    """Where a transcript shows no addresses, the line that has the hostname is the host's."""
    local = place(system, entry.address).local
    return hostname in map(plain_name, entry.names) if local is None else local


def position_in(system: System, config: ResolverConfig, names: Sequence[str]) -> int | None:
    """Where this host stands in a list, by its own names and addresses. No server is asked."""
    labels = {first_label(name) for entry in config.hosts.entries for name in entry.names}
    labels.add(first_label(config.hostname))
    for position, name in enumerate(names):
        if (address := literal_address(name)) is None:
            if first_label(name) in labels and find_own_name(system, config, name):
                return position
        elif place(system, address).local:
            return position
    return None


def is_kubernetes_service(name: str) -> bool:
    """`service.namespace.svc...`, where a pod's name has one label more."""
    return name.lower().split(".")[2:3] == ["svc"]


def first_label(name: str) -> str:
    return name.partition(".")[0].lower()


def is_written_as_loopback(host: str) -> bool:
    """Whether it means loopback on every host, whatever their resolvers say."""
    return is_localhost(host) or is_loopback_literal(host)


def is_localhost(name: str) -> bool:
    """A name that is meant to be loopback, and that DNS has no say in (RFC 6761)."""
    labels = plain_name(name).split(".")
    return labels[-1] == "localhost" or labels[0] in (
        "localhost",
        "localhost4",
        "localhost6",
        "ip6-localhost",
        "ip6-loopback",
    )
