"""What `explain` makes of the details of a log, and of all ranks' logs side by side."""

import itertools
import json
import re
import sys

import pytest

from netdiag.commands.logs.clue_reader import all_clues
from netdiag.commands.logs.diagnosis import find_cause
from netdiag.commands.logs.files import read_logs
from netdiag.commands.logs.reader import LogReader
from netdiag.commands.logs.sieve import unknown_warnings
from netdiag.commands.logs.signatures import signatures_by_trigger
from netdiag.commands.logs.triggers import Triggers
from netdiag.report.logs import cause_text
from tests.commands.logs.test_logs import CASES, CLOSED, SIGNATURES, TIMEOUT, cause_of
from tests.jobs.kinds import output_of, start
from tests.lab.needs import need_module
from tests.lab.network import ROOT, until
from tests.nccl.cluster import add_dead_end, gpu_nodes, nccl_outcome, plain_nccl, use_version
from tests.nccl.test_preflight import ONLY_CONNECTS
from tests.rdma.trees import device, install_for_nccl


def said(cause):
    return " ".join(row.text for row in cause_text(cause))


@pytest.mark.parametrize("clue", all_clues(), ids=lambda clue: clue.name)
def test_every_clue_knows_its_example(clue):
    reader = LogReader()
    reader.feed(f"start\n{clue.example}\n".encode())
    assert (clue.name, 2) in [(note.name, note.line_number) for note in reader.finish().notes]


def test_the_sieve_drops_only_warnings_that_no_signature_knows():
    known = [f"WARNING: {signature.example}".encode() for signature in SIGNATURES]
    unknown = [b"WARNING: failed to load a sample", b"[rank3]: INFO could not read rank 3"]
    errors = [b"Error: see the WARNING above", b"n1:7:7 [0] NCCL WARN something is odd"]
    assert unknown_warnings([*known, *unknown, *errors]) == set(unknown)


def timed_out(rank, number=9, operation="ALLREDUCE", size=4, member=None, group=0):
    who = f"Rank {rank if member is None else member}"
    return [
        f"[rank{rank}]:[E ProcessGroupNCCL.cpp:1] [{who}] Watchdog caught collective operation "
        f"timeout: WorkNCCL(SeqNum={number}, OpType={operation}, NumelIn={size}, NumelOut={size})",
        *idle(rank, number, number - 1, member, group),
    ]


def idle(rank, begun, completed, member=None, group=0):
    return [
        f"[rank{rank}]:[E ProcessGroupNCCL.cpp:2] [PG ID {group} PG GUID {group}(undefined) Rank "
        f"{rank if member is None else member}] Last enqueued NCCL work: {begun}, last completed "
        f"NCCL work: {completed}."
    ]


def ranks(numbers, **call):
    return [line for rank in numbers for line in timed_out(rank, **call)]


def completion(host, peer, status, more=""):
    return (
        f"{host}:1:1 [0] NCCL WARN NET/IB: Got completion from peer {peer}<4000> with "
        f"status={status} opcode=1 len=0 vendor err 129 (Recv){more}"
    )


def info(host, text):
    return f"{host}:1:1 [0] NCCL INFO {text}"


def steps(count):
    return [f"step {number} loss 2.3" for number in range(count)]


def event(host, text):
    return f"{host}:1:1 [0] NCCL WARN NET/IB : mlx5_3:1 Got non-fatal async event: {text}"


ADDRESSES = [info(f"n{n}", f"Bootstrap: Using ib0:10.0.0.{n}<0>") for n in (1, 2, 3)]
WAITS, RDMA, OWN = "collective-timeout", "rdma-failure", "not-network"
KILLED = "E0102 06:10:00 api.py:1002] failed (exitcode: -9) local_rank: 1 (pid: 8546)"
REQUEUE = (
    "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2027-01-02T06:00:00 DUE TO JOB REQUEUE ***"
)
STUCK = "error: the job's data is sent again and again [data-unacknowledged]"
RECOVERED = "netdiag: The job has recovered, after it was stuck for 40 s."
LINK = "netdiag watch: At 05:46:02 UTC, {} on n2, which the job uses, {}."
WAITS_FOR_EIGHT = "Initializing distributed: GLOBAL_RANK: 0, MEMBER: 1/8"
NO_NAME = "Failed to resolve 'hub.example' ([Errno -3] Temporary failure in name resolution)"
STORE_GONE = (
    '[W102 18:00:01.1 ProcessGroupNCCL.cpp:1662] Failed to check the "should dump" flag on '
    "TCPStore, with error: Connection reset by peer"
)
# Each row has the lines, the kind of cause, and words of the report.
STORIES = {
    "a download is tried again": (
        [f"'({NO_NAME})' thrown while requesting HEAD https://hub.example/x", KILLED],
        OWN,
        "SIGKILL",
    ),
    "the job goes on after an error": (
        [f"ERROR {NO_NAME}", *steps(200), TIMEOUT],
        "peer-unreachable",
        "",
    ),
    "the job long goes on after an exception": (
        ["socket.gaierror: [Errno -2] Name or service not known", *steps(2000), KILLED],
        OWN,
        "SIGKILL",
    ),
    "buffered output follows the exception": (
        ["socket.gaierror: [Errno -2] Name or service not known", *steps(300), KILLED],
        "name-unresolved",
        "",
    ),
    "the store goes away after the work is done": (
        ["Training complete.", STORE_GONE, "Exception raised from recvBytes at Utils.hpp:6"],
        "none",
        "recognises.$",
    ),
    "the store goes away after one step is done": (["Done loading.", STORE_GONE], "peer-died", ""),
    "torchrun succeeds after a restart": (
        [
            KILLED,
            "I0102 06:10:01 api.py:1] Worker group FAILED. 2/3 left; will restart worker group",
            "I0102 07:10:01 api.py:1] [default] worker group successfully finished. Waiting 300 s",
        ],
        "none",
        "recognises.$",
    ),
    "torch quotes NCCL's warning on a line of its own": (
        [
            "ncclInvalidUsage: This usually reflects invalid usage of NCCL library.",
            "Last error:",
            "Duplicate GPU detected : rank 2 and rank 3 both on CUDA device 1000",
        ],
        "settings-mismatch",
        "two ranks claim the same GPU",
    ),
    "Lightning still waits": ([WAITS_FOR_EIGHT], "peer-missing", "with srun"),
    "Lightning has waited": ([WAITS_FOR_EIGHT, "All processes registered."], "none", "recognises"),
    "an old NCCL warns that it has no RDMA": (
        ["n1:1:1 [0] misc/ibvwrap.cc:63 NCCL WARN Failed to open libibverbs.so[.1]"],
        "none",
        "recognises.$",
    ),
    "one of a thousand ranks is late": (
        [*ranks(n for n in range(1000) if n != 517), *idle(517, 8, 8)],
        OWN,
        "rank 517 never began",
    ),
    "one has another size": (
        [*ranks([0, 1]), *timed_out(2, size=5)],
        OWN,
        "rank 2 called allreduce of 5",
    ),
    "sizes may differ in an all-to-all": (
        [*ranks([0, 1], operation="ALLTOALL"), *timed_out(2, operation="ALLTOALL", size=5)],
        WAITS,
        "none finished",
    ),
    "two groups are in different collectives": (
        [
            *(line for n in (0, 1) for line in timed_out(n, group=1)),
            *(
                line
                for n in (2, 3)
                for line in timed_out(n, operation="BROADCAST", member=n - 2, group=2)
            ),
        ],
        WAITS,
        "does not show whether",
    ),
    "a rank that is behind waits in another group": (
        [*ranks([0, 1]), *idle(2, 8, 8), *timed_out(2, 70, member=0, group=3)],
        WAITS,
        "does not show whether",
    ),
    "a send waits for its receive": (
        [*timed_out(0, operation="SEND"), *timed_out(1, operation="RECV")],
        WAITS,
        "does not show whether",
    ),
    "one rank is a collective behind": (
        [*ranks([0, 1, 3]), *timed_out(2, 8)],
        WAITS,
        "rank 2 timed out in collective 8",
    ),
    "one rank is silent": (ranks([0, 1, 3]), WAITS, "and rank 2 did not"),
    "only the second node's log": (ranks(range(8, 16)), WAITS, "does not show whether"),
    "the first collective": (ranks([0, 1], number=1), WAITS, "NCCL_P2P_DISABLE=1"),
    "an error outweighs the counts": (
        [*ranks([0, 1]), *idle(2, 8, 8), "CUDA out of memory error"],
        OWN,
        "out of memory",
    ),
    "a flush comes first": (
        [completion("n1", "10.0.0.2", 5), completion("n2", "10.0.0.1", "IBV_WC_LOC_PROT_ERR(4)")],
        RDMA,
        "card of n2",
    ),
    "only flushes": ([completion("n1", "10.0.0.2", 5)], RDMA, "logs of all nodes"),
    "all failures share a host": (
        [
            *ADDRESSES,
            completion("n1", "10.0.0.2", 12, " hca mlx5_0"),
            completion("n2", "10.0.0.3", 12, " hca mlx5_4"),
            completion("n3", "10.0.0.2", 12),
        ],
        RDMA,
        "involve mlx5_4 on n2",
    ),
    "InfiniBand has no GID to set": (
        [info("n1", "NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB"), completion("n1", "10.0.0.2", 12)],
        RDMA,
        "no path: keep NCCL_IB_HCA",
    ),
    "a flap that the job got over": (
        [event("n2", "port error(10)"), event("n2", "port active(9)"), *ranks([0, 1, 3])],
        WAITS,
        "rank 2 did not",
    ),
    "a port that stays down": (
        [event("n2", "port error(10)"), *ranks([0, 1])],
        RDMA,
        "mlx5_3:1 on n2 went down",
    ),
    "a flap in a job that runs": ([event("n2", "port error(10)"), "step 7"], "none", "no failure"),
    "two jobs with their own versions": (
        [
            *(info(f"n{n}", f"NCCL version 2.2{n}.5+cuda12") for n in (1, 2)),
            info("n1", "comm 0x1 rank 0 nranks 2 busId 6 - Init COMPLETE"),
            CLOSED,
        ],
        "peer-died",
        "went away",
    ),
    "interfaces differ": (
        [
            ADDRESSES[0],
            info("n2", "Bootstrap: Using eth0:10.9.0.2<0>"),
            "n1:1:1 [0] NCCL WARN Connect to 10.9.0.2<4> failed",
        ],
        "peer-unreachable",
        "ib0 on n1, and eth0 on n2",
    ),
    "a harmless plugin": (
        [info("n1", "ncclOsDlopen(libnccl-env.so) failed: libnccl-env.so: cannot open"), "x"],
        "none",
        "recognises.$",
    ),
    "the store's host dials itself": (
        [f"m1: {TIMEOUT.replace('(m,', '(m1.site,')}"],
        "peer-unreachable",
        "nobody has started one",
    ),
    "another host dials it": (
        [f"m2: {TIMEOUT.replace('(m,', '(m1,')}"],
        "peer-unreachable",
        "no firewall blocks",
    ),
    "run ids in torchrun's settings": (
        ["0:   run_id     : a1", "1:   run_id     : b2", "0: RendezvousTimeoutError"],
        "settings-mismatch",
        "--rdzv-id",
    ),
    "equal run ids": (
        ["0:   run_id : a1", "1:   run_id : a1", "0: RendezvousTimeoutError"],
        "peer-missing",
        "too few",
    ),
    "a deadline of another service": (
        ["Error: DEADLINE_EXCEEDED: Deadline Exceeded", "", "RPC: /storage.Objects/Get"],
        "none",
        "first error",
    ),
    "an outage has healed": ([STUCK, RECOVERED, "step 9", KILLED], OWN, "SIGKILL"),
    "and has come back": ([STUCK, RECOVERED, STUCK], "peer-unreachable", ":3: error"),
    "only another task has recovered": (
        [f"0: {STUCK}", f"1: {RECOVERED}"],
        "peer-unreachable",
        "sent again",
    ),
    "the job ran in spite of preflight": (
        [
            "preflight failed: x. The job starts anyway.",
            "error: x [node-unreachable]",
            "step 1",
            KILLED,
        ],
        OWN,
        "SIGKILL",
    ),
    "a requeued job": ([TIMEOUT, REQUEUE, CLOSED, "step 1", KILLED], OWN, "SIGKILL"),
    "only the times show the next attempt": ([TIMEOUT, REQUEUE, CLOSED, KILLED], OWN, "SIGKILL"),
    "the next attempt fails at once": (
        ["gaierror: x", REQUEUE, TIMEOUT],
        "peer-unreachable",
        ":3: ",
    ),
    "the next attempt has not begun": ([TIMEOUT, REQUEUE, CLOSED], "peer-unreachable", ":1: "),
    "the next attempt runs": ([TIMEOUT, REQUEUE, CLOSED, *["loading"] * 600], "none", "no failure"),
    "the watcher saw a link go down": (
        [LINK.format("eth0", "has gone down"), *ranks([0, 1])],
        "peer-unreachable",
        "eth0 on n2 went down",
    ),
    "and come back": (
        [LINK.format("eth0", "has gone down"), LINK.format("eth0", "is up again"), CLOSED],
        "peer-died",
        "went away",
    ),
    "RDMA does not get over that": (
        [LINK.format("mlx5_0:1", "is up again"), completion("n1", "10.0.0.2", 12)],
        RDMA,
        "mlx5_0:1 on n2 went down",
    ),
}


@pytest.mark.parametrize(("lines", "kind", "words"), STORIES.values(), ids=STORIES)
def test_what_the_details_show(lines, kind, words):
    for piece in (1 << 20, 4099):
        cause = cause_of("\n".join(lines), piece)
        assert (cause.kind.id, bool(re.search(words, said(cause)))) == (kind, True), said(cause)


OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory."
UNANSWERED = completion("n1", "10.0.0.3", 12)


@pytest.mark.parametrize(
    ("files", "kind", "left_out"),
    [
        ({"n1.log": UNANSWERED, "n3.log": OUT_OF_MEMORY}, OWN, ()),
        ({"n1.log": UNANSWERED, "n3.log": "KeyError: 'label'"}, OWN, ()),
        ({"n1.log": f"{UNANSWERED}\n{KILLED}"}, RDMA, ()),
        ({"n1.log": f"2027-01-02 06:00:00 {UNANSWERED}", "n3.log": KILLED}, RDMA, ()),
        ({"a.err": f"{OUT_OF_MEMORY}\n{REQUEUE}", "a.out": "Training complete."}, "none", ()),
        ({"a.err": f"{OUT_OF_MEMORY}\n{REQUEUE}", "a.out": "step 1"}, OWN, ()),
        ({"a.out": f"E0101 23:00:00 {OUT_OF_MEMORY}", "b.out": KILLED}, OWN, ()),
        ({"a.out": KILLED, "b.out": f"E0109 06:00:00 {TIMEOUT}"}, "peer-unreachable", ("a.out",)),
        ({"a.out": KILLED, "b.out": f"E1229 06:00:00 {TIMEOUT}"}, OWN, ("b.out",)),
        ({"slurm-9.out": KILLED, "slurm-10.out": TIMEOUT}, "peer-unreachable", ("slurm-9.out",)),
        ({"slurm-9.out": KILLED, "slurm-10.out": "step 1"}, OWN, ("slurm-10.out",)),
        ({"slurm-9_0.out": OUT_OF_MEMORY, "slurm-9_1.out": KILLED}, OWN, ()),
        ({"n1.log": "step 1", "train.py": OUT_OF_MEMORY, "NOTES.md": TIMEOUT}, "none", ()),
    ],
)
def test_logs_side_by_side(tmp_path, monkeypatch, files, kind, left_out):
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    cause = find_cause(read_logs(["."], lambda _: None).logs)
    assert (cause.kind.id, cause.earlier_logs) == (kind, tuple(f"./{name}" for name in left_out))
    assert all(name in said(cause) for name in left_out)


def test_another_files_earlier_attempt_is_told_by_its_times(tmp_path):
    (tmp_path / "job.out").write_text(f"{REQUEUE}\nstep 1\n{KILLED}\n")
    (tmp_path / "n2.log").write_text(f"E0102 05:59:00 {TIMEOUT}\n")
    assert find_cause(read_logs([str(tmp_path)], lambda _: None).logs).kind.id == OWN


@pytest.mark.parametrize(
    ("folder", "kind", "hosts", "blamed"),
    [("healthy", "none", [], []), ("late", OWN, ["n3"], [2]), ("other", WAITS, [], [1])],
)
def test_the_logs_of_torch_on_a_real_gpu(netdiag, folder, kind, hosts, blamed):
    """In `other`, rank 1 has called a broadcast in place of the all-reduce."""
    report = json.loads(netdiag("explain", "--json", ROOT / "fixtures/logs/gpu" / folder).stdout)
    cause = report["cause"]

    assert (cause["kind"], cause["hosts"], cause["ranks"]) == (kind, hosts, blamed)
    assert {finding["severity"] for finding in report["findings"]} <= {"info"}


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("slow-job-lacks-libibverbs", "nccl-falls-back-to-sockets"),
        ("slow-job-one-node-without-gpudirect", "gpudirect-missing"),
    ],
)
def test_a_slow_job_gets_a_warning(netdiag, name, finding):
    log = "\n".join(next(case["log"] for case in CASES if case["name"] == name))
    done = netdiag("explain", "--json", "-", input=log)
    found = [(one["id"], one["severity"]) for one in json.loads(done.stdout)["findings"]]
    assert (found, done.returncode) == ([(finding, "warning")], 0)


WITH_A_BRIDGE = "NET/Socket : Using [0]eth0:10.0.0.1<0> [1]br-0123456789ab:172.19.0.1<0>"
STARTED = "comm 0x15 rank 0 nranks 2 cudaDev 0 busId 60 - Init COMPLETE"
ONLY_SOCKETS = ["NET/IB : No device found.", "NET/Socket : Using [0]eth0:10.0.0.1<0>"]


@pytest.mark.parametrize(
    ("lines", "ids"),
    [
        ([WITH_A_BRIDGE], ["nccl-lists-overlay"]),
        ([WITH_A_BRIDGE, STARTED], []),
        (["NET/Socket : Using [0]flannel.1:10.244.1.0<0>"], []),
        (["NCCL_IB_HCA set to mlx5", *ONLY_SOCKETS], ["nccl-falls-back-to-sockets"]),
        (["NCCL_IB_HCA set to mlx5", *ONLY_SOCKETS, STARTED], []),
        (ONLY_SOCKETS, []),
    ],
)
def test_a_log_that_ends_while_nccl_sets_up(netdiag, lines, ids):
    done = netdiag("explain", "--json", "-", input="\n".join(info("n1", line) for line in lines))
    found = [(one["id"], one["severity"]) for one in json.loads(done.stdout)["findings"]]
    assert found == [(id, "info") for id in ids]


def with_an_overlay(nodes):
    for node in nodes:
        add_dead_end(node, "flannel.1", f"10.244.0.{node.name[1]}/24")


def with_one_port_down(nodes):
    install_for_nccl(nodes[0], device("mlx5_0"))
    install_for_nccl(nodes[1], device("mlx5_0", state="1: DOWN"))
    return ONLY_CONNECTS


def on_loopback(nodes):
    return {"NCCL_SOCKET_IFNAME": "lo", "NCCL_SOCKET_RETRY_CNT": 34}


REAL_FAULTS = {
    "healthy": (lambda nodes: None, "none", "recognises. (?!The first)"),
    "an overlay": (with_an_overlay, "peer-unreachable", "flannel.1.*NCCL_SOCKET_IFNAME==eth0"),
    "one port is down": (with_one_port_down, "settings-mismatch", "n2 uses sockets because"),
    "two versions": (
        lambda nodes: use_version(nodes[1], "old"),
        "settings-mismatch",
        "2.27.7 on n2",
    ),
    "loopback": (on_loopback, "loopback-announced", "127.0.0.1"),
}


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "version"),
    [*((name, "current") for name in REAL_FAULTS), ("healthy", "old"), ("one port is down", "old")],
)
def test_the_logs_of_real_nccl(lab, name, version):
    change, kind, words = REAL_FAULTS[name]
    nodes = gpu_nodes(lab, 2, version)
    variables = {"COLLECTIVES": 2, "NCCL_SOCKET_RETRY_CNT": 1} | (change(nodes) or {})
    processes = start(plain_nccl(2, NCCL_DEBUG="INFO", **variables), nodes)
    assert (nccl_outcome(processes, 60 if name == "healthy" else 5) == "ran") == (name == "healthy")

    def explained():
        readers = [LogReader(node.name) for node in nodes]
        for reader, process in zip(readers, processes, strict=True):
            reader.feed(output_of(process).encode())
        cause = find_cause([reader.finish() for reader in readers])
        return cause.kind.id == kind and re.search(words, said(cause) + " ")

    until(explained, 30, output_of(processes[1])[-3000:])


@pytest.mark.full
def test_real_jax_times_out_at_its_start(lab):
    need_module("jax")
    (node,) = lab.nodes(1)
    code = "import jax; jax.distributed.initialize('n1:1234', 2, 0, initialization_timeout=3)"
    cause = cause_of(node.run(sys.executable, "-c", code, seconds=120).err)
    assert (cause.kind.id, "num_processes" in said(cause)) == ("peer-missing", True)


def test_no_trigger_is_ruled_out_wherever_it_stands():
    triggers = Triggers(signatures_by_trigger())
    for trigger, before, after in itertools.product(signatures_by_trigger(), range(4), range(4)):
        assert trigger in triggers.possible_in(b"." * before + trigger + b"." * after)
    assert b"watchdog caught" not in triggers.possible_in(b"a dog has caught nothing")
