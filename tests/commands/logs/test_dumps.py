"""`explain` on the dumps of torch's Flight Recorder."""

import gzip
import json
import os
import pickle
import sys

import pytest

from netdiag.checks.hangs.records import compare_records
from netdiag.core.errors import BadInput
from netdiag.integrations.frameworks.flight_recorder import FLIGHT_RECORDER
from tests.jobs import JOBS
from tests.lab.needs import need_module

WORKER = JOBS / "straying_worker.py"
NOW = 1_800_000_000
FRAMES = [
    {"name": "all_reduce", "filename": "/v/site-packages/torch/distributed/c10d.py", "line": 3},
    {"name": "step", "filename": "/src/train.py", "line": 41},
]


def call(number, state="completed", name="all_reduce", size=10, group="0", at=NOW, is_p2p=False):
    return {
        "record_id": number - 1,
        "process_group": (group, "default_pg" if group == "0" else "undefined"),
        "collective_seq_id": number,
        "profiling_name": f"nccl:{name}",
        "time_created_ns": at * 10**9,
        "input_sizes": [[size]],
        "input_dtypes": ["Float"],
        "state": state,
        "retired": state == "completed",
        "is_p2p": is_p2p,
        "frames": FRAMES,
    }


def dump(entries, groups=()):
    config = {
        name: {"name": name, "desc": "undefined", "ranks": str(ranks)} for name, ranks in groups
    }
    return pickle.dumps({"version": "2.10", "pg_config": config, "entries": entries}, 2)


def waits(number, **more):
    return call(number, "scheduled", **more)


DONE = [call(1), call(2)]
PAIRS = [("a", [0, 1]), ("b", [1, 2])]
CASES = {
    "all have finished": ([DONE, DONE], None, []),
    "Gloo has yet to note that all have finished": (
        [[waits(1) | {"profiling_name": "gloo:all_reduce"}]] * 2,
        None,
        [],
    ),
    "Gloo has yet to note the end of the one before": (
        [[waits(n) | {"profiling_name": "gloo:all_reduce"} for n in (1, 2)], [call(1)]],
        "late",
        [1],
    ),
    "one is late": ([[*DONE, waits(3)], DONE, [*DONE, waits(3), waits(4)]], "late", [1]),
    "one has begun nothing": ([[waits(1)], []], "late", [1]),
    "all wait, and one has queued less": (
        [[*DONE, waits(3)], [*DONE, waits(3), waits(4)]],
        "level",
        [],
    ),
    "only one has not finished": ([[*DONE, waits(3)], [call(1), waits(2)]], "level", []),
    "another collective": ([[waits(1)], [waits(1, name="broadcast")], [waits(1)]], "astray", [1]),
    "another size": ([[waits(1)], [waits(1)], [waits(1, size=9)]], "astray", [2]),
    "sizes that may differ": ([[waits(1, name="all_to_all", size=n)] for n in (1, 2)], "level", []),
    "a send is no collective": ([[*DONE, waits(2, name="send", is_p2p=True)], DONE], None, []),
    "a late rank waits in a receive": (
        [[*DONE, waits(3)], [*DONE, waits(2, name="recv", is_p2p=True)]],
        None,
        [],
    ),
    "a batch that only one rank counts": (
        [[call(1), waits(2)], [call(1, name="coalesced"), waits(2)]],
        None,
        [],
    ),
    "one dump is from the attempt before": (
        [[call(899), waits(900)], [call(70, at=NOW - 300)], [call(899), waits(900)]],
        "missing",
        [1],
    ),
    "one left no dump": ([[waits(1)], None, [waits(1)]], "missing", [1]),
    "one dump is an earlier job's": (
        [[*DONE, waits(3)], [call(1, at=NOW - 9999)], [*DONE, waits(3)]],
        "missing",
        [1],
    ),
    "a late rank waits for another": (
        [[waits(1, group="a")], [waits(1, group="b")], []],
        "late",
        [2],
    ),
}


@pytest.mark.parametrize(("entries_by_rank", "state", "ranks"), CASES.values(), ids=CASES)
def test_who_the_dumps_point_to(entries_by_rank, state, ranks):
    records = [
        FLIGHT_RECORDER.read(f"trace_{rank}", dump(entries, [p for p in PAIRS if rank in p[1]]))
        for rank, entries in enumerate(entries_by_rank)
        if entries is not None
    ]
    standing = compare_records(records)

    assert (standing and standing.state) == state
    assert [rank.number for rank in (standing.ranks if standing else ())] == ranks
    assert compare_records(records[::-1]) == standing


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (dump([MakesAFolder()]), "names a Python class"),
        (pickle.dumps({"version": MakesAFolder()}, 5), "names a Python class"),
        (dump(DONE)[:-30], "damaged or cut short"),
        (b"\x80\x02}r\xff\xff\xff\x7f.", "damaged or cut short"),
        (dump([{"process_group": [[]]}]), "not a dump"),
    ],
)
def test_a_dump_that_is_not_plain_data_is_refused(tmp_path, monkeypatch, content, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match=words):
        FLIGHT_RECORDER.read("trace_0", content)
    assert list(tmp_path.iterdir()) == []


TIMEOUT = "[rank{}]: Watchdog caught collective operation timeout: WorkNCCL(SeqNum=3)\n"
OUT_OF_MEMORY = "[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB\n"


@pytest.mark.parametrize(
    ("log", "first_line"),
    [
        (TIMEOUT.format(0), "Cause: not the network: rank 1 never began all-reduce 3"),
        (TIMEOUT.format(1), "Cause: ranks waited in a collective"),
        (OUT_OF_MEMORY + TIMEOUT.format(0), "Cause: not the network: a process ran out of memory"),
    ],
)
def test_dumps_among_the_logs(netdiag, tmp_path, log, first_line):
    (folder := tmp_path / "logs").mkdir()
    (folder / "job.log").write_text(log)
    (folder / "trace_0").write_bytes(dump([*DONE, waits(3)]))
    (folder / "trace_1.pkl.gz").write_bytes(gzip.compress(dump(DONE)))
    (folder / "trace_2").write_bytes(dump([MakesAFolder()]))
    text = netdiag("explain", "logs").stdout

    assert text.startswith(first_line), text
    assert "rank 1 last began all-reduce 2 with 10 values of type Float at /src/train.py:41" in text
    assert "trace_2 names a Python class" in text
    assert not (tmp_path / "made").exists()


@pytest.mark.full
@pytest.mark.parametrize(
    ("how", "words", "marker"),
    [
        ("none", "no failure", None),
        ("late", "rank 1 never began all-reduce 3", "the usual call"),
        (
            "broadcast",
            "rank 1 called broadcast 3, where the other ranks called all-reduce 3",
            "the odd",
        ),
        ("size", "rank 1 called all-reduce 3 with 5 values", "the usual call"),
    ],
)
def test_real_dumps(lab, how, words, marker):
    need_module("torch")
    (node,) = lab.nodes(1)
    (folder := node.folder / "dumps").mkdir()
    meeting = {"MASTER_ADDR": "n1", "MASTER_PORT": "29500", "WORLD_SIZE": "3"}
    workers = [
        node.start(
            sys.executable, WORKER, how, folder / "trace_", env=meeting | {"RANK": str(rank)}
        )
        for rank in range(3)
    ]
    for worker in workers:
        worker.finished(120)
    cause = json.loads(node.netdiag("explain", "--json", folder).out)["cause"]

    assert words in node.netdiag("explain", folder).out.splitlines()[0]
    assert (cause["kind"], cause["ranks"]) == (("not-network", [1]) if marker else ("none", []))
    if marker:
        lines = WORKER.read_text().splitlines()
        (number,) = [n for n, line in enumerate(lines, 1) if marker in line]
        assert cause["recorded"][-1].endswith(f"{WORKER}:{number}")
