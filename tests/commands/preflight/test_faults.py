"""The fault table, with real torchrun as the judge."""

import shlex
import signal
import time

import pytest

from tests.commands.preflight.faults import ROWS, Cluster, the_last_node_expects_four
from tests.jobs import JOBS
from tests.jobs.kinds import outcome_of
from tests.lab.needs import need_module
from tests.lab.network import NETDIAG, UNPRIVILEGED
from tests.lab.worlds import world

QUICK = [
    "healthy_with_docker0_and_an_unused_second_nic",
    "own_names_on_127_0_1_1",
    "two_nodes_have_rank_0",
    "one_node_announces_ipv6",
]
# A healthy job needs a third of this on two busy cores.
SECONDS_FOR_A_JOB = 75


def start(cluster, *flags, torchrun="torchrun", env=None, arguments=()):
    processes = []
    for node, own in cluster.flags.items():
        command = [
            *UNPRIVILEGED,
            *NETDIAG,
            "preflight",
            *flags,
            "--",
            torchrun,
            *own.split(),
            JOBS / "torch_worker.py",
            *arguments,
        ]
        script = f"sleep {cluster.delays.get(node, 0)}; exec {shlex.join(map(str, command))}"
        processes.append(
            node.start(
                "sh",
                "-c",
                script,
                env={
                    "PATIENCE": "20",
                    "PET_RDZV_CONF": "read_timeout=25,timeout=30",
                    **(env or {}),
                },
            )
        )
    return processes


def job_succeeds(processes):
    end = time.monotonic() + SECONDS_FOR_A_JOB
    while time.monotonic() < end and not any(process.poll() for process in processes):
        if all(process.returncode == 0 for process in processes):
            return all("result" in process.out for process in processes)
        time.sleep(0.2)
    return False


def check_verdict(name, processes):
    row = ROWS[name]
    texts = [process.finished(SECONDS_FOR_A_JOB).err for process in processes]
    shown = "\n---\n".join(texts)
    for text in texts:
        lines = [line for line in text.split("\n") if line.startswith(("error: ", "warning: "))]
        assert {
            line.rpartition("[")[2][:-1]: line.partition(":")[0] for line in lines
        } == row.alarms, shown
        assert len(lines) == len(row.alarms), shown
        assert row.words in text, shown
    assert {process.returncode for process in processes} == {int("error" in row.alarms.values())}, (
        shown
    )


def patience(name):
    return [
        "--timeout",
        12 if name in ("a_node_never_comes", "nobody_has_rank_0", "the_port_is_taken") else 60,
    ]


@pytest.mark.parametrize("name", QUICK)
def test_verdicts(lab, tmp_path, name):
    """With a stand-in that has torchrun's name, and only shows that it was started."""
    (stand_in := tmp_path / "torchrun").write_text("#!/bin/sh\necho started\n")
    stand_in.chmod(0o755)
    ROWS[name].change(cluster := Cluster(lab))
    processes = start(cluster, "--torch-version=2.13", "--for=gloo", torchrun=stand_in)

    check_verdict(name, processes)
    assert {process.out for process in processes} == {"" if ROWS[name].alarms else "started\n"}
    if not ROWS[name].alarms:
        assert processes[0].err == "preflight passed: 3 nodes met, 6 of 6 pairs tested.\n"


@pytest.mark.full
@pytest.mark.parametrize("name", ROWS)
def test_torchrun_agrees(lab, name):
    need_module("torch")
    row, cluster = ROWS[name], Cluster(lab)
    row.change(cluster)
    processes = start(cluster, *patience(name))
    check_verdict(name, processes)
    if "error" not in row.alarms.values():
        assert job_succeeds(processes)
        return

    if row.is_fixable:
        fixed = start(cluster, "--fix")
        assert job_succeeds(fixed), [process.err for process in fixed]
        assert any("--fix set" in process.err for process in fixed)
    assert outcome_of(start(cluster, env={"NETDIAG_SKIP": "1"})) != "ran"


@pytest.mark.full
def test_static_torchrun_goes_by_the_size_on_rank_0_until_its_exit_barrier(lab, tmp_path):
    """The last node to finish opens that barrier, but only if the count equals its own size."""
    need_module("torch")
    the_last_node_expects_four(cluster := Cluster(lab))
    gate = tmp_path / "gate"
    processes = start(cluster, "--timeout=60", env={"LOGLEVEL": "INFO"}, arguments=[gate])
    for process in processes:
        process.wait_for("running 3", SECONDS_FOR_A_JOB)
        assert process.err.startswith("preflight passed with 1 warning"), process.err
        assert "[job-size-differs]" in process.err
        assert "may wait five minutes" in process.err

    *others, last = processes
    last.send_signal(signal.SIGSTOP)
    gate.touch()
    for process in others:
        process.wait_for("Waiting 300 seconds for other agents")
    time.sleep(2)  # torchrun writes that line just before it enters the barrier.
    last.send_signal(signal.SIGCONT)

    for process in processes:
        process.wait_for("result 3")
    assert outcome_of(processes) == "hung"


@pytest.mark.full
def test_waiting_cures_a_volcano_record_that_comes_late(lab):
    need_module("torch")
    spec, records = world("volcano-record-absent"), {}
    pods = []
    for index in (0, 1):
        name, address = f"sh-db2kkt73p534vd-sh-0-{index}", f"192.168.15.{246 + index}"
        fqdn = f"{name}.sh-db2kkt73p534vd.default.svc.cluster.local"
        files = {
            "hosts": ["127.0.0.1 localhost", f"{address} {fqdn} {name}"],
            "resolv.conf": spec["resolv.conf"],
        }
        pods.append(
            lab.host(name, {"eth0": [f"{address}/24"]}, gateway=spec["gateway"], files=files)
        )
        records[fqdn] = [address]
    dns = lab.name_servers(spec["name_servers"], {})
    flags = [
        "--nnodes=2",
        "--rdzv_backend=c10d",
        "--rdzv_endpoint=sh-db2kkt73p534vd-sh-0-0.sh-db2kkt73p534vd",
    ]

    def launch(*own):
        return [
            pod.start(
                *NETDIAG, "preflight", *own, "--", "torchrun", *flags, JOBS / "torch_worker.py"
            )
            for pod in pods
        ]

    never = [process.finished() for process in launch("--timeout=6")]
    assert "[own-name-not-in-dns]" in never[0].err
    assert "[name-unresolved]" in never[1].err

    processes = [process.wait_for("does not resolve") for process in launch("--fix")]
    dns.publish(records)
    assert job_succeeds(processes), [process.err for process in processes]
