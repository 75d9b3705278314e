"""Manifests, judged by a real cluster with real torch: `python -m benchmarks.manifests [NAME...]`.

Each seeded manifest is checked and applied. If netdiag prints a fix, that is applied too.
"""

import itertools
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.measure import Ratio, medians, seconds_of
from tests.lab import kubernetes
from tests.lab.network import NETDIAG, until
from tests.manifests.cases import (
    CASES,
    FIRST_HOST,
    SVC,
    as_yaml,
    elastic,
    job,
    pytorch_job,
    service,
    sh,
    static,
    torchrun,
    volcano,
)
from tests.manifests.checking import check, troubles
from tests.manifests.fixing import fixed
from tests.manifests.judge import runs

# A healthy job may first have to outwait DNS, which remembers a missing name for 30 s.
SECONDS = 80
AT_ONCE = 4
NUMBERS = itertools.count()


def is_nodes_port_free():
    listeners = subprocess.check_output([kubernetes.HOME / "node", "ss", "-ltn"], text=True)
    return ":29500 " not in listeners


def does_run(text, pods):
    if "hostNetwork" in text:
        # A deleted pod of the last trial may still hold the port on the one node.
        until(is_nodes_port_free, 200)
    with tempfile.TemporaryDirectory() as folder:
        ns = kubernetes.Namespace(f"ml{next(NUMBERS)}", Path(folder))
        try:
            return runs(ns, text, pods, SECONDS)
        finally:
            ns.close()


def trial(name):
    case = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        verdict = check(Path(folder), case.text)
    said = "".join(troubles(verdict)[:1])
    has_run = does_run(case.text, case.pods)
    runs_when_fixed = None
    if said:
        runs_when_fixed = does_run(fixed(case.text, verdict.results.findings[0].fix), case.pods)
    print(f"{name:28} runs: {has_run!s:6} fixed: {runs_when_fixed!s:6} {said}", flush=True)
    return said, has_run, runs_when_fixed


def run(lab):
    """The suite of `python -m benchmarks`: the check's time against the number of replicas."""
    shapes = {
        "an indexed Job": lambda n: [service(), job(static(nodes=n), n)],
        "a Volcano Job": lambda n: [volcano(sh(elastic(FIRST_HOST, n)), SVC, (("w", n),))],
        "a PyTorchJob": lambda n: [pytorch_job(torchrun(), n - 1)],
        "a Job with a wrong name": lambda n: [service(), job(static("bret-0.bert", nodes=n), n)],
    }
    for title, make in shapes.items():
        rivals = []
        for count in (1024, 2):
            (path := lab.folder / f"{count}.yaml").write_text(as_yaml(make(count)))
            argv = [*NETDIAG, "preflight", "--manifest", path]
            rivals.append(partial(seconds_of, argv, exit_codes=(int("wrong" in title),)))
        large, small = medians(9, *rivals)
        yield Ratio(f"{title}, 1,024 replicas", large, "2 replicas", small, 2)


def main():
    with kubernetes.cluster(), ThreadPoolExecutor(AT_ONCE) as pool:
        trials = list(pool.map(trial, sys.argv[1:] or CASES))
    good = [said for said, has_run, _ in trials if has_run]
    bad = [said for said, has_run, _ in trials if not has_run]
    fixes = [outcome for _, _, outcome in trials if outcome is not None]
    for title, group in (("run", good), ("fail", bad)):
        errors, warnings = (sum(s.startswith(x) for s in group) for x in ("error", "warning"))
        print(f"{len(group)} {title}: {errors} get an error, and {warnings} a warning")
    print(f"{sum(fixes)} of {len(fixes)} run after their fix")


if __name__ == "__main__":
    main()
