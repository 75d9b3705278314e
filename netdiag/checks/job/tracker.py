"""What can go wrong around the tracker."""

from collections.abc import Iterator
from typing import NamedTuple

from netdiag.checks.evidence import reasons
from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind
from netdiag.core.text import counted, listed
from netdiag.engine.host.addresses import is_ipv6, is_link_local, is_loopback
from netdiag.engine.resolution.announce import Announcement
from netdiag.engine.resolution.config import ResolverConfig
from netdiag.engine.resolution.explained_names import ExplainedName

NOT_THIS_HOST = FindingKind(
    "tracker-host-not-local",
    "the tracker was told to listen on another host's address",
    "The tracker's `--host` is not an address of this machine. It is another node's"
    " name, or a public or Service address that NAT translates on the way. The "
    "tracker cannot listen on it.",
    "Start the tracker on that node, or leave the host out so that netdiag chooses.",
    cause=causes.NO_INTERFACE,
)
ON_LOOPBACK = FindingKind(
    "tracker-on-loopback",
    "the tracker listens on loopback",
    "That is right for a job on one machine. Workers on any other cannot connect.",
    "For a job on several machines, leave the host out so that netdiag chooses.",
    cause=causes.LOOPBACK,
)
TOO_FEW_FILES = FindingKind(
    "open-file-limit",
    "the limit on open files is too low for the job",
    "The server holds one connection for each peer that waits. netdiag raises its own soft limit, "
    "but the hard limit is below the job's size, so the last peers could never join.",
    "Raise the hard limit for the shell, the service or the container.",
    cause=causes.NOT_NETWORK,
    why_the_job_runs="The job fails only if its own server needs as many files.",
)
WORKER_UNUSABLE = FindingKind(
    "worker-address-unusable",
    "a worker has an address that the others cannot use",
    "XGBoost's workers connect to each other at the address from which each one "
    "reached the tracker. If a worker came over loopback, a link-local address or "
    "the other IP version, the rest cannot reach it, and the job never starts.",
    "Give every worker the same `dmlc_tracker_uri`, also those on the tracker's machine.",
    cause=causes.NO_INTERFACE,
)
WORKERS_MISSING = FindingKind(
    "workers-missing",
    "not all workers came in time",
    "The timeout passed while the tracker was gathering. A worker was not started, died first, "
    "is still loading its data, or cannot reach the tracker. With `--expect`, the finding names "
    "the hosts that never came.",
    "Read the log of a missing worker, and test the way to the tracker from its host.",
    cause=causes.MISSING,
)


class RollCall(NamedTuple):
    """The workers that have joined the tracker, compared with the hosts that were expected."""

    workers: int  # The job needs this many.
    joined: list[str]  # This holds one address for each worker that waits.
    missing: list[str]  # These expected hosts sent too few workers, or none.
    unresolved: list[str]  # The addresses of these expected hosts are unknown.
    unexpected: list[str]  # These addresses of workers belong to no expected host.


def not_this_host(
    config: ResolverConfig, explained: ExplainedName, announcement: Announcement | None
) -> Finding:
    if announcement:
        repair = fixes.alternative(
            "Start the tracker on that host, or use this one's address:",
            f"--host {announcement.address}",
        )
    else:
        repair = fixes.step("Start the tracker on that host.")
    return NOT_THIS_HOST.found(
        "error",
        f"{explained.name} is not this host, so the tracker cannot listen there",
        reasons(config, explained),
        repair,
    )


def on_loopback(address: str) -> Finding:
    return ON_LOOPBACK.found(
        "info",
        f"the tracker is on {address}, so only workers on this machine can join",
        [f"{address} is loopback"],
        fixes.alternative("For workers on other machines:", '--host "$(netdiag whoami --address)"'),
    )


def too_few_files(peers: int, free: int, missing: int) -> Finding:
    new_limit = 2 * peers + 2048
    return TOO_FEW_FILES.found(
        "error",
        f"the limit on open files is too low to hold {peers:,} connections",
        [f"the hard limit leaves room for {free:,} more files, which is {missing:,} too few"],
        fixes.fix(
            fixes.step("As root, before the job starts:", f"ulimit -n {new_limit}"),
            fixes.alternative(
                "Or, for a container:", f"docker run --ulimit nofile={new_limit} ..."
            ),
        ),
    )


def check_worker_addresses(by_rank: list[str]) -> Iterator[Finding]:
    groups: dict[str, list[str]] = {}
    for address in dict.fromkeys(by_rank):
        groups.setdefault(_kind_of_address(address), []).append(address)
    # The protocol has no room for a zone, so link-local addresses fail even among themselves.
    needs_zone = "link-local" in groups and len(by_rank) > 1
    if len(groups) == 1 and not needs_zone:
        return
    unusable_kinds = [kind for kind in ("loopback", "link-local") if kind in groups]
    blamed_kind: str
    if unusable_kinds:
        blamed_kind = unusable_kinds[0]
        effect = "cannot reach it"
    else:
        # The workers mix IPv4 and IPv6, and the rarer of the two gets the blame.
        blamed_kind = min(groups, key=lambda kind: len(groups[kind]))
        effect = "may not reach it"
    address = groups[blamed_kind][0]
    yield WORKER_UNUSABLE.found(
        "warning",
        f"rank {by_rank.index(address)} came from {address} ({blamed_kind}), where the other "
        f"workers {effect}",
        [f"{kind}: {listed(addresses)}" for kind, addresses in groups.items()],
        fixes.alternative(
            "Give every worker the same address of the tracker, from this on its host:",
            "netdiag whoami --address",
        ),
    )


def _kind_of_address(address: str) -> str:
    if is_loopback(address):
        return "loopback"
    if not is_ipv6(address):
        return "IPv4"
    return "link-local" if is_link_local(address) else "IPv6"


def workers_missing(roll: RollCall, timeout: float, tracker: str) -> Finding:
    summary = (
        f"only {len(roll.joined):,} of {counted(roll.workers, 'worker')} came in {timeout:g} s"
    )
    evidence = [f"joined: {listed(roll.joined, 12) or 'nobody'}"]
    if roll.missing:
        summary += f"; {listed(roll.missing, 8)} never came"
        evidence.append(f"missing: {listed(roll.missing, 64)}")
    if roll.unresolved:
        evidence.append(f"these names do not resolve here: {listed(roll.unresolved, 12)}")
    if roll.unexpected:
        if roll.missing:
            summary += ", unless by another address"
        evidence.append(f"from no expected host's address: {listed(roll.unexpected, 12)}")
    return WORKERS_MISSING.found(
        "error",
        summary,
        evidence,
        fixes.step(
            "Read a missing worker's log. While a tracker waits, test the way from that host:",
            fixes.command("netdiag", "probe", tracker),
        ),
    )
