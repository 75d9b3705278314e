"""Our tracker and XGBoost's, each gathering simulated workers over loopback."""

import json
import resource
import selectors
import socket
import statistics
import sys
import time
from collections import deque
from pathlib import Path

from benchmarks.measure import Ratio
from tests.commands.tracker.wire import MAGIC, hello, message
from tests.jobs import JOBS
from tests.lab.network import NETDIAG

TRACKERS = [*NETDIAG, "tracker"], [sys.executable, JOBS / "stock_tracker.py"]
PORT = 9091
ROUNDS = 7


def gather(count, delay):
    """Join `count` workers at once. The hello and the command each leave `delay` seconds late."""
    selector, late = selectors.DefaultSelector(), deque()
    links = [socket.socket() for _ in range(count)]
    heard = dict.fromkeys(links, b"")
    for number, link in enumerate(links):
        link.bind((f"127.1.{number // 2000}.{number // 8 % 250 + 1}", 0))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.setblocking(False)
    scripts = {
        link: deque([hello(f"task-{number}")[4:], message(cmd=1, port=1, error_port=2)])
        for number, link in enumerate(links)
    }

    def send_next(link):
        late.append((time.perf_counter() + delay, link))

    began = time.perf_counter()
    for link in links:
        link.connect_ex(("127.0.0.1", PORT))
        selector.register(link, selectors.EVENT_READ)
    while selector.get_map():
        while late and late[0][0] <= time.perf_counter():
            link = late.popleft()[1]
            link.send(scripts[link].popleft())
            if scripts[link]:
                send_next(link)
        for key, _ in selector.select(0 if late else 60):
            link = key.fileobj
            if not heard[link]:  # the tracker's magic
                link.send(MAGIC)
                send_next(link)
            piece = link.recv(4096)
            assert piece, "the tracker hung up"
            heard[link] += piece
            if heard[link].count(b"}") == 2:
                selector.unregister(link)
    seconds = time.perf_counter() - began
    ranks = {json.loads(text[text.rindex(b'{"') :])["rank"] for text in heard.values()}
    assert ranks == set(range(count))
    return seconds


def cpu_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)  # the process's CPU clock, with its ended threads


def measure_here(pid, count, delay, silent):
    idle = [socket.create_connection(("127.0.0.1", PORT)) for _ in range(silent)]
    before = cpu_seconds(pid)
    seconds = gather(count, delay)
    time.sleep(0.1)  # count the writing of its log too
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    costs = {"time": seconds, "cpu": cpu_seconds(pid) - before, "memory": int(peak) / 1024}
    print(json.dumps(costs | {"start-up": before, "silent": len(idle)}))


def run(lab):
    def once(command, count, delay, silent):
        host = lab.host("bench")  # a new one each time, so that no port lingers in TIME_WAIT
        tracker = host.start(*command, "--workers", count, "--host", "127.0.0.1", "--port", PORT)
        tracker.wait_for("dmlc_tracker_port")
        time.sleep(0.2)
        swarm = host.run(
            sys.executable, "-m", "benchmarks.tracker", tracker.pid, count, delay, silent
        )
        tracker.kill()
        return json.loads(swarm.succeeded().out)

    def both(count, delay=0.0, silent=0, rounds=ROUNDS):
        # One silent connection would stall the stock tracker for ever, so it is spared them.
        runs = [
            (once(TRACKERS[0], count, delay, silent), once(TRACKERS[1], count, delay, 0))
            for _ in range(rounds)
        ]
        return [
            {key: statistics.median(r[key] for r in side) for key in side[0]}
            for side in zip(*runs, strict=True)
        ]

    def row(what, pair, key, at_most):
        return Ratio(
            what, pair[0][key], "stock", pair[1][key], at_most, "MiB" if key == "memory" else "s"
        )

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    plain = {count: both(count) for count in (64, 1024, 4096)}
    for count, pair in plain.items():
        yield row(f"bootstrap, {count:,} workers", pair, "time", 0.75 if count == 1024 else 1)
    yield row("1,024, 1 ms delay", both(1024, 0.001, rounds=3), "time", 1 / 8)
    yield row("1,024, 1 ms delay, 100 silent", both(1024, 0.001, 100, rounds=3), "time", 1 / 8)
    yield row("CPU time, 1,024", plain[1024], "cpu", 1)
    yield row("peak memory, 1,024", plain[1024], "memory", 0.6)
    yield row("start-up CPU time", plain[1024], "start-up", 0.7)
    yield Ratio(
        "CPU time, 4,096", plain[4096][0]["cpu"], "netdiag, 1,024", plain[1024][0]["cpu"], 5
    )


if __name__ == "__main__":
    measure_here(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4]))
