"""A torch worker that does what the file `step` in its folder says, so that a test can steer it."""

import os
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist


def answer_the_pipe(prefix):
    """Only torch's NCCL backend has this pipe, so with Gloo a thread stands in for it."""
    os.mkfifo(pipe := f"{prefix}{dist.get_rank()}.pipe")
    descriptor = os.open(pipe, os.O_RDWR)
    while os.read(descriptor, 100):
        dump = Path(f"{os.environ['TORCH_FR_DUMP_TEMP_FILE']}{dist.get_rank()}")
        dump.write_bytes(torch._C._distributed_c10d._dump_fr_trace())


backend = os.environ.get("BACKEND", "gloo")
device = "cuda" if backend == "nccl" else "cpu"
dist.init_process_group(backend)
if backend == "gloo" and (prefix := os.environ.get("TORCH_NCCL_DEBUG_INFO_PIPE_FILE")):
    threading.Thread(target=answer_the_pipe, args=[prefix], daemon=True).start()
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
