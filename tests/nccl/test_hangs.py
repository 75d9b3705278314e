"""`why` and `watch` beside real NCCL jobs that hang, and beside some that only look so."""

import shlex
import signal
import sys
import time

import pytest

from tests.commands.hangs.looking import IMPATIENT_WATCH, answer, assert_healthy, merged, says, why
from tests.jobs.kinds import output_of, start
from tests.lab.network import NETDIAG, UNPRIVILEGED, until
from tests.lab.routed import firewall
from tests.lab.services import start_sshd
from tests.nccl.cluster import (
    add_dead_end,
    add_network,
    gpu_nodes,
    nccl_outcome,
    plain_nccl,
    set_link,
    steer,
    use_version,
)
from tests.rdma.trees import device, install, write

pytestmark = pytest.mark.full
VERSIONS = pytest.mark.parametrize("version", ["current", "old"])
COUNT_QUERIES = "tcp dport 28028 tcp flags syn / syn,ack counter"


def launch(nodes, *prefix, **variables):
    return start(plain_nccl(len(nodes), **variables), nodes, *UNPRIVILEGED, *prefix)


def running(nodes, *prefix, **variables):
    workers = launch(nodes, *prefix, **variables)
    assert nccl_outcome(workers, 60, until="running") == "ran", output_of(workers[0])
    return workers


def cause_of(report):
    return report["cause"]["kind"], report["cause"]["hosts"][:1]


def has_cause(kind):
    return lambda report: report["cause"]["kind"] == kind


def queries_of_ras(node):
    return int(node.sh("nft list ruleset").split("packets ")[1].split()[0])


def test_one_node_names_a_late_rank_and_the_job_goes_on(lab):
    n1, _, n3 = nodes = gpu_nodes(lab, 3)
    firewall(n1, "input", COUNT_QUERIES)
    workers = running(nodes, SPINS=1)
    assert_healthy(n1.report("why"))
    assert queries_of_ras(n1) == 0

    steer(n3, "sleep")
    report = answer(why(n1), says("is late"))
    assert report["answer"].startswith("rank 2 on n3 is late: the other ranks have waited ")
    assert report["answer"].endswith("which it has not begun. The network is working.")
    assert " in all-reduce " in report["answer"]
    assert (cause_of(report), report.exit_code) == (("not-network", ["n3"]), 0)
    fix = report.finding("rank-outside-collective")["fix"]
    assert ("doing on n3" in fix, f"py-spy dump --pid {workers[2].pid}" in fix) == (True, True)
    assert queries_of_ras(n1) == 2

    steer(n3, "reduce")
    assert_healthy(answer(why(n1), says("data is moving")))


def test_an_old_nccl_is_asked_only_when_the_user_insists(lab):
    n1, n2, _ = nodes = gpu_nodes(lab, 3, "old")
    firewall(n1, "input", COUNT_QUERIES)
    running(nodes)
    steer(n2, "sleep")

    report = answer(why(n1), says("in a collective"))
    assert report.severities == {"waiting-in-collective": "info"}
    assert "a query can crash NCCL 2.27.7" in report["not_run"][0]["reason"]
    assert cause_of(merged(nodes)) == ("not-network", ["n2"])
    assert queries_of_ras(n1) == 0
    assert "rank 1 on n2 is late" in n1.report("why", "--ras")["answer"]


def test_a_job_that_shares_the_port_with_another_is_not_asked(lab):
    n1, n2 = nodes = gpu_nodes(lab, 2)
    firewall(n1, "input", COUNT_QUERIES)
    first, _ = running(nodes)
    steer(n2, "sleep")
    (other := start(plain_nccl(1, MASTER_PORT=29501), [n1], *UNPRIVILEGED)[0]).wait_for("running")

    report = answer(why(n1, first.pid), says("in a collective"))
    assert "another job shares its port" in report["not_run"][0]["reason"]
    assert (queries_of_ras(n1), other.poll()) == (0, None)


@pytest.mark.parametrize(
    ("version", "step", "variables"),
    [
        ("current", "compute", {"SPINS": 1}),
        ("current", "first", {"HELD_BEFORE_INIT": 1}),
        ("old", "first", {}),
    ],
)
def test_without_ras_all_views_name_the_late_rank(lab, version, step, variables):
    nodes = gpu_nodes(lab, 3, version)
    if step == "first":
        steer(nodes[1], "sleep")
        launch(nodes, NCCL_RAS_ENABLE=0, **variables)
    else:
        running(nodes, NCCL_RAS_ENABLE=0, **variables)
        steer(nodes[1], step)

    report = answer(lambda: merged(nodes), says("is late"))
    assert (report["cause"]["hosts"], report.alarms) == (["n2"], {})


@VERSIONS
def test_ranks_that_all_pause_are_not_hung_and_are_not_asked(lab, version):
    nodes = gpu_nodes(lab, 2, version)
    firewall(nodes[0], "input", COUNT_QUERIES)
    running(nodes, PAUSE=600)

    report = answer(why(nodes[0]), lambda report: "idle for" in report["answer"])
    time.sleep(3)
    assert_healthy(report, merged(nodes), nodes[0].report("why"))
    assert queries_of_ras(nodes[0]) == 0


def test_a_rank_may_go_on_after_the_others_have_ended(lab):
    n1, n2 = gpu_nodes(lab, 2)
    job = plain_nccl(2, COLLECTIVES=1)
    job.variables[0]["PAUSE"] = "600"
    first, second = start(job, [n1, n2], *UNPRIVILEGED)
    second.wait_for("result")
    second.kill()

    assert_healthy(answer(why(n1), says("has ended")))
    assert first.poll() is None


@pytest.mark.parametrize(
    ("number", "kind"), [(signal.SIGSTOP, "process-stopped"), (signal.SIGKILL, "peer-died")]
)
def test_one_node_names_a_rank_that_is_stopped_or_dead(lab, number, kind):
    n1, *_ = nodes = gpu_nodes(lab, 3)
    workers = running(nodes, IGNORES_ERRORS=1)
    workers[2].send_signal(number)

    report = answer(why(n1), says("rank 2 on n3"))
    assert (cause_of(report), report.alarms) == ((kind, ["n3"]), {"rank-gone": "error"})
    assert [worker.poll() for worker in workers[:2]] == [None, None]


def test_the_last_rank_left_names_the_one_that_was_killed(lab):
    n1, _ = nodes = gpu_nodes(lab, 2)
    running(nodes, IGNORES_ERRORS=1)[1].kill()

    assert cause_of(answer(why(n1), says("rank 1 on n2 has ended"))) == ("peer-died", ["n2"])


def test_a_rank_whose_polling_has_ended_in_an_error_is_not_late(lab):
    nodes = gpu_nodes(lab, 4)
    running(nodes, IGNORES_ERRORS=1, NCCL_RAS_ENABLE=0)[1].kill()

    answer(why(nodes[2]), says("has ended"))
    assert "is late" not in nodes[0].report("why")["answer"]


@pytest.mark.parametrize(
    ("version", "interface", "address"),
    [
        ("current", "stor0", "10.7.0.{}/24"),
        ("current", "ib0", "10.8.0.{}/24"),
        ("current", "br-0123456789ab", "172.18.0.1/16"),
        ("old", "br-0123456789ab", "172.18.0.1/16"),
    ],
)
def test_redials_are_caught_and_their_interface_is_named(lab, version, interface, address):
    nodes = gpu_nodes(lab, 2, version)
    for node in nodes:
        add_dead_end(node, interface, address.format(node.name[1]))
    launch(nodes)

    report = answer(why(nodes[1]), lambda report: report.exit_code == 1)
    assert (report["cause"]["kind"], interface in report["answer"]) == ("peer-unreachable", True)
    assert "export NCCL_SOCKET_IFNAME==eth0" in report.finding("connection-unanswered")["fix"]


def test_a_client_that_redials_a_service_is_not_taken_for_nccl(lab):
    nodes = gpu_nodes(lab, 2)
    running(nodes, PAUSE=600, REDIALS_A_SERVICE=1)

    assert_healthy(answer(why(nodes[0]), says("idle for")))
    time.sleep(3)
    assert_healthy(merged(nodes))


def test_loopback_is_named(lab):
    nodes = gpu_nodes(lab, 2)
    launch(nodes, NCCL_SOCKET_IFNAME="^docker0")

    report = answer(why(nodes[1]), lambda report: report.exit_code == 1)
    assert report["cause"]["kind"] == "loopback-announced"


def test_two_versions_are_named(lab):
    nodes = gpu_nodes(lab, 3)
    use_version(nodes[2], "old")
    launch(nodes)

    report = answer(lambda: merged(nodes), lambda report: report.exit_code == 1)
    assert (cause_of(report), list(report.alarms)) == (
        ("settings-mismatch", ["n3"]),
        ["nccl-versions-differ"],
    )


@pytest.mark.parametrize(
    ("change", "words"), [("nomaster", "over data0"), ("down", "data0 on n3 is down")]
)
def test_equal_counts_do_not_clear_a_data_link_that_has_died(lab, change, words):
    nodes = gpu_nodes(lab, 3)
    add_network(nodes, "data0", "10.6.0")
    running(nodes)
    lab.hub.ip(f"link set n3-data0 {change}")

    report = answer(lambda: merged(nodes), has_cause("peer-unreachable"))
    assert words in report["answer"]
    assert "The network is working" not in nodes[0].report("why")["answer"]


def test_a_host_that_cannot_be_reached_is_the_answer(lab):
    n1, n2, n3 = nodes = gpu_nodes(lab, 3)
    ssh = shlex.join([*start_sshd(n2), "-oConnectTimeout=2"])
    start(plain_nccl(3), nodes)[0].wait_for("running")
    set_link(n3, "down")

    def look():
        return n1.report("why", "--hosts=n[1-3]", "--ssh", ssh, prefix=())

    report = answer(look, lambda report: report.exit_code == 1)
    assert report["answer"] == "n3 does not answer on the network, and ranks 0 and 1 wait for it."
    assert (cause_of(report), report.alarms) == (
        ("peer-unreachable", ["n3"]),
        {"peer-host-gone": "error"},
    )


@pytest.mark.parametrize("counters", ["moving", "missing", "still"])
def test_under_rdma_the_ports_counters_say_whether_the_job_is_silent(lab, counters):
    """The stand-in carries no RDMA data, so the job only holds a device open beside its sockets."""
    n1, n2 = nodes = gpu_nodes(lab, 2)
    for node in nodes:
        root = install(node, device("mlx5_0"))
        counter = "sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data"
        if counters != "missing":
            write(root, {counter: 0})
        if counters == "moving":
            rewrite = (
                f"while date +%s%N >{root}/new; do mv {root}/new {root}/{counter}; sleep .1; done"
            )
            node.start("sh", "-c", rewrite)
    with_device = ["sh", "-c", 'exec "$@" 9</dev/infiniband/uverbs0', "sh"]
    running(nodes, *with_device, NCCL_NET="Socket")
    steer(n2, "sleep")

    words = {"moving": "through the RDMA ports", "missing": "not known", "still": "is late"}
    report = answer(why(n1), says(words[counters]))
    assert report["cause"]["kind"] == ("collective-timeout" if counters == "still" else "none")
    if counters == "still":
        assert cause_of(merged(nodes)) == ("not-network", ["n2"])
    assert "is late" in n1.report("why", "--ras")["answer"]


def test_watch_says_once_who_is_awaited_and_never_ends_the_job_for_that(lab):
    nodes = gpu_nodes(lab, 2)
    workers = running(nodes, sys.executable, "-c", IMPATIENT_WATCH, "watch", "--terminate=1", "--")
    steer(nodes[1], "sleep")
    workers[0].wait_for("netdiag watch: rank 1 on n2 is late", 90)
    time.sleep(12)

    for node in nodes:
        steer(node, "reduce")
    assert workers[0].err.count("netdiag watch") == 1
    assert "The job is left running." in workers[0].err
    assert [worker.poll() for worker in workers] == [None, None]


def test_watch_is_silent_beside_a_healthy_job_and_ends_one_that_redials(lab):
    healthy, broken = gpu_nodes(lab, 4)[:2], lab.hosts[3:]
    for node in broken:
        add_dead_end(node, "stor0", f"10.7.0.{node.name[1]}/24")
    quiet = running(healthy, *NETDIAG, "watch", "--terminate=1", "--")
    stuck = launch(broken, *NETDIAG, "watch", "--terminate=1", "--", MASTER_ADDR="n3")

    until(lambda: any("--terminate ends it now" in worker.err for worker in stuck), 90)
    assert any("over stor0" in worker.err for worker in stuck)
    assert [(worker.err, worker.poll()) for worker in quiet] == [("", None)] * 2
