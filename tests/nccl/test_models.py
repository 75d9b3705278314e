"""NCCL's choice of links, its versions and the reports of its RAS, on plain values."""

import json
import random

import pytest

from netdiag.core.errors import BadInput
from netdiag.engine.host.libraries import version_on_path
from netdiag.facts.prediction import LocalAddress
from netdiag.integrations.frameworks.nccl import ras, version
from netdiag.integrations.frameworks.nccl.channels import choice_in, must_use_one_of
from netdiag.integrations.frameworks.nccl.topology import Nic, Topology
from tests.lab.network import ROOT


def host(*gigabits, places=None, gpu_places="0", gpu_bandwidth=24):
    nics = tuple(
        Nic(LocalAddress(f"eth{n}", f"10.{n}.0.1"), speed / 8, places and places[n])
        for n, speed in enumerate(gigabits)
    )
    return Topology(nics, frozenset(gpu_places), frozenset([gpu_bandwidth]))


def verdict(topology, dead, job_channels=99):
    choice = choice_in(topology)
    links = [topology.nics[n].link for n in dead]
    if must_use_one_of([link.address for link in links], choice.plans, job_channels):
        return "sure"
    return "unused" if choice.unused.issuperset(links) else "possible"


@pytest.mark.parametrize(
    ("topology", "dead", "job_channels", "expected"),
    [
        (host(10, 10), [1], 2, "sure"),
        (host(10, 10), [1], 1, "possible"),
        (host(1, 10), [1], 1, "sure"),
        (host(25, 10), [1], 9, "unused"),
        (host(40, 10), [1], 9, "possible"),
        (host(100, 100, gpu_bandwidth=48), [1], 9, "sure"),
        (host(100, 100, gpu_bandwidth=12), [1], 9, "possible"),
        (host(25, 25, places="01"), [1], 9, "unused"),
        (host(25, 25, places="01", gpu_places="01"), [1], 9, "possible"),
        (host(*[10] * 16, gpu_bandwidth=12), [15], 99, "possible"),
        (host(*[10] * 16, gpu_bandwidth=12), range(1, 16), 2, "sure"),
        (host(200, 200, places="01"), [1], 9, "possible"),
        (host(0.1, 0.1), [1], 9, "possible"),
    ],
)
def test_whether_a_link_carries_data(topology, dead, job_channels, expected):
    assert verdict(topology, dead, job_channels) == expected


@pytest.mark.parametrize("seed", range(5))
def test_some_link_always_carries_data_and_more_dead_links_never_help(seed):
    draw = random.Random(seed)
    for _ in range(20):
        count = draw.randint(1, 5)
        speeds = draw.choices([0.1, 1, 10, 25, 40, 100, 400], k=count)
        topology = host(*speeds, places=draw.choices([None, "0", "1"], k=count), gpu_places="01")
        verdicts = [verdict(topology, range(dead)) for dead in range(1, count + 1)]
        assert verdicts[-1] == "sure"
        assert verdicts == sorted(verdicts, key=["unused", "possible", "sure"].index)


@pytest.mark.parametrize(
    ("texts", "conflicts"),
    [
        ("2.27.5 2.27.7", True),
        ("2.26.2 2.26.2.post1", False),
        ("2.21.5 2.22.3", True),
        ("2.18.1 2.18.3", False),
        ("2.18.1 2.23.4", True),
        ("2.30.7 nonsense", False),
    ],
)
def test_which_versions_are_sure_to_fail_together(texts, conflicts):
    assert version.has_conflict(texts.split()) == conflicts


def test_the_version_is_read_from_the_library_and_not_from_a_plugin(tmp_path):
    (tmp_path / "libnccl-net.so").write_bytes(b"NCCL version 1.2.3+cuda")
    (tmp_path / "libnccl.so.2").write_bytes(bytes((1 << 20) - 17) + b"NCCL version 2.27.7+cuda12.9")

    for path in (f"/nowhere:{tmp_path}", f"{tmp_path}/libnccl-net.so {tmp_path}/libnccl.so.2"):
        assert version_on_path(version.LIBRARY, path, version.VERSION_IN_LIBRARY) == "2.27.7"
    assert version_on_path(version.LIBRARY, "", version.VERSION_IN_LIBRARY) is None


def standing_in(reply, later=None):
    return ras.standing_of(ras.parse_status(reply), ras.parse_status(later or reply))


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("2.27.5-healthy.txt", "level"),
        ("2.27.5-mismatch.txt", "late"),
        ("2.30.7-healthy.json", "level"),
        ("2.30.7-mismatch.json", "late"),
        ("2.32.7-mismatch.json", "late"),
        ("2.28.9-dead.json", "missing"),
        ("2.30.7-stopped-at-once.json", "missing"),
        ("2.30.7-stopped-at-once.txt", "missing"),
        ("2.30.7-dead-after-70s.json", "missing"),
        ("2.30.7-dead-after-70s.txt", "missing"),
    ],
)
def test_real_reports_of_ras(name, state):
    standing = standing_in("OK\nOK\n" + (ROOT / "fixtures/ras" / name).read_text())

    assert standing.state == state
    assert [rank.number for rank in standing.ranks] == ([] if state == "level" else [1])
    assert standing.collective == ("all-reduce 3" if state == "late" else "")


def report(*communicators):
    """Each communicator maps a process to its counts, or to its count of all-reduces."""

    def entry(rank, process, counts):
        if isinstance(counts, int):
            counts = {"AllReduce": counts}
        where = {"rank": rank, "host": f"10.0.0.{process + 1}", "pid": 7}
        return where | {"status": {"async_error": 0}, "collective_counts": counts}

    listed = [
        {"hash": number, "ranks": [entry(rank, *item) for rank, item in enumerate(members.items())]}
        for number, members in enumerate(communicators)
    ]
    return json.dumps({"communicators": listed})


WORLD = {0: 5, 1: 5, 2: 5}
USUAL, ODD = {"AllReduce": 6, "Broadcast": 0}, {"AllReduce": 5, "Broadcast": 1}


@pytest.mark.parametrize(
    ("communicators", "state", "labels"),
    [
        ([{0: 9, 1: 5, 2: 7}], "late", ["rank 1 on 10.0.0.2"]),
        ([WORLD, {0: 3, 1: 2}, {1: 3, 2: 2}], "late", ["rank 2 on 10.0.0.3"]),
        ([{0: 3, 1: 3}, {1: 3, 2: 2}], "late", ["process 7 on 10.0.0.3"]),
        ([{0: USUAL, 1: ODD, 2: USUAL}], "astray", ["rank 1 on 10.0.0.2"]),
    ],
)
def test_the_cause_is_the_rank_that_waits_for_nobody(communicators, state, labels):
    standing = standing_in(report(*communicators))
    assert (standing.state, [rank.label for rank in standing.ranks]) == (state, labels)


def test_unequal_counts_that_move_name_nobody():
    assert standing_in(report({0: 6, 1: 5}), report({0: 8, 1: 7})).state == "advancing"


@pytest.mark.parametrize("reply", ["", "ERROR: no", "{}", '{"communicators": [7]}', "{" * 9999])
def test_a_reply_that_is_no_report(reply):
    with pytest.raises(BadInput):
        ras.parse_status(reply)
