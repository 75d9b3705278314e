"""The ways in which a job is asked of a real Slurm."""

import shlex

import pytest

from tests.lab.network import NETDIAG, until
from tests.lab.services import start_slurm

pytestmark = pytest.mark.full
COMMAND = shlex.join(NETDIAG)
SHOW = f"{COMMAND} launch -- sh -c 'echo $(hostname) gpus=$CUDA_VISIBLE_DEVICES'"
TWO_BY_TWO = "-N2 --ntasks-per-node=2"


def batch(node, options, script, submitter=""):
    output = node.folder / f"job{len(node.lab.processes)}.log"
    own = (
        f"export {name}={shlex.quote(node.env[name])}"
        for name in ("SLURM_CONF", "PATH", "PYTHONPATH")
    )
    (node.folder / "job.sh").write_text("\n".join(["#!/bin/sh", *own, script, "echo END\n"]))
    node.sh(f"{submitter} sbatch -o {output} {options} job.sh")
    until(lambda: output.exists() and "END" in output.read_text(), 120, "the batch job")
    return output.read_text()


def workers_in(text):
    return sorted(line for line in text.split("\n") if line.startswith("["))


def four_workers(gpus=""):
    return [f"[{rank}] n{rank // 2 + 1} gpus={gpus}" for rank in range(4)]


def test_each_worker_sees_all_gpus_of_its_node_however_they_were_asked_for(lab):
    start_slurm(nodes := lab.nodes(2))
    for options in (
        f"{TWO_BY_TWO} --gpus=4",
        f"{TWO_BY_TWO} --gpus-per-task=1",
        f"{TWO_BY_TWO} --gres=gpu:2",
        "-N2 --gpus-per-node=2 --ntasks-per-gpu=1",
    ):
        text = batch(nodes[0], options, SHOW)
        assert workers_in(text) == four_workers("0,1"), f"{options}\n{text}"


def test_what_a_script_inherits_does_not_mislead(lab):
    start_slurm(nodes := lab.nodes(2))
    texts = [
        batch(nodes[0], f"{TWO_BY_TWO} --export=NONE", f"SLURM_LABELIO=1 {SHOW}"),
        batch(nodes[0], TWO_BY_TWO, SHOW, submitter="srun -N1 -w n1"),
        batch(nodes[0], TWO_BY_TWO, SHOW, submitter="srun -N1 -w n2"),
        nodes[0].sh(f"salloc {TWO_BY_TWO} srun --interactive --preserve-env {SHOW}"),
    ]
    assert list(map(workers_in, texts)) == [four_workers()] * len(texts), texts


def test_a_heterogeneous_job(lab):
    start_slurm(nodes := lab.nodes(2))
    names = f"{COMMAND} hosts --format slurm"

    assert nodes[0].sh(f"salloc -w n1 : -w n2 {names}") == "n1\n"
    assert nodes[0].sh(f"srun -w n1 {names} : -w n2 {names}") == "n[1-2]\n" * 2
