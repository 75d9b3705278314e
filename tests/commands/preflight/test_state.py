"""The two rules, on the meeting's state machines.

1. A job is stopped only on evidence that it would fail.
2. A node says "passed" only of what was tested.
"""

import random

import pytest

from netdiag.facts.node_facts import DialOutcome
from tests.commands.preflight.simulation import TIMEOUT, Network, World


def together(count):
    return dict.fromkeys(range(1, count + 1), 0)


def random_world(draw):
    most = draw.randint(2, 5)
    fewest = draw.choice([most, draw.randint(2, most)])
    numbers = range(1, most + 1)
    absent = draw.choice([None] * 7 + [most])
    victims = draw.sample(numbers, draw.choice([0, 0, 1, 2]))
    begins = draw.uniform(0, 12)
    return World(
        min_nodes=fewest,
        max_nodes=most,
        arrivals={
            n: draw.choice([0, draw.uniform(0, 12)]) * (n > 1) for n in numbers if n != absent
        },
        is_jobs_port=draw.random() < 0.8,
        firewalled=draw.choice([None] * 3 + [draw.choice(numbers)]),
        without_preflight=draw.choice([None] * 9 + [most]),
        deaths={
            n: (draw.uniform(0, 20), draw.choice([None, draw.uniform(0, 30)])) for n in victims
        },
        loss=draw.choice([0, 0, 0.02, 0.2]),
        delay=draw.choice([0.001, 0.5, 8]),
        resets=draw.choice([0, 0, 0.02]),
        outage=(begins, begins + draw.uniform(0, 8)),
    )


def would_the_job_run(world):
    dead = {n for n, (_, restart) in world.deaths.items() if restart is None or n == 1}
    alive = set(world.arrivals) - dead
    return 1 in alive and len(alive) >= world.min_nodes and world.firewalled not in world.arrivals


@pytest.mark.parametrize(
    "first_seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in (1000, 2000))]
)
def test_lost_late_and_reordered_messages_and_deaths_break_neither_rule(first_seed):
    statuses = set()
    for seed in range(first_seed, first_seed + (1000 if first_seed else 150)):
        world = random_world(random.Random(seed))
        network = Network(world, seed)
        for process in network.run():
            statuses.add(process.status)
            assert process.ending, (seed, world)
            if process.status == "failed":
                assert not would_the_job_run(world), (seed, world, process.ending)
            if process.status == "ok":
                record = network.leader.record
                assert process.node in record.nodes, (seed, world)
                assert len(record.nodes) >= world.min_nodes, (seed, world)
                assert f"n{world.firewalled}" not in [n.name for n in record.nodes], (seed, world)
                assert {dial.outcome for dial in record.dials} == {DialOutcome.OK}, (seed, world)
    assert statuses == {"ok", "failed", "inconclusive"}


@pytest.mark.parametrize(
    ("world", "status", "within"),
    [
        (World(3, 3, together(3)), "ok", 0.1),
        (World(3, 3, together(3), outage=(0, 8)), "ok", 15),
        (World(3, 3, together(3), firewalled=2), "failed", 16),
        (World(3, 3, together(2)), "failed", TIMEOUT + 2),
        (World(3, 3, together(2), is_jobs_port=False), "inconclusive", TIMEOUT + 2),
        (World(3, 3, together(3), without_preflight=3), "inconclusive", 4),
        (World(2, 3, {1: 0, 2: 0, 3: 4}, outage=(3, 5)), "ok", 15),
        (World(2, 3, together(3), outage=(0, 2), deaths={3: (0.5, None)}), "ok", 10),
        (World(3, 3, together(3), outage=(0, 2), deaths={3: (0.5, 40)}), "ok", 45),
        (World(3, 3, together(3), outage=(0, 2), deaths={1: (0.5, None)}), "inconclusive", 7),
        (World(3, 3, together(3), timeout=10, slow_lookups={3: 20}), "ok", 21),
    ],
    ids=[
        "healthy",
        "an outage of 8 s",
        "a firewall",
        "an absent node",
        "an absent node, away from the job's port",
        "a node without preflight",
        "an arrival during the dials",
        "a spare node dies during the dials",
        "a needed node is restarted during the dials",
        "the leader dies",
        "a node whose own lookups outlast the timeout",
    ],
)
def test_on_a_reliable_network_every_node_gets_the_exact_verdict(world, status, within):
    processes = Network(world).run()
    assert {process.status for process in processes} == {status}
    assert max(process.ended for process in processes) < within  # on the virtual clock
