"""A real JAX process on a CPU, which finds its peers by JAX's own rules.

With the variable GATE, it runs until that file exists.
"""

import os
import time

import jax
from jax.experimental import multihost_utils

jax.distributed.initialize(initialization_timeout=40)
gate = os.environ.get("GATE")
while gate and not multihost_utils.process_allgather(jax.numpy.array(os.path.exists(gate))).any():
    time.sleep(0.05)
gathered = multihost_utils.process_allgather(jax.numpy.ones(100_000))
print("result", int(gathered[:, -1].sum()), flush=True)
