"""`--job` on a real Slurm, asked from a login node without ssh, as an ordinary user."""

import re

import psutil
import pytest

from tests.commands.hangs.looking import answer, assert_healthy, says
from tests.lab.needs import need_module
from tests.lab.network import Report, until
from tests.lab.routed import firewall
from tests.lab.slurm_users import BOB, JOBS, SlurmCluster, nccl_step

pytestmark = pytest.mark.full
NOT_THE_NETWORK = "The network between the job's nodes is not the cause."
UNRESOLVED = "import socket; socket.create_connection(('n9', 29500))"


@pytest.fixture(autouse=True)
def _frameworks():
    need_module("torch"), need_module("nvidia")


def hold_up(cluster, folder):
    (cluster.home / folder / "step").write_text("sleep")


def state_of(report):
    return report["job"]["state"], report["cause"]["kind"], report.exit_code


def test_a_job_that_is_not_running_gets_the_schedulers_reason(lab):
    cluster = SlurmCluster(lab, 2)
    running = cluster.submit("-N2 --exclusive -J bert", nccl_step(29500))
    queued = cluster.submit("-N2", "true")
    held = cluster.submit("--hold", "true")
    array = cluster.submit("--array=0-3", "true")
    cluster.wait_for_log(f"slurm-{running}.out", "running", 2)

    report = until(lambda: says("(Resources)")(r := cluster.why(queued)) and r)
    assert report["answer"] == (
        f"Slurm job {queued} has not started: it waits for free nodes (Resources). "
        f"{NOT_THE_NETWORK}"
    )
    assert (state_of(report), report.severities) == (
        ("queued", "not-network", 0),
        {"job-not-running": "info"},
    )
    assert state_of(report := cluster.why(held)) == ("held", "not-network", 0)
    assert "its user holds it" in report["answer"]
    assert cluster.why(array)["answer"].startswith(f"Slurm job {array}_[0-3] has not started")
    assert "no hosts to check" in cluster.run("netdiag", "fleet", "--job", queued).err
    assert cluster.report("explain", "--job", queued).exit_code == 3

    assert_healthy(cluster.why("bert"))
    cluster.login.sh(f"scontrol suspend {running}")
    cluster.wait_for_state(running, "SUSPENDED")
    assert state_of(report := cluster.why(running)) == ("suspended", "not-network", 0)
    assert "kill" not in report["findings"][0]["fix"]
    on_a_node = answer(lambda: cluster.report("why", on=cluster.nodes[1]), says("is stopped"))
    assert on_a_node["findings"][0]["fix"].endswith(f"netdiag why --job {running}")


def test_an_exclusive_job_is_joined_and_only_by_its_own_user(lab):
    cluster = SlurmCluster(lab, 3)
    job = cluster.submit("-N3 --exclusive --gpus=6 --ntasks-per-node=1", nccl_step(29500))
    cluster.wait_for_log(f"slurm-{job}.out", "running", 3)

    assert_healthy(report := cluster.why(job, env={"SLURM_JOB_ID": "999", "SLURM_NTASKS": "9"}))
    assert [(one["node"], one["id"]) for one in report["jobs"]] == [
        (f"n{n}", job) for n in (1, 2, 3)
    ]
    fleet = cluster.report("fleet", "--job", job)
    assert [node["verdict"] for node in fleet["nodes"]] == ["good"] * 3

    hold_up(cluster, "2")
    report = answer(lambda: cluster.why(job), says("rank 2 on n3 is late"))
    assert (report["cause"]["kind"], report["cause"]["hosts"]) == ("not-network", ["n3"])
    first, *rest = cluster.run("netdiag", "why", "--job", job).out.splitlines()
    assert first.startswith("rank 2 on n3 is late")
    assert not re.search("rank 2 on n3 is late|netdiag why", "\n".join(rest))
    prefix, pid = re.search("#   (srun .*) py-spy dump --pid ([0-9]+)", "\n".join(rest)).groups()
    seen = cluster.run(*prefix.split(), "sh", "-c", f"hostname; cat /proc/{pid}/cmdline")
    assert re.match("n3\n.*nccl_worker", seen.succeeded().out)

    report = cluster.why(job, user=BOB)
    assert report["answer"].startswith("netdiag could not look at n[1-3]: the scheduler lets only")
    assert (report.exit_code, "Run netdiag as that user" in report["answer"]) == (3, True)
    (cluster.home / "2/step").write_text("reduce")
    assert_healthy(answer(lambda: cluster.why(job), says("is not hung")))


def test_a_heterogeneous_job_is_joined_on_all_its_components(lab):
    cluster = SlurmCluster(lab, 2)
    header = "#!/bin/sh\n#SBATCH -w n1\n#SBATCH hetjob\n#SBATCH -w n2\n"
    (cluster.home / "job.sh").write_text(header + nccl_step(29500, flags="--het-group=0,1"))
    job = cluster.run("sbatch", "--parsable", "job.sh").succeeded().out.strip()
    cluster.wait_for_log(f"slurm-{job}.out", "running", 2)

    assert_healthy(report := cluster.why(job))
    assert ([one["node"] for one in report["jobs"]], len(report["answers"])) == (["n1", "n2"], 1)


def test_two_jobs_on_the_same_nodes_get_an_answer_each(lab):
    cluster = SlurmCluster(lab, 2)
    well, hung = (
        cluster.submit("-N2 --ntasks-per-node=1", nccl_step(port, folder))
        for port, folder in ((29500, "well"), (29501, "hung"))
    )
    for job in (well, hung):
        cluster.wait_for_log(f"slurm-{job}.out", "running", 2)
    hold_up(cluster, "hung1")

    report = answer(lambda: cluster.why(hung), says("rank 1 on n2 is late"))
    assert {one["id"] for one in report["jobs"]} == {hung}
    assert_healthy(cluster.why(well))
    report = answer(lambda: cluster.report("why", on=cluster.nodes[1]), says("is late"))
    assert [(one["job"], one["cause"]["kind"]) for one in report["answers"]] == [
        (hung, "not-network"),
        (well, "none"),
    ]
    first, second, *_ = cluster.run("netdiag", "why", on=cluster.nodes[1]).out.splitlines()
    assert first.startswith(f"Slurm job {hung}: rank 1 on n2 is late")
    assert re.match(f"Slurm job {well}: The .* job is not hung", second)


@pytest.mark.parametrize(
    "meeting",
    ["--rdzv-backend=c10d --rdzv-endpoint=n1:29400", "--master-addr=n1 --master-port=29400"],
    ids=["c10d", "static"],
)
def test_a_leftover_is_named_as_what_holds_the_port(lab, meeting):
    cluster = SlurmCluster(lab, 2)
    # The leftover can pair up with one node of the new job. Without the gate, those two would
    # finish within seconds, and the job would be over before `why` has looked.
    worker = f"{JOBS}/torch_worker.py gate"
    torchrun = f"torchrun --nnodes={{}} {meeting} --node-rank=$SLURM_NODEID {worker}"
    # This Slurm loses track of a process that leaves its parent.
    earlier = cluster.submit("-w n1", f"(setsid {torchrun.format(4)} >/dev/null 2>&1 &); sleep 1")
    cluster.wait_for_state(earlier, "COMPLETED")
    until(lambda: ":29400" in cluster.nodes[0].sh("ss -ltn"), 90)
    (pid,) = re.findall(r":29400 .*pid=(\d+)", cluster.nodes[0].sh("ss -ltnp"))
    job = cluster.submit("-N2", f"srun sh -c '{torchrun.format(2)}'")
    cluster.wait_for_state(job, "RUNNING")

    report = answer(lambda: cluster.why(job), says("is held by"))
    assert report["answer"] == (
        f"The job's port 29400 on n1 is held by torchrun (pid {pid}) from Slurm job {earlier}."
    )
    assert report["cause"] == {"kind": "port-in-use", "hosts": ["n1"], "ports": [29400]}
    assert report.alarms == {"port-in-use": "error"}
    assert {one["id"] for one in report["jobs"]} == {job}

    psutil.Process(int(pid)).kill()
    cluster.run("scancel", job)
    (cluster.home / "gate").touch()
    again = cluster.submit("-N2", f"srun sh -c '{torchrun.format(2)}'")
    cluster.wait_for_log(f"slurm-{again}.out", "result 2", 2)


def test_a_job_that_has_ended_is_explained_by_its_logs(lab):
    cluster = SlurmCluster(lab, 2)
    (cluster.home / "logs").mkdir(mode=0o777)
    (cluster.home / "logs").chmod(0o777)
    (cluster.home / "dial.py").write_text(UNRESOLVED)
    failed = cluster.submit("-J bert -o logs/%x-%N-%5j.out -e 'logs/%j err'", "python3 dial.py")
    in_a_step = cluster.submit("-N2", "srun -o logs/%j-%t.log python3 dial.py; true")
    silent = cluster.submit("", "exit 7")
    array = cluster.submit("--array=0-1", "[ $SLURM_ARRAY_TASK_ID = 0 ] || python3 dial.py")
    ends = {failed: "FAILED", in_a_step: "COMPLETED", silent: "FAILED", f"{array}_1": "FAILED"}
    for job, state in ends.items():
        cluster.wait_for_state(job, state)

    report = cluster.why(failed)
    assert (state_of(report), report.alarms) == (
        ("failed", "name-unresolved", 1),
        {"job-failed": "error"},
    )
    assert report["answer"].startswith(f"Slurm job {failed} has failed with exit code 1. Cause: a")
    names = [path.rpartition("/")[2] for path in report["logs"]]
    assert names == [f"{failed} err", f"bert-n1-{failed:0>5}.out"]
    assert cluster.report("explain", "--job", failed)["cause"]["kind"] == "name-unresolved"

    report = cluster.why(in_a_step)
    assert (state_of(report), len(report["logs"])) == (("finished", "name-unresolved", 0), 3)
    assert report.alarms == {"failure-in-logs": "warning"}
    assert cluster.why(silent)["answer"] == (
        f"Slurm job {silent} has failed with exit code 7. Its logs show no failure that netdiag "
        "recognises."
    )

    refused = cluster.run("netdiag", "why", "--job", array)
    assert (refused.returncode, f"`--job {array}_1`" in refused.err) == (2, True), refused.err
    assert state_of(cluster.why(f"{array}_1")) == ("failed", "name-unresolved", 1)
    assert state_of(cluster.why(f"{array}_0")) == ("finished", "none", 0)
    for name, words in {"777": "has not given out that id", "nothing": "no job called"}.items():
        unknown = cluster.run("netdiag", "why", "--job", name)
        assert (unknown.returncode, words in unknown.err) == (2, True), unknown.err


def test_only_the_last_attempt_of_a_requeued_job_counts(lab):
    cluster = SlurmCluster(lab, 1)
    (cluster.home / "attempt.py").write_text(UNRESOLVED)
    job = cluster.submit("--requeue --open-mode=append", "python3 attempt.py; echo idle; sleep 99")

    def requeue(attempts):
        cluster.wait_for_log(f"slurm-{job}.out", "idle", attempts)
        cluster.run("scontrol", "requeuehold", job).succeeded()
        cluster.wait_for_state(job, "PENDING")
        return cluster.why(job)

    report = requeue(1)
    assert state_of(report) == ("restarting", "name-unresolved", 1)
    assert report["answer"].startswith(f"Slurm job {job} was requeued")
    (cluster.home / "attempt.py").write_text("import no_such_module")
    cluster.login.sh(f"scontrol release {job}; scontrol update JobId={job} StartTime=now")
    report = requeue(2)
    assert state_of(report) == ("restarting", "not-network", 1)
    number = int(re.search(r"out:(\d+):", report["findings"][0]["evidence"][0])[1])
    lines = (cluster.home / f"slurm-{job}.out").read_text().splitlines()
    assert "no_such_module" in lines[number - 1]


def test_a_job_that_slurm_has_forgotten(lab):
    cluster = SlurmCluster(lab, 1, MinJobAge=1)
    (cluster.home / "dial.py").write_text(UNRESOLVED)
    with_log = cluster.submit("", "python3 dial.py")
    without_log = cluster.submit("-o /dev/null", "false")

    def is_forgotten():
        # A new reading of its settings makes Slurm purge its jobs at once.
        cluster.login.run("sh", "-c", "scontrol reconfigure; sleep 1")
        return not cluster.login.run("squeue", "--noheader", "--states=all").out

    until(is_forgotten, 120)
    assert state_of(cluster.why(with_log)) == ("forgotten", "name-unresolved", 0)
    assert state_of(report := cluster.why(without_log)) == ("forgotten", "none", 3)
    assert report["answer"].startswith(f"Slurm no longer knows job {without_log}")
    assert "netdiag explain LOG" in report["answer"]


def test_a_job_that_waits_inside_preflight_and_a_log_with_one_verdict(lab):
    cluster = SlurmCluster(lab, 3)
    n1, _, n3 = cluster.nodes
    firewall(n3, "output", "tcp dport 29500 drop")
    step = nccl_step(29500, prefix="netdiag preflight --")
    job = cluster.submit("-N3", f"export COLLECTIVES=1; {step}")
    cluster.wait_for_log(f"slurm-{job}.out", "waiting for")

    report = answer(lambda: cluster.why(job), says("gets no answer"))
    assert re.match(r"preflight \(pid \d+\) on n3 has .* to connect to n1 ", report["answer"])
    assert (report["cause"]["kind"], report["cause"]["ports"]) == ("peer-unreachable", [29500])
    at_the_leader = cluster.report("why", on=n1)
    assert re.match("The job's preflight has waited .* for n3: 2 of 3", at_the_leader["answer"])

    n3.sh("nft flush ruleset")
    cluster.wait_for_state(job, "COMPLETED")
    log = (cluster.home / f"slurm-{job}.out").read_text()
    assert (log.count("preflight passed: 3 nodes met"), log.count("result")) == (1, 3), log

    each_its_own = cluster.run("srun", "-N3", "-o", "%t.out", "netdiag", "preflight").succeeded()
    files = [(cluster.home / f"{task}.out").read_text() for task in range(3)]
    assert [text.count("preflight passed") for text in files] == [1] * 3, each_its_own.err
    firewall(n3, "input", "iifname eth0 tcp flags syn / syn,ack tcp dport > 30000 reject")
    firewall(n3, "output", "ip daddr 10.0.0.2 tcp dport > 30000 reject")
    failing = cluster.run("srun", "-N3", "--kill-on-bad-exit", "netdiag", "preflight")
    assert (failing.returncode, failing.out.count("preflight failed")) == (1, 1), failing.out


def test_a_node_whose_task_has_died_is_explained_by_the_log(lab):
    cluster = SlurmCluster(lab, 2)
    (cluster.home / "1").mkdir()
    (cluster.home / "1/python3").write_text("#!/bin/sh\nexec /usr/bin/python3 -c 'import nump'\n")
    (cluster.home / "1/python3").chmod(0o755)
    job = cluster.submit("-N2", f"PATH=.:$PATH; {nccl_step(29500)}")
    cluster.wait_for_log(f"slurm-{job}.out", "ModuleNotFoundError")

    report = answer(lambda: cluster.why(job), says("Its logs show a failure"))
    assert "for n2" in report["answer"]
    assert (report["cause"]["kind"], report.alarms) == (
        "not-network",
        {"failure-in-logs": "warning"},
    )
    assert Report(cluster.run("netdiag", "explain", "--json", "--job", job))["logs"]
