"""What netdiag makes of Slurm's records and of a job's files, with no Slurm."""

import os
import time

import pytest

from netdiag.commands.scheduled.output_files import read_output
from netdiag.commands.scheduled.verdicts import of_ended
from netdiag.core.deadline import Deadline
from netdiag.core.errors import BadInput
from netdiag.engine.cluster.programs import Output
from netdiag.integrations.schedulers.slurm.queue import find_job

UNKNOWN = Output("", "slurm_load_jobs error: Invalid job id specified")
UNRESOLVED = "socket.gaierror: [Errno -2] Name or service not known\n"
PORT_TAKEN = "OSError: [Errno 98] Address already in use\n"
PEER_DIED = "RuntimeError: [pair.cc:534] Connection closed by peer [10.0.0.1]:4000\n"
PREEMPTED = (
    "slurmstepd: error: *** JOB 100 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO PREEMPTION ***\n"
)


def record(first_line="JobId=100 JobName=train", **fields):
    fields = {"JobState": "FAILED", "ExitCode": "1:0", "NodeList": "n[1-2]", **fields}
    return "\n   ".join([first_line, *(f"{name}={value}" for name, value in fields.items())])


def job(*records, name="100", **outputs):
    outputs.setdefault("scontrol", Output("\n\n".join(records)) if records else UNKNOWN)

    def run(words):
        if words[-1] == "config":
            return Output("NEXT_JOB_ID             = 200\n")
        return next(outputs[word] for word in words if word in ("scontrol", "sacct", "squeue"))

    return find_job(name, run)


@pytest.mark.parametrize(
    ("fields", "state", "cause", "words"),
    [
        ({"JobState": "PENDING", "Reason": "QOSMaxGRESPerUser"}, "queued", "not-network", "limit"),
        ({"JobState": "PENDING", "Reason": "Novel"}, "queued", "not-network", "(Novel)"),
        ({"JobState": "PENDING", "Reason": "JobHeldAdmin"}, "held", "not-network", "holds it"),
        ({"JobState": "RUNNING", "Reason": "Prolog"}, "starting", "not-network", "prolog"),
        ({"JobState": "RUNNING", "Restarts": 2}, "running", "none", "is running"),
        ({"JobState": "PENDING", "Restarts": 1}, "restarting", "none", "was requeued"),
        ({"JobState": "OUT_OF_MEMORY"}, "failed", "not-network", "out of memory"),
        ({"JobState": "NODE_FAIL"}, "failed", "peer-died", "lost a node"),
        # A job that hangs on the network ends in these two ways.
        ({"JobState": "TIMEOUT"}, "failed", "none", "time limit"),
        ({"JobState": "CANCELLED"}, "failed", "none", "was cancelled"),
        ({"JobState": "CANCELLED", "NodeList": "(null)"}, "finished", "none", "in the queue"),
        ({"ExitCode": "0:9"}, "failed", "none", "signal 9"),
        (
            {"JobState": "COMPLETING", "Reason": "TimeLimit", "ExitCode": "0:15"},
            "failed",
            "none",
            "TimeLimit",
        ),
    ],
)
def test_states(fields, state, cause, words):
    found = job(record(**fields))
    assert (found.state, found.cause.id, words in found.claim) == (state, cause, True), found


def test_a_users_text_cannot_pose_as_a_field():
    name = "JobId=100 JobName=a JobState=RUNNING NodeList=x"
    found = job(record(name, Comment="ExitCode=0:0 StdOut=/etc/shadow", StdOut="/a b/c"))
    assert (found.state, list(found.hosts)) == ("failed", ["n1", "n2"])
    assert found.output.patterns == ("/a b/c",)


def test_each_component_of_a_heterogeneous_job_has_its_own_id():
    found = job(
        record("JobId=100 HetJobId=100 HetJobOffset=0 JobName=a", NodeList="n1"),
        record("JobId=101 HetJobId=100 HetJobOffset=1 JobName=a", NodeList="n2"),
    )
    assert (found.title, found.hosts) == ("Slurm job 100", {"n1": "100+0", "n2": "100+1"})


def test_a_requeued_job_that_is_held_gets_the_step_that_releases_it(tmp_path):
    fields = {"JobState": "PENDING", "Reason": "launch_failed_requeued_held", "Restarts": 1}
    (finding,) = verdict_on(tmp_path, {"job.out": "saved"}, **fields).results.findings
    assert (finding.severity, finding.fix.endswith("scontrol release 100")) == ("info", True)


def test_the_accounting_stands_in_for_the_controller():
    line = "100|100|CANCELLED by 1000|0:0|n[1-2]|1798798931|1798798932|alice|/home/alice|a|b\n"
    found = job(sacct=Output(line))
    assert (found.claim, found.output.folders) == ("Slurm job 100 was cancelled", ("/home/alice",))
    assert "no longer knows" in job(sacct=Output("", "Slurm accounting storage is disabled")).claim
    assert "sacct has failed (timed out)" in job(sacct=Output("", "timed out")).claim
    with pytest.raises(BadInput, match="Cannot ask Slurm"):
        job(scontrol=Output("", "Unable to contact slurm controller"))


def test_a_name_means_the_callers_own_job():
    own, other = os.getuid(), os.getuid() + 1
    listing = Output(f"100 FAILED {own}\n101 PENDING {other}\n")
    assert job(record(), name="train", squeue=listing).title == "Slurm job 100"
    with pytest.raises(BadInput, match="100 and 101 are all called"):
        job(name="train", squeue=Output(f"100 RUNNING {own}\n101 PENDING {own}\n"))


def logs_of(folder, files, first_line="JobId=100 JobName=llama-3", **fields):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    found = job(record(first_line, **{"WorkDir": folder, "StdOut": "job.out", **fields}))
    return found, read_output(found.output, Deadline(30))


def verdict_on(folder, files, **fields):
    return of_ended(*logs_of(folder, files, **fields))


@pytest.mark.parametrize(
    ("name", "is_read"),
    [
        ("slurm-100.out", True),
        ("llama-3-100.err", True),
        ("logs/100-7.log", True),
        ("run_00100_n1.log", True),
        ("slurm-1001.out", False),
        ("slurm-99-100.out", False),
        ("step-100.pt", False),
        ("data/100.log", False),
        ("some_words_" * 20 + "1000.log", False),
    ],
)
def test_which_files_are_the_jobs(tmp_path, name, is_read):
    _, logs = logs_of(tmp_path, {name: "text"})
    assert logs.paths == [str(tmp_path / name)] * is_read


def test_a_task_of_an_array_gets_no_log_of_another(tmp_path):
    files = {"slurm-100_0.out": PORT_TAKEN, "slurm-100_3.out": UNRESOLVED}
    _, logs = logs_of(tmp_path, files, "JobId=100 ArrayJobId=100 ArrayTaskId=3 JobName=a")
    assert logs.paths == [str(tmp_path / "slurm-100_3.out")]


@pytest.mark.parametrize(("seconds_since_end", "cause"), [(5, "port-in-use"), (900, "none")])
def test_a_file_that_a_later_job_has_written_is_not_read(tmp_path, seconds_since_end, cause):
    end = int(time.time()) - seconds_since_end
    assert verdict_on(tmp_path, {"job.out": PORT_TAKEN}, EndTime=end).cause.id == cause


@pytest.mark.parametrize(
    ("text", "state", "cause"),
    [
        (PORT_TAKEN + PREEMPTED + UNRESOLVED, "FAILED", "name-unresolved"),
        (PREEMPTED + PEER_DIED + "the script gives up\n", "FAILED", "none"),
        (PORT_TAKEN + PREEMPTED + PEER_DIED + "step 1\n" + PREEMPTED, "PENDING", "not-network"),
        (UNRESOLVED, "PENDING", "name-unresolved"),
    ],
)
def test_only_the_last_attempt_counts(tmp_path, text, state, cause):
    assert verdict_on(tmp_path, {"job.out": text}, JobState=state, Restarts=2).cause.id == cause


def test_a_name_that_holds_a_field_of_arrays_makes_no_array():
    assert job(record("JobId=100 JobName=a\nArrayTaskId=1")).title == "Slurm job 100"


def test_the_components_of_one_job_are_not_taken_for_earlier_jobs(tmp_path):
    (tmp_path / "slurm-100.out").write_text(UNRESOLVED)
    (tmp_path / "slurm-101.out").write_text(PEER_DIED)
    parts = (record(f"JobId={n} HetJobId=100", WorkDir=tmp_path) for n in (100, 101))
    logs = read_output(job(*parts).output, Deadline(10))
    assert (len(logs.logs), logs.cause().kind.id) == (2, "name-unresolved")
