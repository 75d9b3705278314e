"""A torch worker with a habit that looks like a hang, or hides one: `odd_worker.py HABIT`.

It goes on until the file `end` exists in its folder.
"""

import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import torch
import torch.distributed as dist

DIAL = "import socket; socket.create_connection(('10.0.0.9', 9091))"
READS_PROC = "import time\nwhile not time.sleep(0.005): open('/proc/self/status').read()"


class BehindAFirewall(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield socket.create_connection(("10.0.0.9", 443)).recv(1)


def until_the_end(step):
    print("in its habit", flush=True)
    while not os.path.exists("end"):
        step()


def reduce():
    dist.all_reduce(torch.ones(1))
    time.sleep(1)


def dial(*address):
    while True:
        socket.socket().connect_ex(address)


def write_slowly():
    with open("model", "ab") as file:
        file.write(bytes(100))
    time.sleep(0.2)


habit = sys.argv[1]
if habit == "late-leader" and os.environ["RANK"] == "0":
    until_the_end(lambda: time.sleep(0.2))
dist.init_process_group("gloo")
reduce()
if (habit, dist.get_rank()) in (("final-model", 0), ("last-to-finish", 1)):
    until_the_end(write_slowly)
elif habit == "metrics":
    exporter = socket.create_server(("", 9091))
    for address in itertools.product(("10.0.0.9", "10.0.0.1"), (9091, 50051)):
        threading.Thread(target=dial, args=address, daemon=True).start()
    child = subprocess.Popen([sys.executable, "-c", DIAL])
    until_the_end(lambda: reduce() if os.path.exists("reduce") else time.sleep(0.2))
    child.kill()
elif habit == "monitor":
    subprocess.Popen([sys.executable, "-c", READS_PROC])
    until_the_end(reduce)
elif habit == "loader":
    print("in its habit", flush=True)
    list(torch.utils.data.DataLoader(BehindAFirewall(), num_workers=2))
elif habit == "stopped-child":
    child = subprocess.Popen(["sleep", "999"])
    child.send_signal(signal.SIGSTOP)
    until_the_end(lambda: time.sleep(0.2))
    child.kill()
elif habit == "in-the-kernel":
    print("in its habit", flush=True)
    # Until its child runs a program, posix_spawn waits as fsync does. This child waits for a pipe.
    opening = (os.POSIX_SPAWN_OPEN, 0, "pipe", os.O_RDONLY, 0)
    os.posix_spawnp("true", ["true"], os.environ, file_actions=[opening])
print("finished", flush=True)
os._exit(0)  # Gloo's own clean-up can fail once the peer has gone.
