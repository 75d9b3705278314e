"""The meeting's life: shapes of jobs, strangers, deaths, and the handover."""

import json
import re
import signal
import sys
import time
from xml.etree import ElementTree

import pytest

from netdiag.commands.preflight.members import SECONDS_BETWEEN_ATTEMPTS
from tests.lab.network import LOCALHOST, NETDIAG, Report, until
from tests.lab.routed import firewall, listen

PREFLIGHT = [*NETDIAG, "preflight"]
TWO, THREE = ["--hosts", "n[1-2]"], ["--hosts", "n[1-3]"]
ECHO = ["--", "echo", "started"]


def patched(change):
    return [
        sys.executable,
        "-c",
        f"{change}; from netdiag.cli.main import main; main()",
        "preflight",
    ]


def test_the_port_is_free_of_everything_when_the_job_starts(lab):
    n1, n2 = lab.nodes(2)
    bind = "import socket; socket.socket().bind(('', 29399)); print('bound')"
    leader = n1.start(*PREFLIGHT, *TWO, "--", sys.executable, "-c", bind)
    strays = """
import socket, time
while (link := socket.socket()).connect_ex(("n1", 29399)): time.sleep(0.05)
silent = [socket.create_connection(("n1", 29399)) for _ in range(30)]
link.sendall(bytes.fromhex("00cef7853c"))  # torch's client must not be left hanging
try:
    while link.recv(999): pass
except ConnectionError: pass
socket.create_connection(("n1", 29399)).sendall(b"netd" + b"\\xff" * 99)
print("done", flush=True), time.sleep(60)
"""
    n2.start(sys.executable, "-c", strays).wait_for("done")
    follower = n2.run(*PREFLIGHT, *TWO, *ECHO)
    assert (leader.succeeded().out, follower.out) == ("bound\n", "started\n")


@pytest.mark.full
def test_another_job_that_leads_on_one_of_the_hosts_is_no_rival(lab):
    n1, n2, n3 = lab.nodes(3)
    other = n2.start(*PREFLIGHT, "--hosts=n2,n3", *ECHO)
    first = n1.start(*PREFLIGHT, *TWO, *ECHO).wait_for("waiting for n2")
    time.sleep(4)  # for a rival, the leader would have given up by now
    rest = [n3.start(*PREFLIGHT, "--hosts=n2,n3", *ECHO), n2.start(*PREFLIGHT, *TWO, *ECHO)]
    assert {process.succeeded().out for process in (other, first, *rest)} == {"started\n"}


@pytest.mark.full
def test_fix_gives_an_address_to_a_framework_that_finds_none(lab):
    nodes = lab.nodes(2)
    nodes[1].ip("route del default")
    show = ["--for=vllm", "--fix", "--", "sh", "-c", "echo $VLLM_HOST_IP"]
    processes = [node.start(*PREFLIGHT, *TWO, *show) for node in nodes]
    assert [process.succeeded().out for process in processes] == ["\n", "10.0.0.2\n"]


@pytest.mark.full
def test_a_missing_host_is_named_and_other_jobs_and_tokens_do_not_count(lab):
    n1, n2, n3 = lab.nodes(3)
    flags, token = [*THREE, "--json", "--timeout", 6], {"NETDIAG_TOKEN": "a"}
    members = [node.start(*PREFLIGHT, *flags, env=token) for node in (n1, n2)]
    other_job = {"SLURM_JOB_NODELIST": "n[1-3]", "SLURM_JOB_ID": "7", **token}
    outsiders = [
        n3.start(*PREFLIGHT, *flags, env=env) for env in ({"NETDIAG_TOKEN": "b"}, other_job)
    ]
    first, second = (Report(process.finished()) for process in members)

    assert (first["findings"], first.exit_code) == (second["findings"], second.exit_code)
    assert "n3 never came" in first.finding("nodes-missing")["summary"]
    assert "NETDIAG_TOKEN differs" in json.dumps(first)
    assert [Report(process.finished()).exit_code for process in outsiders] == [1, 1]


@pytest.mark.full
def test_a_node_that_cannot_get_through_explains_why(lab):
    n1, n2 = lab.nodes(2)
    firewall(n1, "input", "tcp dport 29399 reject")
    report = n2.report("preflight", *TWO, "--timeout", 1)
    assert "a firewall rejects n1:29399" in report.finding("leader-unreachable")["summary"]


@pytest.mark.full
def test_the_mesh_blames_one_pair_and_draws_it(lab):
    nodes = lab.nodes(4)
    firewall(nodes[1], "input", "ip saddr 10.0.0.4 tcp flags syn / syn,ack reject")
    processes = [node.start(*PREFLIGHT, "--hosts", "n[1-4]", "--mesh") for node in nodes]

    assert len({process.finished().out for process in processes}) == 1
    assert "  3 n4 . X .\n" in processes[0].out
    assert "n4 cannot connect to n2" in processes[0].out


def test_warnings_about_names_and_errors_about_interface_names(lab):
    n1, n2 = lab.nodes(2)
    n1.write("hosts", [*LOCALHOST, "10.0.0.1 n1", "10.0.0.99 n2"])
    n2.ip("link set eth0 down", "link set eth0 name ens5 up")
    processes = [node.start(*PREFLIGHT, *TWO, "--json", "--for", "horovod") for node in (n1, n2)]
    alarms = {"no-common-interface": "error", "name-differs-between-nodes": "warning"}
    assert [Report(process.finished()).alarms for process in processes] == [alarms, alarms]


@pytest.mark.full
def test_several_tasks_on_a_host_and_two_jobs_side_by_side(lab):
    nodes = lab.nodes(2)
    slurm = {"SLURM_STEP_NODELIST": "n[1-2]", "SLURM_STEP_ID": "0", "SLURM_TASKS_PER_NODE": "2(x2)"}
    processes = [
        node.start(
            *PREFLIGHT,
            "--port",
            port,
            *ECHO,
            env=slurm | {"SLURM_NODEID": str(rank), "SLURM_LOCALID": task, "SLURM_JOB_ID": port},
        )
        for port in ("2001", "2002")
        for rank, node in enumerate(nodes)
        for task in "10"
    ]
    outputs = {(process.succeeded().err.split("\n")[0], process.out) for process in processes}
    assert outputs == {("preflight passed: 2 nodes met, 2 of 2 pairs tested.", "started\n")}


@pytest.mark.full
def test_a_stale_attempt_gives_way(lab):
    n1, n2, n3 = lab.nodes(3)
    stale = [node.start(*PREFLIGHT, *THREE, *ECHO) for node in (n1, n2)]
    stale[1].wait_for("waiting for n3")
    time.sleep(SECONDS_BETWEEN_ATTEMPTS)
    fresh = [node.start(*PREFLIGHT, *THREE, *ECHO) for node in (n1, n2)]
    stale[1].finished(), fresh[0].wait_for("waiting for n3")
    fresh.append(n3.start(*PREFLIGHT, *THREE, *ECHO))

    assert [process.succeeded().out for process in fresh] == ["started\n"] * 3
    assert [(process.finished().returncode, process.out) for process in stale] == [(1, "")] * 2


@pytest.mark.full
@pytest.mark.parametrize("stage", ["gathering", "checking"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("victim", [0, 1], ids=["leader", "follower"])
def test_a_death_stops_the_job_only_where_the_leader_sees_a_node_stay_away(lab, victim, how, stage):
    nodes = lab.nodes(3)
    # So that checking takes a while.
    firewall(nodes[2], "input", "tcp flags syn / syn,ack tcp dport != 2222 counter drop")
    count = 4 if stage == "gathering" else 3
    flags = ["--hosts", f"n[1-{count}]", "--port", 2222, "--timeout", 10]
    processes = [node.start(*PREFLIGHT, *flags, *ECHO) for node in nodes]
    if stage == "gathering":
        processes[2].wait_for("waiting for n4")
    else:
        until(lambda: "packets 0" not in nodes[2].sh("nft list ruleset"))
    processes.pop(victim).send_signal(how)

    is_frozen_while_checking = (how, stage) == (signal.SIGSTOP, "checking")
    for process in processes:
        process.finished(120)
        if victim == 0 or is_frozen_while_checking:
            assert process.out == "started\n", process.err
            assert "preflight has not checked" in process.err
        else:
            assert (process.returncode, process.out) == (1, "")
            assert ("[nodes-missing]" if stage == "gathering" else "[node-lost]") in process.err


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("import netdiag.core.version as v; v.VERSION = '9.9'", "[netdiag-versions-differ]"),
        pytest.param(
            "import netdiag.commands.peer_tests.wire as w; w.PROTOCOL = 99",
            "cannot talk to each other",
            marks=pytest.mark.full,
        ),
        ("import netdiag.commands.peer_tests.dialling as d; d._run = None", "netdiag failed on n2"),
    ],
    ids=["version", "protocol", "crash"],
)
def test_another_version_or_a_crash_stops_no_job(lab, change, words):
    n1, n2 = lab.nodes(2)
    processes = [n1.start(*PREFLIGHT, *TWO, *ECHO), n2.start(*patched(change), *TWO, *ECHO)]
    assert [(process.succeeded().out, words in process.err) for process in processes] == [
        ("started\n", True)
    ] * 2


@pytest.mark.parametrize(
    ("arguments", "env", "out", "code"),
    [
        (["--for", "gloo", *ECHO], {"GLOO_SOCKET_IFNAME": "nope"}, "", 1),
        (["--for", "gloo", "--warn-only", *ECHO], {"GLOO_SOCKET_IFNAME": "nope"}, "started\n", 0),
        (["--no-such-flag", *ECHO], {"NETDIAG_SKIP": "1"}, "started\n", 0),
        (["--for", "nope", *ECHO], {"NETDIAG_WARN_ONLY": "1"}, "started\n", 0),
        (["--junit", "/missing/x", *ECHO], {"SLURM_JOB_NODELIST": "n[1-9]"}, "started\n", 0),
        (ECHO, {"SLURM_JOB_NODELIST": "n[1-"}, "started\n", 0),
        (["--warn-only", *ECHO], {"NETDIAG_TIMEOUT": "5m"}, "started\n", 0),
        (["--warn-only", "--ignore", "nope", "echo", "started"], {}, "started\n", 0),
        (["--ignore", "nope", *ECHO], {}, "", 2),
        (["--save", "kept", *ECHO], {}, "started\n", 0),
        (["--hosts", "n1", *ECHO], {"NETDIAG_HOSTFILE": "missing"}, "started\n", 0),
        (["--for=gloo", "env", "GLOO_SOCKET_IFNAME=nope", "echo", "started"], {}, "", 1),
        (
            ["--for=gloo", "env", "-u", "GLOO_SOCKET_IFNAME", "echo", "started"],
            {"GLOO_SOCKET_IFNAME": "nope"},
            "started\n",
            0,
        ),
        (["sh", "-c", "exit 7"], {}, "", 7),
        (["--", "no-such-program"], {}, "", 127),
        (["--", "torchrun", "--nnodes=2", "--rdzv-endpoint=n1,n2", "t.py"], {}, "", 1),
    ],
)
@pytest.mark.full
def test_what_stops_the_command(lab, arguments, env, out, code):
    done = lab.nodes(1)[0].netdiag("preflight", *arguments, env=env)
    assert (done.out, done.returncode, "Traceback" in done.err) == (out, code, False), done.err


def test_the_job_gets_the_environment_signals_and_limits_that_netdiag_got(lab):
    (node,) = lab.nodes(1)
    show = [
        "sh",
        "-c",
        "env | sort; grep -E 'Sig(Ign|Blk)' /proc/self/status; ulimit -n; ls /proc/self/fd",
    ]
    given = ["env", "-u", "LANG", "--ignore-signal=HUP", "prlimit", "--nofile=500:4096"]
    behind = node.run(*given, *PREFLIGHT, "--hosts", "n1", "--", *show)
    assert behind.succeeded().out == node.run(*given, *show).out


def test_one_node_in_ci(visit):
    laptop = visit("debian-loopback-hostname")
    (laptop.folder / "pyproject.toml").write_bytes(
        b'\xef\xbb\xbf[tool.netdiag]\r\nfor = "gloo"\r\njunit = "out.xml"\r\n'
    )
    done = laptop.netdiag(
        "preflight",
        "--json",
        env={"GITHUB_ACTIONS": "true", "MASTER_ADDR": "cn043", "MASTER_PORT": "29500"},
    )
    suite = ElementTree.parse(laptop.folder / "out.xml").find("testsuite")

    assert (Report(done).alarms, done.returncode) == ({"framework-address-unusable": "error"}, 1)
    assert done.err.startswith(
        "::error title=netdiag framework-address-unusable::Gloo uses 127.0.1.1"
    )
    assert (suite.get("failures"), suite.get("skipped")) == ("1", "1")
    assert laptop.netdiag("preflight", env={"NETDIAG_FOR": "nccl"}).returncode == 0
    (laptop.folder / "pyproject.toml").write_text("[tool.netdiag]\nframework = 1\n")
    assert "has no setting 'framework'" in laptop.netdiag("preflight").err


@pytest.mark.full
def test_warn_only_in_the_settings_file_outlives_a_bad_setting(lab):
    (node,) = lab.nodes(1)
    (node.folder / "pyproject.toml").write_text(
        '[tool.netdiag]\nwarn_only = true\ntimeout = "5m"\n'
    )
    assert node.netdiag("preflight", *ECHO).succeeded().out == "started\n"


@pytest.mark.full
@pytest.mark.parametrize(
    ("own", "torchruns", "words"),
    [
        ("--nodes=2", "--standalone", "not run: netdiag's --nodes: the launcher's own settings"),
        ("--torch-version=2.11", "", "[port-in-use]"),
        (
            "--timeout=5",
            "--nnodes=1:2 --rdzv-backend=c10d --rdzv-endpoint=localhost:0",
            "preflight has not checked the other nodes",
        ),
    ],
)
def test_launches_that_hold_no_meeting(lab, own, torchruns, words):
    listen(node := lab.nodes(1)[0], 29500)
    assert words in node.netdiag("preflight", own, "--", "./torchrun", *torchruns.split(), "t").err


@pytest.mark.full
def test_deepspeed_needs_only_the_first_hosts_address(lab):
    n1 = lab.nodes(1)[0]
    links = {"private": ["10.9.0.2/24"], "eth0": ["10.0.0.2/24"]}
    n2 = lab.host("n2", links, files={"hosts": ["10.0.0.1 n1", "10.0.0.2 n2"]})
    processes = [node.start(*PREFLIGHT, *TWO, "--for=deepspeed", *ECHO) for node in (n1, n2)]
    assert [process.succeeded().out for process in processes] == ["started\n"] * 2


@pytest.mark.full
def test_c10d_with_a_master_address_but_no_endpoint(lab):
    torchrun = ["torchrun", "--nnodes=2", "--rdzv-backend=c10d", "--master-addr=n1", "t.py"]
    at_master, elsewhere = (
        n.netdiag("preflight", "--timeout=3", *torchrun).err for n in lab.nodes(2)
    )

    assert "at localhost:29400, only nodes on this host can meet" in at_master
    assert "--rdzv-endpoint n1:29400" in elsewhere


@pytest.mark.full
def test_a_job_that_is_larger_than_its_allocation(lab):
    env = {"SLURM_STEP_NODELIST": "n1", "SLURM_STEP_ID": "0"}
    done = lab.nodes(1)[0].netdiag("preflight", "--nodes=2", "--timeout=2", env=env)
    assert "this Slurm job has only 1 node" in done.out


@pytest.mark.full
def test_a_service_as_the_endpoint(lab):
    _, n2 = lab.nodes(2)
    n2.write("hosts", ["10.0.0.2 n2", "10.0.0.1 trainer.ml.svc.cluster.local trainer"])
    done = n2.netdiag("preflight", "--endpoint=trainer:2222", "--nodes=2", "--timeout=1")
    assert "is a Service with a cluster IP" in done.out


@pytest.mark.full
def test_each_node_gets_its_own_value_in_the_fix(lab):
    files = {"hosts": ["10.0.0.1 n1", "10.0.0.2 n2"]}
    links = ({"docker0": ["172.17.0.1/16"], "eth0": [f"10.0.0.{n}/24"]} for n in (1, 2))
    nodes = [lab.host(f"n{n}", own, files=files) for n, own in enumerate(links, 1)]
    first, _ = (node.start(*PREFLIGHT, *TWO, "--for=julia", "--json") for node in nodes)
    fix = Report(first.finished()).finding("framework-address-unusable")["fix"]
    assert re.findall(r"On (n\d):\n.*\n#   --bind-to (.*)", fix) == [
        ("n1", "10.0.0.1"),
        ("n2", "10.0.0.2"),
    ]


def test_what_env_gives_the_job_is_not_saved(lab):
    (node,) = lab.nodes(1)
    node.netdiag("preflight", "--save=kept", "env", "HF_TOKEN=SECRET", "true").succeeded()
    texts = [path.read_text() for path in (node.folder / "kept").iterdir()]
    assert (len(texts), "SECRET" in "".join(texts)) == (2, False)


@pytest.mark.full
def test_fix_reaches_the_job_through_env_and_a_script_meets_its_own_step(lab, tmp_path):
    n1, n2 = lab.nodes(2)
    n1.ip("address add 10.0.0.101/24 dev eth0")
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "n[1-2]"}
    n1.env |= job
    n2.env |= job | {"SLURM_STEP_ID": "0", "SLURM_STEP_NODELIST": "n2"}
    (stand_in := tmp_path / "torchrun").write_text("#!/bin/sh\necho $PET_RDZV_CONF\n")
    stand_in.chmod(0o755)
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=10.0.0.101", "t.py"]
    command = [*PREFLIGHT, "--fix", "env", "PET_RDZV_CONF=timeout=90", stand_in, *flags]
    processes = [node.start(*command) for node in (n1, n2)]

    assert [p.succeeded().out for p in processes] == ["timeout=90,is_host=1\n", "timeout=90\n"]
