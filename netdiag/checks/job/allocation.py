"""Compare the job's size with the number of nodes that its scheduler has started."""

from netdiag.checks.nodes.roster import MISSING, SPANS_ALLOCATIONS
from netdiag.core import causes, fixes
from netdiag.core.findings import CheckResults, Finding, FindingKind, NotRun
from netdiag.core.text import counted
from netdiag.facts.node_facts import BETWEEN_NODES
from netdiag.facts.spec import JobSpec

FEWER = FindingKind(
    "job-uses-fewer-nodes",
    "the scheduler has started more nodes than the job uses",
    "The launch line asks for fewer nodes than the scheduler has started it on. With no number at "
    "all, each node trains alone, and they overwrite each other's results. Otherwise the spare "
    "nodes stay idle, or wait until they time out.",
    "Give the launcher the number of nodes that the scheduler starts. For one job on each node, "
    "say so with `--standalone` or `--nnodes=1`.",
    cause=causes.MISMATCH,
    why_the_job_runs="The job runs on the nodes that it asks for.",
)


def check_scheduled(job: JobSpec) -> CheckResults:
    scheduled = job.allocation.scheduled
    if scheduled is None:
        return CheckResults()
    has_spare_nodes = scheduled.nodes > job.max_nodes
    if not has_spare_nodes:
        started = "may have started it on others"
    elif scheduled.may_be_more:
        started = f"has started it on at least {counted(scheduled.nodes, 'node')}"
    else:
        started = f"has started it on {counted(scheduled.nodes, 'node')}"
    mismatch = (
        f"the command reads as {counted(job.max_nodes, 'node')}, but {scheduled.source} {started}"
    )
    is_size_guessed = "max_nodes" in job.guesses
    results = CheckResults()
    if job.max_nodes == 1:
        results = results.plus_not_run(NotRun(BETWEEN_NODES, mismatch, needed=is_size_guessed))
    # A user who explicitly asks for one node wants a separate job on each node.
    if has_spare_nodes and (job.max_nodes > 1 or is_size_guessed):
        effect = "each node runs a job of its own" if job.max_nodes == 1 else "not all will work"
        evidence = [f"the job's size comes from {job.origins.get('max_nodes', 'its variables')}"]
        repair = fixes.step(FEWER.remedy.replace("`", ""))
        return results.plus(FEWER.found("warning", f"{mismatch}, so {effect}", evidence, repair))
    return results


def too_large(job: JobSpec) -> Finding:
    return MISSING.found(
        "error",
        f"the job waits for {job.min_nodes} nodes, and {job.allocation.caveat}",
        ["no node has come from another allocation"],
        fixes.step(SPANS_ALLOCATIONS),
    )
