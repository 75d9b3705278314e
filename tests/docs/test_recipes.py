"""The docs' recipes start real jobs."""

import re
import shutil

import pytest

from tests.docs.stages import volcano_pods
from tests.jobs import JOBS
from tests.lab.needs import need_module
from tests.lab.network import ROOT
from tests.lab.services import start_slurm

pytestmark = pytest.mark.full


def block(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1]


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
