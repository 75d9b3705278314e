"""Over which interfaces NCCL's sockets carry data (its `graph/search.cc` and `graph/topo.cc`).

NCCL lays parallel channels of one speed over the interfaces, and takes the speed that gives the
most in all. The result also depends on the kind of GPU and on which GPUs the job uses. So the
search is repeated for each possibility, and only what holds for all of them is sure.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from netdiag.facts.prediction import ChannelPlan, LocalAddress
from netdiag.integrations.frameworks.nccl.settings import Settings, number_of
from netdiag.integrations.frameworks.nccl.topology import (
    BANDWIDTH_BETWEEN_CPUS,
    Nic,
    Topology,
    read_topology,
)

# A channel has one of these speeds, in GB/s: up to the A100, on the H100, and from the B200 on.
SPEEDS_BY_GPU = (
    (48, 30, 28, 24, 20, 18, 15, 12, 10, 9, 7, 6, 5, 4, 3, 2.4, 1.2, 0.24, 0.12),
    (48, 45, 42, 40, 30, 24, 22, 20, 17.5, 15, 12, 6, 3, 2.4, 1.2, 0.24, 0.12),
    (96, 86, 80, 48, 45.1, 42, 40, 30, 24, 22, 20, 17.5, 15, 12, 6, 3, 2.4, 1.2, 0.24, 0.12),
)
# On a PCIe link to an Intel CPU, NCCL counts a fifth more than a channel carries.
PCI_OVERHEADS = (1.0, 1.2)
# The search tries a lower speed only while it is more than this share of the best one so far.
SMALLEST_SHARE = 0.49
# Every version of NCCL can find this many channels.
MAX_CHANNELS = 16
CHANNEL_LIMITS = ("NCCL_MAX_NCHANNELS", "NCCL_MAX_NRINGS", "NCCL_MAX_CTAS")
# These settings replace the search, or change it in ways that are not modelled.
OTHER_SEARCHES = ("NCCL_GRAPH_FILE", "NCCL_NETDEVS_POLICY")
# This keeps a sum such as 3 x 0.4 from falling just short of 1.2.
ROUNDING = 1e-6


class LinkChoice(NamedTuple):
    # NCCL is sure to send no data over these links.
    unused: frozenset[LocalAddress] = frozenset()
    # NCCL follows one of these plans. If there are none, any link may be used or passed over.
    plans: tuple[ChannelPlan, ...] = ()


def choose_links(settings: Settings, links: Sequence[LocalAddress]) -> LinkChoice:
    """Raises Undecided."""
    if any(map(settings.get, OTHER_SEARCHES)):
        return LinkChoice()
    limits = (number_of(settings.get(name), 0) for name in CHANNEL_LIMITS)
    limit = min((limit for limit in limits if limit > 0), default=MAX_CHANNELS)
    return choice_in(read_topology(settings, links), min(limit, MAX_CHANNELS))


def choice_in(topology: Topology, max_channels: int = MAX_CHANNELS) -> LinkChoice:
    plans = tuple(dict.fromkeys(_possible_plans(topology, max_channels)))
    used = {address for plan in plans for address in plan.addresses}
    unused = frozenset(nic.link for nic in topology.nics if nic.link.address not in used)
    return LinkChoice(unused, plans)


def _possible_plans(topology: Topology, max_channels: int) -> Iterator[ChannelPlan]:
    places = sorted(topology.gpu_places)
    for gpu_places, overhead in product((places, *([place] for place in places)), PCI_OVERHEADS):
        nics = [_capped(nic, nic.pci_bandwidth / overhead) for nic in topology.nics]
        near = [nic for nic in nics if nic.place is None or nic.place in gpu_places]
        # The link between two CPUs may or may not hold a distant interface back.
        held_back = [nic if nic in near else _capped(nic, BANDWIDTH_BETWEEN_CPUS) for nic in nics]
        cases = product((nics, held_back), sorted(topology.gpu_bandwidths), SPEEDS_BY_GPU)
        for all_nics, gpu_bandwidth, speeds in cases:
            bandwidth = gpu_bandwidth / overhead
            plans = [_search(all_nics, near, bandwidth, speeds)]
            # Behind the GPU's own switch, data crosses the switch's link twice. If that link is
            # too slow for it, NCCL takes the distant interfaces too.
            if any(2 * nic.bandwidth > bandwidth for nic in near):
                plans.append(_search(all_nics, all_nics, bandwidth, speeds))
            for rest in _with_a_full_switch(all_nics, bandwidth):
                plans.append(_search(rest, rest, bandwidth, speeds))
            for rest in _with_a_full_link_between_cpus(all_nics, near):
                plans.append(_search(rest, near, bandwidth, speeds))
            yield from (plan._replace(channels=min(plan.channels, max_channels)) for plan in plans)


def _with_a_full_switch(nics: Sequence[Nic], gpu_bandwidth: float) -> Iterator[list[Nic]]:
    """The interfaces that NCCL may be left with, if the link of the GPU's switch cannot carry all.

    It may then share that link among those behind the switch, or pass any of them over.
    """
    behind = [nic for nic in nics if nic.is_behind_switch]
    load = sum(nic.bandwidth for nic in (*nics, *behind))
    if not behind or load <= gpu_bandwidth:
        return
    yield [_capped(nic, gpu_bandwidth / 2) if nic in behind else nic for nic in nics]
    for passed_over in (behind, *([nic] for nic in behind)):
        if rest := [nic for nic in nics if nic not in passed_over]:
            yield rest


def _with_a_full_link_between_cpus(nics: Sequence[Nic], near: Sequence[Nic]) -> Iterator[list[Nic]]:
    """The same for distant interfaces, of which one alone may fill the link between the CPUs."""
    distant = [nic for nic in nics if nic not in near]
    if len(distant) > 1 and sum(nic.bandwidth for nic in distant) > BANDWIDTH_BETWEEN_CPUS:
        for passed_over in distant:
            yield [nic for nic in nics if nic is not passed_over]


def _capped(nic: Nic, bandwidth: float) -> Nic:
    return nic._replace(bandwidth=min(nic.bandwidth, bandwidth))


def _search(
    nics: Sequence[Nic], near: Sequence[Nic], gpu_bandwidth: float, speeds: Sequence[float]
) -> ChannelPlan:
    fastest = min(max(nic.bandwidth for nic in nics), gpu_bandwidth)
    possible = [speed for speed in speeds if speed <= fastest + ROUNDING]
    if not possible:
        # NCCL finds no path at all, and takes one of the fastest interfaces.
        return ChannelPlan(tuple(n.link.address for n in nics if n.bandwidth >= fastest), 1)
    # NCCL crosses to another CPU only if no interface beside the GPU is fast enough.
    candidates = near if _capacities(near, possible[0]) else nics

    def channels_at(speed: float) -> int:
        return min(sum(_capacities(candidates, speed).values()), _fitting(speed, gpu_bandwidth))

    best = possible[0]
    for speed in possible[1:]:
        if speed <= SMALLEST_SHARE * best:
            break
        if channels_at(speed) * speed > channels_at(best) * best + ROUNDING:
            best = speed
    capacities = _capacities(candidates, best)
    # Channels go round the interfaces in turn, but may favour one that is faster than the rest.
    is_even = len(set(capacities.values())) == 1
    # Sends and receives take the fastest interfaces, wherever the channels go.
    for_sends = (nic.link.address for nic in nics if nic.bandwidth >= fastest)
    may_cross = max(nic.bandwidth for nic in candidates) < fastest
    addresses = dict.fromkeys((*capacities, *(for_sends if may_cross else ())))
    in_a_row = 1 if is_even else max(capacities.values())
    return ChannelPlan(tuple(addresses), channels_at(best), in_a_row)


def _capacities(nics: Sequence[Nic], speed: float) -> dict[str, int]:
    """How many channels of this speed each address can carry, for those that can carry any."""
    counts = {nic.link.address: _fitting(speed, nic.bandwidth) for nic in nics}
    return {address: count for address, count in counts.items() if count}


def _fitting(speed: float, bandwidth: float) -> int:
    return int(bandwidth / speed + ROUNDING)


def must_use_one_of(
    addresses: Collection[str], plans: Sequence[ChannelPlan], job_channels: int
) -> bool:
    """Whether a node is sure to receive data at one of these addresses.

    Every node uses only as many channels as the node with the fewest has, which is `job_channels`.
    """
    for plan in plans:
        others = sum(address not in addresses for address in plan.addresses)
        channels = min(plan.channels, job_channels)
        if others == len(plan.addresses) or others * plan.in_a_row >= channels:
            return False
    return bool(plans)
