"""Slurm's own launchers. What they tell their tasks is read in `schedulers/slurm/`."""

from netdiag.core import causes
from netdiag.integrations.launcher import StartsOtherNodes
from netdiag.integrations.signature import (
    NAME,
    OUT_OF_MEMORY,
    Signature,
    Weight,
)

SIGNATURES = (
    Signature(
        "srun: error",
        r"Unable to layout tasks|Invalid generic resource|More processors requested",
        causes.NOT_NETWORK,
        Weight.OWN_FAILURE,
        "srun: error: Task launch for 7.0 failed on node n2: Unable to layout tasks on given cpus",
        "srun: error: Task launch for 7.0 failed on node n2: Unspecified error",
        claim="not the network: Slurm cannot give the step what it asks for",
    ),
    Signature(
        "address for host",
        rf"[Cc]an't find address for host {NAME}",
        causes.UNRESOLVED,
        Weight.MISCONFIGURED,
        "srun: error: fwd_tree_thread: can't find address for host n2, check slurm.conf",
        "srun: launching on host n2",
    ),
    Signature(
        "Unable to resolve",
        rf'error: .*Unable to resolve "{NAME}"',
        causes.UNRESOLVED,
        Weight.MISCONFIGURED,
        'srun: error: slurm_set_addr: Unable to resolve "n2"',
        "srun: error: Unable to resolve path",
    ),
    Signature(
        "Task launch for",
        rf"failed on node {NAME}: (Communication connection failure|Socket timed "
        r"out|Connection)",
        causes.UNREACHABLE,
        Weight.NO_CONNECTION,
        "srun: error: Task launch for StepId=7.0 failed on node n2: Communication connection "
        "failure",
        "srun: error: Task launch for StepId=7.0 failed on node n2: Invalid job credential",
    ),
    Signature(
        "slurm controller",
        r"Unable to contact slurm controller",
        causes.UNREACHABLE,
        Weight.VAGUE,
        "srun: error: Unable to allocate resources: Unable to contact slurm controller "
        "(connect failure)",
        "srun: job 7 queued by the slurm controller",
    ),
    Signature(
        "ode failure",
        rf"[Nn]ode failure on {NAME}",
        causes.PEER_DIED,
        Weight.KILLED,
        "srun: error: Node failure on n2",
        "  -k, --no-kill  do not kill job on node failure",
    ),
    Signature(
        "DUE TO NODE",
        r"CANCELLED AT .* DUE TO NODE FAILURE",
        causes.PEER_DIED,
        Weight.KILLED,
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO NODE "
        "FAILURE ***",
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***",
    ),
    Signature(
        "DUE TO PREEMPTION",
        r"CANCELLED AT .* DUE TO PREEMPTION",
        causes.NOT_NETWORK,
        Weight.KILLED,
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO PREEMPTION ***",
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***",
        claim="not the network: the job was preempted",
        advice="Submit it again.",
    ),
    Signature(
        "Out Of Memory",
        rf"srun: error: {NAME}: tasks? [\d,-]+: Out Of Memory",
        causes.NOT_NETWORK,
        Weight.OWN_FAILURE,
        "srun: error: n2: task 1: Out Of Memory",
        "srun: error: n2: task 1: Exited with exit code 1",
        claim=OUT_OF_MEMORY,
    ),
)


class Srun(StartsOtherNodes):
    """Checks only this node in front of it."""

    name = "srun"
    programs = ("srun", "sbatch")
    signatures = SIGNATURES
    tested_with = "Slurm 22.05"
