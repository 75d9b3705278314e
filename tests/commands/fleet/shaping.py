"""Hosts with slow or lossy links, for the tests and the benchmark."""

from tests.lab.network import Report
from tests.lab.routed import firewall, seeded_loss

USUAL_RATE = 50


def shape(node, megabits):
    node.sh(f"tc qdisc replace dev eth0 root tbf rate {megabits}mbit burst 16k latency 20ms")


def shape_arrivals(node, megabits):
    port = f"h{node.lab.hosts.index(node) + 1}p0"
    node.lab.hub.sh(
        f"tc qdisc replace dev {port} root tbf rate {megabits}mbit burst 16k latency 20ms"
    )


def lose(node, percent, source=""):
    firewall(node, "input", f"iifname eth0 {source} {seeded_loss(percent, node.name)}")


def shaped_nodes(lab, count):
    nodes = lab.nodes(count)
    for node in nodes:
        node.ip("link set eth0 gso_max_segs 1")  # so that a dropped packet is one segment
        shape(node, USUAL_RATE)
    return nodes


def slow_both_ways(node):
    shape(node, 0.4 * USUAL_RATE)
    shape_arrivals(node, 0.4 * USUAL_RATE)


def one_slow_node(nodes):
    slow_both_ways(nodes[0])
    return {nodes[0].name: ["node-slow"]}


def two_slow_neighbours(nodes):
    """Neighbours in the fleet's order, whichever node comes first here."""
    ordered = sorted(nodes, key=lambda node: node.name)
    pair = ordered[(at := ordered.index(nodes[0]))], ordered[at - 1]
    for node in pair:
        slow_both_ways(node)
    return {node.name: ["node-slow"] for node in pair}


def one_lossy_node(nodes):
    lose(nodes[0], 4)
    return {nodes[0].name: ["packet-loss"]}


def one_slow_direction(nodes):
    shape_arrivals(nodes[0], 0.4 * USUAL_RATE)
    return {nodes[0].name: ["node-slow"]}


def one_bad_link(nodes):
    lose(nodes[0], 6, f"ip saddr 10.0.0.{nodes[1].name[1:]}")
    return {}


def all_alike(nodes):
    return {}


# Each changes the first of the nodes, and returns what the blamed ones should be blamed for.
FAULTS = [
    all_alike,
    one_slow_node,
    two_slow_neighbours,
    one_lossy_node,
    one_slow_direction,
    one_bad_link,
]


def through_nsenter(nodes):
    """A stand-in for ssh, whose last two words are the host and the command."""
    cases = "".join(f'{n.name}) exec {" ".join(n.enter())} sh -c "$2";; ' for n in nodes)
    script = nodes[0].lab.folder / "enter"
    script.write_text(
        f'#!/bin/sh\nshift $(($# - 2))\ncase "$1" in {cases}esac\n'.replace(
            "--user --preserve-credentials", ""
        )
    )
    script.chmod(0o755)
    return ["--hosts", ",".join(node.name for node in nodes), "--ssh", script]


def run_fleet(nodes, *flags):
    hub = nodes[0].lab.hub
    return Report(
        hub.netdiag("fleet", "--json", *through_nsenter(nodes), *flags, prefix=(), seconds=120)
    )


def blamed(report):
    return {node["name"]: node["findings"] for node in report["nodes"] if node["findings"]}
