"""The docs' recipes start real jobs."""

import re
import shutil

import pytest
import yaml

from tests.docs.blocks import block
from tests.docs.stages import volcano_pods
from tests.jobs import JOBS
from tests.lab.needs import need_module
from tests.lab.network import ROOT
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
    line = block("kubernetes.md", "sh")
    for pod in pods:
        shutil.copy(JOBS / "torch_worker.py", pod.folder / "train.py")
    processes = [pod.start("sh", "-c", line) for pod in pods]
    processes[1].wait_for("does not resolve")
    publish(0, 1)

    assert all("result 2" in process.succeeded(120).out for process in processes)


def test_ci(lab):
    (node,) = lab.nodes(1)
    for line in re.findall("(?:run|script): (netdiag .*)", (ROOT / "docs/scripts.md").read_text()):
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
    (step,) = yaml.safe_load(block("rollout.md", "yaml", "run:"))

    assert exit_codes_for_manifests(*lab.nodes(1), "bash", "-ec", step["run"]) == [0, 1, 0]


def test_manifests_in_gitlab(lab):
    (node,) = lab.nodes(1)
    recipe = yaml.safe_load(block("rollout.md", "yaml", "script:"))["manifests"]
    allowed = recipe["allow_failure"]["exit_codes"]

    assert exit_codes_for_manifests(node, "sh", "-c", recipe["script"]) == [0, 1, allowed]
    assert "<skipped" in (node.folder / recipe["artifacts"]["reports"]["junit"]).read_text()


def test_manifests_in_pre_commit(lab):
    need_module("pre_commit")
    (node,) = lab.nodes(1)
    (node.folder / ".pre-commit-config.yaml").write_text(block("rollout.md", "yaml", "repos:"))
    commit = "git init -q && git add k8s .pre-commit-config.yaml && HOME=$PWD pre-commit run"

    assert exit_codes_for_manifests(node, "sh", "-c", commit) == [0, 1, 0]


def test_a_bare_preflight_as_the_first_step(lab):
    start_slurm(nodes := lab.nodes(2))
    folder = nodes[0].folder
    (folder / "your-launch-line").write_text("#!/bin/sh\necho launched\n")
    (folder / "your-launch-line").chmod(0o755)
    recipe = block("rollout.md", "sh", "srun")

    def log_of(script):
        (folder / "job.sh").write_text(script)
        nodes[0].run("sbatch", "--wait", "--nodes=2", "-o", "log", "job.sh", seconds=200)
        return (folder / "log").read_text()

    for script in (recipe, recipe.replace("preflight", "preflight --for ray")):
        assert re.search("(?s)preflight passed: 2 nodes met.*launched", log_of(script))
    # A firewall would stop Slurm too, so the fault is a setting.
    log = log_of(recipe.replace("srun", "NETDIAG_FOR=nccl NCCL_SOCKET_IFNAME=ib9 srun"))
    assert ("preflight failed" in log, "launched" in log) == (True, False), log
