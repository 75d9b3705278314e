"""`python -m benchmarks.accuracy FOLDER [SEED...]`: is netdiag right about real jobs?

For each seed, the job runs alone, then behind preflight, and where that stops it, behind `--fix`.
Odd seeds run NCCL. `why` looks at the job that runs alone, and `explain` reads its logs if it
fails. FOLDER keeps each world's result and logs, and a world that has them is not run again.
"""

import json
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.nccl_worlds import NCCL_CAUSES, NcclWorld
from benchmarks.worlds import CAUSES, World
from netdiag.checks.hangs.judge import judge
from netdiag.commands.logs.diagnosis import find_cause
from netdiag.commands.logs.reader import LogReader
from netdiag.commands.snapshots.views import read_views
from netdiag.engine.resolution.ranges import expand
from tests.jobs.kinds import output_of, start
from tests.lab.network import NETDIAG, Lab, until
from tests.nccl import cluster

# netdiag was tuned on the seeds below 200. After a fix that these prompt, move on to new ones.
SEEDS = range(200, 400)
AT_ONCE = 6
BACKENDS = ("NCCL", "Gloo", "JAX", "XGBoost")
SECONDS_AFTER_A_MISHAP = 12
# This job ends by itself, and sooner than torch's, so `why` must come sooner to see it.
SHARE_OF_THE_WAIT = {cluster.plain_nccl: 0.15}
# These are true of any such failure, and so name no cause.
NO_CAUSE = ("none", "peer-missing", "peer-died", "collective-timeout")
ANSWER = re.compile(r"^preflight (passed|failed|has not checked)", re.M)


def clear(world):
    for node in world.nodes:
        node.kill_all()
    until(lambda: not any(node.processes() for node in world.nodes))
    world.nodes[0].run("ss", "--kill", "--all", f"sport = {world.job.port}")


def behind_preflight(world, *flags):
    """What preflight said on each node, the job's outcome, and all that was printed."""
    processes = start(world.job, world.nodes, *NETDIAG, "preflight", "--timeout=20", *flags, "--")
    until(lambda: all(ANSWER.search(output_of(p)) or p.poll() is not None for p in processes), 180)
    said = [(ANSWER.search(output_of(process)) or [None, "nothing"])[1] for process in processes]
    outcome = "stopped" if "failed" in said else world.outcome_of(processes)
    texts = list(map(output_of, processes))
    clear(world)
    return said, outcome, texts


def blamed(world, texts):
    """The nodes that an error's first line names, and those whose own error is about themselves."""
    nodes = set()
    for node, text in zip(world.nodes, texts, strict=True):
        for line in re.findall(r"^error: .*", text, re.M):
            nodes.update(
                n for word in re.findall(r"\bn(?:\d|\[[\d,-]+\])", line) for n in expand(word)
            )
            nodes.update([node.name] * bool(re.search("this (node|host)", line)))
    return nodes


def why(world):
    files = [node.folder / "view.json" for node in world.nodes]
    for process in [
        n.start(*NETDIAG, "why", "--save", f) for n, f in zip(world.nodes, files, strict=True)
    ]:
        process.finished()
    views = read_views(list(map(str, files)))
    verdict = judge(views)
    alarms = [finding.id for finding in verdict.results.findings if finding.severity != "info"]
    saw_a_job = any(view.jobs for view in verdict.views)
    return {
        "kind": verdict.cause.id,
        "hosts": verdict.hosts,
        "answer": verdict.answer,
        "on_each_node": [(alone.cause.id, alone.answer) for alone in (judge([v]) for v in views)],
        "alarms": alarms,
        "saw_a_job": saw_a_job,
    }


def explained(result):
    readers = [LogReader(f"n{number}") for number, _ in enumerate(result["logs"], 1)]
    for reader, text in zip(readers, result["logs"], strict=True):
        reader.feed(text.encode())
    return [find_cause([reader.finish() for reader in readers]).kind.id]


def from_all_views(result):
    """The kind of cause. After a mishap, it is right only with the host that was struck."""
    answer, struck = result["why"], result.get("struck")
    is_misplaced = struck and answer["kind"] not in (*NO_CAUSE, "peer-unreachable")
    if is_misplaced and list(answer["hosts"]) != [struck]:
        return ["another host"]
    return [answer["kind"]]


def from_single_views(result):
    return [kind for kind, _ in result["why"]["on_each_node"]]


def marks(results, tool, kind_of):
    """A cause is right if one of the world's changes can bring it about."""

    def mark(result):
        causes = NCCL_CAUSES if "nccl" in result["job"] else CAUSES
        changes = (change.partition("(")[0] for change in result["changes"])
        possible = {kind for change in changes for kind in causes.get(change, ())}
        kinds_given = set(kind_of(result))
        if kinds_given - possible - set(NO_CAUSE):
            return "A WRONG CAUSE"
        return "the right cause" if kinds_given & possible else "no cause"

    for result in results:
        if mark(result) != "the right cause":
            print(
                result["seed"],
                tool,
                kind_of(result),
                result["job"],
                *result["changes"],
                file=sys.stderr,
            )
    return Counter(map(mark, results))


def run_alone(world, processes):
    """Whether the job could start, and what `why` says of it."""
    if world.mishap:
        node, repair = world.bring_mishap(processes)
        time.sleep(SECONDS_AFTER_A_MISHAP)
        has_hung = any(process.poll() is None for process in processes)
        result = {"alone": "ran", "has_hung": has_hung, "struck": node.name}
        result["why"] = why(world) if has_hung else None
        repair()
        return result
    # At a moment drawn by the seed, so that over all worlds every phase of a job is seen.
    time.sleep(world.draw.uniform(1, 25) * SHARE_OF_THE_WAIT.get(world.kind, 1))
    early = why(world) if any(process.poll() is None for process in processes) else None
    world.let_it_end()
    alone = world.outcome_of(processes)
    result = {"alone": alone, "has_hung": alone == "hung", "why": early if alone == "ran" else None}
    if alone == "hung":
        result["why"] = why(world)
    return result


def run_world(folder, seed):
    if (path := folder / f"{seed}.json").exists():
        return json.loads(path.read_text())
    with tempfile.TemporaryDirectory() as scratch, Lab(scratch) as lab:
        world = NcclWorld(lab, seed) if seed % 2 else World(lab, seed)
        processes = world.start_alone()
        result = {"seed": seed, "job": world.kind.__name__, **run_alone(world, processes)}
        result["changes"] = world.changes
        result["logs"] = list(map(output_of, processes))
        clear(world)
        result["said"], result["behind"], result["reports"] = behind_preflight(world)
        if result["behind"] == "stopped":
            result["is_blamed"] = bool(blamed(world, result["reports"]) & world.changed)
            result["with_fix"] = behind_preflight(world, "--fix")[1]
    path.write_text(json.dumps(result, indent=1))
    return result


def category(result):
    if result["alone"] == "ran":
        verdicts = {"stopped": "FALSE STOP", "ran": "the job runs, and preflight starts it"}
        return verdicts.get(result["behind"], "THE JOB RUNS ONLY WITHOUT PREFLIGHT")
    if result["behind"] == "stopped":
        return "the job fails, and preflight stops it"
    if result["behind"] == "ran":
        return "the job fails alone, and runs behind preflight"
    return (
        "FALSE PASS"
        if "passed" in result["said"]
        else "the job fails, and preflight says not checked"
    )


def tally(results):
    rows = Counter(map(category, results))
    stopped = [r for r in results if r["behind"] == "stopped" and r["alone"] != "ran"]
    rows["of those stopped, a changed node is blamed"] = sum(r["is_blamed"] for r in stopped)
    rows["of those stopped, `--fix` rescues"] = sum(r["with_fix"] == "ran" for r in stopped)
    hung = [result for result in results if result["has_hung"]]
    healthy = [r for r in results if r["why"] and r["why"]["saw_a_job"] and not r["has_hung"]]
    failed = [result for result in results if result["alone"] != "ran"]
    tallies = {
        "the job hangs, and `why` gives": marks(hung, "why", from_all_views),
        "the job hangs, and the nodes by themselves give": marks(hung, "node", from_single_views),
        "the job is healthy, and `why` gives": Counter(
            "AN ALARM" if r["why"]["alarms"] else "no alarm" for r in healthy
        ),
        "the job fails, and `explain` gives": marks(failed, "explain", explained),
    }
    for words, counts in tallies.items():
        rows.update({f"{words} {name}": count for name, count in counts.items()})
    return rows


def backend_of(result):
    if "nccl" in result["job"]:
        return "NCCL"
    return {"jax": "JAX", "xgboost": "XGBoost"}.get(result["job"], "Gloo")


def main(folder, *seeds):
    (folder := Path(folder)).mkdir(exist_ok=True)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        results = list(pool.map(partial(run_world, folder), list(map(int, seeds)) or SEEDS))
    by_backend = {
        backend: tally([result for result in results if backend_of(result) == backend])
        for backend in BACKENDS
    }
    names = dict.fromkeys(name for rows in by_backend.values() for name in rows)
    print(f"| outcome | {' | '.join(BACKENDS)} |\n|---|{'---|' * len(BACKENDS)}")
    for name in names:
        print(f"| {name} | {' | '.join(str(rows[name]) for rows in by_backend.values())} |")
    for result in results:
        if category(result).isupper():
            print(
                result["seed"], category(result), result["job"], *result["changes"], file=sys.stderr
            )
    return any(re.search("[A-Z]{4}", name) for name in names)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
