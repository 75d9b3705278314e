"""Match the workers that came with the hosts that were expected."""

from collections import Counter
from collections.abc import Sequence

from netdiag.checks.job.tracker import RollCall, workers_missing
from netdiag.commands.tracker.job import Job
from netdiag.commands.tracker.opening import Opening
from netdiag.core.deadline import Deadline
from netdiag.core.findings import Finding
from netdiag.engine.cluster.hosts import Host
from netdiag.engine.cluster.machines import THIS_HOST
from netdiag.engine.host.addresses import unmapped, with_port, without_zone
from netdiag.engine.host.system import System
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.locality import place
from netdiag.engine.resolution.verdicts import begin_lookups, judge

SECONDS_TO_RESOLVE = 2.0


def who_is_missing(
    system: System, job: Job, opening: Opening, timeout: float, expected: Sequence[Host]
) -> Finding:
    joined = [worker.address for worker in job.waiting.values()]
    roll = call_roll(system.afresh(Deadline(SECONDS_TO_RESOLVE)), job.size, joined, expected)
    return workers_missing(roll, timeout, with_port(opening.address, opening.port))


def call_roll(
    system: System, workers: int, joined: list[str], expected: Sequence[Host]
) -> RollCall:
    """A host owes a worker for each slot. Call it late: names may be published late."""
    if not expected:
        return RollCall(workers, joined, [], [], [])
    config = read_config(system)
    owed = {host.name: host.slots for host in expected}
    begin_lookups(system, config, owed)

    def host_at(address: str) -> str:
        # A worker beside the tracker may come from any of this host's addresses.
        return THIS_HOST if place(system, address).local else unmapped(without_zone(address))

    came = Counter(map(host_at, joined))
    missing, unresolved, known = [], [], set()
    for name, count in owed.items():
        name_verdict = judge(system, config, name)
        hosts = (
            {THIS_HOST}
            if name_verdict.meant_for_this_host
            else set(map(host_at, name_verdict.addresses))
        )
        known |= hosts
        present = sum(came[host] for host in hosts)
        if present < count:
            missing.append(f"{count - present} of {count} on {name}" if present else name)
        if not hosts:
            unresolved.append(name)
    unexpected = [address for address in joined if host_at(address) not in known]
    return RollCall(workers, joined, missing, unresolved, unexpected)
