"""`python -m benchmarks.accuracy FOLDER [SEED...]`: is netdiag right about real jobs?

For each seed, the job runs alone, then behind preflight, and where that stops it, behind `--fix`.
`why` looks at the job that runs alone, and `explain` reads its logs if it fails.
FOLDER keeps each world's result and logs. A world that has a result there is not run again.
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

from benchmarks.worlds import CAUSES, World
from netdiag.checks.hangs.judge import judge
from netdiag.commands.logs.cause import find_cause
from netdiag.commands.logs.reader import LogReader
from netdiag.commands.snapshots.views import read_views
from netdiag.engine.resolution.ranges import expand
from tests.jobs import kinds
from tests.jobs.kinds import outcome_of, output_of, start
from tests.lab.network import NETDIAG, Lab, until

WORLDS, AT_ONCE = 200, 6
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
    outcome = "stopped" if "failed" in said else outcome_of(processes)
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
    verdict = judge(read_views(list(map(str, files))))
    alarms = [finding.id for finding in verdict.results.findings if finding.severity != "info"]
    saw_a_job = any(view.jobs for view in verdict.views)
    return {
        "kind": verdict.cause.id,
        "answer": verdict.answer,
        "alarms": alarms,
        "saw_a_job": saw_a_job,
    }


def explained(result):
    readers = [LogReader(f"n{number}") for number, _ in enumerate(result["logs"], 1)]
    for reader, text in zip(readers, result["logs"], strict=True):
        reader.feed(text.encode())
    return find_cause([reader.finish() for reader in readers]).kind.id


def marks(results, tool, kind_of):
    """A cause is right if one of the world's changes can bring it about."""

    def mark(result):
        possible = {
            kind
            for change in result["changes"]
            for kind in CAUSES.get(change.partition("(")[0], ())
        }
        kind = kind_of(result)
        return (
            "the right cause"
            if kind in possible
            else "no cause"
            if kind in NO_CAUSE
            else "A WRONG CAUSE"
        )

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


def run_world(folder, seed):
    if (path := folder / f"{seed}.json").exists():
        return json.loads(path.read_text())
    with tempfile.TemporaryDirectory() as scratch, Lab(scratch) as lab:
        world = World(lab, seed)
        processes = start(world.job, world.nodes)
        # At a moment drawn by the seed, so that over all worlds every phase of a job is seen.
        time.sleep(world.draw.uniform(1, 25) * (world.kind is not kinds.xgboost or 0.4))
        early = why(world) if any(process.poll() is None for process in processes) else None
        alone = outcome_of(processes)
        result = {
            "seed": seed,
            "job": world.kind.__name__,
            "changes": world.changes,
            "alone": alone,
        }
        result["why"] = why(world) if alone == "hung" else early if alone == "ran" else None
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


def main(folder, *seeds):
    (folder := Path(folder)).mkdir(exist_ok=True)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        results = list(pool.map(partial(run_world, folder), list(map(int, seeds)) or range(WORLDS)))
    print("| outcome | worlds |\n|---|---|")
    for name, count in Counter(map(category, results)).most_common():
        print(f"| {name} | {count} |")
    stopped = [r for r in results if r["behind"] == "stopped" and r["alone"] != "ran"]
    print(
        f"| of those stopped, a changed node is blamed | {sum(r['is_blamed'] for r in stopped)} |"
    )
    print(f"| of those stopped, `--fix` rescues | {sum(r['with_fix'] == 'ran' for r in stopped)} |")
    hung, healthy = (
        [r for r in results if r["alone"] == outcome and r["why"] and r["why"]["saw_a_job"]]
        for outcome in ("hung", "ran")
    )
    hung += [r for r in results if r["alone"] == "hung" and r not in hung]
    failed = [result for result in results if result["alone"] != "ran"]
    tallies = {
        "the job hangs, and `why` gives": marks(hung, "why", lambda result: result["why"]["kind"]),
        "the job is healthy, and `why` gives": Counter(
            "AN ALARM" if r["why"]["alarms"] else "no alarm" for r in healthy
        ),
        "the job fails, and `explain` gives": marks(failed, "explain", explained),
    }
    for words, tally in tallies.items():
        for name, count in tally.most_common():
            print(f"| {words} {name} | {count} |")
    wrong = [result for result in results if category(result).isupper()]
    for result in wrong:
        print(result["seed"], category(result), result["job"], *result["changes"], file=sys.stderr)
    return bool(wrong) or any(name.isupper() for tally in tallies.values() for name in tally)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
