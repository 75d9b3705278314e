"""A torch worker whose rank 1 strays at its third collective, and which dumps its records.

`straying_worker.py HOW PREFIX`, where HOW is "none", "late", "broadcast" or "size".
"""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

STRAYED = Path("strayed")
how, prefix = sys.argv[1:]
dist.init_process_group("gloo")
group = dist.new_group(timeout=timedelta(seconds=60))
rank = dist.get_rank()
try:
    for step in range(3):
        strays = (rank, step) == (1, 2)
        if strays and how == "late":
            time.sleep(3)
            break
        # The odd call can end in an abort as soon as the others join it, so they let it be dumped.
        while step == 2 and not strays and how in ("broadcast", "size") and not STRAYED.exists():
            time.sleep(0.05)
        if strays and how == "broadcast":
            work = dist.broadcast(torch.ones(10), 1, group, async_op=True)  # the odd call
        else:
            numbers = torch.ones(5 if strays and how == "size" else 10)
            work = dist.all_reduce(numbers, group=group, async_op=True)  # the usual call
        # A mismatch can make Gloo abort the process, so each rank dumps before it waits.
        Path(f"{prefix}{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())
        if strays:
            STRAYED.touch()
        work.wait(timedelta(seconds=60 if step < 2 or how == "none" else 2))
    Path(f"{prefix}{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())
    time.sleep(1)  # The others may still need this rank's connections.
finally:
    os._exit(0)  # torch would wait for the collective that is stuck.
