"""A real Lightning process on a CPU, which finds its peers by Lightning's own rules.

With the variable GATE, it runs until that file exists.
"""

import os
import time
from datetime import timedelta

import torch
from lightning_fabric import Fabric
from lightning_fabric.strategies import DDPStrategy

strategy = DDPStrategy(timeout=timedelta(seconds=int(os.environ.get("PATIENCE", 60))))
size = int(os.environ["SLURM_NNODES"])
fabric = Fabric(accelerator="cpu", strategy=strategy, devices=1, num_nodes=size)
fabric.launch()
gate = os.environ.get("GATE")
while gate and not fabric.all_reduce(torch.tensor(float(os.path.exists(gate))), reduce_op="sum"):
    time.sleep(0.05)
print("result", int(fabric.all_reduce(torch.ones(100_000), reduce_op="sum")[-1]), flush=True)
fabric.barrier()
os._exit(0)  # Gloo's threads sometimes abort the process while Python shuts down
