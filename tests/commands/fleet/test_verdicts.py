"""A host is good only if its tests passed, and bad only if a confirmed fault is its own."""

import random

import pytest

from netdiag.facts.node_facts import DialOutcome
from netdiag.report.fleet import unchecked_note
from tests.commands.fleet.simulation import Hosts, Network, numbers_by_verdict

DENIED = "root@n2: Permission denied (publickey)"
JUMPED = "kex_exchange_identification: Connection closed; Connection closed by UNKNOWN port 65535"
FOR_EVER = 10**6


def no_way_in(*hosts):
    return lambda source, target: target in hosts


def no_way_out(*hosts):
    return lambda source, target: source in hosts


def island(*hosts):
    return lambda source, target: (source in hosts) != (target in hosts)


def lookups_fail(outcome, where):
    return lambda source, target: outcome if where(source, target) else DialOutcome.OK


SITUATIONS = {
    "one host": (Hosts(1), {}),
    "every key is refused": (Hosts(2, complaints={1: DENIED, 2: DENIED}), {"unchecked": [1, 2]}),
    "one key is refused": (Hosts(3, complaints={2: DENIED}), {"unchecked": [2]}),
    "the only partner's key is refused": (Hosts(2, complaints={2: DENIED}), {"unchecked": [1, 2]}),
    "a host is down": (Hosts(3, down_until={2: FOR_EVER}), {"unreached": [2]}),
    "a host is away for 5 s": (Hosts(3, down_until={2: 5}), {}),
    "no host answers": (Hosts(2, down_until={1: FOR_EVER, 2: FOR_EVER}), {"unchecked": [1, 2]}),
    "only the host that needs no login answers": (
        Hosts(3, local_host="n1", down_until={2: FOR_EVER, 3: FOR_EVER}),
        {"unchecked": [1, 2, 3]},
    ),
    "a host behind a jump host is down": (
        Hosts(
            3, complaints={2: f"channel 0: open failed: connect failed: No route to host; {JUMPED}"}
        ),
        {"unreached": [2]},
    ),
    "the jump host goes down": (
        Hosts(3, complaints={3: f"ssh: connect to host j port 22: No route to host; {JUMPED}"}),
        {"unchecked": [3]},
    ),
    "700 logins of 2 s": (Hosts(700, login_seconds=2), {}),
    "700 logins of 2 s, in too little time": (
        Hosts(700, 8, login_seconds=2),
        {"unchecked": [*range(33, 701)]},
    ),
    "a jump host takes 10 logins at once": (Hosts(64, max_startups=10, login_seconds=0.5), {}),
    "one login takes 20 s": (Hosts(4, slow_logins={2: 20}), {}),
    "one login hangs, and hides no fault": (
        Hosts(5, slow_logins={2: FOR_EVER}, blocks=no_way_in(4)),
        {"unchecked": [2], "bad": [4]},
    ),
    "of two, one cannot dial out": (Hosts(2, blocks=no_way_out(2)), {"unchecked": [1, 2]}),
    "of three, two cannot dial out": (
        Hosts(3, blocks=no_way_out(2, 3)),
        {"bad": [2, 3], "unchecked": [1]},
    ),
    "two neighbours reach only each other": (Hosts(8, blocks=island(3, 4)), {"bad": [3, 4]}),
    "two others reach only each other": (Hosts(8, blocks=island(2, 6)), {"bad": [2, 6]}),
    "a rack is cut off": (Hosts(16, blocks=island(1, 2, 3, 4, 5)), {"bad": [1, 2, 3, 4, 5]}),
    "two halves": (Hosts(6, blocks=island(1, 2, 3)), {"unchecked": [1, 2, 3, 4, 5, 6]}),
    "two bad links cut the ring": (
        Hosts(12, blocks=lambda a, b: {a, b} in ({1, 2}, {5, 6})),
        {},
    ),
    "a firewalled host has two names": (
        Hosts(4, same_machine={3: 2}, blocks=no_way_in(2)),
        {"bad": [2, 3]},
    ),
    "all names are one host's": (Hosts(2, same_machine={2: 1}), {"unchecked": [1, 2]}),
    "a firewall's test is cut short": (Hosts(6, 10, blocks=no_way_in(2)), {"unchecked": [2]}),
    "a fault of 5 s, with little time": (Hosts(3, 9, outage=(0, 5)), {}),
    "DNS is silent in every pod": (
        Hosts(3, lookups=lambda *_: DialOutcome.LOOKUP_TIMED_OUT),
        {"unchecked": [1, 2, 3]},
    ),
    "one pod finds no name": (
        Hosts(4, lookups=lookups_fail(DialOutcome.UNRESOLVED, no_way_out(2))),
        {"bad": [2]},
    ),
    "one pod's name is missing": (
        Hosts(4, lookups=lookups_fail(DialOutcome.UNRESOLVED, no_way_in(2))),
        {"bad": [2]},
    ),
}


@pytest.mark.parametrize("name", SITUATIONS)
def test_situations(name):
    hosts, expected = SITUATIONS[name]
    verdict = Network(hosts).run()
    assert numbers_by_verdict(verdict) == expected
    if expected:
        assert verdict.results.status() != "ok"


def test_the_note_names_each_unchecked_host_and_its_reason():
    note = unchecked_note(Network(Hosts(5, complaints={2: DENIED, 3: DENIED})).run())
    assert note.startswith("These hosts are unchecked, and in neither list. n[2-3]: the login was")
    assert DENIED in note


def test_an_ignored_fault_leaves_its_host_good():
    verdict = Network(Hosts(4, blocks=no_way_in(2))).run(ignored=["node-unreachable"])
    assert (numbers_by_verdict(verdict), verdict.results.status()) == ({}, "ok")


@pytest.mark.parametrize("first_seed", [0, pytest.param(1000, marks=pytest.mark.full)])
def test_lost_and_late_answers_and_outages_give_no_host_a_wrong_verdict(first_seed):
    seen = set()
    for seed in range(first_seed, first_seed + (1000 if first_seed else 100)):
        draw = random.Random(seed)
        count, begins = draw.choice([2, 3, 4, 8, 20]), draw.uniform(0, 12)
        faulty = draw.sample(range(1, count + 1), draw.choice([0, 1, count // 3]))
        hosts = Hosts(
            count,
            timeout=draw.choice([None, None, 9, 20]),
            blocks=draw.choice([no_way_in, no_way_out, island])(*faulty),
            outage=(begins, begins + draw.uniform(0, 8)),
            loss=draw.choice([0, 0, 0.02, 0.2]),
            delay=draw.choice([0.001, 0.5, 8]),
            logged_out={draw.randint(1, 2 * count): draw.uniform(0, 12)},
            max_startups=draw.choice([4, 1000]),
        )
        network = Network(hosts, seed)
        for host in network.run().hosts:
            seen.add(host.verdict)
            right = "bad" if int(host.name[1:]) in faulty else "good"
            assert host.verdict in (right, "unchecked"), (seed, hosts, faulty, host)
        assert network.seconds <= (hosts.timeout or 60)
    assert seen == {"good", "bad", "unchecked"}
