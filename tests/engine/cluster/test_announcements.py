import itertools
import json
import random

import pytest

from netdiag.engine.cluster.announcements import AnnouncedWorker, AnnouncementParser
from tests.lab.network import ROOT

CASES = json.loads((ROOT / "fixtures/announcements.json").read_text())["cases"]
H = "julia_worker:"


def parsed(*pieces):
    parser = AnnouncementParser()
    for piece in pieces:
        parser.feed(piece.encode())
    return parser.finish()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_captures_whole_and_byte_by_byte(case):
    found = parsed(case["stream"])
    certain = [
        w for w in case["workers"] if int(w.partition(":")[2]) not in case["ambiguous_ports"]
    ]

    assert parsed(*case["stream"]) == found
    assert sorted(f"{address}:{port}" for address, port in found.workers) == certain
    assert sorted(ambiguity.port for ambiguity in found.ambiguous) == case["ambiguous_ports"]


@pytest.mark.parametrize(
    ("stream", "workers", "ambiguous"),
    [
        (f"{H}{H}9001#10.0.0.119275#10.0.0.2\n\n", [], [9001, 9275, 19275]),
        (f"{H}{H}9001#172.1.1.19275#172.1.1.1\n\n", [("172.1.1.1", 9001), ("172.1.1.1", 9275)], []),
        (f"{H}9001#connecting to 10.9.9.9\n10.0.0.1\n", [("10.0.0.1", 9001)], []),
        (f"{H}9001#10.9.9.9 - GET /\n10.0.0.1\n", [("10.0.0.1", 9001)], []),
        (f"{H}9001#10.0.0.12 packages loaded\n\n", [], [9001]),
        (f"{H}Loading...9001#10.0.0.1\n", [("10.0.0.1", 9001)], []),
        (f"{H}9001#9002#10.0.0.1\n", [], [9001]),
        (
            f"[0] {H}9001#10.0.0.1\n[1] \x1b[1m{H}9001#10.0.0.2\x1b[0m\n",
            [("10.0.0.1", 9001), ("10.0.0.2", 9001)],
            [],
        ),
        (f"{H}9001#10.0.0.12", [], [9001]),
        ("9001#10.0.0.1\n", [], []),
    ],
)
def test_glued_digits_other_output_and_cut_streams(stream, workers, ambiguous):
    found = parsed(stream)
    assert (list(found.workers), sorted(a.port for a in found.ambiguous)) == (workers, ambiguous)


def check(workers, order, noise=()):
    writes = [iter([H, f"{port}#", address, "\n"]) for address, port in workers]
    pieces = [next(writes[number]) for number in order]
    for position, line in noise:
        pieces.insert(position, line)
    found = parsed(*pieces)

    assert set(found.workers) <= set(workers), pieces
    for worker in set(workers) - set(found.workers):
        assert any(
            a.port == worker.port and worker.address in a.candidates for a in found.ambiguous
        ), pieces
    return found


def test_every_interleaving_of_two_workers():
    for addresses in itertools.product(["10.0.0.1", "10.0.0.11", "172.1.1.100"], repeat=2):
        workers = [AnnouncedWorker(addresses[0], 9275), AnnouncedWorker(addresses[1], 10001)]
        for places in itertools.combinations(range(8), 4):
            found = check(workers, [int(step in places) for step in range(8)])
            assert places not in ((0, 1, 2, 3), (4, 5, 6, 7)) or (
                len(found.workers),
                found.garbled_count,
            ) == (2, 0)


def test_any_interleaving_of_many_with_other_output_invents_nobody():
    rng, recovered = random.Random(7), 0
    lines = ["srun: job 4410 queued\n", "see 10.9.9.9 and ticket 1700#3\n", "3 packages\n", "\n"]
    for _ in range(3000):
        hosts = [
            f"{rng.choice([10, 127, 172])}.0.{rng.randint(0, 255)}.{rng.randint(1, 254)}"
            for _ in range(rng.randint(1, 3))
        ]
        workers = [
            AnnouncedWorker(rng.choice(hosts), port)
            for port in rng.sample(range(9000, 10100), rng.randint(1, 8))
        ]
        order = rng.sample([*range(len(workers))] * 4, 4 * len(workers))
        noise = [
            (rng.randint(0, len(order)), rng.choice(lines)) for _ in range(rng.choice([0, 0, 2]))
        ]
        recovered += len(check(workers, order, noise).workers)
    assert recovered > 3000


def test_the_command(netdiag):
    done = netdiag("hosts", "--announcements", "-", "--json", input=CASES[2]["stream"])
    report = json.loads(done.stdout)

    assert (done.returncode, report["findings"][0]["id"]) == (1, "announcements-interleaved")
    assert report["workers"][0] == {"address": "127.0.5.2", "port": 9807}
    assert report["ambiguous"][0] == {"port": 9819, "candidates": ["127.0.5.1", "127.0.5.2"]}
    assert netdiag("hosts", "--announcements", "-", input="nothing\n").returncode == 3
