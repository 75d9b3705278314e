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
        shown = self.transcript
        match question:
            case ("hostname",):
                return shown.hostname or NOT_SHOWN
            case ("libc",):
                return Libc("other")
            case ("variable", name):
                if name in shown.variables:
                    return shown.variables[name]
                if shown.has_whole_environment or is_among(name, shown.sought_variables):
                    return None
            case ("directory", path) if path in shown.folders:
                return shown.folders[path]
            case ("variable_names", pattern):
                return tuple(sorted(filter(re.compile(pattern).fullmatch, shown.variables)))
            case ("file", path) if path in shown.files:
                return FileText(shown.files[path])
            case ("file", path) if path in shown.settings_files:
                return FileText(shown.settings_files[path])
            case ("file", "/etc/nsswitch.conf"):  # seldom pasted, and nearly always the default
                return FileText(error="not shown", missing=True)
            case ("interfaces",) if shown.interfaces:
                return tuple(shown.interfaces)
            case ("lookup", name):
                return self._lookup(name)
            case ("reverse_lookup", address) if self._reads_hosts_first():
                entries = (
                    entry for entry in self._config.hosts.entries if entry.address == address
                )
                return next((ReverseLookup(entry.names) for entry in entries), NOT_SHOWN)
            case ("route", address):
                return self._route(address)
            case ("udp_source", address) if isinstance(route := self._route(address), Route):
                if route.source:
                    return UdpSource(route.source)
                if route.error:
                    return UdpSource(error="ENETUNREACH")
        return NOT_SHOWN

    def _reads_hosts_first(self) -> bool:
        return hosts_file.PATH in self.transcript.files and self._config.order.spelled().startswith(
            "files"
        )

    def _lookup(self, name: str) -> Lookup | Unknown:
        if address := literal_address(name):
            return Lookup((address,))
        if (addresses := self.transcript.lookups.get(name)) is not None:
            return Lookup(
                tuple(dict.fromkeys(addresses)), error=None if addresses else "no address was found"
            )
        entries = self._config.hosts.answering(name) if self._reads_hosts_first() else []
        if entries:
            return Lookup(
                tuple(dict.fromkeys(entry.address for entry in entries)), entries[0].names[0]
            )
        return Unknown("the transcript holds no DNS answer")

    @cached_property
    def _local_networks(self) -> list[str]:
        """Those of `local` routes. An address on lo makes its whole IPv4 subnet one of them."""
        shown = self.transcript
        on_lo = (a for i in shown.interfaces if i.name == "lo" for a in i.addresses)
        networks = [f"{address}/{bits}" for address, bits in on_lo if not is_ipv6(address)]
        return networks + [
            line.network
            for line in shown.routes or ()
            if line.kind == "local"
            and line.table in (None, "local")
            and line.network not in self._own_routes
        ]

    @cached_property
    def _own_routes(self) -> set[str]:
        """The kernel keeps a `local` route for each address, which tells nothing new."""
        return {f"{without_zone(a)}/{128 if ':' in a else 32}" for a in holders(self)}

    def _route(self, address: str) -> Route | Unknown:
        interfaces, routes = self.transcript.interfaces, self.transcript.routes
        if (
            is_loopback(address)
            or is_unspecified(address)
            or address in holders(self)
            or ("%" not in address and any(is_in_network(address, n) for n in self._local_networks))
        ):
            return Route("local", "lo", source=address)
        if not interfaces:
            return NOT_SHOWN
        # Without the routes, or with policy tables, all that is known is that it is not local.
        of_family = [line for line in routes or () if (is_ipv6(line.network)) == (is_ipv6(address))]
        if (
            routes is None
            or any(line.table not in (None, "local", "main") for line in routes)
            or (is_ipv6(address) and not of_family)
        ):
            return Route("unicast")
        matching = [
            line
            for line in of_family
            if line.table != "local" and is_in_network(address, line.network)
        ]
        best: RouteLine | None = max(
            matching,
            key=lambda line: (int(line.network.partition("/")[2][:3]), -line.metric),
            default=None,
        )
        if best is None or best.kind != "unicast":
            return Route(
                "none", error=f"a `{best.kind}` route covers it" if best else "no route covers it"
            )
        held = (a.address for i in interfaces if i.name == best.interface for a in i.addresses)
        own = (a for a in held if (is_ipv6(a)) == (is_ipv6(address)))
        return Route(
            "unicast",
            best.interface,
            best.gateway,
            best.source or next(map(without_zone, own), None),
        )
