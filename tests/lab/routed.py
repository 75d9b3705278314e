"""A client and a server with a real router between them, over IPv4 and IPv6."""

import random
import sys
from typing import NamedTuple

from tests.lab.needs import need_program
from tests.lab.network import LOCALHOST, Host

SERVER = {4: "10.2.0.2", 6: "fd00:2::2"}
ROUTER = {4: "10.1.0.1", 6: "fd00:1::1"}
CLIENT = {4: "10.1.0.2", 6: "fd00:1::2"}
NO_RATE_LIMIT = {"net.ipv4.icmp_ratemask": 0, "net.ipv6.icmp.ratelimit": 0}

LISTEN = """
import select, socket, sys
def listener(text):
    host, _, port = text.rpartition("@")
    family = socket.AF_INET if "." in host else socket.AF_INET6
    address = (host or "::", int(port))
    return socket.create_server(address, family=family, backlog=4096, dualstack_ipv6=not host)
listeners = [listener(text) for text in sys.argv[1:]]
print("ready", flush=True)
while True:
    for ready in select.select(listeners, [], [])[0]:
        ready.accept()
        print("accepted", flush=True)
"""


class Routed(NamedTuple):
    client: Host
    router: Host
    server: Host


def routed(lab):
    files = {"hosts": [*LOCALHOST, *(f"{address} server" for address in SERVER.values())]}
    forwarding = {"net.ipv4.ip_forward": 1, "net.ipv6.conf.all.forwarding": 1}
    links = {"left": ["10.1.0.1/24", "fd00:1::1/64"], "right": ["10.2.0.1/24", "fd00:2::1/64"]}
    router = lab.host("router", links, sysctls=forwarding | NO_RATE_LIMIT)
    client, server = (
        lab.host(
            name,
            {link: [f"10.{n}.0.2/24", f"fd00:{n}::2/64"]},
            files=files,
            ip=[f"route add default via 10.{n}.0.1", f"route add default via fd00:{n}::1"],
        )
        for n, name, link in ((1, "client", "left"), (2, "server", "right"))
    )
    return Routed(client, router, server)


def listen(host, *ports):
    """Listeners that print a line for each accepted connection. A port may be `ADDRESS@PORT`."""
    return host.start(sys.executable, "-c", LISTEN, *ports).wait_for("ready")


def firewall(host, hook, *rules):
    chain = f"chain {hook} {{ type filter hook {hook} priority 0; {'; '.join(rules)}; }}"
    host.run(need_program("nft"), f"table inet lab {{ {chain}; }}").succeeded()


def translate(host, hook, rule):
    chain = f"chain {hook} {{ type nat hook {hook} priority 0; {rule}; }}"
    host.run(need_program("nft"), f"table ip translation {{ {chain}; }}").succeeded()


def seeded_loss(percent, seed):
    """The end of a firewall rule that drops the same packets, by their count, in every run."""
    lost = sorted(random.Random(seed).sample(range(1000), round(10 * percent)))
    return f"numgen inc mod 1000 {{ {', '.join(map(str, lost))} }} drop"
