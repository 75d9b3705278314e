"""Start jobs without privileges, and ask `why` about them."""

import sys
import time

from tests.jobs import JOBS
from tests.jobs.kinds import under_slurm
from tests.lab.network import NETDIAG, UNPRIVILEGED, Report

WORKER = JOBS / "stepping_worker.py"
NEW_CONNECTIONS = "iifname eth0 tcp flags syn / syn,ack"
# This is `netdiag watch` with its minutes cut to seconds.
IMPATIENT_WATCH = """
import sys
from netdiag.cli.main import main
from netdiag.commands.hangs import watcher
from netdiag.checks.hangs import hung_job
watcher.SECONDS_WAITING, watcher.SHORTEST_PAUSE, watcher.LONGEST_PAUSE = 4, 1, 1
hung_job.SECONDS_UNTIL_OVERDUE = 1
sys.argv[0] = "netdiag"
main()
"""


def start_torch(nodes, size=None, master="n1", prefix=()):
    """Plain workers, one a node, as srun starts them."""
    size = size or len(nodes)
    meeting = {"MASTER_ADDR": master, "MASTER_PORT": "29500", "WORLD_SIZE": str(size)}
    return [
        node.start(
            *UNPRIVILEGED,
            *prefix,
            sys.executable,
            WORKER,
            env=meeting | under_slurm(size, rank := int(node.name[1]) - 1) | {"RANK": str(rank)},
        )
        for node in nodes
    ]


def why_until(node, is_expected, *arguments, seconds=90):
    """A job takes a while to reach its hang. Until then, `why` must raise no other alarm."""
    end = time.monotonic() + seconds
    while not is_expected(report := node.report("why", *arguments)):
        assert time.monotonic() < end, report
        assert "error" not in report.alarms.values(), report
    return report


def answer(look, is_expected):
    """A job must be silent for some seconds before `why` has an answer."""
    end = time.monotonic() + 60
    while not is_expected(report := look()):
        assert time.monotonic() < end, report
    return report


def why(node, *flags):
    return lambda: node.report("why", *flags)


def says(words):
    return lambda report: words in report["answer"]


def merged(nodes):
    files = [node.folder / "view.json" for node in nodes]
    saving = [
        n.start(*UNPRIVILEGED, *NETDIAG, "why", "--save", f)
        for n, f in zip(nodes, files, strict=True)
    ]
    for process in saving:
        process.finished()
    return Report(nodes[0].netdiag("why", "--json", "--from", *files))


def assert_healthy(*reports):
    for report in reports:
        assert (report["cause"]["kind"], report.alarms, report.exit_code) == ("none", {}, 0), report


def saves_in(seconds):
    """A worker in shell that is stopped, and needs so long for its checkpoint on SIGTERM."""
    trap = f"trap 'sleep {seconds}; echo saved; exit' TERM"
    return f"{trap}; echo ready; kill -STOP $$; while :; do sleep 0.1; done"
