"""`fleet` over real sshd and Slurm, and preflight in front of launchers that use ssh."""

import os
import shlex
import signal
import sys
from xml.etree import ElementTree

import pytest

from tests.jobs import JOBS
from tests.lab.needs import need_program
from tests.lab.network import LOCALHOST, NETDIAG, ROOT, Report, until
from tests.lab.routed import firewall
from tests.lab.services import start_slurm, start_sshd

pytestmark = pytest.mark.full
ONLY_LOGINS = "iifname eth0 tcp flags syn / syn,ack tcp dport != 22 drop"


class Fleet:
    """The last host is the login node."""

    def __init__(self, lab, count, settings=None, **variables):
        *self.nodes, self.login = lab.nodes(count + 1)
        started = [
            start_sshd(n, *(settings or {}).get(n.name, ()), variables=variables.get(n.name, ""))
            for n in self.nodes
        ]
        self.ssh = shlex.join(started[0])
        self.flags = ["--hosts", f"n[1-{count}]", "--ssh", self.ssh]

    def run(self, *flags):
        return self.login.netdiag("fleet", *self.flags, *flags, prefix=(), seconds=120)

    def report(self, *flags):
        return Report(self.run("--json", *flags))


def verdicts(report):
    return {node["name"]: node["verdict"] for node in report["nodes"] if node["verdict"] != "good"}


def hide_python(node, replacement):
    """Every Python of this host becomes that script. Mounts in its namespace do that."""
    (script := node.folder / "python").write_text(f"#!/bin/sh\n{replacement}\n")
    script.chmod(0o755)
    for path in {os.path.realpath(path) for path in (sys.executable, "/usr/bin/python3")}:
        node.sh(f"[ ! -e {path} ] || mount --bind {script} {path}")


def test_a_healthy_fleet_keeps_nothing(lab):
    fleet = Fleet(lab, 4)
    for node in fleet.nodes:  # so it has neither netdiag nor psutil
        node.sh(f"mount -t tmpfs none {ROOT}/netdiag; mount -t tmpfs none /var/tmp")
        node.sh("mount -t tmpfs none $(python -c 'import psutil; print(psutil.__path__[0])')")

    report = fleet.report("--for=nccl", "--save=kept", "--junit=report.xml")
    assert (report["findings"], report["not_run"], report.exit_code) == ([], [], 0)
    assert ([n["name"] for n in report["nodes"]], report["pairs_tested"]) == (
        ["n1", "n2", "n3", "n4"],
        12,
    )
    assert fleet.login.report("fleet", "--from=kept") == report
    assert (
        ElementTree.parse(fleet.login.folder / "report.xml").find("testsuite").get("failures")
        == "0"
    )
    assert (fleet.run("--good").out, fleet.run("--bad").succeeded().out) == ("n[1-4]\n", "")
    until(lambda: all(p.info["name"] == "sshd" for node in fleet.nodes for p in node.processes()))


def test_several_faults_at_once_with_the_first_host_among_them(lab):
    fleet = Fleet(lab, 8, n8="NCCL_SOCKET_IFNAME=eth0")
    n1, _, n3, n4, n5, n6, n7, _ = fleet.nodes
    firewall(n1, "input", ONLY_LOGINS)
    firewall(n3, "input", "iifname eth0 tcp dport != 22 meta length > 1400 drop")
    n4.write("hosts", [*LOCALHOST, "127.0.1.1 n4"])
    firewall(n6, "input", "ip saddr 10.0.0.7 tcp flags syn / syn,ack drop")
    n5.ip("link set eth0 mtu 1450")

    report = fleet.report("--for=gloo", "--save=kept")
    assert verdicts(report) == dict.fromkeys(["n1", "n3", "n4"], "bad"), report
    blames = {node["name"]: node["findings"] for node in report["nodes"]}
    assert (blames["n1"], blames["n3"]) == (["node-unreachable"], ["mtu-black-hole"])
    assert (blames["n4"], blames[n7.name]) == (["framework-address-unusable"], [])
    assert blames["n5"] == blames["n8"] == ["node-differs"]
    assert "n7 cannot connect to n6 on ephemeral ports, although both" in str(report)
    again = ["fleet", "--from=kept", "--bad"]
    assert fleet.login.netdiag(*again).succeeded().out == "n[1,3-4]\n"
    assert fleet.login.netdiag(*again, "--strict").out == "n[1,3-5,8]\n"


def test_hosts_that_are_down_ask_hang_chatter_or_lack_python(lab):
    (banner := lab.folder / "banner").write_text("\x1b[2JAuthorised use only\n")
    chatter = """ForceCommand=echo '{"type": 1}'; printf welcome; sh -c "$SSH_ORIGINAL_COMMAND\""""
    settings = {
        "n2": ["PubkeyAuthentication=no"],
        "n3": ["ForceCommand=sleep 100"],
        "n4": [f"Banner={banner}", chatter],
    }
    fleet = Fleet(lab, 8, settings)
    fleet.nodes[0].ip("link set eth0 down")
    fleet.nodes[5].write("hosts", [*LOCALHOST, "10.0.0.99 n6"])
    hide_python(fleet.nodes[4], "exit 127")
    hide_python(fleet.nodes[5], "exit 1")  # as one before 3.10 does

    report = fleet.report("--timeout=40")
    unchecked = dict.fromkeys(["n2", "n3", "n5"], "unchecked")
    assert verdicts(report) == {"n1": "unreached", "n6": "bad", **unchecked}, report
    assert report.finding("host-unreached")["summary"].startswith("n1 does not answer")
    reasons = {gap["check"].split()[-1]: gap["reason"] for gap in report["not_run"]}
    assert list(reasons) == ["n2", "n3", "n[5-6]"]
    assert "Permission denied" in reasons["n2"]
    assert report["pairs_tested"] == 6
    assert fleet.login.processes() == []


def test_the_lists_when_no_host_can_be_checked(lab):
    fleet = Fleet(lab, 2, {name: ["PubkeyAuthentication=no"] for name in ("n1", "n2")})
    for flags, reason in (
        (["--bad"], "n[1-2]: the login was refused"),
        (["--good", "--ssh=shh"], "shh cannot be run"),
    ):
        done = fleet.run(*flags)
        assert (done.returncode, done.out, len(done.err.splitlines())) == (3, "", 1)
        assert reason in done.err


def test_through_a_jump_host_that_turns_logins_away(lab):
    *nodes, jump, login = lab.nodes(14)
    ssh = start_sshd(jump, "MaxStartups=4")
    for node in nodes[:-1]:
        start_sshd(node)
    proxy = shlex.join([*ssh, "-W", "%h:%p", jump.name]).replace("=ERROR", "=INFO")
    command = shlex.join([*ssh, f"-oProxyCommand={proxy}"])
    done = login.netdiag(
        "fleet",
        "--hosts=n[1-12]",
        "--ssh",
        command,
        "--good",
        "--timeout=200",
        prefix=(),
        seconds=240,
    )

    assert any("drop connection" in process.err for process in lab.processes)
    assert (done.out, "n12: the connection was refused" in done.err) == ("n[1-11]\n", True), (
        done.err
    )


def test_an_interrupt_leaves_no_ssh_behind(lab):
    fleet = Fleet(lab, 2, {"n1": ["ForceCommand=sleep 100"]})
    running = fleet.login.start(*NETDIAG, "fleet", *fleet.flags)
    until(lambda: any(p.info["name"] == "sleep" for p in fleet.nodes[0].processes()))

    running.send_signal(signal.SIGTERM)
    assert running.finished(10).returncode == -signal.SIGTERM
    until(lambda: not fleet.login.processes())


def test_through_slurm_inside_and_outside_an_allocation(lab):
    start_slurm(nodes := lab.nodes(4))
    fleet = shlex.join([*NETDIAG, "fleet"])
    assert nodes[1].sh(f"{fleet} --via srun --hosts 'n[1-4]' --good") == "n[1-4]\n"

    firewall(nodes[0], "input", "iifname eth0 tcp flags syn / syn,ack tcp dport > 10000 drop")
    nodes[3].write("hosts", [*LOCALHOST, *(f"10.0.0.{n} n{n}" for n in (1, 2, 3)), "10.0.0.99 n4"])
    assert nodes[1].sh(f"salloc -Q -N4 {fleet} --bad", seconds=120) == "n[1,4]\n"
    excluding = "srun -N2 --exclude='n[1,4]' hostname"
    assert sorted(nodes[1].sh(excluding).split()) == ["n2", "n3"]


def test_preflight_checks_the_hosts_of_mpirun(lab):
    n1, n2, n3 = lab.nodes(3)
    ssh, _ = (shlex.join(start_sshd(node)) for node in (n2, n3))
    n1.sh(f"{need_program('mpicc')} -o {lab.folder}/ring {JOBS / 'mpi_ring.c'}")
    flags = ["--allow-run-as-root", "--mca", "plm_rsh_agent", ssh, "--mca", "btl", "tcp,self"]
    mpirun = ["mpirun", *flags, "-H", "n1,n2,n3", lab.folder / "ring"]

    healthy = n1.start(*NETDIAG, "preflight", "--", *mpirun).wait_for("running", 90)
    assert "preflight passed: 3 nodes met, 6 of 6 pairs tested." in healthy.err.splitlines()
    healthy.terminate()
    healthy.finished()

    firewall(n3, "input", "iifname eth0 tcp dport != 22 meta length > 1400 drop")
    stopped = n1.run(*NETDIAG, "preflight", "--", *mpirun, seconds=120)
    assert (stopped.returncode, "to or from n3" in stopped.err) == (1, True), stopped.err


def test_preflight_checks_the_hosts_of_deepspeed_with_its_variables(lab):
    n1, n2 = lab.nodes(2)
    options = shlex.join(start_sshd(n2)[1:])
    (n1.folder / "hostfile").write_text("n1 slots=1\nn2 slots=1\n")
    (fake := n1.folder / "deepspeed").write_text("#!/bin/sh\necho started\n")
    fake.chmod(0o755)

    def preflight():
        command = ["preflight", "--", fake, "--hostfile", "hostfile", "train.py"]
        return n1.run(*NETDIAG, *command, env={"PDSH_SSH_ARGS_APPEND": options})

    assert "preflight passed: 2 nodes met" in preflight().succeeded().err
    (n1.folder / ".deepspeed_env").write_text("GLOO_SOCKET_IFNAME=ib0\n")
    assert "[interface-setting-wrong]" in (stopped := preflight()).err
    assert (stopped.returncode, stopped.out) == (1, "")
    (n1.folder / ".deepspeed_env").unlink()
    n2.kill_all()
    assert (unreached := preflight()).err.startswith("preflight has not checked everything")
    assert unreached.out == "started\n"
