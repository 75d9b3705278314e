"""Stands in for torchrun: `pretend_launcher.py ... ACTION`. It shows all that a worker inherits."""

import os
import signal
import sys
import time
from pathlib import Path


def save(*_):
    print("checkpoint saved", flush=True)
    sys.exit(3)


action = sys.argv[-1]
status = Path("/proc/self/status").read_text().splitlines()
print("arguments", sys.argv[1:])
print("variables", sorted(item for item in os.environ.items() if item[0] != "_"))
print("search path", sys.path, getattr(sys.modules.get("sitecustomize"), "__file__", None))
print("process", [line for line in status if line.startswith(("Name", "Umask", "Threads"))])
print("signals", [line for line in status if line.startswith(("SigBlk", "SigIgn", "SigCgt"))])
print("files", sorted(os.listdir("/proc/self/fd")), flush=True)
if action == "wait":
    signal.signal(signal.SIGTERM, save)
    signal.signal(signal.SIGUSR1, save)
    Path("draft").write_text(str(os.getpid()))
    Path("draft").replace("pid")
    time.sleep(60)
elif action == "read":
    print("input", sys.stdin.read())
elif action == "fail":
    sys.exit("the launcher failed")
elif action == "crash":
    os.kill(os.getpid(), signal.SIGKILL)
