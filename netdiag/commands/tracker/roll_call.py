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
    """Compare the workers that joined with the expected hosts, which owe one for each slot.

    Call this as late as possible, since the hosts' names may be published late.
    """
    if not expected:
        return RollCall(workers, joined, missing=[], unresolved=[], unexpected=[])
    config = read_config(system)
    slots_by_name = {host.name: host.slots for host in expected}
    begin_lookups(system, config, slots_by_name)

    def host_at(address: str) -> str:
        # A worker beside the tracker may come from any of this host's addresses.
        return THIS_HOST if place(system, address).local else unmapped(without_zone(address))

    joined_by_host = Counter(map(host_at, joined))
    missing = []
    unresolved = []
    expected_hosts = set()
    for name, slots in slots_by_name.items():
        name_verdict = judge(system, config, name)
        if name_verdict.meant_for_this_host:
            hosts = {THIS_HOST}
        else:
            hosts = set(map(host_at, name_verdict.addresses))
        expected_hosts |= hosts
        present = sum(joined_by_host[host] for host in hosts)
        if present < slots:
            missing.append(f"{slots - present} of {slots} on {name}" if present else name)
        if not hosts:
            unresolved.append(name)
    unexpected = [address for address in joined if host_at(address) not in expected_hosts]
    return RollCall(workers, joined, missing, unresolved, unexpected)
