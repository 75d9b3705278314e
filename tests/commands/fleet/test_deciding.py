"""Who is tested with whom, and who is blamed, with simulated links."""

import asyncio
import json
import random

import pytest

from netdiag.checks.nodes.compare import compare_with_blame
from netdiag.commands.fleet.run import Survey
from netdiag.commands.fleet.saved import FORMAT
from netdiag.commands.fleet.sessions import Sessions
from netdiag.commands.peer_tests.bandwidth_plan import next_measurements
from netdiag.commands.peer_tests.plan import plan_dials, plan_retests
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.core.rates import parse_rate
from netdiag.facts.node_facts import (
    BANDWIDTH,
    DialOutcome,
    NodeFacts,
    PeerResults,
    Quality,
    Trait,
)
from tests.commands.fleet.shaping import run_fleet
from tests.lab.network import ROOT


def nodes_of(count):
    return [
        NodeFacts(f"id{n}", 1, 0, 0, f"n{n}", f"m{n}", source=f"10.0.{n >> 8}.{n & 255}")
        for n in range(count)
    ]


def blames(nodes, dials=()):
    record = PeerResults(tuple(nodes), dials=tuple(dials), is_for_any_job=True)
    return compare_with_blame(record)[0]


def blamed(nodes, dials):
    return {int(name[1:]) for blame in blames(nodes, dials) for name in blame.nodes}


@pytest.mark.parametrize("seed", range(60))
def test_only_nodes_with_a_firewall_are_blamed_with_few_connections(seed):
    dice = random.Random(seed)
    nodes = nodes_of(count := dice.choice([3, 4, 5, 8, 20, 64]))
    bad = dice.sample(range(count), dice.randint(0, min(count - 2, count // 2)))
    walls = {node: dice.choice(["in", "out", "in out"]) for node in bad}
    link = tuple(dice.sample(range(count), 2)) if count > 8 and len(bad) < 4 else None

    def run(dials):
        def fails(dial):
            return (
                "out" in walls.get(dial.source, "")
                or "in" in walls.get(dial.target, "")
                or dial[:2] == link
            )

        return [
            d._replace(outcome=DialOutcome.DROPPED if fails(d) else DialOutcome.OK) for d in dials
        ]

    dials = run(plan_dials(nodes, mesh=False))
    dials += run(plan_retests(nodes, dials))
    assert blamed(nodes, dials) == set(bad)
    assert len(dials) <= 12 * count


@pytest.mark.parametrize("seed", range(60))
def test_only_slow_or_lossy_nodes_are_blamed_in_a_bounded_number_of_rounds(seed):
    dice = random.Random(seed)
    nodes = nodes_of(count := dice.choice([3, 4, 5, 8, 33, 200]))
    bad = dice.sample(range(count), dice.randint(0, count // 3))
    faults = {
        node: dice.choice(["slow in", "slow out", "slow in slow out", "lossy"]) for node in bad
    }

    def measured(dial):
        is_slow = "slow out" in faults.get(dial.source, "") or "slow in" in faults.get(
            dial.target, ""
        )
        rate, lost = (
            (0.4 if is_slow else 1) * dice.uniform(0.9e9, 1e9),
            70 * (faults.get(dial.target) == "lossy"),
        )
        return dial._replace(outcome=DialOutcome.OK, quality=Quality(0.001, 1900, lost, rate))

    dials, rounds = [d._replace(outcome=DialOutcome.OK) for d in plan_dials(nodes, mesh=False)], 0
    while more := next_measurements(nodes, dials):
        ends = [end for dial in more for end in dial[:2]]
        assert len(ends) == len(set(ends))
        assert {dial.purpose for dial in more} == {BANDWIDTH}
        dials, rounds = dials + list(map(measured, more)), rounds + 1
    assert blamed(nodes, dials) == set(bad)
    assert rounds <= 12


@pytest.mark.parametrize(
    ("group", "values", "expected"),
    [
        ("variables", "aaaa", []),
        ("variables", "abcd", []),  # each node has its own, as with NCCL_HOSTID
        ("variables", "aa-a", [("node-differs", "warning", ("n2",))]),
        ("variables", "aabb", [("node-differs", "info", ("n2", "n3"))]),
        ("layout", "baaa", [("node-differs", "info", ("n0",))]),
        ("rdma", "ab", [("rdma-differs", "warning", ("n1",))]),
    ],
)
def test_the_node_that_differs(group, values, expected):
    nodes = [
        node._replace(traits=(Trait(group, "", ""), *[Trait(group, "X", value)] * (value != "-")))
        for node, value in zip(nodes_of(len(values)), values, strict=True)
    ]
    assert [(b.finding.id, b.finding.severity, b.nodes) for b in blames(nodes)] == expected


@pytest.mark.parametrize(
    ("text", "rate"),
    [("10Gbit", 1e10), ("2.5 gbps", 2.5e9), ("100M", 1e8), ("1GB/s", 8e9), ("64kbit/s", 64e3)]
    + [(text, None) for text in ("100", "fast", "0G", "-1G", "1e9", "")],
)
def test_rates(text, rate):
    if rate:
        assert parse_rate(text) == rate
    else:
        with pytest.raises(BadInput):
            parse_rate(text)


def test_progress_counts_towards_a_fixed_total():
    shown, work = [], {name: asyncio.sleep(0) for name in "abc"}
    sessions = Sessions({}, lambda _, *counts: shown.append(counts))

    asyncio.run(sessions.gather("checking hosts", work, Deadline(60)))
    assert shown == [(0, 3), (1, 3), (2, 3)]


def test_a_healthy_fleet_without_sshd(lab):
    report = run_fleet(lab.nodes(3))
    assert (report["status"], report["findings"], len(report["links"])) == ("ok", [], 6)


def test_a_gap_of_format_1_gets_its_headline():
    stored = json.loads((ROOT / "fixtures/fleets/version-1/fleet.json").read_text())
    reason = 'the connection was refused ("ssh: refused"). Check that sshd runs there'
    stored["gaps"] = [{"not_run": {"check": "the checks", "reason": reason}, "nodes": ["n1"]}]
    (gap,) = FORMAT.parse(json.dumps(stored), "fleet.json", Survey).gaps
    assert (gap.headline, gap.not_run.reason) == ("the connection was refused", reason)


def test_a_fleet_of_format_1_keeps_its_version_of_torch():
    stored = json.loads((ROOT / "fixtures/fleets/version-1/fleet.json").read_text())
    stored["record"]["nodes"][0] |= {
        "torch": {"major": 2, "minor": 13, "is_assumed": False},
        "predictions": [{"name": "torchrun", "address": "n1", "rule": "the FQDN"}],
    }
    node = FORMAT.parse(json.dumps(stored), "fleet.json", Survey).record.nodes[0]
    assert node.predictions[0].version[:2] == (2, 13)


@pytest.mark.parametrize("version", [1, 2])
def test_the_stored_fleet_opens(netdiag, version):
    report = json.loads(
        netdiag("fleet", "--json", "--from", ROOT / f"fixtures/fleets/version-{version}").stdout
    )
    assert [node["verdict"] for node in report["nodes"]] == [
        "good",
        "bad",
        "bad",
        "good",
        "unreached",
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Name the hosts"),
        (["--via=kubectl"], "--selector"),
        (["--via=ssh", "-l", "a=b"], "only with --via kubectl"),
        (["--hosts=n[1-2049]"], "limit is 2,048"),
        (["--hosts=n1", "--bad", "--good"], "cannot go with"),
        (["--hosts=n1", "--min-bandwidth=fast"], "not a rate"),
    ],
)
def test_wrong_usage(lab, flags, words):
    done = lab.nodes(1)[0].netdiag("fleet", *flags)
    assert (done.returncode, words in done.err) == (2, True), done.err
