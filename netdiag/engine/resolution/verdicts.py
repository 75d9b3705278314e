"""The verdict on a name: the system resolver's addresses, as the kernel places them."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from netdiag.engine.host.answers import Lookup, Unknown
from netdiag.engine.host.system import System
from netdiag.engine.resolution.config import ResolverConfig
from netdiag.engine.resolution.locality import Placement, place
from netdiag.engine.resolution.own_names import OwnName, find_own_name

Verdict = Literal["local", "remote", "mixed", "unresolved", "unknown"]


class NameVerdict(NamedTuple):
    name: str
    lookup: Lookup | Unknown
    placements: tuple[Placement, ...]
    verdict: Verdict
    own: OwnName | None

    @property
    def meant_for_this_host(self) -> bool:
        return self.verdict == "local" or self.own is not None

    @property
    def addresses(self) -> list[str]:
        return [placement.address for placement in self.placements]

    @property
    def foreign_addresses(self) -> list[str]:
        return [placement.address for placement in self.placements if placement.local is False]


def begin_lookups(system: System, config: ResolverConfig, names: Iterable[str]) -> None:
    # Names in the hosts file go first, so that a dead server cannot keep them in the queue.
    system.begin_lookups(sorted(names, key=lambda name: not config.hosts.naming(name)))


def judge(system: System, config: ResolverConfig, name: str) -> NameVerdict:
    lookup = system.lookup(name)
    addresses = () if isinstance(lookup, Unknown) else lookup.addresses
    placements = tuple(place(system, address) for address in addresses)
    verdict = "unknown" if isinstance(lookup, Unknown) else _verdict(placements)
    own = find_own_name(system, config, name)
    if own and verdict == "mixed" and not own.exclusive:
        own = None  # a service that this host is one member of
    return NameVerdict(name, lookup, placements, verdict, own)


def is_meant_for_this_host(system: System, config: ResolverConfig, name: str) -> bool:
    """As `judge`, but it does not wait for a resolver whose answer cannot change the result."""
    own = find_own_name(system, config, name)
    return bool(own and own.exclusive) or judge(system, config, name).meant_for_this_host


def _verdict(placements: tuple[Placement, ...]) -> Verdict:
    seen = {placement.local for placement in placements}
    if not seen:
        return "unresolved"
    if None in seen:
        return "unknown"
    if len(seen) == 2:
        return "mixed"
    return "local" if True in seen else "remote"
