"""A real Slurm with a login node and no ssh, whose jobs and commands run as ordinary users."""

import shlex
import sysconfig
from pathlib import Path

from tests.lab.needs import need_root, need_tool
from tests.lab.network import ROOT, Report, until
from tests.lab.services import start_slurm

ALICE, BOB = 65534, 1  # Every Debian has these users.
# An ordinary user may not be able to reach the real folders, so each host mounts them here.
SEEN = Path("/run/lab")
JOBS = "/run/src/tests/jobs"
PROGRAMS = {"netdiag": "netdiag", "torchrun": "torch.distributed.run"}


class SlurmCluster:
    def __init__(self, lab, count, **settings):
        need_root()
        *self.nodes, self.login = hosts = lab.nodes(count + 1)
        self.home = lab.folder / "home"
        for folder in (self.home, lab.folder / "bin"):
            folder.mkdir()
        self.home.chmod(0o777)
        lab.folder.chmod(0o755)
        for name, module in PROGRAMS.items():
            program = lab.folder / "bin" / name
            program.write_text(f'#!/bin/sh\nexec python3 -m {module} "$@"\n')
            program.chmod(0o755)
        mounts = {
            "lab": lab.folder,
            "src": ROOT,
            "site": sysconfig.get_path("purelib"),
            "standins": need_tool("standins"),
        }
        for host in hosts:
            host.sh("\n".join(f"mount -m --bind {old} /run/{new}" for new, old in mounts.items()))
        # By default, a job would get all of a node's memory, and so have the node to itself.
        start_slurm(self.nodes, self.login, SEEN, SelectTypeParameters="CR_CPU", **settings)
        self._variables = {
            "PATH": f"{SEEN}/bin:/usr/bin:/bin",
            "PYTHONPATH": "/run/src:/run/site",
            "HOME": f"{SEEN}/home",
            "STANDINS": "/run/standins",
        }

    def start(self, *argv, user=ALICE, on=None, env=None):
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        argv = [*become, "env", f"--chdir={SEEN}/home", *argv]
        return (on or self.login).start(*argv, env=self._variables | (env or {}))

    def run(self, *argv, **options):
        return self.start(*argv, **options).finished(120)

    def submit(self, flags, script):
        words = ["sbatch", "--parsable", *shlex.split(flags), "--wrap", script]
        return self.run(*words).succeeded().out.strip()

    def wait_for_state(self, job, state):
        words = ["squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}"]
        until(lambda: self.login.run(*words).out == f"{state}\n", 90, f"job {job} to be {state}")

    def wait_for_log(self, name, text, count=1):
        path = self.home / name
        until(lambda: path.exists() and path.read_text().count(text) >= count, 120, f"{text!r}")

    def report(self, command, *arguments, **options):
        return Report(self.run("netdiag", command, "--json", *arguments, **options))

    def why(self, job, *flags, **options):
        return self.report("why", "--job", job, *flags, **options)


def nccl_step(port, folder="", flags="", prefix=""):
    """A line for a batch script. Each rank runs in the folder `folder`RANK, to be steered there."""
    task = (
        f"mkdir -p {folder}$SLURM_PROCID; cd {folder}$SLURM_PROCID; export RANK=$SLURM_PROCID "
        f"WORLD_SIZE=$SLURM_NTASKS; exec {prefix} python3 {JOBS}/nccl_worker.py"
    )
    variables = f"MASTER_ADDR=n1 MASTER_PORT={port} NCCL_DEBUG=WARN"
    return f"{variables} srun {flags} sh -c {shlex.quote(task)}"
