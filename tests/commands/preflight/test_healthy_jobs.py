"""Preflight stops no job that would have run. In each test, the real job then does run."""

import json
import shlex
import sys
import time

import pytest

from tests.commands.preflight.faults import C10D
from tests.jobs import JOBS
from tests.lab.needs import need_module, need_program
from tests.lab.network import LOCALHOST, NETDIAG, until
from tests.lab.routed import firewall, listen, seeded_loss
from tests.lab.services import start_slurm, start_sshd, wait_for_port

pytestmark = pytest.mark.full
PREFLIGHT, WORKER = [*NETDIAG, "preflight"], JOBS / "torch_worker.py"
PASSED, NOT_CHECKED = "preflight passed", "preflight has not checked"
SYN_TO_A_PEER = "tcp flags syn / syn,ack tcp dport != 29400"
ECHO = ["--", "echo", "started"]


@pytest.fixture(autouse=True)
def _frameworks():
    need_module("torch")


def torchrun(node, flags=C10D, *, prefix=(*PREFLIGHT, "--"), **options):
    return node.start(*prefix, "torchrun", *flags.split(), WORKER, **options)


def static(rank, size=2):
    return f"--nnodes={size} --master-addr=n1 --master-port=29400 --node-rank={rank}"


def answer_of(process):
    return next(line for line in process.err.split("\n") if line.startswith("preflight "))


def assert_it_runs(processes, answer=PASSED, size=None):
    for process in processes:
        assert f"result {size or len(processes)}" in process.succeeded(150).out
        assert answer_of(process).startswith(answer), process.err


def await_a_drop(node):
    until(lambda: "packets 0" not in node.sh("nft list ruleset"), what="a dropped packet")


def open_up(*nodes):
    for node in nodes:
        node.sh("nft flush ruleset")


@pytest.mark.parametrize(("seconds", "answer"), [(3, PASSED), (25, (PASSED, NOT_CHECKED))])
def test_a_node_that_is_cut_off_from_the_verdict(lab, seconds, answer):
    nodes = _, _, n3 = lab.nodes(3)
    firewall(nodes[1], "output", f"{SYN_TO_A_PEER} counter drop")  # holds the verdict back
    processes = [torchrun(node) for node in nodes]
    await_a_drop(nodes[1])
    time.sleep(1)
    firewall(n3, "input", "tcp sport 29400 drop")
    open_up(nodes[1])
    time.sleep(seconds)
    open_up(n3)
    assert_it_runs(processes, answer)


@pytest.mark.parametrize("action", ["drop", "reject"])
def test_syns_that_are_lost_for_some_seconds(lab, action):
    nodes = lab.nodes(3)
    firewall(nodes[1], "input", f"{SYN_TO_A_PEER} counter {action}")
    processes = [torchrun(node) for node in nodes]
    await_a_drop(nodes[1])
    time.sleep(6)
    open_up(nodes[1])
    assert_it_runs(processes)


def test_a_quarter_of_the_dns_queries_are_dropped(lab):
    nodes = lab.nodes(3)
    records = {f"n{n}.test": [f"10.0.0.{n}"] for n in (1, 2, 3)}
    lab.name_servers({"10.0.0.53": "answers"}, records)
    for node in nodes:
        node.write("hosts", LOCALHOST)
        node.write("resolv.conf", ["nameserver 10.0.0.53", "search test", "options timeout:1"])
        firewall(node, "input", "udp sport 53 numgen inc mod 4 == 0 drop")
    assert_it_runs([torchrun(node) for node in nodes])


def test_a_name_server_that_never_answers_is_not_taken_for_no_such_name(lab, tmp_path):
    nodes = lab.nodes(2)
    lab.name_servers({"10.0.0.53": "silent"}, {})
    nodes[1].write("hosts", [*LOCALHOST, "10.0.0.2 n2"])
    nodes[1].write("resolv.conf", ["nameserver 10.0.0.53", "options timeout:1 attempts:1"])
    (stand_in := tmp_path / "torchrun").write_text("#!/bin/sh\necho started\n")
    stand_in.chmod(0o755)
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=10.0.0.1", "t.py"]
    for process in [node.start(*PREFLIGHT, "--", stand_in, *flags) for node in nodes]:
        assert process.succeeded(120).out == "started\n"
        assert "the lookup of n1 on n2 did not run" in answer_of(process)


@pytest.mark.parametrize("trouble", ["10% loss", "64 kbit/s"])
def test_a_bad_link_is_no_black_hole(lab, trouble):
    nodes = lab.nodes(3)
    if trouble == "10% loss":
        for node in nodes:
            firewall(node, "input", f"iifname eth0 {seeded_loss(10, node.name)}")
    else:
        nodes[1].sh("tc qdisc add dev eth0 root tbf rate 64kbit burst 4k latency 400ms")
    # The result is the proof, and not the exit. If the last packets of torchrun's store are lost as
    # it closes, another node waits for five minutes in torchrun's own exit barrier.
    for process in [torchrun(node, env={"NUMBERS": "2000"}) for node in nodes]:
        process.wait_for("result 3", 150)
        assert answer_of(process).startswith(PASSED), process.err


ELASTIC = C10D.replace("=3", "=2:3") + " --rdzv-conf=last_call_timeout=8"


def test_an_elastic_node_that_arrives_during_the_dials(lab):
    n1, n2, n3 = lab.nodes(3)
    firewall(n2, "input", f"{SYN_TO_A_PEER} counter drop")
    processes = [torchrun(node, ELASTIC) for node in (n1, n2)]
    await_a_drop(n2)
    processes.append(torchrun(n3, ELASTIC))
    until(lambda: n3.sh("ss -Htn state established dport = 29400"), what="n3's arrival")
    time.sleep(1)
    open_up(n2)
    assert_it_runs(processes, "preflight passed: 3 nodes met")


@pytest.mark.parametrize(
    ("flags", "is_restarted"), [(ELASTIC, False), (ELASTIC, True), (C10D, True)]
)
def test_a_node_that_dies_during_the_dials(lab, flags, is_restarted):
    nodes = _, _, n3 = lab.nodes(3)
    firewall(n3, "input", f"{SYN_TO_A_PEER} counter drop")
    processes = [torchrun(node, flags) for node in nodes]
    await_a_drop(n3)
    processes.pop().kill()
    open_up(n3)
    processes += [torchrun(n3, flags)] if is_restarted else []
    assert_it_runs(processes, (PASSED, NOT_CHECKED))


@pytest.mark.parametrize("backend", ["c10d", "static"])
@pytest.mark.parametrize("bare", [0, 1], ids=["leader", "member"])
def test_one_node_skips_preflight(lab, backend, bare):
    processes = [
        torchrun(
            node,
            static(rank) if backend == "static" else C10D.replace("=3", "=2"),
            env={"NETDIAG_SKIP": str(int(rank == bare))},
        )
        for rank, node in enumerate(lab.nodes(2))
    ]
    assert_it_runs([processes[1 - bare]], NOT_CHECKED, size=2)
    assert ("n1:29400" if bare == 0 else "n2 (10.0.0.2)") in answer_of(processes[1 - bare])


def test_a_plain_python_job_whose_master_skips_preflight(lab):
    env = {"MASTER_ADDR": "n1", "MASTER_PORT": "29400", "WORLD_SIZE": "2"}
    n1, n2 = lab.nodes(2)
    n1.start(sys.executable, WORKER, env=env | {"RANK": "0"})
    member = n2.start(*PREFLIGHT, "--", sys.executable, WORKER, env=env | {"RANK": "1"})
    assert_it_runs([member], NOT_CHECKED, size=2)


LINGERING_TORCHRUN = """#!{python}
import os, sys, time, torch.distributed as dist
from torch.distributed.run import main
stores, create = [], dist.TCPStore.__init__
dist.TCPStore.__init__ = lambda self, *a, **k: (create(self, *a, **k), stores.append(self))[0]
main()
while os.environ["RANK_OF_NODE"] == "0" and not os.path.exists({gate!r}):
    time.sleep(0.05)
"""


@pytest.mark.parametrize("backend", ["c10d", "static"])
def test_two_jobs_in_a_row_with_one_rendezvous_id(lab, tmp_path, backend):
    slow, gate = tmp_path / "torchrun", tmp_path / "gate"
    slow.write_text(LINGERING_TORCHRUN.format(python=sys.executable, gate=str(gate)))
    slow.chmod(0o755)
    processes = []
    for rank, node in enumerate(lab.nodes(2)):
        flags = static(rank) if backend == "static" else C10D.replace("=3", "=2")
        line = shlex.join(map(str, [*PREFLIGHT, "--", slow, *flags.split(), WORKER]))
        processes.append(
            node.start("sh", "-c", f"{line} && {line}", env={"RANK_OF_NODE": str(rank)})
        )
    # The first job's store keeps the port until the second node's next preflight has seen it.
    processes[1].wait_for("a job that has ended", 120)
    gate.touch()
    for process in processes:
        assert process.succeeded(200).out.count("result 2") == process.err.count(PASSED) == 2


def mpirun(ssh, *flags):
    agent = ["--mca", "plm_rsh_agent", " ".join(ssh), "-x", "PATH", "-x", "PYTHONPATH"]
    return [need_program("mpirun"), "--allow-run-as-root", *agent, "--bind-to", "none", *flags]


def test_several_tasks_on_a_host_under_mpirun(lab):
    n1, n2 = lab.nodes(2)
    start = mpirun(start_sshd(n2), "-H", "n1:4,n2:4")
    done = n1.run(*start, *PREFLIGHT, "--hosts", "n1:4,n2:4", *ECHO, seconds=120).succeeded()
    assert done.err.count("passed: 2 nodes met") == done.out.count("started") == 8


def test_mpirun_inside_a_slurm_job(lab):
    start_slurm(nodes := lab.nodes(3))
    start = ["salloc", "-N3", "--ntasks-per-node=2", "mpirun", "--allow-run-as-root"]
    done = nodes[0].run(*start, "--bind-to", "none", *PREFLIGHT, *ECHO, seconds=120).succeeded()
    assert done.err.count("passed: 3 nodes met") == done.out.count("started") == 6


def test_slurm_steps_whose_variables_mislead(lab):
    start_slurm(nodes := lab.nodes(3))
    command = [*PREFLIGHT, "--timeout=30", *ECHO]
    heterogeneous = ["srun", "-w", "n3", *command, ":", "-N2", "-n4", "-w", "n1,n2", *command]
    preserving = ["salloc", "-N3", "srun", "--preserve-env", "-N2", "-n2", *command]
    for step, nodes_met, tasks, reports in ((heterogeneous, 3, 5, 5), (preserving, 2, 2, 1)):
        done = nodes[0].run(*step, seconds=120).succeeded()
        assert done.out == "started\n" * tasks
        assert done.err.count(f"passed: {nodes_met} nodes met") == reports, done.err


def test_a_launcher_that_starts_the_other_nodes_itself(lab):
    n1, n2 = lab.nodes(2)
    start = mpirun(start_sshd(n2), "-H", "n1,n2")
    done = n1.run(*PREFLIGHT, "--hosts", "n1,n2", "--", *start, "hostname").succeeded()
    assert sorted(done.out.split()) == ["n1", "n2"]
    assert answer_of(done) == "preflight passed: 2 nodes met, 2 of 2 pairs tested."


@pytest.mark.parametrize("where", [["--hosts=n1,n2"], ["--nodes=2", "--endpoint=n1"]])
def test_different_commands_at_once_on_the_default_port(lab, where):
    nodes = lab.nodes(2)
    processes = {
        node.start(*PREFLIGHT, *where, "--", "echo", word): word
        for node, words in zip(nodes, ("abc", "cba"), strict=True)
        for word in words
    }
    for process, word in processes.items():
        assert (process.succeeded().out, answer_of(process)) == (
            f"{word}\n",
            "preflight passed: 2 nodes met, 2 of 2 pairs tested.",
        )


@pytest.mark.parametrize("trouble", ["dropped", "taken", "another token"])
def test_trouble_with_netdiags_own_port_or_token(lab, trouble):
    n1, n2 = lab.nodes(2)
    if trouble == "dropped":
        firewall(n1, "input", "iifname eth0 tcp dport 29399 drop")
    elif trouble == "taken":
        listen(n1, 29399)
    else:
        n2.env["NETDIAG_TOKEN"] = "other"
    for process in [n.start(*PREFLIGHT, "--hosts=n1,n2", "--timeout=6", *ECHO) for n in (n1, n2)]:
        assert process.succeeded().out == "started\n"
        assert answer_of(process).startswith(NOT_CHECKED)


def test_a_job_that_joins_a_running_ray_head(lab):
    need_module("ray")
    n1, n2 = lab.nodes(2, env={"RAY_AUTH_MODE": "disabled"})
    small = ["--num-cpus=1", "--object-store-memory=80000000", "--disable-usage-stats"]
    n1.run("ray", "start", "--head", "--include-dashboard=false", *small, seconds=120).succeeded()
    wait_for_port(n2, "n1:6379")
    flags = ["--for=ray", "--endpoint=n1:6379", "--nodes=2"]
    worker = n2.run(*PREFLIGHT, *flags, "--", "ray", "start", "--address=n1:6379", *small)

    assert "only the way to that head was tested" in answer_of(worker.succeeded())
    assert json.loads(n1.run(*PREFLIGHT, *flags, "--json").succeeded().out)["findings"] == []


def test_it_waits_as_long_as_the_job_would(lab):
    n1, n2 = lab.nodes(2)
    flags = C10D.replace("=3", "=2") + " --rdzv-conf=join_timeout=3600"
    first = torchrun(n1, flags).wait_for("s left)")
    assert 3500 < int(first.err.rpartition("(")[2].split()[0]) < 3600
    assert_it_runs([first, torchrun(n2, flags)])
