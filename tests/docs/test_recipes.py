"""The docs' recipes start real jobs."""

import re
import shutil
import sys
import sysconfig
import zipapp
from pathlib import Path

import pytest
import yaml

from tests.docs.blocks import block
from tests.docs.stages import volcano_pods
from tests.jobs import JOBS
from tests.lab.needs import need_module, need_tool
from tests.lab.network import NETDIAG, ROOT, Report, until
from tests.lab.services import start_slurm
from tests.manifests.cases import CASES, as_yaml, job, service

pytestmark = pytest.mark.full


def test_sbatch(lab):
    need_module("torch")
    start_slurm(nodes := lab.nodes(2))
    folder = nodes[0].folder
    shutil.copy(JOBS / "torch_worker.py", folder / "train.py")
    (folder / "job.sh").write_text(block("slurm.md", "sh"))
    nodes[0].run("sbatch", "--wait", "--nodes=2", "-o", "log", "job.sh", seconds=200).succeeded()
    log = (folder / "log").read_text()

    assert (log.count("preflight passed: 2 nodes met"), log.count("result 2")) == (1, 2), log


def test_volcano(lab):
    need_module("torch")
    pods, publish = volcano_pods(lab)
    line = block("kubernetes.md", "sh", "VC_W_NUM")
    for pod in pods:
        shutil.copy(JOBS / "torch_worker.py", pod.folder / "train.py")
    processes = [pod.start("sh", "-c", line) for pod in pods]
    processes[1].wait_for("does not resolve")
    publish(0, 1)

    assert all("result 2" in process.succeeded(120).out for process in processes)


def test_ci(lab):
    (node,) = lab.nodes(1)
    page = (ROOT / "docs/ci.md").read_text()
    for line in re.findall("(?:run|script): (netdiag preflight --local .*)", page):
        assert node.sh(line).startswith("preflight passed")
    assert (node.folder / "netdiag.xml").exists()


def exit_codes_for_manifests(node, *argv):
    """For a healthy job, a broken one, and one whose launch line is in its image."""
    (folder := node.folder / "k8s").mkdir()
    hidden = as_yaml([service(), job(None)])
    codes = []
    for text in (CASES["job-c10d"].text, CASES["endpoint-misspelt"].text, hidden):
        (folder / "job.yaml").write_text(text)
        codes.append(node.run(*argv).returncode)
    return codes


def test_manifests_in_github_actions(lab):
    (step,) = yaml.safe_load(block("ci.md", "yaml", "run:"))

    assert exit_codes_for_manifests(*lab.nodes(1), "bash", "-ec", step["run"]) == [0, 1, 0]


def test_manifests_in_gitlab(lab):
    (node,) = lab.nodes(1)
    recipe = yaml.safe_load(block("ci.md", "yaml", "script:"))["manifests"]
    allowed = recipe["allow_failure"]["exit_codes"]

    assert exit_codes_for_manifests(node, "sh", "-c", recipe["script"]) == [0, 1, allowed]
    assert "<skipped" in (node.folder / recipe["artifacts"]["reports"]["junit"]).read_text()


def test_manifests_in_pre_commit(lab):
    need_module("pre_commit")
    (node,) = lab.nodes(1)
    (node.folder / ".pre-commit-config.yaml").write_text(block("ci.md", "yaml", "repos:"))
    commit = "git init -q && git add k8s .pre-commit-config.yaml && HOME=$PWD pre-commit run"

    assert exit_codes_for_manifests(node, "sh", "-c", commit) == [0, 1, 0]


def test_a_bare_preflight_as_the_first_step(lab):
    start_slurm(nodes := lab.nodes(2))
    folder = nodes[0].folder
    (folder / "your-launch-line").write_text("#!/bin/sh\necho launched\n")
    (folder / "your-launch-line").chmod(0o755)
    recipe = block("slurm.md", "sh", "your-launch-line")

    def log_of(script):
        (folder / "job.sh").write_text(script)
        nodes[0].run("sbatch", "--wait", "--nodes=2", "-o", "log", "job.sh", seconds=200)
        return (folder / "log").read_text()

    for script in (recipe, recipe.replace("preflight", "preflight --for ray")):
        assert re.search("(?s)preflight passed: 2 nodes met.*launched", log_of(script))
    # A firewall would stop Slurm too, so the fault is a setting.
    log = log_of(recipe.replace("srun", "NETDIAG_FOR=nccl NCCL_SOCKET_IFNAME=ib9 srun"))
    assert ("preflight failed" in log, "launched" in log) == (True, False), log


def make_image(folder):
    """An image whose programs are this machine's, once they are bound into it."""
    folder.mkdir()
    for name in ("bin", "lib", "lib64"):
        (folder / name).symlink_to(f"usr/{name}")
    for name in ("etc", "usr", "proc", "sys", "dev", "tmp", "var/tmp", ".singularity.d/env"):
        (folder / name).mkdir(parents=True)
    for name in ("hosts", "resolv.conf", "passwd", "group"):
        (folder / "etc" / name).touch()
    path = f"{Path(sys.executable).parent}:/usr/bin"
    (folder / ".singularity.d/env/10-path.sh").write_text(f"export PATH={path}\n")


def test_apptainer(lab):
    need_module("torch")
    programs = Path(need_tool("apptainer/bin/apptainer")).resolve().parent
    start_slurm(nodes := lab.nodes(2))
    folder = nodes[0].folder
    shutil.copy(JOBS / "torch_worker.py", folder / "train.py")
    (folder / "app").mkdir()
    shutil.copy(ROOT / "netdiag/__main__.py", folder / "app")
    zipapp.create_archive(folder / "app", folder / "netdiag.pyz")
    make_image(image := folder / "image.sif")
    shared = {"/usr", sys.prefix, sys.base_prefix, sysconfig.get_path("purelib"), str(ROOT)}
    variables = {
        "PATH": f"{nodes[0].env['PATH']}:{programs}",
        "APPTAINER_USERNS": "1",  # as for an ordinary user
        "APPTAINER_BIND": ",".join(sorted(shared)),
    }
    (folder / "job.sh").write_text(f"#!/bin/sh\n{block('slurm.md', 'sh', 'apptainer')}")

    def log_of_a_job():
        sbatch = ["sbatch", "--wait", "--nodes=2", "-o", "log", "job.sh"]
        nodes[0].run(*sbatch, seconds=200, env=variables)
        return (folder / "log").read_text()

    log = log_of_a_job()
    assert (log.count("preflight passed: 2 nodes met"), log.count("result 2")) == (1, 2), log
    (image / ".singularity.d/env/90-environment.sh").write_text("export GLOO_SOCKET_IFNAME=ib9\n")
    log = log_of_a_job()
    assert ("preflight failed" in log, "ib9" in log, "running" in log) == (True, True, False), log


SUBMIT = """
import socket, sys, submitit
executor = submitit.AutoExecutor("runs/%j", cluster="slurm")
executor.update_parameters(nodes=2)
{recipe}
print(executor.submit(socket.gethostbyname, sys.argv[1]).job_id)
"""


def test_submitit(lab):
    need_module("submitit")
    start_slurm(nodes := lab.nodes(2))
    program = SUBMIT.format(recipe=block("slurm.md", "python"))

    def run_job(name, **variables):
        job = nodes[0].python(program, name, env=variables).strip()
        until(lambda: not nodes[0].sh("squeue --noheader"), 90)
        (log,) = nodes[0].folder.glob(f"runs/{job}/{job}_0_log.out")
        return log.read_text(), Report(nodes[0].run(*NETDIAG, "why", "--json", "--job", job))

    log, report = run_job("n1")
    assert ("preflight passed: 2 nodes met" in log, report["job"]["state"]) == (True, "finished")
    _, report = run_job("n9")
    assert (report["cause"]["kind"], report.exit_code) == ("name-unresolved", 1)
    log, report = run_job("n1", GLOO_SOCKET_IFNAME="ib9")
    assert ("preflight failed" in log, report["cause"]["kind"]) == (True, "no-usable-interface")
