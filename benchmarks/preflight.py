"""What preflight adds to a healthy job, and how the leader's cost grows with the job."""

import json
import sys
from functools import partial

from benchmarks.measure import METERED, Ratio, medians, seconds_in_lab, usage_of
from tests.jobs import JOBS
from tests.lab.network import NETDIAG, ROOT

TORCHRUN = ["torchrun", "--nnodes=4", "--rdzv-backend=c10d", "--rdzv-endpoint=n1:29400"]
ROUNDS = 5


def leaders_cost(nodes, size, are_real):
    def job(rank):
        return {
            "PET_NNODES": str(size),
            "PET_NODE_RANK": str(rank),
            "PET_MASTER_ADDR": "n1",
            "PET_MASTER_PORT": "29500",
        }

    leader = nodes[0].start(*METERED, *NETDIAG, "preflight", "--json", env=job(0))
    if are_real:
        others = [nodes[r % 4].start(*NETDIAG, "preflight", env=job(r)) for r in range(1, size)]
    else:
        others = [
            nodes[1].start(sys.executable, ROOT / "benchmarks/simulated_nodes.py", env=job(1))
        ]
    for process in others:
        process.succeeded(600)
    assert json.loads(leader.succeeded().out)["nodes"] == size
    return usage_of(leader)


def hooks_cost(node):
    shown = node.run(*NETDIAG, "preflight", "--", "sh", "-c", "env -0; exit; torchrun t.py").out
    variables = dict(entry.split("=", 1) for entry in shown.split("\0") if entry)
    assert "NETDIAG_HOOK" in variables

    def python(env):
        """bash takes the time, since the lab notices an ending only every 50 ms."""
        loop = f"TIMEFORMAT=%R; time for _ in $(seq 50); do {sys.executable} -c pass; done"
        return float(node.run("bash", "-c", loop, env=env).succeeded().err)

    hooked, alone = medians(9, partial(python, variables), partial(python, {}))
    return Ratio("50 bare Pythons behind a script", hooked, "alone", alone, 1.1)


def run(lab):
    nodes = lab.nodes(4)

    def job(*before):
        command = [*before, *TORCHRUN, JOBS / "torch_worker.py"]
        return lambda: seconds_in_lab(lambda: [node.start(*command) for node in nodes])

    def prefix():
        """Without a command it does the same checks, reading the job from these variables."""
        variables = {"PET_NNODES": "4", "PET_RDZV_BACKEND": "c10d", "PET_RDZV_ENDPOINT": "n1:29400"}
        return seconds_in_lab(
            lambda: [n.start(*NETDIAG, "preflight", env=variables) for n in nodes]
        )

    alone = [*NETDIAG, "preflight", "--", "true"], [sys.executable, "-c", "import typer"]
    ours, theirs = medians(
        31, *(partial(seconds_in_lab, lambda argv=argv: [nodes[0].start(*argv)]) for argv in alone)
    )
    yield Ratio("preflight -- true", ours, "import typer", theirs, 3.5)
    yield hooks_cost(nodes[0])
    checks, bare = medians(ROUNDS, prefix, job())
    yield Ratio("preflight on 4 nodes", checks, "a minimal torchrun job", bare, 0.05)
    for kind, small in (("real", 16), ("simulated", 256)):
        few, many = (leaders_cost(nodes, size, kind == "real") for size in (small, 4 * small))
        what, peer = f"{4 * small:,} {kind} nodes", f"{small} nodes"
        yield Ratio(f"leader's CPU time, {what}", many[0], peer, few[0], 5)
        yield Ratio(f"leader's memory, {what}", many[1], peer, few[1], 4, "MiB")
