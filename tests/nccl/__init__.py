"""Real NCCL in the lab. `cuda.c` and `nvml.c` stand in for the GPU, and `ibverbs.c` for RDMA."""
