"""A job in a container that has a network of its own, seen from its host."""

import sys

import pytest

from tests.commands.hangs.looking import answer, assert_healthy, says, why
from tests.lab.network import UNPRIVILEGED
from tests.nccl.cluster import WORKER, gpu_nodes, plain_nccl, steer

pytestmark = pytest.mark.full
# The runtime stays outside, as the parent of a container with a new network and hostname.
RUNTIME = 'unshare --net --uts sh -c "$0" "$@"; true'
INSIDE = """
echo pid $$
until ip -o link | grep -q eth0; do sleep 0.1; done
ip link set lo up && ip link set eth0 up && ip address add "$0/24" dev eth0 && exec "$@"
"""


def start_in_container(node, variables):
    address = f"10.0.0.10{node.name[1]}"
    # The lab ends only the processes in its hosts' own networks.
    command = [address, *UNPRIVILEGED, "--pdeathsig=KILL", sys.executable, WORKER]
    process = node.start("sh", "-c", RUNTIME, INSIDE, *command, env=variables).wait_for("\n")
    pid = process.out.split()[1]
    node.lab.hub.ip(
        f"link add c-{node.name} up type veth peer name eth0 netns {pid}",
        f"link set c-{node.name} master to-eth0",
    )
    return process


def test_its_sockets_are_read_through_proc(lab):
    n1, n2, neighbour = gpu_nodes(lab, 3)
    job = plain_nccl(2, MASTER_ADDR="10.0.0.101")
    first = start_in_container(n1, job.variables[0])

    report = answer(why(n1), says("1 of 2 nodes have joined"))
    assert (report["cause"]["kind"], report["jobs"][0]["id"]) == ("peer-missing", "1234")
    assert "No distributed job" in neighbour.report("why")["answer"]

    second = start_in_container(n2, job.variables[1])
    first.wait_for("running"), second.wait_for("running")
    assert_healthy(answer(why(n1), says("does not seem hung")))

    steer(n2, "sleep")
    report = answer(why(n1), says("found no cause"))
    assert (report.exit_code, "Run netdiag in that container" in report["answer"]) == (3, True)

    lab.hub.ip("link set c-n2 nomaster")
    steer(n2, "reduce")
    report = answer(why(n2), says("gets no acknowledgement"))
    assert (report["cause"]["kind"], report.exit_code) == ("peer-unreachable", 1)
    assert "10.0.0.101" in report["cause"]["hosts"]
