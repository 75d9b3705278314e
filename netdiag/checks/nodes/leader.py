"""Why a node could not meet its leader."""

from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind

NO_LEADER = FindingKind(
    "no-leader",
    "no node leads the job",
    "The endpoint's host is up, but nothing listened on the job's port until the deadline. That "
    "node was not started, has no rank 0, or does not know that the endpoint is itself.",
    "Start the endpoint's node, with rank 0 under the static backend.",
    cause=causes.MISSING,
)
UNREACHABLE = FindingKind(
    "leader-unreachable",
    "this node cannot meet the leader",
    "The leader is the node that the job's endpoint names. Until the deadline, "
    "connections to its port were dropped or rejected, or another program had the "
    "port. The evidence says which.",
    "Open the port, or end what holds it. Give every node the same job id and NETDIAG_TOKEN.",
    cause=causes.UNREACHABLE,
)
SHARED_STORE = FindingKind(
    "store-of-another-job",
    "another job's store has the port",
    "torchrun's c10d backend joins a store that already listens on the endpoint, under its own "
    "rendezvous id. That works until the other job ends, and takes this job down with it.",
    "Give each job a port of its own.",
    cause=causes.PORT_IN_USE,
    why_the_job_runs="The job runs as long as the other one does.",
)


def no_leader(endpoint: str, evidence: tuple[str, ...], own_rank: int | None) -> Finding:
    """Report that nothing listened. Pass `own_rank` only if the endpoint is this host."""
    if own_rank is None:
        summary = f"no node led the job: nothing listened on {endpoint}"
        repair = fixes.alternative(
            "Read that node's log. If it ran, ask there:",
            fixes.command("netdiag", "check-endpoint", endpoint),
        )
    else:
        summary = f"no node led the job: {endpoint} is this host, but its rank is {own_rank}, not 0"
        repair = fixes.step("Give this node rank 0, or make the node of rank 0 the master.")
    return NO_LEADER.found("error", summary, evidence, repair)


def unreachable(cause: Finding) -> Finding:
    return UNREACHABLE.found(
        "error", f"this node cannot meet the leader: {cause.summary}", cause.evidence, cause.fix
    )


def turned_away(endpoint: str, obstacle: str) -> Finding:
    return UNREACHABLE.found(
        "error",
        f"this node cannot meet the leader: {obstacle}",
        [f"it tried {endpoint} until it gave up"],
        fixes.alternative(
            "To see what holds the port, on that host:", fixes.command("netdiag", "probe", endpoint)
        ),
    )


def shared_store(endpoint: str) -> Finding:
    return SHARED_STORE.found(
        "warning",
        f"the store at {endpoint} is another job's; torchrun will share it, and fail when that "
        "job ends",
        ["it answers as a TCPStore, and does not know this job's rendezvous id"],
        fixes.step("Give this job another port in --rdzv-endpoint."),
    )


def leads_elsewhere(endpoint: str, obstacle: str) -> Finding:
    return NO_LEADER.found(
        "error",
        f"this node leads, but the endpoint {endpoint} does not lead to it",
        [f"it listened on the port, and its own connections to {endpoint} got: {obstacle}"],
        fixes.step(
            "Make this node the master, or give rank 0 to the endpoint's node.",
            fixes.command("netdiag", "check-endpoint", endpoint),
        ),
    )
