"""The state machine, on a clock of its own and with no sockets."""

import itertools
import json
import random

import pytest

from netdiag.commands.tracker.job import RESTART_GRACE_SECONDS, Abort, Close, Job, SendBytes
from netdiag.commands.tracker.reception import Reception
from netdiag.core.events import Event
from netdiag.core.limits import HANDSHAKE_SECONDS
from tests.commands.tracker.wire import MAGIC, framed, hello, message

START = message(cmd=1, port=1, error_port=2)


class Table:
    """Plays the event loop, and insists on its contract: nothing is done to a closed connection."""

    def __init__(self, size, sortby="task", timeout=0, spare=8):
        self.job = Job(size, sortby, timeout, 0)
        self.reception = Reception(self.job, spare_connections=spare)
        self.now, self.numbers = 0, itertools.count()
        self.open, self.sent, self.aborted, self.events = set(), {}, [], []

    def act(self):
        for action in self.job.actions:
            if isinstance(action, Event):
                self.events.append(action.kind)
            elif isinstance(action, Abort):
                self.aborted.append(action.worker.task_id)
            elif isinstance(action, Close):
                self.open.remove(action.connection)
            elif isinstance(action, SendBytes):
                assert action.connection in self.open
                self.sent[action.connection] = action.data
        self.job.actions.clear()

    def connect(self, data=b"", address="10.0.0.1"):
        self.open.add(connection := next(self.numbers))
        self.reception.connected(connection, address, self.now)
        self.act()
        self.send(connection, data)
        return connection

    def send(self, connection, data):
        if data and connection in self.open:
            self.reception.received(connection, data, self.now)
            self.act()

    def hang_up(self, connection):
        self.reception.closed(connection)
        self.act()

    def wait(self, seconds):
        self.now += seconds
        self.reception.tick(self.now)
        self.act()

    def join(self, *task_ids, address="10.0.0.1"):
        port = 10 + len(self.sent) * 10
        starts = (
            message(cmd=1, port=port + 2 * i, error_port=port + 2 * i + 1)
            for i in itertools.count()
        )
        return [self.connect(hello(id_) + next(starts), address) for id_ in task_ids]

    def command(self, rank, **fields):
        member = self.job.members[rank]
        self.connect(hello(member.task_id, rank, self.job.size) + message(**fields), member.address)

    def ranks(self):
        return [member.task_id for member in self.job.members]


@pytest.mark.parametrize(
    ("sortby", "order"), [("host", ["2", "3", "10"]), ("task", ["10", "2", "3"])]
)
def test_ranks_compare_as_text_and_the_ring_closes(sortby, order):
    table = Table(3, sortby)
    hosts = {"10": "10.0.0.9", "3": "10.0.0.10", "2": "10.0.0.10"}
    connections = {id_: table.join(id_, address=address)[0] for id_, address in hosts.items()}

    assert table.ranks() == order
    for rank, id_ in enumerate(order):
        following = table.job.members[(rank + 1) % 3]
        told = json.loads(table.sent[connections[id_]][4:])
        assert told == {"host": following.address, "port": following.port, "rank": (rank + 1) % 3}


STRAYS = {
    "silence": b"",
    "only the magic": MAGIC,
    "only a hello": hello(),
    "HTTP": b"GET /healthz HTTP/1.1\r\n\r\n",
    "a huge length": MAGIC + b"\0\0\0\x10{",
    "bad JSON": MAGIC + framed(b"{oops"),
    "start without ports": hello() + message(cmd=1),
    "an unknown command": hello() + message(cmd=99),
    "start for another size": hello(world_size=7) + START,
    "shutdown without a rank": hello("a") + message(cmd=2),
    "another job's shutdown": hello("other", 0, 2) + message(cmd=2),
    "another job's error": hello("other", 1, 2) + message(cmd=3, msg="", code=1),
    "a rank out of range": hello("b", -1, 2) + message(cmd=2),
    "start with a rank": hello("a", 0, 2) + START,
}


@pytest.mark.parametrize("stray", STRAYS)
def test_a_stray_changes_nothing_at_any_stage(stray):
    table = Table(2)
    steps = [
        lambda: table.join("a"),
        lambda: table.join("b"),
        lambda: table.command(1, cmd=2),
        lambda: table.command(0, cmd=2),
    ]
    for step, phase in zip(steps, ["gathering", "running", "running", "finished"], strict=True):
        table.connect(STRAYS[stray])
        table.hang_up(table.connect(STRAYS[stray]))
        step()
        assert table.job.phase == phase
    assert (table.ranks(), table.aborted) == (["a", "b"], [])
    assert table.events.count("dropped") <= 2


def test_a_members_command_from_another_address_or_twice_does_not_finish_the_job():
    table = Table(2)
    table.join("a", "b")
    table.connect(hello("b", 1, 2) + message(cmd=2), address="10.9.9.9")
    table.command(0, cmd=2)
    table.command(0, cmd=2)
    assert table.job.phase == "running"


def test_a_waiting_worker_that_leaves_frees_its_place():
    table = Table(2)
    table.hang_up(*table.join("gone"))
    table.join("a", "b")
    assert table.ranks() == ["a", "b"]


def test_an_error_aborts_the_others_even_on_the_same_host():
    table = Table(3)
    table.join("a", "b", "c")
    table.command(1, cmd=3, msg="boom", code=1)
    for rank in range(3):
        table.command(rank, cmd=2)

    assert (table.job.phase, table.aborted) == ("gathering", ["a", "c"])
    table.join("x", "y", "z")
    assert (table.job.phase, table.job.round) == ("running", 2)


def test_a_restart_aborts_only_the_survivors_that_are_stuck():
    table = Table(4)
    table.join("killed", "leaves", "returns", "stuck")
    table.join("killed")
    table.command(1, cmd=2)
    table.join("returns")
    assert table.aborted == []
    table.wait(RESTART_GRACE_SECONDS)
    assert table.aborted == ["stuck"]


def test_a_surplus_worker_is_refused_and_a_nameless_one_waits():
    named, nameless = Table(2), Table(2)
    named.join("a", "b", "extra", "more")
    nameless.join("", "", "")
    nameless.wait(60)

    assert (named.job.round, named.open, named.aborted) == (1, set(), [])
    assert (nameless.job.phase, nameless.job.round, nameless.aborted) == ("running", 1, [])
    nameless.join("")
    assert nameless.job.round == 2


def test_a_late_shutdown_from_the_last_ring_does_not_count_in_the_new_one():
    table = Table(1)
    table.join("a")
    late = table.connect(hello("a", 0, 1))
    table.join("a")
    table.send(late, message(cmd=2))
    assert table.job.phase == "running"


def test_the_timeout_covers_each_gathering_and_strays_do_not_renew_it():
    table = Table(2, timeout=10)
    table.join("a", "b")
    table.wait(1000)
    table.command(0, cmd=3, msg="", code=1)
    table.wait(9)
    table.connect()
    assert (table.job.phase, table.reception.next_wake()) == ("gathering", 1010)
    table.wait(1)
    assert table.job.phase == "timed-out"


def test_strangers_have_a_deadline_and_a_finishing_member_has_none():
    table = Table(1)
    table.join("a")
    table.connect()
    member = table.connect(hello("a", 0, 1))
    table.wait(HANDSHAKE_SECONDS)
    assert table.open == {member}
    table.send(member, message(cmd=2))
    assert table.job.phase == "finished"


def test_a_flood_pushes_out_strangers_and_not_workers():
    table = Table(2, spare=3)
    table.join("a")
    for _ in range(50):
        table.connect()
    assert len(table.open) == 5
    table.join("b")
    assert table.ranks() == ["a", "b"]


def test_any_order_of_events_keeps_the_invariants():
    endings = set()
    for seed in range(600):
        rng = random.Random(seed)
        size = rng.randint(1, 3)
        table, unsent = Table(size, timeout=rng.choice([0, 40]), spare=4), {}
        job = table.job
        for _ in range(120):
            choice, round_before, left_before = rng.random(), job.round, len(job.active)
            if choice < 0.35:
                id_, rank = rng.choice(["", "a", "b", "c"]), rng.randrange(size)
                as_member = hello(job.members[rank].task_id if job.members else id_, rank, size)
                commands = [message(cmd=2)] * 4 + [
                    message(cmd=3, msg="", code=0),
                    message(cmd=4, msg=""),
                ]
                options = [
                    hello(id_) + START,
                    as_member + rng.choice(commands),
                    rng.choice([*STRAYS.values()]),
                ]
                unsent[table.connect()] = rng.choice(options)
            elif choice < 0.9 and table.open:
                connection, cut = rng.choice(sorted(table.open)), rng.choice([3, 30, 999, 999])
                table.send(connection, unsent[connection][:cut])
                unsent[connection] = unsent[connection][cut:]
            elif choice < 0.95 and table.open:
                table.hang_up(rng.choice(sorted(table.open)))
            else:
                table.wait(rng.choice([0.1, 2, 20]))

            assert len(job.waiting) < size
            assert set(job.waiting) <= table.open
            assert len(table.open) <= size + 4
            assert job.round == round_before or len(job.members) == len(job.active) == size
            if job.is_over:
                assert job.phase != "finished" or left_before == 1
                break
        endings.add((job.phase, job.round > 1))
    assert endings >= {
        ("finished", False),
        ("finished", True),
        ("timed-out", False),
        ("running", True),
    }
