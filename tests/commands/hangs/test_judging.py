"""The decisions of `why` and `watch`, on plain values."""

import base64
import pickle

import pytest

from netdiag.checks.hangs.judge import HangVerdict, judge
from netdiag.commands.hangs.progress import activity_of
from netdiag.commands.hangs.stalls import StallFacts, need_of
from netdiag.commands.hangs.watcher import History, WatchState
from netdiag.core.findings import CheckResults, Finding
from netdiag.engine.host.answers import Process, ProcessDetails
from netdiag.engine.host.processes import freezer_files
from netdiag.engine.protocols.tcpstore import nodes_in
from netdiag.facts.collectives import Rank, Standing
from netdiag.facts.views import (
    Gathering,
    JobProcess,
    JobView,
    Listener,
    MeetingPoint,
    NodeView,
    PeerHost,
    Stall,
)

WORKER = JobProcess(7, "python", "worker", "idle", 30.0, rank=1, waits_in="futex_wait")
AGENT = JobProcess(5, "torchrun", "launcher", "idle", 30.0)
STOPPED, IN_THE_KERNEL = (WORKER._replace(activity=one) for one in ("stopped", "uninterruptible"))
ON_LOOPBACK = (Listener("127.0.1.1", 4000, "a loopback address"),)


def node(name="n1", *members, **facts):
    job = JobView("torchrun", members or (WORKER,), "n1:29400", nodes=2, **facts)
    return NodeView(name, (f"10.0.0.{name[1]}",), (job,))


def waiting(seconds, **more):
    return Gathering(AGENT._replace(age=seconds), 3, 2, ("n1", "n2"), **more)


def refused(address, **more):
    return (MeetingPoint(WORKER, "n1", 29400, "closed", address=address, **more),)


def server(address):
    return (Listener(address, 29400),)


def gpus(name, *members, seconds=9, **facts):
    return node(name, *members, observed="nccl", peers=1, seconds_silent=seconds, **facts)


def about_n2(state):
    return Standing(state, "RAS", (Rank(1, "10.0.0.2", WORKER.pid),), "all-reduce 3")


def n2_is(state, **more):
    return (PeerHost("10.0.0.2", "n2", state, **more),)


POLLING = WORKER._replace(activity="busy", in_collective="yes")
SPINNING = WORKER._replace(activity="busy", in_collective="no")
ASLEEP = WORKER._replace(in_collective="no", waits_in="hrtimer_nanosleep")
TO_OWN_IPV6 = {"targets": refused("fd00::1", is_meant_for_this_host=True)}
CASES = {
    "the server has only IPv4, and its host's name only IPv6": (
        [node("n1", WORKER, WORKER, listeners=server("0.0.0.0"), **TO_OWN_IPV6)],
        "peer-unreachable",
        "warning",
    ),
    "a server alone does not dial itself": (
        [node(listeners=server("0.0.0.0"), **TO_OWN_IPV6)],
        "none",
        None,
    ),
    "the server is on another network": (
        [node(listeners=server("10.9.0.1")), node("n2", targets=refused("10.0.0.1"))],
        "peer-unreachable",
        "error",
    ),
    "the server came up between the two views": (
        [node(listeners=server("0.0.0.0")), node("n2", targets=refused("10.0.0.1"))],
        "peer-unreachable",
        "info",
    ),
    "late": ([node(gathering=waiting(299))], "peer-missing", "info"),
    "overdue": ([node(gathering=waiting(300))], "peer-missing", "warning"),
    "overdue by its own timeout": (
        [node(gathering=waiting(30), patience=60)],
        "peer-missing",
        "warning",
    ),
    "two servers": (
        [node(name, gathering=waiting(9, is_server=True)) for name in ("n1", "n2")],
        "settings-mismatch",
        "error",
    ),
    "frozen": ([node("n1", WORKER._replace(activity="frozen"))], "process-stopped", "error"),
    "a stopped rank, while another spins": (
        [node("n1", STOPPED, WORKER._replace(activity="busy"))],
        "process-stopped",
        "error",
    ),
    "a stopped rank, while another writes": (
        [node("n1", STOPPED, WORKER, is_progressing=True)],
        "none",
        "info",
    ),
    "a stopped helper": (
        [node("n1", WORKER, STOPPED._replace(role="other", is_needed=False))],
        "none",
        "info",
    ),
    "a stopped launcher, whose workers compute": (
        [node("n1", AGENT._replace(activity="stopped"), WORKER._replace(activity="busy"))],
        "none",
        "info",
    ),
    "a slow fsync": ([node("n1", IN_THE_KERNEL._replace(waited=299))], "none", "info"),
    "a dead disk": ([node("n1", IN_THE_KERNEL._replace(waited=300))], "process-stopped", "warning"),
    "an old launcher that has only just begun to wait": (
        [node(gathering=Gathering(AGENT._replace(age=9999, waited=5), 3, 2))],
        "peer-missing",
        "info",
    ),
    "a node that is late because it loads its data": (
        [node(gathering=waiting(999)), node("n2", is_progressing=True)],
        "peer-missing",
        "info",
    ),
    "a follower whose leader loads a model": (
        [
            node(
                targets=(
                    MeetingPoint(AGENT._replace(waited=999), "n9", 1, "closed", has_tried=False),
                )
            )
        ],
        "peer-unreachable",
        "info",
    ),
    "a dial that may be to a rank": (
        [node(stalls=(Stall(WORKER, True, "10.9.0.2", 40000, 60, 6, is_doubtful=True),))],
        "peer-unreachable",
        "warning",
    ),
    "telemetry gets no answer": (
        [
            node(
                stalls=(Stall(WORKER, True, "192.0.2.1", 443, 60, 6, is_outside_service=True),),
                peers=1,
            )
        ],
        "none",
        "info",
    ),
    "a worker that may not have tried yet is never overdue": (
        [
            node(
                targets=(
                    MeetingPoint(WORKER._replace(age=9999), "n9", 1, "closed", address="10.0.0.9"),
                )
            )
        ],
        "peer-unreachable",
        "info",
    ),
    "one node on loopback gets by": ([node(listeners=ON_LOOPBACK), node("n2")], "none", None),
    "two do not": (
        [node(n, listeners=ON_LOOPBACK) for n in ("n1", "n2")],
        "loopback-announced",
        "error",
    ),
    "all ranks in a long step": (
        [node(n, peers=1, seconds_silent=999) for n in ("n1", "n2")],
        "none",
        None,
    ),
    "one rank elsewhere for long": (
        [
            node(peers=1, seconds_silent=999),
            node("n2", WORKER._replace(activity="busy"), seconds_silent=999),
        ],
        "not-network",
        "warning",
    ),
    "a collective that may be a long step": ([gpus("n1", POLLING)], "none", "info"),
    "a collective that lasts": ([gpus("n1", POLLING, seconds=60)], "collective-timeout", "info"),
    "a rank that does not poll": (
        [gpus("n1", POLLING), gpus("n2", SPINNING)],
        "not-network",
        "info",
    ),
    "ranks that leave the network to another GPU": (
        [gpus(name, POLLING, SPINNING._replace(pid=8)) for name in ("n1", "n2")],
        "none",
        "info",
    ),
    "a rank that sleeps among ranks that spin": (
        [gpus("n1", POLLING, SPINNING._replace(pid=8), ASLEEP._replace(pid=9))],
        "not-network",
        "info",
    ),
    "a rank that has queued less, but waits too": (
        [gpus("n1", POLLING, standing=about_n2("late")), gpus("n2", POLLING)],
        "none",
        "info",
    ),
    "ranks that advance within their hosts": (
        [gpus("n1", POLLING, standing=Standing("advancing", "RAS")), gpus("n2", ASLEEP)],
        "none",
        None,
    ),
    "a late rank whose own links cannot be seen": (
        [gpus("n1", POLLING, standing=about_n2("late"), has_data_links=True)],
        "collective-timeout",
        "info",
    ),
    "a rank that is behind, beside one that polls for it": (
        [
            gpus("n1", POLLING, standing=about_n2("late"), rdma="still"),
            gpus("n2", SPINNING, POLLING._replace(pid=8), rdma="still"),
        ],
        "collective-timeout",
        "info",
    ),
    "RDMA that moves": ([gpus("n1", POLLING, seconds=999, rdma="moving")], "none", None),
    "ranks that have finished": (
        [gpus("n1", SPINNING, standing=about_n2("missing"))],
        "none",
        "info",
    ),
    "a rank that is awaited, on a host that may be gone": (
        [gpus("n1", POLLING, standing=about_n2("missing"))],
        "peer-missing",
        "error",
    ),
    "a host that is gone": (
        [gpus("n1", ASLEEP, peer_hosts=n2_is("unreachable"))],
        "peer-unreachable",
        "error",
    ),
    "a host that is shut down after its rank has ended": (
        [gpus("n1", ASLEEP, peer_hosts=n2_is("unreachable", has_closed=True))],
        "none",
        None,
    ),
    "a host that drops probes while the job computes": (
        [gpus("n1", SPINNING, peer_hosts=n2_is("silent"))],
        "none",
        None,
    ),
    "an unreached host that the job waits for": (
        [gpus("n1", POLLING, peer_hosts=n2_is("unknown")), NodeView("n2", unreached="timed out")],
        "peer-unreachable",
        "error",
    ),
    "an unreached host that the job does reach": (
        [gpus("n1", SPINNING, peer_hosts=n2_is("up")), NodeView("n2", unreached="timed out")],
        "none",
        None,
    ),
}


@pytest.mark.parametrize(("views", "kind", "severity"), CASES.values(), ids=CASES)
def test_causes_and_look_alikes_in_either_order(views, kind, severity):
    verdict = judge(views)

    assert verdict.cause.id == kind
    assert [finding.severity for finding in verdict.results.findings] == [severity] * bool(severity)
    assert judge(views[::-1]) == verdict


@pytest.mark.parametrize("peers", [0, 1])
def test_only_a_connected_idle_job_clears_the_network(peers):
    answer = judge([node(name, peers=peers) for name in ("n1", "n2")]).answer
    assert ("probably not the cause" in answer) == bool(peers)


@pytest.mark.parametrize(
    ("states", "cpu", "switches", "is_frozen", "expected"),
    [
        ("SS", 0.01, 5, False, "idle"),
        ("SS", 0.5, 5, False, "busy"),
        ("TT", 0, 0, False, "stopped"),
        ("tt", 0.5, 90, False, "busy"),
        ("DD", 0, 0, False, "uninterruptible"),
        ("DD", 0, 40, False, "busy"),
        ("SS", 0, 0, True, "frozen"),
    ],
)
def test_activity(states, cpu, switches, is_frozen, expected):
    earlier, now = Process(1, 0, "p", states[0], 9, 0, 0), Process(1, 0, "p", states[1], 10, cpu, 0)
    details = ProcessDetails(context_switches=switches, is_frozen=is_frozen)
    assert activity_of(earlier, now, ProcessDetails(), details) == expected


def test_the_freezers_of_both_cgroup_versions():
    assert freezer_files("3:cpu:/x\n2:freezer:/job/1\n0::/\n") == [
        "/sys/fs/cgroup/freezer/job/1/freezer.state",
        "/sys/fs/cgroup/cgroup.events",
    ]


@pytest.mark.parametrize(
    ("looks", "terminate", "said"),
    [
        ("wwwwww", 1, []),
        ("wswsws", 1, []),
        ("ssssss", None, ["stuck"]),
        ("ssswsswwsss", None, ["stuck", "recovered", "stuck"]),
        ("lllllllww", 1, ["late"]),
        ("sssss", 20, ["stuck", "terminating"]),
        ("ssswsss", 20, ["stuck"]),
        ("ggggggg", 1, ["stuck"]),
        ("a" * 20 + "w" + "a" * 20, 1, []),
        ("a" * 99, 1, ["waiting"]),
        ("a" * 30 + "ww" + "a" * 30, 1, ["waiting", "waiting"]),
    ],
)
def test_what_the_watcher_says(looks, terminate, said):
    def verdict(severity):
        return HangVerdict("", CheckResults((Finding("x", severity, "", (), ""),)), "peer-missing")

    verdicts = {"w": HangVerdict("", CheckResults()), "l": verdict("info"), "s": verdict("error")}
    verdicts["g"] = verdict("warning")._replace(is_a_guess=True)
    verdicts["a"] = verdict("warning")._replace(wait="rank 1 is late.")
    state = WatchState(terminate)
    notices = [state.saw(verdicts[look], 5 * position) for position, look in enumerate(looks)]
    assert [notice.kind for notice in notices if notice] == said


@pytest.mark.parametrize(
    ("facts", "need"),
    [
        ("is_to_meeting_point is_job_starting is_job_active", "yes"),
        ("is_to_meeting_point is_job_active", "no"),
        ("may_join_two_ranks is_to_known_node is_job_active", "yes"),
        ("may_join_two_ranks is_to_known_node do_ranks_exchange_data", "perhaps"),
        ("may_join_two_ranks is_connecting may_job_dial_more is_job_starting", "yes"),
        ("may_join_two_ranks is_connecting may_job_dial_more is_job_active", "perhaps"),
        ("may_join_two_ranks is_connecting is_to_known_node", "yes"),
        ("may_join_two_ranks is_connecting is_to_known_node has_process_run", "no"),
        ("may_join_two_ranks is_connecting is_to_known_node is_job_active", "no"),
        ("may_join_two_ranks is_connecting", "no"),
        ("is_to_known_node is_job_starting may_job_dial_more", "no"),
        ("blocks_needed_process", "yes"),
        ("blocks_needed_process is_job_active", "no"),
    ],
)
def test_which_stuck_connection_a_job_needs_and_none_while_it_progresses(facts, need):
    stall = StallFacts(**dict.fromkeys(facts.split(), True))
    assert need_of(stall) == need
    assert need_of(stall._replace(is_job_progressing=True)) == "no"


def test_the_watcher_times_a_wait_itself_and_progress_restarts_its_clock():
    late, history = node(gathering=waiting(9999)), History()
    working = node(gathering=waiting(9999), is_progressing=True)
    looks = [(1000, late), (1299, late), (1300, late), (1305, working), (1310, late)]
    severities = [history.judged(view, now).results.findings[0].severity for now, view in looks]
    assert severities == ["info", "info", "warning", "info", "info"]


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_the_stores_list_of_nodes_is_read_without_unpickling(protocol):
    state = [{"addr": "n1", "pid": 1}, Explosive(), {"addr": "n2", "pid": 2}, {"addr": "n1"}]
    value = base64.b64encode(pickle.dumps(state, protocol))

    assert nodes_in(value) == ["n1", "n2"]
    assert nodes_in(b"not base64!") == []
