"""The meeting's two state machines on a made-up network, with a virtual clock."""

import heapq
import itertools
import random
from dataclasses import dataclass, field

from netdiag.commands.peer_tests.requests import CONNECT_SECONDS, DialResult
from netdiag.commands.preflight import messages, timing
from netdiag.commands.preflight.leader_state import LeaderState, MeetingPhase, SendMessage
from netdiag.commands.preflight.meeting_config import MeetingConfig
from netdiag.commands.preflight.member_state import Blocked, MemberState
from netdiag.commands.preflight.verdict import PreflightVerdict
from netdiag.facts.node_facts import DialOutcome, NodeFacts
from netdiag.facts.occupants import Obstacle, Occupant

TIMEOUT = 600.0
NOBODY = Obstacle(Occupant.NOTHING, "connection refused")


@dataclass
class World:
    min_nodes: int
    max_nodes: int
    arrivals: dict  # by node number, from 1: when it starts
    is_jobs_port: bool = True
    firewalled: int | None = None  # accepts no connection from its peers
    without_preflight: int | None = None
    deaths: dict = field(default_factory=dict)  # by node number: when, and when it restarts or None
    config: MeetingConfig | None = None  # where a plan has given them
    timeout: float = TIMEOUT
    has_leader: bool = True
    slow_lookups: dict = field(default_factory=dict)  # by node number: how long they take
    loss: float = 0.0  # of messages
    delay: float = 0.001  # the longest; each message draws its own, so they overtake each other
    resets: float = 0.0  # the chance that a message ends its connection
    outage: tuple = (0, 0)  # dials fail from and until then


class Process:
    def __init__(self, network, number):
        self.network, self.number, self.link, self.ending = network, number, None, None
        address, now = f"10.0.0.{number}", network.now
        self.node = NodeFacts(
            id=f"{number} at {now}",
            port=1,
            min_nodes=network.world.min_nodes,
            max_nodes=network.world.max_nodes,
            hostname=f"n{number}",
            machine=f"n{number}",
            leads=number == 1,
            source=address,
            seen_as=address,
            leader_at="10.0.0.1",
            assumptions=network.config.assumptions,
        )
        self.state = MemberState(network.config, now, now + network.world.timeout)
        self.look()

    def look(self):
        network = self.network
        if self.ending:
            return
        if network.is_listening:
            self.link = next(network.links)
            network.processes[self.link] = self
            join = messages.Join(self.node, self.state.deadline - network.now)
            network.carry(self.link, network.admit, self.link, join)
            self.state.joined(network.now)
            self.watch(self.link)
        elif ending := self.state.obstructed(network.on_the_port(), False, network.now):
            self.end(ending)
        else:
            network.after(0.5, self.look)

    def watch(self, link):
        if self.link == link and self.network.now >= self.state.silence_ends:
            self.lose(link)
        elif self.link == link:
            self.network.after(1, self.watch, link)

    def close(self):
        if self.link is not None:
            self.network.after(self.network.latency(), self.network.hang_up, self.link)
        self.link = None

    def lose(self, link):
        if self.link == link:
            self.close()
            self.state.lost_leader("it closed the connection", self.network.now)
            self.network.after(0.1, self.look)

    def receive(self, link, message):
        if self.link != link:
            return
        if ending := self.state.received(message, self.network.now):
            self.end(ending)
        elif isinstance(message, messages.Deferred):
            self.close()
            self.network.after(0.1, self.look)
        elif isinstance(message, messages.DialRound):
            outcomes = [self.network.dial(request) for request in message.requests]
            reply = messages.Dialled(message.round, tuple(map(DialResult, outcomes)))
            seconds = CONNECT_SECONDS if DialOutcome.DROPPED in outcomes else 0.01
            network = self.network
            network.after(seconds, network.carry, link, network.to_leader, "received", link, reply)

    def end(self, ending):
        self.close()
        self.ending, self.ended = ending, self.network.now
        if ending != "killed" and self.status != "failed":
            self.network.start_job(self.number)

    @property
    def status(self):
        if isinstance(self.ending, PreflightVerdict):
            return self.ending.results.status()
        is_blocked = isinstance(self.ending, Blocked)
        if is_blocked and not self.state.assumptions(cannot_bind=False, is_host_gone=False):
            return "failed"
        return "inconclusive"


class Network:
    def __init__(self, world, seed=0):
        self.world, self.random, self.now = world, random.Random(seed), 0.0
        self.config = world.config or MeetingConfig(
            "n1:1", world.min_nodes, world.max_nodes, is_jobs_port=world.is_jobs_port
        )
        self.leader = LeaderState(self.config, "", messages.CommandId(), 0, world.timeout)
        self.is_listening = self.is_leader_alive = world.has_leader
        self.has_store, self.last_wait = False, 0.0
        self.links, self.processes, self.started, self.closed = itertools.count(), {}, [], set()
        self._events, self._order = [], itertools.count()

    def run(self):
        """Returns the processes that were not killed."""
        for number, when in self.world.arrivals.items():
            self.after(when, self.start, number)
        for number, (when, restart) in self.world.deaths.items():
            self.after(when, self.kill, number, restart)
        self.tick()
        while self._events:
            self.now, _, action, arguments = heapq.heappop(self._events)
            assert self.now < 4 * TIMEOUT, "the meeting never ends"
            action(*arguments)
        return [process for process in self.started if process.ending != "killed"]

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def latency(self):
        return self.random.uniform(0, self.world.delay)

    def carry(self, link, deliver, *arguments):
        if self.random.random() < self.world.resets:
            self.after(self.latency(), self.hang_up, link)
        elif self.random.random() >= self.world.loss:
            self.after(self.latency(), deliver, *arguments)

    def admit(self, link, join):
        """TCP keeps a connection's order, so the description comes after the join."""
        self.to_leader("joined", link, join)
        slowness = self.world.slow_lookups.get(self.processes[link].number, 0)
        described = messages.Described(join.node)
        self.after(slowness, self.carry, link, self.to_leader, "received", link, described)

    def hang_up(self, link):
        self.to_leader("left", link)
        self.closed.add(link)
        self.processes[link].lose(link)

    def to_leader(self, event, *arguments):
        if not self.is_leader_alive or (arguments and arguments[0] in self.closed):
            return
        if self.leader.phase in (MeetingPhase.GATHERING, MeetingPhase.CLOSING):
            self.last_wait = self.now
        getattr(self.leader, event)(*arguments, self.now)
        actions, self.leader.actions = self.leader.actions, []
        for action in actions:
            self.is_listening &= isinstance(action, SendMessage)
            for link in action.links if isinstance(action, SendMessage) else ():
                self.carry(link, self.processes[link].receive, link, action.message)
        if self.leader.phase is MeetingPhase.DONE:
            self.stop_leader()

    def stop_leader(self):
        self.is_leader_alive = self.is_listening = False
        for link, process in self.processes.items():
            self.after(self.latency(), process.lose, link)

    def tick(self):
        self.to_leader("tick")
        if self.is_leader_alive:
            self.after(1 if self.now > 60 else timing.SECONDS_BETWEEN_TICKS, self.tick)

    def start(self, number):
        if number == self.world.without_preflight:
            self.start_job(number)
        else:
            self.started.append(Process(self, number))

    def start_job(self, number):
        if self.world.is_jobs_port:
            self.has_store |= number == 1
            self.after(3, self.to_leader, "saw_job_connect", f"n{number}")

    def on_the_port(self):
        return Obstacle(Occupant.OWN_JOB, "the store listens") if self.has_store else NOBODY

    def kill(self, number, restart):
        for process in self.started:
            if process.number == number and not process.ending:
                process.end("killed")
                if number == 1:
                    self.stop_leader()
                elif restart is not None:
                    self.after(restart, self.start, number)

    def dial(self, request):
        target = next(process for process in self.started if process.node.id == request.node)
        if self.world.outage[0] <= self.now < self.world.outage[1]:
            return self.random.choice(
                [DialOutcome.DROPPED, DialOutcome.REFUSED, DialOutcome.STALLS, DialOutcome.NO_REPLY]
            )
        if target.number == self.world.firewalled:
            return DialOutcome.DROPPED
        return DialOutcome.REFUSED if target.ending else DialOutcome.OK
