"""Trouble in learning who the peers are."""

from collections.abc import Iterator

from netdiag.core import causes, fixes
from netdiag.core.findings import Finding, FindingKind
from netdiag.core.text import counted, shortened
from netdiag.engine.cluster.announcements import Announcements
from netdiag.engine.cluster.discovery import DiscoveryFailure

DISCOVERY_FAILED = FindingKind(
    "discovery-failed",
    "the discovery source failed",
    "The source of `--discover` gave an error, unreadable output, or no answer in "
    "time. While it watches, netdiag logs that, keeps the last good list of hosts "
    "and asks again. In Horovod, the same fault can silently end the thread that "
    "watches, so that the job never sees another change.",
    "Repair the source; the evidence has its error.",
    cause=causes.MISSING,
)
INTERLEAVED = FindingKind(
    "announcements-interleaved",
    "workers' announcements were mixed on one stream",
    "A Julia worker announces itself in four writes. When workers share a pipe, as under `srun`, "
    "these interleave, and the launcher fails to parse a line. A looser pattern stops the crash, "
    "but can pair one worker's port with another's address.",
    "Wrap each worker in `netdiag wrap`, which writes whole lines.",
    cause=causes.GARBLED,
)
WRAP_ADVICE = fixes.alternative(
    "In Julia, have each worker's lines written whole:",
    "addprocs(SlurmManager(); exename=`netdiag wrap julia`)",
)


def discovery_failed(source: str, failure: DiscoveryFailure) -> Finding:
    evidence = [failure.message]
    if failure.traceback:
        evidence = failure.traceback.strip().split("\n")[-8:]
    return DISCOVERY_FAILED.found(
        "error",
        f"{source} gave no hosts: {failure.message}",
        evidence,
        fixes.step(
            "Repair it. To see each attempt:",
            fixes.command("netdiag", "hosts", "--watch", "--discover", source),
        ),
    )


def check_announcements(found: Announcements) -> Iterator[Finding]:
    if not (found.garbled_count or found.ambiguous):
        return
    summary = (
        f"the workers' writes were mixed on {counted(found.garbled_count, 'line')}, which "
        "Julia's launcher cannot read"
    )
    if found.ambiguous:
        summary += f", and {counted(len(found.ambiguous), 'port')} cannot be paired"
    evidence = [f"line {number}: {shortened(line, 120)}" for number, line in found.garbled]
    if not evidence:
        evidence = ["the stream ends in mid-announcement"]
    yield INTERLEAVED.found(
        "error" if found.ambiguous else "warning", summary, evidence, WRAP_ADVICE
    )
