"""All that is known about one address and port."""

from typing import NamedTuple

from netdiag.engine.host.addresses import with_port
from netdiag.engine.host.answers import TcpSocket, Unknown
from netdiag.engine.probes.hops import Hops
from netdiag.engine.probes.identify import Identification
from netdiag.engine.probes.mtu import PathMtu
from netdiag.engine.probes.raw_answers import SynAnswer
from netdiag.engine.probes.states import PortState
from netdiag.engine.resolution.endpoints import Endpoint


class Claimants(NamedTuple):
    """Who answered ARP or NDP for an address."""

    interface: str
    others: tuple[str, ...]  # hardware addresses
    is_ours: bool

    @property
    def is_duplicate(self) -> bool:
        return len(self.others) + self.is_ours > 1


class Extras(NamedTuple):
    """None where it was not asked for, or does not apply."""

    identification: Identification | None = None
    hops: Hops | Unknown | None = None
    mtu: PathMtu | Unknown | None = None
    syn: SynAnswer | Unknown | None = None
    claimants: Claimants | Unknown | None = None


class Probe(NamedTuple):
    endpoint: Endpoint
    address: str | None
    port: int
    outcome: PortState
    interface: str | None = None
    gateway: str | None = None
    # What listens on that port, where the address is this host's.
    listeners: tuple[TcpSocket, ...] | Unknown | None = None
    extras: Extras = Extras()

    @property
    def name(self) -> str:
        return with_port(self.endpoint.host, self.port)

    @property
    def service(self) -> str | None:
        return self.extras.identification.service if self.extras.identification else None
