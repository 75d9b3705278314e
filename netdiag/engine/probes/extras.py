"""The further tests that the user can ask for, side by side, once the ports' states are known."""

import socket
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from netdiag.core.deadline import Deadline
from netdiag.engine.host.addresses import is_loopback, is_unspecified, unmapped
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System, known
from netdiag.engine.host.threads import DaemonPool
from netdiag.engine.probes.hops import Hops, trace_hops
from netdiag.engine.probes.identify import Identification, identify
from netdiag.engine.probes.mtu import PathMtu, measure_mtu
from netdiag.engine.probes.probe import Claimants, Extras, Probe
from netdiag.engine.probes.raw_answers import SynAnswer
from netdiag.engine.resolution.locality import place
from netdiag.engine.resolution.routes import route_towards

THREADS = 48  # each holds up to a dozen sockets
TOO_LATE = Unknown("the deadline came first")
# The least time in which a test's silence means something.
SECONDS_FOR_A_TEST = 0.5


class Wanted(NamedTuple):
    identify: bool = False
    path: bool = False
    syn: bool = False
    arp: bool = False


def add_extras(
    system: System, probes: list[Probe], wanted: Wanted, deadline: Deadline
) -> list[Probe]:
    tests = _Tests(system, deadline, why_no_raw_probes() if wanted.syn or wanted.arp else None)
    work: dict[Hashable, Callable[[], Any]] = {}

    def plan(probe: Probe) -> dict[str, Hashable]:
        """Each test runs once for an address or a port, however many names lead there."""
        if probe.address is None or probe.outcome.state == "unknown":
            return {}
        address, port = unmapped(probe.address), probe.port
        chosen: list[tuple[str, bool, Hashable, Callable[[], Any]]] = [
            (
                "identification",
                wanted.identify and probe.outcome.state == "open",
                port,
                partial(tests.identify, address, port, probe.outcome.seconds or 0.0),
            ),
            ("hops", wanted.path, port, partial(tests.hops, address, port)),
            (
                "mtu",
                wanted.path and probe.outcome.state != "unreachable",
                None,
                partial(tests.mtu, address, port),
            ),
            ("syn", wanted.syn, port, partial(tests.syn, address, port)),
            ("claimants", wanted.arp or wanted.syn, None, partial(tests.claimants, address)),
        ]
        keys: dict[str, Hashable] = {}
        for field, applies, scope, test in chosen:
            if applies:
                work.setdefault(keys.setdefault(field, (field, address, scope)), test)
        return keys

    plans = [plan(probe) for probe in probes]
    jobs = dict(zip(work, DaemonPool(THREADS).submit_all(work.values()), strict=True))
    return [
        probe._replace(extras=Extras(**{field: jobs[key].result() for field, key in keys.items()}))
        for probe, keys in zip(probes, plans, strict=True)
    ]


class _Tests:
    def __init__(self, system: System, deadline: Deadline, no_raw: Unknown | None) -> None:
        self.system, self.deadline, self.no_raw = system, deadline, no_raw

    def is_late(self) -> bool:
        return self.deadline.left() < SECONDS_FOR_A_TEST

    def identify(self, address: str, port: int, round_trip: float) -> Identification:
        if self.deadline.passed():
            return Identification(None, TOO_LATE.reason, complete=False)
        return identify(address, port, round_trip, self.deadline)

    def hops(self, address: str, port: int) -> Hops | Unknown:
        return TOO_LATE if self.is_late() else trace_hops(address, port, self.deadline)

    def mtu(self, address: str, port: int) -> PathMtu | Unknown:
        return measure_mtu(address, port, self.deadline)

    def syn(self, address: str, port: int) -> SynAnswer | Unknown | None:
        if self.no_raw or self.is_late():
            return self.no_raw or TOO_LATE
        from netdiag.engine.probes.raw import send_syn

        source = route_towards(self.system, address).source
        try:
            return (
                send_syn(
                    source if is_unspecified(address) else address, port, source, self.deadline
                )
                if source
                else None
            )
        except OSError as error:
            return Unknown(f"it cannot be sent ({error.strerror})")

    def claimants(self, address: str) -> Claimants | Unknown:
        route = route_towards(self.system, address)
        if route.gateway or not route.interface or is_loopback(address) or is_unspecified(address):
            return Unknown("the address is not on one of this host's links")
        if self.no_raw or self.is_late():
            return self.no_raw or TOO_LATE
        from netdiag.engine.probes.raw import who_has

        is_ours = bool(place(self.system, address).local)
        try:
            found = who_has(
                address, route.interface, None if is_ours else route.source, self.deadline
            )
        except OSError as error:
            return Unknown(f"it cannot be sent ({error.strerror})")
        if found is None:
            return Unknown(f"{route.interface} is not an Ethernet link")
        # Linux answers for all its addresses on each of its interfaces.
        own = {interface.mac for interface in known(self.system.interfaces())}
        return Claimants(route.interface, tuple(mac for mac in found if mac not in own), is_ours)


def why_no_raw_probes() -> Unknown | None:
    try:
        socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0).close()
    except PermissionError:
        return Unknown("it needs CAP_NET_RAW, which this process lacks")
    except (AttributeError, OSError):
        return Unknown("this system has no packet sockets")
    try:
        import netdiag.engine.probes.raw  # noqa: F401
    except (ImportError, OSError) as error:
        return Unknown(f"scapy cannot be loaded ({error})")
    return None
