"""Seeded clusters with one or two changes. Only the real job says whether a change is harmful."""

import random

from tests.jobs import kinds
from tests.lab.network import LOCALHOST
from tests.lab.routed import firewall

# The cheaper jobs come more often, which keeps the run short.
JOBS = {
    kinds.c10d: 3,
    kinds.static: 1,
    kinds.shell_string: 1,
    kinds.script: 1,
    kinds.plain_torch: 5,
    kinds.lightning: 1,
    kinds.jax: 4,
    kinds.xgboost: 3,
}
NEW_CONNECTIONS = "tcp flags syn / syn,ack"
CHANGES = []
# What `why` and `explain` may say of a job that such a change has broken.
CAUSES = {
    **dict.fromkeys(
        ("own_name_on_loopback", "every_name_on_loopback"),
        ("loopback-announced", "peer-unreachable"),
    ),
    "own_name_unknown": ("name-unresolved", "loopback-announced", "no-usable-interface"),
    **dict.fromkeys(("a_peers_name_unknown", "private_full_name"), ("name-unresolved",)),
    "own_name_on_ipv6": ("settings-mismatch", "peer-unreachable"),
    "a_missing_interface_named": ("no-usable-interface",),
    "a_dead_proxy": ("proxy-interference", "peer-unreachable"),
    **dict.fromkeys(
        (
            *("a_peers_name_stale", "own_name_on_a_bridge", "own_name_on_a_private_network"),
            *("nothing_in_but_the_jobs_port", "nothing_out_but_the_jobs_port"),
            *("the_jobs_port_dropped", "an_mtu_black_hole"),
        ),
        ("peer-unreachable",),
    ),
}


class World:
    # This is what goes wrong while the job runs, if anything does.
    mishap = None

    def __init__(self, lab, seed):
        self.lab, self.draw = lab, random.Random(seed)
        self.choose_job()
        self.hosts = {n: {o.name: f"{address(o)} {o.name}" for o in self.nodes} for n in self.nodes}
        self.changes, self.changed = [], set()
        for change in self.choose_changes():
            node = self.draw.choice(self.nodes)
            self.changed |= {one.name for one in change(self, node) or [node]}
            self.changes.append(f"{change.__name__}({node.name})")
        for node, lines in self.hosts.items():
            node.write("hosts", [*LOCALHOST, *lines.values()])

    def choose_job(self):
        self.nodes = self.lab.nodes(self.draw.choice([2, 2, 3]))
        (self.kind,) = self.draw.choices(list(JOBS), list(JOBS.values()))
        self.job = self.kind(len(self.nodes), self.lab.folder)

    def choose_changes(self):
        return self.draw.sample(CHANGES, self.draw.choice([1, 2]))

    def start_alone(self):
        """The job runs until `let_it_end`, so that a healthy one is still there for `why`."""
        variables = [{**own, "GATE": str(self.lab.folder / "gate")} for own in self.job.variables]
        return kinds.start(self.job._replace(variables=variables), self.nodes)

    def let_it_end(self):
        (self.lab.folder / "gate").touch()

    def outcome_of(self, processes):
        return kinds.outcome_of(processes)

    def add_link(self, node, name, own):
        node.ip(
            f"link add {name} up type veth peer name end-{name}",
            f"link set end-{name} up",
            f"address add {own} dev {name}",
        )


def address(node):
    return f"10.0.0.{node.name[1]}"


def change(function):
    """It changes `node`, or returns the nodes that it has changed."""
    CHANGES.append(function)
    return function


@change
def own_name_on_loopback(world, node):
    world.hosts[node][node.name] = f"127.0.1.1 {node.name}"


@change
def every_name_on_loopback(world, _):
    return [node for node in world.nodes if not own_name_on_loopback(world, node)]


@change
def own_name_unknown(world, node):
    world.hosts[node].pop(node.name, None)


@change
def a_peers_name_unknown(world, node):
    world.hosts[node].pop(world.draw.choice([n for n in world.nodes if n is not node]).name, None)


@change
def a_peers_name_stale(world, node):
    peer = world.draw.choice([n for n in world.nodes if n is not node]).name
    world.hosts[node][peer] = f"10.0.0.99 {peer}"


@change
def private_full_name(world, node):
    world.hosts[node][node.name] = f"{address(node)} {node.name}.private {node.name}"


@change
def names_in_dns_with_ndots_5(world, node):
    records = {f"{one.name}.svc.test": [address(one)] for one in world.nodes}
    world.lab.name_servers({"10.0.0.53": "answers"}, records)
    node.write(
        "resolv.conf", ["nameserver 10.0.0.53", "search ns.test svc.test", "options ndots:5"]
    )
    world.hosts[node].clear()


@change
def an_idle_docker0(world, node):
    world.add_link(node, "docker0", "172.17.0.1/16")


@change
def a_second_network(world, node):
    world.add_link(node, "eth1", f"10.1{node.name[1]}.0.1/24")


@change
def own_name_on_a_bridge(world, node):
    world.add_link(node, "virbr0", "192.168.122.1/24")
    world.hosts[node][node.name] = f"192.168.122.1 {node.name}"


@change
def own_name_on_a_private_network(world, node):
    world.add_link(node, "eth2", f"9.{node.name[1]}.0.1/24")
    world.hosts[node][node.name] = f"9.{node.name[1]}.0.1 {node.name}"


@change
def no_default_route(world, node):
    node.ip("route del default")


@change
def nothing_in_but_the_jobs_port(world, node):
    firewall(node, "input", f"iifname eth0 {NEW_CONNECTIONS} tcp dport != {world.job.port} drop")


@change
def nothing_out_but_the_jobs_port(world, node):
    firewall(node, "output", f"oifname eth0 {NEW_CONNECTIONS} tcp dport != {world.job.port} reject")


@change
def the_jobs_port_dropped(world, node):
    firewall(node, "input", f"iifname eth0 tcp dport {world.job.port} drop")


@change
def only_other_traffic_dropped(world, node):
    firewall(node, "input", "tcp dport { 22, 80, 29399 } drop", "icmp type echo-request drop")


@change
def jumbo_frames(world, node):
    node.ip("link set eth0 mtu 9000")


@change
def a_small_mtu(world, node):
    node.ip("link set eth0 mtu 1400")


@change
def an_mtu_black_hole(world, node):
    firewall(node, "input", "iifname eth0 meta length > 1450 drop")


@change
def ipv6_disabled(world, node):
    node.sysctl({"net.ipv6.conf.all.disable_ipv6": 1})


@change
def own_name_on_ipv6(world, node):
    world.hosts[node][node.name] = f"fd00::{node.name[1]} {node.name}"


@change
def the_right_interface_named(world, node):
    node.env["GLOO_SOCKET_IFNAME"] = "eth0"


@change
def a_missing_interface_named(world, node):
    node.env[world.draw.choice(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"])] = "ib0"


@change
def a_dead_proxy(world, node):
    node.env["http_proxy"] = "http://10.0.0.254:3128"
