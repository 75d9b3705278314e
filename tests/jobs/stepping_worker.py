"""A torch worker that does what the file `step` in its folder says, so that a test can steer it."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

backend = os.environ.get("BACKEND", "gloo")
device = "cuda" if backend == "nccl" else "cpu"
dist.init_process_group(backend)
print("running", flush=True)
said = None
while (step := Path("step").read_text() if Path("step").exists() else "reduce") != "end":
    if step != said:
        print("step", said := step, flush=True)
    if step == "sleep":
        time.sleep(0.5)
    elif step == "compute":
        sum(range(5_000_000))
    elif step == "broadcast":
        dist.broadcast(numbers := torch.ones(100_000, device=device), src=0)
        numbers[0].item()
    else:
        dist.all_reduce(numbers := torch.ones(100_000, device=device))
        numbers[0].item()  # With NCCL, only this waits for the collective.
        time.sleep(0.1)
