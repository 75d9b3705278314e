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
    """The machines that hold an address, as ARP or NDP shows them."""

    interface: str
    others: tuple[str, ...]  # These hardware addresses answered, and are not this host's.
    is_ours: bool  # This is true if this host holds the address itself.

    @property
    def is_duplicate(self) -> bool:
        if self.is_ours:
            return bool(self.others)
        return len(self.others) > 1


class Extras(NamedTuple):
    """The results of further tests. A test that was not wanted, or does not apply, leaves None."""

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
    # If the address is this host's, these sockets listen on the port. Otherwise this is None.
    listeners: tuple[TcpSocket, ...] | Unknown | None = None
    extras: Extras = Extras()

    @property
    def name(self) -> str:
        return with_port(self.endpoint.host, self.port)

    @property
    def service(self) -> str | None:
        return self.extras.identification.service if self.extras.identification else None
