"""Seeded clusters for real NCCL. Half of them also have a mishap while the job runs."""

import signal

from benchmarks.worlds import CAUSES, CHANGES, NEW_CONNECTIONS, World, address
from tests.jobs.kinds import start
from tests.lab.routed import firewall
from tests.nccl import cluster
from tests.nccl.cluster import add_dead_end, add_network, set_speed, steer

COLLECTIVES = 30
NCCL_CHANGES, MISHAPS = [], []
UNREACHABLE = ("peer-unreachable",)
# What `why` and `explain` may say of an NCCL job that such a change or mishap has broken.
NCCL_CAUSES = CAUSES | {
    **dict.fromkeys(
        (
            *("a_storage_network", "a_container_on_every_node", "a_docker_network_in_use"),
            *("an_unreachable_ib0", "one_pair_blocked", "a_bridge_without_carrier"),
            *("a_second_network", "a_slow_storage_network", "the_link_dies", "the_data_link_dies"),
        ),
        UNREACHABLE,
    ),
    "another_version": ("settings-mismatch",),
    "only_docker0_excluded": ("loopback-announced", *UNREACHABLE),
    "a_transport_forced": ("no-usable-interface",),
    **dict.fromkeys(("a_rank_sleeps", "a_rank_computes"), ("not-network",)),
    "a_rank_is_stopped": ("process-stopped",),
    "a_rank_is_killed": ("peer-died",),
}


class NcclWorld(World):
    def __init__(self, lab, seed):
        self.variables = {"COLLECTIVES": COLLECTIVES}
        super().__init__(lab, seed)

    def choose_job(self):
        self.version = self.draw.choice(["current", "current", "old"])
        self.nodes = cluster.gpu_nodes(self.lab, self.draw.choice([2, 3, 3, 4]), self.version)
        self.mishap = self.draw.choice(MISHAPS) if self.draw.random() < 0.5 else None
        is_small = len(self.nodes) == 2
        self.kind = cluster.plain_nccl
        if is_small and self.draw.random() < 0.5:
            self.kind = cluster.nccl_under_torchrun

    @property
    def job(self):
        return self.kind(len(self.nodes), **self.variables)

    def choose_changes(self):
        if self.mishap:
            # A harmful change would keep the job from ever coming to its mishap.
            return self.draw.sample([ras_is_off, a_second_working_network, fast_ethernet], 1)
        return [
            self.draw.choice(NCCL_CHANGES),
            *self.draw.sample(CHANGES, self.draw.choice([0, 1])),
        ]

    def outcome_of(self, processes):
        return cluster.nccl_outcome(processes, seconds=15)

    def start_alone(self):
        if not self.mishap:
            return start(self.job, self.nodes)
        # torch would end the job once NCCL has seen a peer die, which it may not under RDMA.
        endless = self.variables | {"COLLECTIVES": 10**9, "IGNORES_ERRORS": 1}
        return start(self.kind(len(self.nodes), **endless), self.nodes)

    def bring_mishap(self, processes):
        """Return the node that was struck, and a function that repairs the cluster."""
        assert cluster.nccl_outcome(processes, 60, until="running") == "ran"
        node = self.draw.choice(self.nodes)
        self.changes.append(f"{self.mishap.__name__}({node.name})")
        return node, self.mishap(self, node)


def change(function):
    NCCL_CHANGES.append(function)
    return function


def mishap(function):
    MISHAPS.append(function)
    return function


def on_some_nodes(world, node):
    """All nodes, or one. NCCL lays a second channel only if every node has an interface for it."""
    return world.nodes if world.draw.random() < 0.7 else [node]


@change
def a_storage_network(world, node):
    for one in (nodes := on_some_nodes(world, node)):
        add_dead_end(one, "stor0", f"10.7.0.{one.name[1]}/24")
    return nodes


@change
def a_slow_storage_network(world, node):
    gigabits = world.draw.choice([1, 25, 100])
    for one in world.nodes:
        add_dead_end(one, "stor0", f"10.7.0.{one.name[1]}/24")
        set_speed(one, "stor0" if gigabits == 1 else "eth0", gigabits)
    return world.nodes


@change
def a_container_on_every_node(world, node):
    gigabits = world.draw.choice([1, 10, 25])
    for one in world.nodes:
        add_dead_end(one, "veth5")
        set_speed(one, "eth0", gigabits)
    return world.nodes


@change
def a_docker_network_in_use(world, node):
    for one in (nodes := on_some_nodes(world, node)):
        add_dead_end(one, "br-0123456789ab", "172.18.0.1/16")
    return nodes


@change
def a_bridge_without_carrier(world, node):
    for one in world.nodes:
        one.ip("link add br-0123456789ab up type veth peer name unplugged")
        one.ip("address add 172.18.0.1/16 dev br-0123456789ab")
    return world.nodes


@change
def an_unreachable_ib0(world, node):
    for one in (nodes := on_some_nodes(world, node)):
        add_dead_end(one, "ib0", f"10.8.0.{one.name[1]}/24")
    return nodes


@change
def a_second_working_network(world, node):
    add_network(world.nodes, "data0", "10.6.0")
    return world.nodes


@change
def fast_ethernet(world, node):
    for one in world.nodes:
        set_speed(one, "eth0", 100)
    return world.nodes


@change
def another_version(world, node):
    cluster.use_version(node, "old" if world.version == "current" else "current")


@change
def only_docker0_excluded(world, node):
    for one in world.nodes:
        one.env["NCCL_SOCKET_IFNAME"] = "^docker0"
    return world.nodes


@change
def a_transport_forced(world, node):
    node.env["NCCL_NET"] = world.draw.choice(["IB", "Socket"])


@change
def one_pair_blocked(world, node):
    """The stand-in runs only rings, so NCCL is told to connect its trees too, as real jobs do."""
    world.variables["NCCL_RUNTIME_CONNECT"] = 0
    first, second = world.nodes[len(world.nodes) // 2 - 1], world.nodes[-1]
    for one, other in ((first, second), (second, first)):
        rule = f"ip saddr {address(other)} {NEW_CONNECTIONS} tcp dport != 29500 drop"
        firewall(one, "input", rule)
    return [first, second]


@change
def ras_is_off(world, node):
    world.variables["NCCL_RAS_ENABLE"] = 0


def worker_on(node):
    workers = (p for p in node.processes() if str(cluster.WORKER) in p.cmdline()[:3])
    return max(workers, key=lambda process: process.pid)


@mishap
def a_rank_sleeps(world, node):
    steer(node, "sleep")
    return lambda: steer(node, "reduce")


@mishap
def a_rank_computes(world, node):
    steer(node, "compute")
    return lambda: steer(node, "reduce")


@mishap
def a_rank_is_stopped(world, node):
    worker_on(node).send_signal(signal.SIGSTOP)
    return lambda: None


@mishap
def a_rank_is_killed(world, node):
    worker_on(node).kill()
    return lambda: None


@mishap
def the_link_dies(world, node):
    cluster.set_link(node, "down")
    return lambda: cluster.set_link(node, "up")


@mishap
def the_data_link_dies(world, node):
    """RAS and the rendezvous go on over the first network, if the host has a second."""
    if "data0" not in node.sh("ip link"):
        return the_link_dies(world, node)
    world.lab.hub.ip(f"link set {node.name}-data0 down")
    return lambda: world.lab.hub.ip(f"link set {node.name}-data0 up")
