"""The `System` that a transcript describes. What it does not show is unknown."""

import re
from functools import cached_property

from netdiag.commands.snapshots.ip_output import RouteLine
from netdiag.commands.snapshots.transcript import Transcript, is_among
from netdiag.engine.host import hosts_file
from netdiag.engine.host.addresses import (
    is_in_network,
    is_ipv6,
    is_loopback,
    is_unspecified,
    literal_address,
    without_zone,
)
from netdiag.engine.host.answers import (
    FileText,
    Libc,
    Lookup,
    ReverseLookup,
    Route,
    UdpSource,
    Unknown,
)
from netdiag.engine.host.system import Question, System
from netdiag.engine.resolution.config import ResolverConfig, read_config
from netdiag.engine.resolution.locality import holders

NOT_SHOWN = Unknown("the transcript does not show it")


class PastedSystem(System):
    def __init__(self, transcript: Transcript) -> None:
        super().__init__()
        self.transcript = transcript
        self._config: ResolverConfig = read_config(self)

    def _find_out(self, question: Question, patience: float) -> object:
        transcript = self.transcript
        match question:
            case ("hostname",):
                return transcript.hostname or NOT_SHOWN
            case ("libc",):
                return Libc("other")
            case ("variable", name):
                return self._variable(name)
            case ("directory", path) if path in transcript.folders:
                return transcript.folders[path]
            case ("variable_names", pattern):
                return tuple(sorted(filter(re.compile(pattern).fullmatch, transcript.variables)))
            case ("file", path) if path in transcript.files:
                return FileText(transcript.files[path])
            case ("file", path) if path in transcript.settings_files:
                return FileText(transcript.settings_files[path])
            case ("file", "/etc/nsswitch.conf"):
                # Users seldom paste this file, and it nearly always gives the default order.
                return FileText(error="not shown", missing=True)
            case ("interfaces",) if transcript.interfaces:
                return tuple(transcript.interfaces)
            case ("lookup", name):
                return self._lookup(name)
            case ("reverse_lookup", address):
                return self._reverse_lookup(address)
            case ("route", address):
                return self._route(address)
            case ("udp_source", address):
                return self._udp_source(address)
        return NOT_SHOWN

    def _variable(self, name: str) -> str | Unknown | None:
        """The variable's value, or None if the transcript shows that it is not set."""
        transcript = self.transcript
        if name in transcript.variables:
            return transcript.variables[name]
        if transcript.has_whole_environment or is_among(name, transcript.sought_variables):
            return None
        return NOT_SHOWN

    def _reads_hosts_first(self) -> bool:
        if hosts_file.PATH not in self.transcript.files:
            return False
        return self._config.order.spelled().startswith("files")

    def _lookup(self, name: str) -> Lookup | Unknown:
        if address := literal_address(name):
            return Lookup((address,))
        if name in self.transcript.lookups:
            addresses = tuple(dict.fromkeys(self.transcript.lookups[name]))
            return Lookup(addresses, error=None if addresses else "no address was found")
        entries = self._config.hosts.answering(name) if self._reads_hosts_first() else []
        if entries:
            addresses = tuple(dict.fromkeys(entry.address for entry in entries))
            canonical_name = entries[0].names[0]
            return Lookup(addresses, canonical_name)
        return Unknown("the transcript holds no DNS answer")

    def _reverse_lookup(self, address: str) -> ReverseLookup | Unknown:
        if self._reads_hosts_first():
            for entry in self._config.hosts.entries:
                if entry.address == address:
                    return ReverseLookup(entry.names)
        return NOT_SHOWN

    def _udp_source(self, address: str) -> UdpSource | Unknown:
        route = self._route(address)
        if isinstance(route, Route):
            if route.source:
                return UdpSource(route.source)
            if route.error:
                return UdpSource(error="ENETUNREACH")
        return NOT_SHOWN

    @cached_property
    def _local_networks(self) -> list[str]:
        """The networks whose every address belongs to this host."""
        networks = []
        # An IPv4 address on lo makes its whole subnet local.
        for interface in self.transcript.interfaces:
            if interface.name == "lo":
                for address, prefix_length in interface.addresses:
                    if not is_ipv6(address):
                        networks.append(f"{address}/{prefix_length}")
        for route in self.transcript.routes or ():
            is_local = route.kind == "local" and route.table in (None, "local")
            if is_local and route.network not in self._own_routes:
                networks.append(route.network)
        return networks

    @cached_property
    def _own_routes(self) -> set[str]:
        """The `local` routes that the kernel keeps for each address. They tell nothing new."""
        return {
            f"{without_zone(address)}/{128 if is_ipv6(address) else 32}"
            for address in holders(self)
        }

    def _is_local(self, address: str) -> bool:
        if is_loopback(address) or is_unspecified(address) or address in holders(self):
            return True
        if "%" in address:
            return False
        return any(is_in_network(address, network) for network in self._local_networks)

    def _route(self, address: str) -> Route | Unknown:
        if self._is_local(address):
            return Route("local", "lo", source=address)
        if not self.transcript.interfaces:
            return NOT_SHOWN
        routes = self.transcript.routes
        if routes is None or not _can_choose_among(routes, address):
            # The transcript shows only that the address is not local.
            return Route("unicast")
        best = _best_route(routes, address)
        if best is None:
            return Route("none", error="no route covers it")
        if best.kind != "unicast":
            return Route("none", error=f"a `{best.kind}` route covers it")
        source = best.source or self._source_on(best.interface, address)
        return Route("unicast", best.interface, best.gateway, source)

    def _source_on(self, interface_name: str | None, destination: str) -> str | None:
        """The interface's first address of the destination's family."""
        for interface in self.transcript.interfaces:
            if interface.name == interface_name:
                for own in interface.addresses:
                    if is_ipv6(own.address) == is_ipv6(destination):
                        return without_zone(own.address)
        return None


def _can_choose_among(routes: list[RouteLine], address: str) -> bool:
    """False if policy tables are in use, or the address is IPv6 and no IPv6 route is shown."""
    if any(route.table not in (None, "local", "main") for route in routes):
        return False
    if is_ipv6(address):
        return any(is_ipv6(route.network) for route in routes)
    return True


def _best_route(routes: list[RouteLine], address: str) -> RouteLine | None:
    """The matching route with the longest prefix, and then with the lowest metric."""

    def preference(route: RouteLine) -> tuple[int, int]:
        _, _, prefix_length = route.network.partition("/")
        return int(prefix_length[:3]), -route.metric

    matching = [
        route
        for route in routes
        if is_ipv6(route.network) == is_ipv6(address)
        and route.table != "local"
        and is_in_network(address, route.network)
    ]
    return max(matching, key=preference, default=None)
