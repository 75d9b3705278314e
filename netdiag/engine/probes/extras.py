"""Run the further tests that the user asked for, in parallel, once the ports' states are known."""

import socket
from collections.abc import Callable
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

THREADS = 48  # Each thread holds up to a dozen sockets.
TOO_LATE = Unknown("the deadline came first")
# With less time than this, a test that gets no answer proves nothing.
SECONDS_FOR_A_TEST = 0.5


class WantedTests(NamedTuple):
    identify: bool = False
    path: bool = False
    syn: bool = False
    arp: bool = False


class _TestKey(NamedTuple):
    """The identity of a test. Each test runs once, however many names lead to its address."""

    field: str  # The result goes into this field of `Extras`.
    address: str
    port: int | None = None  # This is None if one run serves all ports of the address.


def add_extras(
    system: System, probes: list[Probe], wanted: WantedTests, deadline: Deadline
) -> list[Probe]:
    why_no_raw = why_no_raw_probes() if wanted.syn or wanted.arp else None
    tests = _Tests(system, deadline, why_no_raw)
    plans = [_plan_tests(probe, wanted, tests) for probe in probes]
    distinct_tests: dict[_TestKey, Callable[[], Any]] = {}
    for plan in plans:
        for key, test in plan.items():
            distinct_tests.setdefault(key, test)
    submitted = DaemonPool(THREADS).submit_all(distinct_tests.values())
    jobs = dict(zip(distinct_tests, submitted, strict=True))
    tested = []
    for probe, plan in zip(probes, plans, strict=True):
        results = {key.field: jobs[key].result() for key in plan}
        tested.append(probe._replace(extras=Extras(**results)))
    return tested


def _plan_tests(
    probe: Probe, wanted: WantedTests, tests: "_Tests"
) -> dict[_TestKey, Callable[[], Any]]:
    state = probe.outcome.state
    if probe.address is None or state == "unknown":
        return {}
    address = unmapped(probe.address)
    port = probe.port
    plan: dict[_TestKey, Callable[[], Any]] = {}
    if wanted.identify and state == "open":
        round_trip = probe.outcome.seconds or 0.0
        key = _TestKey("identification", address, port)
        plan[key] = partial(tests.identify, address, port, round_trip)
    if wanted.path:
        plan[_TestKey("hops", address, port)] = partial(tests.hops, address, port)
    if wanted.path and state != "unreachable":
        plan[_TestKey("mtu", address)] = partial(tests.mtu, address, port)
    if wanted.syn:
        plan[_TestKey("syn", address, port)] = partial(tests.syn, address, port)
    if wanted.arp or wanted.syn:
        plan[_TestKey("claimants", address)] = partial(tests.claimants, address)
    return plan


class _Tests:
    def __init__(self, system: System, deadline: Deadline, why_no_raw: Unknown | None) -> None:
        self.system = system
        self.deadline = deadline
        self.why_no_raw = why_no_raw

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
        if self.why_no_raw:
            return self.why_no_raw
        if self.is_late():
            return TOO_LATE
        from netdiag.engine.probes.raw import send_syn

        source = route_towards(self.system, address).source
        if not source:
            return None
        # A wildcard address means this host, but the packet's checksum needs a real address.
        destination = source if is_unspecified(address) else address
        try:
            return send_syn(destination, port, source, self.deadline)
        except OSError as error:
            return Unknown(f"it cannot be sent ({error.strerror})")

    def claimants(self, address: str) -> Claimants | Unknown:
        route = route_towards(self.system, address)
        if route.gateway or not route.interface or is_loopback(address) or is_unspecified(address):
            return Unknown("the address is not on one of this host's links")
        if self.why_no_raw:
            return self.why_no_raw
        if self.is_late():
            return TOO_LATE
        from netdiag.engine.probes.raw import who_has

        is_ours = bool(place(self.system, address).local)
        source = None if is_ours else route.source
        try:
            macs = who_has(address, route.interface, source, self.deadline)
        except OSError as error:
            return Unknown(f"it cannot be sent ({error.strerror})")
        if macs is None:
            return Unknown(f"{route.interface} is not an Ethernet link")
        # Linux answers for all its addresses on each of its interfaces.
        own_macs = {interface.mac for interface in known(self.system.interfaces())}
        other_macs = tuple(mac for mac in macs if mac not in own_macs)
        return Claimants(route.interface, other_macs, is_ours)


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
