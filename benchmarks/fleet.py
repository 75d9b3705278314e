"""`fleet` beside plain ssh and iperf3, and how its cost grows with simulated hosts."""

import json
import shlex
import sys
import time

from benchmarks.measure import METERED, Ratio, medians, seconds_in_lab, usage_of
from netdiag.commands.fleet.patience import default_timeout
from netdiag.core.limits import MAX_FLEET_HOSTS
from tests.commands.fleet.shaping import run_fleet, shape
from tests.lab.network import NETDIAG, ROOT
from tests.lab.services import start_sshd

HOSTS = 64
SIMULATED_SSH = f"{sys.executable} -I -S {ROOT / 'benchmarks/simulated_host.py'}"


def beside_iperf3(nodes, what, at_most):
    sender, receiver = nodes

    def ours():
        return 1e9 / run_fleet(nodes, "--bandwidth")["throughput"][0]["sending_bits_per_second"]

    def theirs():
        receiver.start("iperf3", "--server", "--one-off", "--forceflush").wait_for("listening")
        result = json.loads(sender.sh(f"iperf3 -c {receiver.name} -t 2 -O 1 --json"))
        return 1e9 / result["end"]["sum_received"]["bits_per_second"]

    found = medians(3, ours, theirs)
    return Ratio(f"time for a gigabit, {what}", found[0], "iperf3", found[1], at_most)


def simulated(node, count):
    flags = ["--hosts", f"h[1-{count}]", "--ssh", SIMULATED_SSH, "--timeout=600", "--json"]
    done = node.run(*METERED, "--own", *NETDIAG, "fleet", *flags, seconds=600).succeeded()
    return *usage_of(done), json.loads(done.out)["pairs_tested"]


def largest_fleet(node):
    """With default flags. It gives rows for the wrong verdicts, and for the time."""
    bad = [f"h{number}" for number in (1, 700, 701, MAX_FLEET_HOSTS)]
    variables = {"LOGIN_SECONDS": "2", "FIREWALLED": " ".join(bad)}
    flags = ["--hosts", f"h[1-{MAX_FLEET_HOSTS}]", "--ssh", SIMULATED_SSH, "--json"]
    began = time.perf_counter()
    hosts = json.loads(node.run(*NETDIAG, "fleet", *flags, env=variables, seconds=900).out)["nodes"]
    seconds = time.perf_counter() - began
    wrong = sum(host["verdict"] != ("bad" if host["name"] in bad else "good") for host in hosts)
    yield Ratio("wrong verdicts, with logins of 2 s", wrong, "simulated hosts", len(hosts), 0, "")
    yield Ratio("the time for them", seconds, "the default timeout", default_timeout(len(hosts)), 1)


def run(lab):
    *nodes, login = lab.nodes(HOSTS + 1)
    ssh, *_ = [start_sshd(node) for node in nodes]
    flags = ["--hosts", f"n[1-{HOSTS}]", "--ssh", shlex.join(ssh), "--timeout=300"]
    ours, theirs = medians(
        1,
        lambda: seconds_in_lab(lambda: [login.start(*NETDIAG, "fleet", *flags)]),
        lambda: seconds_in_lab(
            lambda: [login.start(*ssh, n.name, "python3 -c pass") for n in nodes]
        ),
    )
    yield Ratio(f"fleet, {HOSTS} hosts over sshd", ours, "parallel ssh", theirs, 4)
    many, few = simulated(login, 1024), simulated(login, 256)
    for at, (what, unit) in enumerate((("CPU time", "s"), ("memory", "MiB"), ("connections", ""))):
        yield Ratio(f"{what}, 1,024 simulated hosts", many[at], "256 hosts", few[at], 5, unit)
    yield from largest_fleet(login)
    yield beside_iperf3(nodes[:2], "unshaped", 1 / 0.7)
    shape(nodes[0], 200)
    yield beside_iperf3(nodes[:2], "shaped to 200 Mbit/s", 1.1)
