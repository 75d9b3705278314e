"""What has happened to the hosts' links between two readings. This does no I/O."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from netdiag.checks.network import link_kinds as kinds
from netdiag.checks.network.link_kinds import links_on_hosts, times
from netdiag.core import causes, fixes
from netdiag.core.findings import Blame, Finding, FindingKind
from netdiag.core.rates import rate_words
from netdiag.engine.host.links import LOSS_COUNTERS
from netdiag.engine.resolution.ranges import named
from netdiag.facts.links import HostLinks, LinkReading

COUNTERS = FindingKind(
    "rdma-errors-growing",
    "an RDMA port's error counters are growing",
    "The counters grew between two readings a few seconds apart. Symbol and link errors point to a "
    "cable, a transceiver or a switch port. Timeouts and sequence errors show lost packets.",
    "Reseat or replace the cable, and look at the switch's counters for that port.",
    cause=causes.RDMA,
    why_the_job_runs="The job may run more slowly, or fail when that link does.",
)
# A sound link stays below these many errors an hour. InfiniBand's specification allows the symbol
# errors, and NVIDIA's health monitor one timeout a second. Any other counter may grow by one.
ERRORS_AN_HOUR = {"symbol_error": 120, **dict.fromkeys(LOSS_COUNTERS, 3600)}
# A job that is killed makes its peers count a burst of timeouts.
FEWEST_LOSSES = 100
# Each value follows the names of the links.
CLAIMS = {
    kinds.DOWN: "went down or vanished",
    kinds.FLAPS: "went down and came back",
    kinds.SLOWER: "slowed down",
    kinds.ERRORS: "counted errors",
}
SINCE_IDS = tuple(kind.id for kind in CLAIMS)


class _Change(NamedTuple):
    kind: FindingKind
    host: str
    link: str
    words: str


def check_since(earlier: Sequence[HostLinks], now: Sequence[HostLinks]) -> Iterator[Blame]:
    by_host = {host.host: host for host in earlier}
    changes = [
        c for host in now if host.host in by_host for c in _changes(by_host[host.host], host)
    ]
    for kind, claim in CLAIMS.items():
        if found := [change for change in changes if change.kind is kind]:
            links = links_on_hosts((change.host, change.link) for change in found)
            hosts = tuple(dict.fromkeys(change.host for change in found))
            finding = kind.found(
                "warning",
                f"{links} {claim} since the earlier run",
                (f"{change.link} on {change.host} {change.words}" for change in found),
                fixes.step(f"{kind.remedy} Until then, keep jobs off {named(hosts, len(hosts))}."),
            )
            yield Blame(finding, hosts)


def _changes(earlier: HostLinks, now: HostLinks) -> Iterator[_Change]:
    latest = {link.name: link for link in now.links}
    seconds = max(now.time - earlier.time, 1)
    for before in earlier.links:
        link = latest.get(before.name)
        if not before.state.is_up:
            continue
        if link is None:
            # A virtual function vanishes whenever a pod takes it.
            if before.hardware.kind != "function":
                yield _Change(kinds.DOWN, now.host, before.name, "was up, and is gone")
        elif not link.state.is_up:
            yield _Change(kinds.DOWN, now.host, link.name, "was up, and is down")
        else:
            rates = [reading.hardware.gigabits * 1e9 for reading in (before, link)]
            if 0 < rates[1] < rates[0]:
                words = f"ran at {rate_words(rates[0])}, and now runs at {rate_words(rates[1])}"
                yield _Change(kinds.SLOWER, now.host, link.name, words)
            if earlier.machine == now.machine and before.state.number == link.state.number:
                yield from _counted_changes(now.host, before, link, seconds)


def _counted_changes(
    host: str, before: LinkReading, link: LinkReading, seconds: float
) -> Iterator[_Change]:
    period = f"in {_period(seconds)}"
    # Errors come with every flap, so they are no finding of their own then.
    if downs := link.downs_since(before):
        yield _Change(kinds.FLAPS, host, link.name, f"went down {times(downs)} {period}")
        return
    for name, growth in link.errors_since(before).items():
        is_burst = name in LOSS_COUNTERS and growth < FEWEST_LOSSES
        if growth / seconds > ERRORS_AN_HOUR.get(name, 1) / 3600 and not is_burst:
            yield _Change(kinds.ERRORS, host, link.name, f"counted {growth:,} {name} {period}")


def _period(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s"


def without_losses(links: Sequence[LinkReading], names: Collection[str]) -> tuple[LinkReading, ...]:
    """Drop these links' counters of lost packets, which netdiag's own failed tests have raised."""
    return tuple(
        link._replace(errors=tuple(c for c in link.errors if c.name not in LOSS_COUNTERS))
        if link.name in names
        else link
        for link in links
    )


def growing_counters(
    before: Sequence[LinkReading], now: Sequence[LinkReading], seconds: float
) -> Iterator[Finding]:
    earlier = {link.name: link for link in before}
    ports = []
    evidence = []
    for link in now:
        growths = link.errors_since(earlier.get(link.name, link))
        if downs := link.downs_since(earlier.get(link.name, link)):
            growths["link_downed"] = downs
        for name, growth in growths.items():
            ports.append(link.name)
            evidence.append(f"{link.name}: {name} grew by {growth:,} in {seconds:.0f} s")
    if ports:
        yield COUNTERS.found(
            "warning",
            f"the error counters of {ports[0]} are growing, so the job may slow down or fail",
            evidence,
            fixes.step(COUNTERS.remedy),
        )
