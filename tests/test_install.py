"""The package works once installed, away from the checkout, for a user with nothing else."""

import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.checks.scenarios import ENDPOINT
from tests.lab.needs import OLD_PYTHONS, need_program, need_root, need_tool
from tests.lab.network import ROOT, Report
from tests.manifests.cases import CASES

pytestmark = pytest.mark.full
# The one capability lets `nobody` read an interpreter that lies in root's home.
NOBODY = "--reuid=65534 --regid=65534 --clear-groups"
NOBODY += " --inh-caps=+dac_read_search --ambient-caps=+dac_read_search"


def run(*argv, **options):
    subprocess.run(argv, check=True, **options)


@pytest.fixture
def source(tmp_path):
    """A repository of the files as they are now, committed or not."""
    folder = tmp_path / "source"
    shutil.copytree(
        ROOT / "netdiag", folder / "netdiag", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    git = [
        need_program("git"),
        "-C",
        folder,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
    ]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        run(*git, *arguments)
    return folder


@pytest.mark.parametrize(("way", "python"), [("wheel", "python-newest"), ("git", "python-oldest")])
def test_installed(tmp_path, source, lab, visit, way, python):
    need_root()
    run(need_tool(f"{python}/bin/python"), "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    requirement = f"git+file://{source}"
    if way == "wheel":
        run(programs / "pip", "wheel", "-q", "--no-deps", "-w", tmp_path / "dist", source)
        (requirement,) = (tmp_path / "dist").iterdir()
    run(programs / "pip", "install", "-q", requirement)

    check_the_main_jobs(lab.nodes(2), visit("volcano-record-absent"), [programs / "netdiag"])
    plugin = lab.hub.run(programs / "kubectl-netdiag", "--help").succeeded()
    assert plugin.out.startswith("Usage: kubectl netdiag")


def check_the_main_jobs(nodes, pod, netdiag):
    """As an unprivileged user with a read-only home, in the C locale, without colour."""
    settings = ["PATH=/usr/bin:/bin", "LC_ALL=C", "HOME=/usr", "NO_COLOR=1", "TERM=xterm"]
    bare = ["setpriv", *NOBODY.split(), "env", "-i", *settings, *netdiag]
    screen, terminal = pty.openpty()
    pod.run(*bare, "check-endpoint", ENDPOINT, stdout=terminal)
    shown = os.read(screen, 65536).decode()
    assert "own-name-not-in-dns" in shown
    assert not re.search(r"\x1b\[([0-9]*;)*[39][0-9]", shown)  # bold stays, as NO_COLOR allows
    assert pod.run("sh", "-c", '"$@" whoami -v | true', "sh", *bare).err == ""

    assert Report(pod.run(*bare, "whoami", "--json"))["address"] == "192.168.15.246"
    report = Report(pod.run(*bare, "check-endpoint", ENDPOINT, "--json"))
    assert report.alarms == {"own-name-not-in-dns": "error"}
    assert "--mesh" in pod.run(*bare, "preflight", "--help").succeeded().out
    assert "[1] 2" in pod.run(*bare, "launch", "--np", 2, "printenv", "WORLD_SIZE").succeeded().out
    assert "0 of 1" in pod.run(*bare, "tracker", "--workers", 1, "--timeout", 0.2).err
    assert Report(pod.run(*bare, "whoami", "--json", "--for=nccl"))["interfaces"]
    assert "No distributed job" in pod.run(*bare, "why").out
    assert pod.run(*bare, "watch", "--", "echo", "ran").succeeded().out == "ran\n"
    assert "is good" in nodes[0].run(*bare, "fleet", "--hosts=n1").succeeded().out
    assert "own-name-not-in-dns" in pod.run(*bare, "demo").succeeded().out
    assert "no failure" in pod.run(*bare, "explain", "/etc/hosts").succeeded().out
    (nodes[0].folder / "torchrun").write_text("import os; print(os.environ.get('PYTHONPATH'))")
    script = ["preflight", "--", "sh", "-c", f"{sys.executable} torchrun --standalone train.py"]
    done = nodes[0].run(*bare, *script).succeeded()
    assert (done.out, "preflight passed" in done.err) == ("None\n", True)
    assert pod.run(*bare, "why", "--from", ROOT / "fixtures/views/version-1.json").returncode == 1
    saved_fleet = ROOT / "fixtures/fleets/version-1"
    assert Report(pod.run(*bare, "fleet", "--json", "--from", saved_fleet))["nodes"]
    (nodes[0].folder / "job.yaml").write_text(CASES["endpoint-misspelt"].text)
    manifest = Report(nodes[0].run(*bare, "preflight", "--json", "--manifest", "job.yaml"))
    assert manifest.alarms == {"pod-name-unknown": "error"}
    assert "No distributed job" in pod.run(*bare, "why", "--ras").out
    (kept := Path(tempfile.mkdtemp(dir=nodes[0].folder))).chmod(0o777)
    rolling = ["--since", kept / "run", "--save", kept / "run", "--prometheus", kept / "metrics"]
    for words in ("a second run", "is good"):
        assert words in nodes[0].run(*bare, "fleet", "--hosts=n1", *rolling).succeeded().out
    assert "netdiag_" in (kept / "metrics").read_text()
    meeting = [*bare, "preflight", "--hosts", "n1,n2", "--for", "gloo", "--", "echo", "started"]
    for process in [node.start(*meeting) for node in nodes]:
        assert process.succeeded().out == "started\n"
        assert "2 nodes met" in process.err


def test_the_zipapp_needs_only_a_python(tmp_path, lab, visit):
    need_root()
    run(ROOT / ".ci/build", tmp_path / "dist")
    nodes, pod = lab.nodes(2), visit("volcano-record-absent")
    for tool in ("python-oldest", "python-newest"):
        netdiag = [need_tool(f"{tool}/bin/python"), "-I", "-S", tmp_path / "dist/netdiag.pyz"]
        check_the_main_jobs(nodes, pod, netdiag)
        gaps = Report(pod.run(*netdiag, "probe", "192.168.15.1:9", "--syn", "--json"))["not_run"]
        assert any("scapy" in gap["reason"] for gap in gaps)
    for version in OLD_PYTHONS:
        netdiag = [need_tool(f"python-{version}/bin/python"), tmp_path / "dist/netdiag.pyz"]
        check_that_an_old_python_starts_the_job(nodes[0], netdiag, version)


def check_that_an_old_python_starts_the_job(node, netdiag, version):
    reason = f"netdiag: It needs Python 3.10 or later, and this is Python {version}."
    (node.folder / "job").write_text('env | sort; grep SigIgn /proc/$$/status; echo "$1"; exit 7')
    (node.folder / "job").chmod(0o755)  # It has no `#!` line.
    for skip in ("0", "1"):
        variables = {"NETDIAG_SKIP": skip, "LANG": "C"}
        alone = node.run("env", "./job", "a b", env=variables)
        for prefix in (["preflight", "--fix", "--"], ["watch"]):
            done = node.run(*netdiag, *prefix, "./job", "a b", env=variables)
            assert (done.returncode, done.out) == (7, alone.out)
            assert done.err == f"{reason} The job starts unchecked.\n"
    done = node.run(*netdiag, "whoami")
    assert (done.returncode, done.err) == (2, f"{reason}\n")
    assert node.run(*netdiag, "watch", "--", "./missing").returncode == 127


def test_the_oldest_python_with_the_oldest_dependencies(tmp_path, source, lab, visit):
    need_root()
    declared = (ROOT / "pyproject.toml").read_text().partition("\ndependencies")[2].split("]")[0]
    oldest = [f"{name}=={version}" for name, version in re.findall(r"(\w+)>=([\d.]+)", declared)]
    run(need_tool("python-oldest/bin/python"), "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "-q", source, *oldest)
    netdiag = [tmp_path / "venv/bin/netdiag"]
    check_the_main_jobs(lab.nodes(2), visit("volcano-record-absent"), netdiag)
