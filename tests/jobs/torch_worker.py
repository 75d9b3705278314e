"""A real worker for torchrun: `torch_worker.py [GATE]`.

With GATE, as an argument or a variable, it runs until that file exists.
"""

import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

dist.init_process_group("gloo", timeout=timedelta(seconds=int(os.environ.get("PATIENCE", 60))))
print("running", dist.get_world_size(), os.environ["MASTER_ADDR"], flush=True)
done = torch.zeros(1)
gate = sys.argv[1] if sys.argv[1:] else os.environ.get("GATE")
while gate and not done:
    done = torch.tensor([float(os.path.exists(gate))])
    dist.all_reduce(done)
    time.sleep(0.05)
large = torch.ones(int(os.environ.get("NUMBERS", 100_000)))  # many packets of the full size
dist.all_reduce(large)
print("result", int(large[-1]), flush=True)
dist.destroy_process_group()
