"""Run on a lab host: make up resolver set-ups, and print each where the trace and libc differ.

against_libc.py glibc|musl PROGRAM ZONE LOG FIRST_SEED COUNT [slow]

`slow` adds the failures that cost the C library a timeout.
"""

import json
import os
import random
import socket
import subprocess
import sys
from pathlib import Path

from netdiag.core.deadline import Deadline
from netdiag.engine.host.answers import CLOSED, DnsReply, Libc
from netdiag.engine.host.live import LiveSystem, detect_libc
from netdiag.engine.resolution.config import read_config
from netdiag.engine.resolution.trace import trace_name

SERVERS = ["10.9.0.51", "10.9.0.52", "10.9.0.53", "fd00:9::54"]
CLOSED_SERVER = "10.9.0.59"
SUFFIXES = ["ns.svc.test", "svc.test", "test", "Corp.Example", "lab.example."]
ODD_SUFFIXES = ["#", "ns.svc.test,", ".".join(["y" * 60] * 3)]
# musl 1.2.3 stops at these, and 1.2.4 passes over them, as the trace does.
MALFORMED_SUFFIXES = [".", ".svc.test", "a..b", "x" * 64]
NAMES = ["web", "Web", "web.job", "web.job.ns", "a.b.c.d.e.f", "web.", "web.job."]
ORDERS = [
    "hosts: dns files",
    "hosts: files",
    "hosts:dns",
    "hosts: dns [NOTFOUND=return] files",
    "hosts: dns [ !unavail = return ] files",
    "hosts: files [NOTFOUND=return] dns",
    "hosts: absent [NOTFOUND=return] files dns",
    "hosts: files # dns",
    "hosts: files\nhosts: dns",
    "hosts: files [NOTFOUND=stop] dns",
    "hosts: Files DNS",
    "hosts: files,dns",
    "HOSTS: dns",
    "  hosts\tdns",
    "#hosts: dns",
    "hosts:",
    "",
]


def saved(rng, lines):
    """The lines as a file, now and then untidy."""

    def untidy(line):
        changes = [f" {line}", line.replace(" ", "\t"), f"{line} # note", f"{line}\r", f"#{line}"]
        changes += [f"{line} ", line.capitalize(), line.replace(" ", "\u00a0", 1), f"{line}#x"]
        return rng.choice(changes) if rng.random() < 0.15 else line

    ending = "\r\n" if rng.random() < 0.05 else "\n"
    text = ending.join(map(untidy, lines)) + ending * (rng.random() < 0.9)
    return "\ufeff" * (rng.random() < 0.05) + text


def make_up(rng, musl, slow):
    name = rng.choice(NAMES)

    def suffixes():
        pool = SUFFIXES + (ODD_SUFFIXES + MALFORMED_SUFFIXES * (not musl)) * (rng.random() < 0.2)
        return " ".join(rng.sample(pool, rng.randint(1, 4)))

    servers = rng.sample([*SERVERS, CLOSED_SERVER], rng.randint(1, 4))
    lines = [f"nameserver {server}" for server in servers]
    lines += [
        f"{rng.choice(['search', 'search', 'domain'])} {suffixes()}"
        for _ in range(rng.randint(0, 2))
    ]
    options = [
        f"ndots:{rng.choice([0, 1, 2, 5, 99])}",
        "no-tld-query",
        "no-aaaa",
        "edns0",
        "ndots:x",
    ]
    lines += [f"options {option}" for option in rng.sample(options, rng.randint(0, 2))]
    rng.shuffle(lines)
    attempts = 1 if slow else rng.randint(1, 2)
    resolv_conf = saved(rng, lines) + f"\noptions timeout:1 attempts:{attempts}\n"

    forms = [name.rstrip(".").lower()]
    forms += [f"{forms[0]}.{suffix.rstrip('.').lower()}" for suffix in SUFFIXES]
    values = [["10.1.0.1"], ["10.1.0.2", "fd00:1::2"], ["fd00:1::3"], [], ["CNAME gone.test"]]
    values += [["CNAME real.test"], ["CNAME hollow.test"]]
    records = {form: rng.choice(values) for form in forms if rng.random() < 0.25}
    records |= {"real.test": ["10.1.0.9"], "hollow.test": []}
    failures = ["servfail", "refused", "notimp", "formerr"] * (slow or not musl) + [
        "silent"
    ] * 2 * slow
    habits = {}
    for server in SERVERS:
        chance = rng.choice([0, 0.3, 0.8]) if failures else 0
        habits[server] = {
            "failures": {f: rng.choice(failures) for f in forms if rng.random() < chance}
        }
    if rng.random() < 0.1:
        habits = {server: habit | {"aaaa": "nxdomain"} for server, habit in habits.items()}

    spellings = [name, name.lower(), name.upper(), name.rstrip("."), f"{name}.svc.test", "other"]
    addresses = ["10.2.0.1", "10.2.0.2", "fd00:2::1", "10.2.3", "010.2.0.4", "10.2.0.999"]
    hosts = [
        " ".join([rng.choice(addresses), *rng.sample(spellings, rng.randint(1, 2))])
        for _ in range(rng.choice([0, 0, 0, 1, 3]))
    ]
    variables = {
        "LOCALDOMAIN": rng.choice(["", suffixes(), f" {suffixes()}"]),
        "RES_OPTIONS": "ndots:3",
    }
    return {
        "name": name,
        "hostname": rng.choice(["n1", "n1.svc.test"]),
        "env": {key: value for key, value in variables.items() if rng.random() < 0.15},
        "zone": {"servers": habits, "records": records},
        "files": {
            "resolv.conf": resolv_conf,
            "hosts": saved(rng, hosts),
            "nsswitch.conf": saved(
                rng, [rng.choice(ORDERS) if rng.random() < 0.3 else "hosts: files dns"]
            ),
            "host.conf": rng.choice(["", "multi on\n"]),
        },
    }


def set_up(case, zone):
    Path(f"{zone}.draft").write_text(json.dumps(case["zone"]))
    os.replace(f"{zone}.draft", zone)
    for name, text in case["files"].items():
        Path("/etc", name).write_bytes(text.encode())
    socket.sethostname(case["hostname"])
    for variable in ("LOCALDOMAIN", "RES_OPTIONS"):
        os.environ.pop(variable, None)
    os.environ.update(case["env"])


def main(libc, program, zone, log_path, first_seed, count, slow=False):
    assert socket.gethostname() == "lab-only", "this rewrites /etc, so it runs only in the lab"
    musl, compared = libc == "musl", 0
    with open(log_path) as log:
        for seed in range(int(first_seed), int(first_seed) + int(count)):
            case = make_up(random.Random(seed), musl, bool(slow))
            set_up(case, zone)
            system = LiveSystem(Deadline(60))
            system.answers[("libc",)] = Libc("musl") if musl else detect_libc()
            config = read_config(system)
            live_servers = {server.address for server in config.resolv_conf.servers} & set(SERVERS)
            if musl and not (slow or live_servers):
                continue  # musl would sit out its timeout
            log.read()
            real = subprocess.run([program, case["name"]], capture_output=True, text=True).stdout
            sent = [json.loads(line) for line in log.read().splitlines()]
            trace = trace_name(system, config, case["name"])
            traced = [s for s in trace.steps if isinstance(s, DnsReply) and s.status != CLOSED]
            # Repeats are the second record type and further attempts. musl asks all servers at
            # once, so there only the names have an order.
            theirs = list(dict.fromkeys((not musl and q["server"], q["name"]) for q in sent))
            ours = list(dict.fromkeys((not musl and s.server, s.name) for s in traced))
            compared += 1
            if (theirs, set(real.split())) != (ours, set(trace.addresses)):
                found = {"libc": [theirs, real.split()], "trace": [ours, trace.addresses]}
                print(json.dumps({"seed": seed, **found, "case": case}))
    print(json.dumps({"compared": compared}))


if __name__ == "__main__":
    main(*sys.argv[1:])
