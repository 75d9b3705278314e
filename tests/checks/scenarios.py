"""Faulty hosts with the findings that they must get, each beside a healthy look-alike.

`alarms` are all the warnings and errors. `notes` are some of the infos. With `cured`, pasting the
fixes as root must leave no alarm.
"""

from typing import NamedTuple

from tests.lab.network import LOCALHOST
from tests.lab.worlds import WORLDS, world

POD = "sh-db2kkt73p534vd-sh-0-0"
ENDPOINT = f"{POD}.sh-db2kkt73p534vd"
PEER = "sh-db2kkt73p534vd-sh-0-1.sh-db2kkt73p534vd"
POD_FQDN = f"{ENDPOINT}.default.svc.cluster.local"
QUICK = "options timeout:1 attempts:1"
SEARCH = "search hpc.example.org"
GOOD, OTHER = "10.20.0.2", "10.20.0.3"
RECORDS = WORLDS["slurm-healthy"]["records"]
OWN_LINE = "10.20.0.42 cn042.hpc.example.org cn042"


class Scenario(NamedTuple):
    world: dict
    command: str
    alarms: dict
    notes: tuple = ()
    says: tuple = ()
    cured: bool = False


def node(*hosts, **changes):
    """The healthy Slurm node cn042, with more hosts lines and other changes."""
    return world("slurm-healthy", **{"hosts": [*LOCALHOST, *hosts], **changes})


def servers(*hosts, options=QUICK, **behaviours):
    """`first=` and `second=` give the behaviours of two servers, in resolv.conf's order."""
    addresses = dict(zip((OTHER, GOOD), behaviours.values(), strict=False))
    lines = [SEARCH, *(f"nameserver {address}" for address in addresses), options]
    return node(*hosts, resolv_conf=lines, name_servers=addresses)


def saved(text, file="resolv_conf", **changes):
    return node(**{file: text}, **changes)


def error(id_):
    return {id_: "error"}


def warning(id_):
    return {id_: "warning"}


S = Scenario
MISREAD = "resolver-line-misread"
CLEAN_RESOLV = f"{SEARCH}\nnameserver {GOOD}\n"

SCENARIOS = {
    # The Volcano pod
    "record present": S(
        world("volcano-record-present"),
        f"check-endpoint {ENDPOINT},{PEER}",
        {},
        notes=("own-name-needs-search-suffix",),
        says=("is_host=1", "/etc/hosts:3", "default.svc.cluster.local (/etc/resolv.conf:2)"),
    ),
    "record absent": S(
        world("volcano-record-absent"),
        f"check-endpoint {ENDPOINT}",
        error("own-name-not-in-dns"),
        says=("/etc/hosts:3", "suffix default.svc.cluster.local", "NXDOMAIN", POD_FQDN, "--wait"),
    ),
    "record absent, whoami": S(
        world("volcano-record-absent"),
        "whoami",
        warning("own-name-not-in-dns"),
        says=("netdiag check-endpoint --wait 120 sh-db2kkt73p534vd", "netdiag explain own-name"),
    ),
    "record stale": S(
        world("volcano-record-stale"),
        f"check-endpoint {ENDPOINT}",
        error("own-name-stale"),
        says=("192.168.9.31",),
    ),
    "record stale, whoami": S(world("volcano-record-stale"), "whoami", warning("own-name-stale")),
    "old and new address": S(
        world("round-robin-mixed"), "check-endpoint trainer-1.trainer", warning("own-name-stale")
    ),
    "peer unpublished": S(
        world("volcano-record-absent"), f"check-endpoint {PEER}", error("name-unresolved")
    ),
    "dead DNS is the cause, not the record": S(
        world("volcano-dns-closed"),
        f"check-endpoint {ENDPOINT},{PEER}",
        error("name-server-dead"),
        says=("kube-dns",),
    ),
    "outside suffix fails in a closed cluster": S(
        world(
            "volcano-record-absent",
            name_servers={
                "10.100.0.10": {"failures": {"*.internal": "servfail", ENDPOINT: "servfail"}}
            },
        ),
        f"check-endpoint {ENDPOINT}",
        error("own-name-not-in-dns"),
    ),
    "a service named like the pod": S(
        world(
            "statefulset-healthy",
            records=WORLDS["statefulset-healthy"]["records"]
            | {"trainer-1.ml.svc.cluster.local": ["10.96.7.7"]},
        ),
        "whoami",
        {},
    ),
    # The hostname
    "laptop": S(
        world("debian-loopback-hostname"),
        "whoami",
        warning("hostname-is-loopback"),
        says=("export GLOO_SOCKET_IFNAME=eth0", "/etc/hosts:3"),
    ),
    "hostname on the localhost line": S(
        node(hosts=["127.0.0.1 localhost cn042"]), "whoami", warning("hostname-is-loopback")
    ),
    "hostname unknown": S(node(records={}), "whoami", error("hostname-unresolved"), cured=True),
    "hostname on a stale line": S(
        node("10.20.0.99 cn042.hpc.example.org cn042 printer"),
        "whoami",
        error("hostname-not-local"),
        cured=True,
    ),
    "hostname stale in DNS": S(
        node(records={"cn042.hpc.example.org": ["10.20.0.99"]}),
        "whoami",
        error("hostname-not-local"),
    ),
    "hostname on docker0": S(
        node("172.17.0.1 cn042"), "whoami", warning("hostname-address-unusable")
    ),
    "hostname on a link that is down": S(
        world("secondary-addresses", hosts=["10.21.0.42 cn042"], ip=["link set ib0 down"]),
        "whoami",
        warning("hostname-address-unusable"),
    ),
    "hostname on a second network": S(
        world("secondary-addresses", hosts=["10.21.0.42 cn042"]), "whoami", {}
    ),
    "the only link is down": S(
        node(OWN_LINE, ip=["link set eth0 down"]),
        "whoami",
        warning("no-usable-address"),
        says=("eth0 up",),
    ),
    "hostname is localhost": S(
        node(hostname="localhost"),
        "whoami",
        warning("hostname-is-loopback"),
        says=("hostname NAME",),
    ),
    "hostname unknown, hosts file unused": S(
        node(records={}, nsswitch_conf=["hosts: dns"]),
        "whoami",
        error("hostname-unresolved"),
        cured=True,
    ),
    "two fixes for one file": S(
        node("10.20.0.97 cn042.hpc.example.org", "10.20.0.98 cn043", "10.20.0.50 nfs"),
        "check-endpoint cn043 cn042.hpc.example.org nfs",
        error("own-name-stale") | warning("hosts-shadows-dns"),
        cured=True,
    ),
    "hostname cut": S(world("hostname-cut-at-63"), "whoami", error("hostname-truncated")),
    "hostname just at the limit": S(
        node(f"10.20.0.42 {'n' * 63}", hostname="n" * 63),
        "whoami",
        {},
        notes=("hostname-truncated",),
    ),
    "stale PTR": S(
        node(records=RECORDS | {"42.0.20.10.in-addr.arpa": ["PTR gone.example.org"]}),
        "whoami",
        warning("fqdn-unusable"),
        says=("gone.example.org",),
    ),
    "good PTR": S(
        node(records=RECORDS | {"42.0.20.10.in-addr.arpa": ["PTR cn042.hpc.example.org"]}),
        "whoami",
        {},
    ),
    "hosts file only, no DNS at all": S(node(OWN_LINE, resolv_conf=[]), "whoami", {}),
    "docker container": S(node("10.20.0.42 4f1c2d9e0a7b", hostname="4f1c2d9e0a7b"), "whoami", {}),
    # The hosts file against DNS
    "hosts shadows DNS": S(
        node("10.20.0.143 cn043"), "check-endpoint cn043", warning("hosts-shadows-dns"), cured=True
    ),
    "hosts agrees with DNS": S(node("10.20.0.43 cn043"), "check-endpoint cn043", {}),
    "public address behind NAT": S(
        node(OWN_LINE, records={"cn042.hpc.example.org": ["203.0.113.42"]}),
        "whoami",
        {},
        notes=("hosts-shadows-dns",),
    ),
    "name on loopback": S(
        node("127.0.0.1 master"), "check-endpoint master", warning("endpoint-is-loopback")
    ),
    "peer's long name in hosts": S(
        node("10.20.0.44 cn044.hpc.example.org"),
        "check-endpoint cn044",
        error("name-unresolved"),
        says=("search suffixes are never tried",),
    ),
    "final dot misses hosts": S(
        node("10.20.0.44 cn044"),
        "check-endpoint cn044.",
        error("name-unresolved"),
        says=("final dot",),
    ),
    "no localhost": S(
        node(hosts=[]), "check-endpoint localhost", error("name-unresolved"), cured=True
    ),
    # Captures
    "wildcard takes this pod's name": S(
        world("volcano-wildcard-capture"),
        f"check-endpoint {ENDPOINT},{PEER}",
        error("search-suffix-captures-name"),
        says=("us-west-2.compute.internal", f"{POD_FQDN}."),
    ),
    "wildcard takes a peer's name": S(
        world("volcano-wildcard-capture"),
        f"check-endpoint {PEER}",
        warning("search-suffix-captures-name"),
    ),
    "wildcard beside a real record": S(
        node(records=RECORDS | {"*.hpc.example.org": ["10.20.0.80"]}),
        "check-endpoint cn042,cn043",
        {},
    ),
    "wildcard is an alias of the name": S(
        node(records=RECORDS | {"*.hpc.example.org": ["CNAME cn043.hpc.example.org"]}),
        "check-endpoint cn043",
        {},
    ),
    "suffix takes a full name": S(
        node(
            resolv_conf=[SEARCH, f"nameserver {GOOD}", "options ndots:5"],
            records={
                "db.lab.example": ["10.30.0.1"],
                "db.lab.example.hpc.example.org": ["10.20.0.80"],
            },
        ),
        "check-endpoint db.lab.example",
        warning("search-suffix-captures-name"),
    ),
    # Name servers
    "only server silent": S(
        servers(first="silent"), "check-endpoint cn043", error("name-server-dead")
    ),
    "first server silent": S(
        servers(first="silent", second="answers"),
        "check-endpoint cn043",
        warning("name-server-dead"),
        cured=True,
    ),
    "spare server silent": S(
        servers(first="answers", second="silent"),
        "check-endpoint cn043",
        {},
        notes=("name-server-dead",),
    ),
    "dead server, name in hosts": S(
        servers("10.20.0.43 cn043", first="closed"), "check-endpoint cn043", {}
    ),
    "dead server, whoami": S(
        servers(OWN_LINE, first="closed"), "whoami", warning("name-server-dead")
    ),
    "no route to the server": S(
        node(resolv_conf=[SEARCH, "nameserver fd00:77::53"]),
        "check-endpoint cn043",
        error("name-server-dead"),
    ),
    "only server refuses": S(
        servers(first="refused"), "check-endpoint cn043", error("name-server-refuses")
    ),
    "only server fails": S(
        servers(first="servfail"), "resolve cn043", error("name-server-refuses"), says=("SERVFAIL",)
    ),
    "first server refuses": S(
        world("first-name-server-refuses"),
        "check-endpoint cn043",
        {},
        notes=("name-server-refuses",),
    ),
    "slow server": S(
        servers(first={"delay": 0.6}, options=""),
        "check-endpoint cn043",
        warning("name-server-slow"),
    ),
    "slow server, whoami": S(
        servers(OWN_LINE, first={"delay": 1.2}, options=""),
        "whoami",
        {},
        notes=("name-server-slow",),
    ),
    "AAAA queries vanish": S(
        servers(first={"aaaa": "silent"}),
        "check-endpoint cn043",
        warning("name-server-slow"),
        says=("no-aaaa",),
    ),
    "public server first": S(
        servers(first={"records": {}}, second="answers"),
        "check-endpoint cn043",
        error("name-servers-disagree"),
        cured=True,
    ),
    "stale second server": S(
        servers(first="answers", second={"records": {"cn043.hpc.example.org": ["10.20.0.143"]}}),
        "check-endpoint cn043",
        warning("name-servers-disagree"),
    ),
    "servers agree": S(
        servers(first="answers", second="answers"), "check-endpoint cn042,cn043", {}
    ),
    "answer too big for UDP": S(
        node(records={"all.hpc.example.org": [f"10.20.1.{n}" for n in range(60)]}),
        "resolve all",
        {},
        says=("10.20.1.59",),
    ),
    # Files
    "CRLF resolv.conf": S(
        world("crlf-files"), "check-endpoint cn043", error(MISREAD), says=("CRLF",), cured=True
    ),
    "BOM in resolv.conf": S(
        saved(f"\ufeff{CLEAN_RESOLV}"), "check-endpoint cn043", error(MISREAD), cured=True
    ),
    "BOM on a comment": S(saved(f"\ufeff# note\n{CLEAN_RESOLV}"), "check-endpoint cn043", {}),
    "UTF-16 resolv.conf": S(
        saved(CLEAN_RESOLV.encode("utf-16")), "whoami", error(MISREAD), cured=True
    ),
    "CR alone": S(saved(CLEAN_RESOLV.replace("\n", "\r")), "whoami", error(MISREAD), cured=True),
    "indented server": S(
        saved([SEARCH, f"  nameserver {GOOD}"]), "whoami", error(MISREAD), cured=True
    ),
    "commas in search": S(
        saved(["search hpc.example.org, example.org", f"nameserver {GOOD}"]),
        "whoami",
        error(MISREAD),
        cured=True,
    ),
    "fourth server": S(
        saved([SEARCH, *[f"nameserver {GOOD}"] * 3, f"nameserver {OTHER}"]),
        "whoami",
        {},
        notes=(MISREAD,),
    ),
    "only the fourth server works": S(
        saved(
            [SEARCH, *(f"nameserver 10.20.0.{n}" for n in (3, 4, 5, 2))],
            name_servers={GOOD: "answers", **{f"10.20.0.{n}": "refused" for n in (3, 4, 5)}},
        ),
        "check-endpoint cn043",
        error("name-server-refuses"),
        cured=True,
    ),
    "BOM in hosts": S(
        saved("\ufeff10.20.0.44 cn044\n", "hosts"),
        "check-endpoint cn044",
        error(MISREAD),
        cured=True,
    ),
    "UTF-16 hosts": S(
        saved("10.20.0.44 cn044\r\n".encode("utf-16"), "hosts"),
        "check-endpoint cn044",
        error(MISREAD),
        cured=True,
    ),
    "CRLF in hosts": S(saved("10.20.0.44 cn044\r\n", "hosts"), "check-endpoint cn044", {}),
    "broken line about a printer": S(node("10.20.0.999 printer"), "whoami", {}, notes=(MISREAD,)),
    "nsswitch without dns": S(
        node(nsswitch_conf=["hosts: files"]),
        "check-endpoint cn043",
        error("nsswitch-skips-source"),
        cured=True,
    ),
    "nsswitch returns early": S(
        node("10.20.0.44 cn044", nsswitch_conf=["hosts: dns [NOTFOUND=return] files"]),
        "check-endpoint cn044",
        error("nsswitch-skips-source"),
        cured=True,
    ),
    "nsswitch misspelt": S(
        node(nsswitch_conf=["hosts: files DNS"]), "whoami", error(MISREAD), cured=True
    ),
    "nsswitch with a missing module": S(
        node(nsswitch_conf=["hosts: files absent [NOTFOUND=return] dns"]), "whoami", {}
    ),
    "no nsswitch.conf": S(node(nsswitch_conf=None), "whoami", {}),
    "no hosts file": S(node(hosts=None), "whoami", {}, notes=("resolver-file-unreadable",)),
    "no resolv.conf": S(node(resolv_conf=None), "check-endpoint cn043", error("name-server-dead")),
    "alias that the trace does not know": S(
        node(env={"HOSTALIASES": "/etc/host.conf"}, host_conf=["boss cn043.hpc.example.org"]),
        "resolve boss",
        {},
        notes=("trace-disagrees",),
    ),
    # Endpoints and routes
    "service of all pods": S(
        world("round-robin-mixed"), "check-endpoint trainer", warning("endpoint-mixed")
    ),
    "a peer's record has this host's address": S(
        node(records={"cn043.hpc.example.org": ["10.20.0.42"]}),
        "check-endpoint cn043",
        warning("nodes-share-address"),
    ),
    "two peers on one address": S(
        node("10.20.0.44 cn044", "10.20.0.44 cn045"),
        "check-endpoint cn044,cn045",
        warning("nodes-share-address"),
    ),
    "two names for one peer": S(
        node("10.20.0.44 cn044 head"), "check-endpoint cn044,head,10.20.0.44", {}
    ),
    "endpoint on docker0": S(
        node(), "check-endpoint 172.17.0.1", warning("endpoint-address-unusable")
    ),
    "pod's name without its service": S(
        world("statefulset-healthy"),
        "check-endpoint trainer-0",
        error("name-unresolved"),
        says=("trainer-0.trainer.ml.svc",),
    ),
    "not quite an address": S(
        node(), "check-endpoint 10.20.0.256", error("name-unresolved"), says=("four numbers",)
    ),
    "unknown zone": S(
        node(),
        "check-endpoint fe80::1%nope",
        error("name-unresolved"),
        says=("must be an interface",),
    ),
    "octal": S(
        node(), "check-endpoint 010.20.0.42", warning("address-misread"), says=("8.20.0.42",)
    ),
    "a port without its host": S(node(), "check-endpoint 29500", warning("address-misread")),
    "short forms of loopback": S(node(), "check-endpoint 127.1,0,0.0.0.0", {}),
    "unroutable peer": S(
        world("no-route"),
        "check-endpoint 10.99.0.7,10.98.0.7",
        error("no-route"),
        says=("blackhole",),
    ),
    "IPv6 record on an IPv4 network": S(
        node(records={"cn043.hpc.example.org": ["10.20.0.43", "fd00:5::43"]}),
        "check-endpoint cn043",
        {},
    ),
    "loopback down": S(
        node(ip=["address flush dev lo", "link set lo down"]),
        "check-endpoint localhost",
        error("no-route"),
        cured=True,
    ),
    "no default route, whoami": S(world("no-route"), "whoami", {}, notes=("no-route",)),
    "no default route": S(
        world("no-route"), "route", error("no-route"), says=("host_ip='10.20.0.42'",)
    ),
    "the target is a broadcast address": S(
        node(interfaces={"eth0": ["10.20.0.42/8"]}),
        "route",
        warning("no-route"),
        notes=("route-sources-differ",),
        says=("broadcast",),
    ),
    "docker0 covers the peer": S(
        node(interfaces={"eth0": ["10.20.0.42/24"], "docker0": ["10.255.0.1/15"]}),
        "route 10.254.0.9",
        warning("route-source-unusable"),
    ),
    "two networks": S(
        world("secondary-addresses", ip=["route add 10.0.0.0/8 dev ib0"]),
        "route",
        {},
        notes=("route-sources-differ",),
    ),
    "no network": S(
        node(
            "127.0.0.1 cn042",
            interfaces={"docker0": ["172.17.0.1/16"]},
            gateway=None,
            name_servers={},
            resolv_conf=[],
        ),
        "whoami",
        warning("no-usable-address"),
    ),
    "expected local, record absent": S(
        world("volcano-record-absent"),
        f"check-endpoint --expect local {ENDPOINT}",
        warning("own-name-not-in-dns"),
    ),
    "expected local, is remote": S(
        node(), "check-endpoint --expect local cn043", error("endpoint-not-as-expected")
    ),
    "expected remote, is stale": S(
        world("volcano-record-stale"),
        f"check-endpoint --expect remote {ENDPOINT}",
        error("endpoint-not-as-expected") | warning("own-name-stale"),
    ),
    "expected remote": S(node(), "check-endpoint --expect remote cn043", {}),
}
