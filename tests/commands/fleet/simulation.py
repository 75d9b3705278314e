"""The real `fleet`, from the logins to the verdicts, on made-up hosts with a virtual clock."""

import asyncio
import random
import selectors
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from unittest import mock

from netdiag.commands.fleet import messages
from netdiag.commands.fleet.patience import patience_for_fleet
from netdiag.commands.fleet.run import FleetOptions, survey_through
from netdiag.commands.fleet.session import Lost, Session
from netdiag.commands.fleet.sessions import Sessions
from netdiag.commands.fleet.targets import Targets
from netdiag.commands.fleet.verdicts import decide
from netdiag.commands.peer_tests.requests import CONNECT_SECONDS, LOOKUP_SECONDS, DialResult
from netdiag.facts.node_facts import MASTER, NAME, DialOutcome, NodeFacts
from netdiag.facts.prediction import Prediction


@dataclass
class Hosts:
    count: int
    timeout: float | None = None
    blocks: Callable = lambda source, target: False
    local_host: str | None = None
    login_seconds: float = 0.1
    slow_logins: dict = field(default_factory=dict)  # by host: how long it takes
    complaints: dict = field(default_factory=dict)  # by host: what ssh says
    down_until: dict = field(default_factory=dict)  # by host
    logged_out: dict = field(default_factory=dict)  # by host: when its session ends
    max_startups: int = 1000  # of a jump host, which turns logins beyond that away
    same_machine: dict = field(default_factory=dict)  # by host: of which it is another name
    lookups: Callable | None = None  # gives the outcome for the name that torchrun hands out
    outage: tuple = (0, 0)  # dials fail from and until then
    loss: float = 0.0  # of answers
    delay: float = 0.001  # the longest


class VirtualSelector(selectors.DefaultSelector):
    now = 0.0

    def monotonic(self):
        return self.now

    def select(self, timeout=None):
        self.now += timeout
        return []


class PretendSession(Session):
    def __init__(self, number, network):
        super().__init__(f"n{number}", [])
        self.number, self.network, self.hosts = number, network, network.hosts

    async def open(self, lifetime):
        hosts, network, self._process = self.hosts, self.network, True
        if time.monotonic() < hosts.down_until.get(self.number, 0):
            await asyncio.sleep(3)
            raise Lost(f"ssh: connect to host {self.name} port 22: No route to host")
        if network.logins >= hosts.max_startups:
            raise Lost("kex_exchange_identification: Connection closed by remote host")
        network.logins += 1
        try:
            await asyncio.sleep(hosts.slow_logins.get(self.number, hosts.login_seconds))
        finally:
            network.logins -= 1
        if self.number in hosts.complaints:
            raise Lost(hosts.complaints[self.number])
        return True

    async def ask(self, request, shape):
        draw = self.network.random
        await asyncio.sleep(draw.uniform(0, self.hosts.delay))
        if self.has_ended(self.number):
            raise Lost("Connection closed by remote host")
        if draw.random() < self.hosts.loss:
            await asyncio.sleep(10_000)
        if isinstance(request, messages.DescribeHost):
            return messages.HostDescribed(self.facts())
        outcomes = list(map(self.dial, request.requests))
        await asyncio.sleep(CONNECT_SECONDS if DialOutcome.DROPPED in outcomes else 0.01)
        await asyncio.sleep(LOOKUP_SECONDS if DialOutcome.LOOKUP_TIMED_OUT in outcomes else 0)
        return messages.PeersDialled(tuple(map(DialResult, outcomes)))

    def has_ended(self, number):
        return time.monotonic() >= self.hosts.logged_out.get(number, float("inf"))

    def facts(self):
        machine = self.hosts.same_machine.get(self.number, self.number)
        address = f"10.0.{machine >> 8}.{machine & 255}"
        node = NodeFacts(str(self.number), 1, 0, 0, f"n{machine}", f"m{machine}")
        if self.hosts.lookups:
            announced = Prediction("torchrun", self.name, ""), Prediction("gloo", address, "")
            node = node._replace(predictions=announced)
        return node._replace(source=address, leader_at=address, seen_as=address)

    def dial(self, request):
        hosts = self.hosts
        source, target = (hosts.same_machine.get(n, n) for n in (self.number, int(request.node)))
        if request.purpose == MASTER:
            return hosts.lookups(source, target)
        if request.purpose == NAME or source == target:
            return DialOutcome.OK
        if self.has_ended(target):
            return DialOutcome.REFUSED
        if hosts.outage[0] <= time.monotonic() < hosts.outage[1]:
            return self.network.random.choice(
                [DialOutcome.DROPPED, DialOutcome.REFUSED, DialOutcome.STALLS]
            )
        return DialOutcome.DROPPED if hosts.blocks(source, target) else DialOutcome.OK

    async def close(self, *, is_answering):
        pass


class Network:
    def __init__(self, hosts, seed=0):
        self.hosts, self.random, self.logins = hosts, random.Random(seed), 0

    def run(self, ignored=()):
        """Returns the fleet's verdict, and leaves the time that it took in `seconds`."""
        numbers, clock = range(1, self.hosts.count + 1), VirtualSelector()
        targets = Targets({f"n{number}": [] for number in numbers}, (), self.hosts.local_host)
        sessions = Sessions({}, lambda *_: None)
        sessions.by_name = {f"n{number}": PretendSession(number, self) for number in numbers}
        loop = asyncio.SelectorEventLoop(clock)
        with (
            mock.patch("time.monotonic", clock.monotonic),
            mock.patch("netdiag.commands.fleet.logins.random", self.random),
        ):
            patience = patience_for_fleet(self.hosts.timeout, self.hosts.count, 0)
            work = survey_through(sessions, targets, FleetOptions(), patience)
            survey, self.seconds = loop.run_until_complete(work), clock.now
            loop.run_until_complete(asyncio.sleep(1))  # for the tasks that were cancelled
        loop.close()
        return decide(survey, ignored, strict=False)


def numbers_by_verdict(verdict):
    """Without the good hosts."""
    groups = {}
    for host in verdict.hosts:
        if host.verdict != "good":
            groups.setdefault(host.verdict, []).append(int(host.name[1:]))
    return groups
