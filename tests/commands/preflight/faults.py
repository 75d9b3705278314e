"""Three-node torchrun jobs, each with one fault or one healthy look-alike.

A row changes the healthy cluster, and gives preflight's warnings and errors, the words that must
blame the right node, and whether `--fix` rescues the job.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

from tests.lab.network import LOCALHOST
from tests.lab.routed import firewall, listen, translate

C10D = "--nnodes=3 --rdzv-backend=c10d --rdzv-endpoint=n1:29400"
LINES = ["10.0.0.1 n1", "10.0.0.2 n2", "10.0.0.3 n3"]
ONLY_THE_JOBS_PORT = "tcp flags syn / syn,ack tcp dport != 29400 drop"
# As in Istio before 1.10: whatever comes in goes on to the same port at loopback.
SIDECAR = """
import contextlib, socket, threading
SO_ORIGINAL_DST = 80
def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
server = socket.create_server(("", 15006))
print("ready", flush=True)
while outside := server.accept()[0]:
    port = int.from_bytes(outside.getsockopt(socket.SOL_IP, SO_ORIGINAL_DST, 16)[2:4], "big")
    if (inside := socket.socket()).connect_ex(("127.0.0.1", port)):
        outside.close()
        continue
    for ends in (outside, inside), (inside, outside):
        threading.Thread(target=copy, args=ends).start()
"""


class Cluster:
    def __init__(self, lab):
        self.lab = lab
        self.nodes = self.n1, self.n2, self.n3 = lab.nodes(3)
        self.flags = dict.fromkeys(self.nodes, C10D)
        self.delays = {}

    def static(self, *ranks, master="n1"):
        for node, rank in zip(self.nodes, ranks, strict=True):
            self.flags[node] = (
                f"--nnodes 3 --master_addr {master} --master_port 29400 --node_rank {rank}"
            )

    def replace_line(self, node, name, line):
        node.write(
            "hosts",
            [*LOCALHOST, *filter(None, (line if old.endswith(name) else old for old in LINES))],
        )

    def own_address(self, address, *nodes):
        for node in nodes or self.nodes:
            self.replace_line(node, node.name, f"{address} {node.name}")

    def add_link(self, name, address, *nodes):
        for node in nodes or self.nodes:
            own = address.format(node.name[1])
            node.ip(
                f"link add {name} up type veth peer name end-{name}",
                f"link set end-{name} up",
                f"address add {own} dev {name}",
            )


class Row(NamedTuple):
    change: Callable
    alarms: dict
    words: str
    is_fixable: bool


ROWS = {}


def row(id_=None, words="", *, severity="error", fixable=False):
    def register(change):
        ROWS[change.__name__] = Row(change, {id_: severity} if id_ else {}, words, fixable)

    return register


@row(words="3 nodes met, 6 of 6 pairs tested")
def healthy_with_docker0_and_an_unused_second_nic(cluster):
    cluster.add_link("docker0", "172.17.0.1/16")
    cluster.add_link("eth1", "10.{}.0.1/24")


@row()
def healthy_with_ndots_5_no_ptr_and_a_slow_starter(cluster):
    cluster.lab.name_servers(
        {"10.0.0.53": "answers"}, {f"n{i}.svc.test": [f"10.0.0.{i}"] for i in (1, 2, 3)}
    )
    for node in cluster.nodes:
        node.write("hosts", LOCALHOST)
        node.write(
            "resolv.conf",
            ["nameserver 10.0.0.53", "search ns.svc.test svc.test", "options ndots:5"],
        )
    cluster.delays = {cluster.n1: 2, cluster.n3: 4}


@row()
def healthy_static_with_jumbo_frames_on_one_node(cluster):
    cluster.static(0, 2, 1)
    cluster.n2.ip("link set eth0 mtu 9000")  # its peers' MSS keeps its packets small


@row()
def healthy_with_is_host_on_every_node(cluster):
    cluster.flags = dict.fromkeys(cluster.nodes, f"{C10D} --rdzv-conf is_host=1")


@row()
def healthy_in_three_slurm_jobs(cluster):
    for number, node in enumerate(cluster.nodes):
        node.env |= {"SLURM_JOB_ID": str(number), "SLURM_JOB_NODELIST": node.name}


@row(words="the job does not meet on a port")
def healthy_with_a_file_for_a_store(cluster):
    flags = C10D.replace("n1:29400", str(cluster.lab.folder / "store"))
    cluster.flags = dict.fromkeys(cluster.nodes, f"{flags} --rdzv-conf store_type=file")


@row("nodes-missing", "rank 2 never came")
def a_node_never_comes(cluster):
    cluster.static(0, 1, 2)
    del cluster.flags[cluster.n3]


@row("master-addr-unusable", "n1.private as MASTER_ADDR, which on n[2-3]", fixable=True)
def rank_0_has_a_name_that_only_it_knows(cluster):
    cluster.replace_line(cluster.n1, "n1", "10.0.0.1 n1.private n1")


@row("master-addr-unusable", "on n3, n1 is 10.0.0.2", fixable=True)
def a_name_differs_on_one_node(cluster):
    cluster.flags = dict.fromkeys(cluster.nodes, C10D.replace("n1:", "n2:"))
    cluster.replace_line(cluster.n3, "n1", "10.0.0.2 n1")


@row("no-leader", "no node led the job")
def nobody_has_rank_0(cluster):
    cluster.static(1, 2, 3)


@row("torchrun-misses-this-host", "on n1, torch", fixable=True)
def torch_does_not_recognise_a_second_address(cluster):
    cluster.n1.ip("address add 10.0.0.101/24 dev eth0")
    cluster.flags = dict.fromkeys(
        cluster.nodes, C10D.replace("n1:", "10.0.0.101:") + " --rdzv-conf read_timeout=20"
    )


@row("two-leaders", "n[1-3] each believe")
def every_node_is_its_own_endpoint(cluster):
    for node in cluster.nodes:
        cluster.flags[node] = C10D.replace("n1:", "localhost:")
        node.env["NETDIAG_HOSTS"] = "n[1-3]"


@row("rank-conflict", "rank 0 is claimed by n[1,3]")
def two_nodes_have_rank_0(cluster):
    cluster.static(0, 1, 0)


@row("job-size-differs", "it is 4 on n1")
def one_node_expects_four(cluster):
    cluster.static(0, 1, 2)
    cluster.flags[cluster.n1] = cluster.flags[cluster.n1].replace("nnodes 3", "nnodes 4")


def the_last_node_expects_four(cluster):
    cluster.static(0, 1, 2)
    cluster.flags[cluster.n3] = cluster.flags[cluster.n3].replace("nnodes 3", "nnodes 4")


@row("job-size-differs", "it is 4 on n3")
def the_last_node_expects_four_and_does_not_ask_rank_0(cluster):
    the_last_node_expects_four(cluster)
    for node in cluster.nodes:
        node.env["TORCH_ELASTIC_WORKER_IDENTICAL"] = "1"


@row("port-in-use", "port 29400 is held by")
def the_port_is_taken(cluster):
    cluster.static(0, 1, 2)
    listen(cluster.n1, 29400)


@row("framework-address-unusable", "on n[1-3], Gloo uses 127.0.1.1", fixable=True)
def own_names_on_127_0_1_1(cluster):
    cluster.own_address("127.0.1.1")


@row("framework-address-unusable", "on n2, Gloo uses 127.0.1.1", severity="warning")
def one_node_on_127_0_1_1_gets_by_because_it_dials_out(cluster):
    cluster.own_address("127.0.1.1", cluster.n2)


@row("framework-address-unusable", "on n[2-3], Gloo uses 172.17.0.1, on docker0", fixable=True)
def own_names_on_docker0(cluster):
    cluster.add_link("docker0", "172.17.0.1/16")
    cluster.own_address("172.17.0.1", cluster.n2, cluster.n3)


@row("node-unreachable", "peers cannot connect to n2: Gloo announces 9.2.0.1", fixable=True)
def a_node_announces_a_network_that_the_others_lack(cluster):
    cluster.add_link("eth1", "9.{}.0.1/24", cluster.n2)
    cluster.own_address("9.2.0.1", cluster.n2)


@row("node-unreachable", "on eth1, which Gloo takes beside eth0")
def gloos_second_interface_leads_nowhere(cluster):
    cluster.add_link("eth1", "10.9{}.0.1/24")
    for node in cluster.nodes:
        node.env["GLOO_SOCKET_IFNAME"] = "eth0,eth1"


@row("node-unreachable", "peers cannot connect to n2 on ephemeral ports")
def a_firewall_lets_nothing_in(cluster):
    firewall(cluster.n2, "input", ONLY_THE_JOBS_PORT)


@row("node-unreachable", "to n3 on ephemeral ports, but Gloo connects in", severity="warning")
def the_highest_address_lets_nothing_in_and_gets_by_because_it_dials_out(cluster):
    firewall(cluster.n3, "input", ONLY_THE_JOBS_PORT)


@row("node-unreachable", "n3 cannot connect to its peers")
def a_firewall_lets_nothing_out(cluster):
    firewall(cluster.n3, "output", ONLY_THE_JOBS_PORT)


@row("node-unreachable", "to n2: a proxy hands connections to loopback")
def a_sidecar_takes_what_comes_in(cluster):
    cluster.n2.start(sys.executable, "-c", SIDECAR).wait_for("ready")
    translate(cluster.n2, "prerouting", "iifname eth0 meta l4proto tcp redirect to :15006")


@row("node-unreachable", "n2 is behind NAT, which turns 10.0.0.2 into 10.0.0.102")
def a_node_is_behind_nat(cluster):
    # The leader's side plays the translating box, and n2 takes in only answers.
    translate(cluster.n1, "input", "ip saddr 10.0.0.2 snat to 10.0.0.102")
    firewall(cluster.n2, "input", ONLY_THE_JOBS_PORT)


@row("duplicate-hostname", "2 machines are all called n1")
def a_cloned_hostname(cluster):
    cluster.flags = dict.fromkeys(cluster.nodes, C10D.replace("n1:", "n2:"))
    cluster.n3.sh("hostname n1")
    cluster.n3.write("hosts", [*LOCALHOST, "10.0.0.2 n2", "10.0.0.3 n1"])


@row("duplicate-address", "n[2-3] both announce 10.9.0.1", fixable=True)
def a_cloned_address(cluster):
    cluster.add_link("eth1", "10.9.0.1/24", cluster.n2, cluster.n3)
    cluster.own_address("10.9.0.1", cluster.n2, cluster.n3)


@row("ip-versions-differ", "IPv6 on n3 and IPv4 on n[1-2]", fixable=True)
def one_node_announces_ipv6(cluster):
    cluster.own_address("fd00::3", cluster.n3)


@row("mtu-black-hole", "to or from n3")
def a_switch_port_drops_large_packets(cluster):
    firewall(cluster.n3, "input", "iifname eth0 meta length > 1400 drop")


@row("interface-setting-wrong", "on n3, by GLOO_SOCKET_IFNAME, Gloo finds no address on 'eth0'")
def one_node_lacks_the_configured_interface(cluster):
    cluster.n3.ip("link set eth0 down", "link set eth0 name ens5 up")
    for node in cluster.nodes:
        node.env["GLOO_SOCKET_IFNAME"] = "eth0"
